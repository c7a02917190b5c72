"""The sweep's cases: indexing."""

import ctypes as c
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from binding import Graph, Handle, sized
from torch.nn import functional as F

from .common import (
    FLOATS,
    SMALL,
    SQUARE,
    TALL,
    TYPES,
    Case,
    Dims,
    Operand,
    Sides,
    builder,
    channels,
    code_of,
    describe,
    image,
    indices,
    int32s,
    ints,
    peer,
    spread,
    text,
    then,
)


def indexed(op: str, x: Operand, axis: int, dtype: str) -> Case:
    length = x.shape[axis]
    at = indices((length,) if op.startswith("index") else x.shape, length)
    source = [] if op in ("index_select", "gather") else [Operand(x.shape)]

    def ours(weft: Graph, x: Handle, *others: Handle) -> Handle:
        return weft.build(op, x, axis, *others)

    def theirs(x: Any, *others: Any) -> Any:
        return getattr(torch, op)(x, axis, *others)

    if op == "scatter":  # PyTorch's gradient is right only if no index is repeated along the axis.
        at = replace(at, shuffled_axis=axis)
    return Case(op, f"{describe(x)} along {axis}", dtype, [x, at, *source], ours, theirs)


def resize(shape: Dims, size: Dims, mode: int, last: bool, dtype: str) -> Case:
    name = ("nearest", ("linear", "bilinear", "trilinear")[len(size) - 1], "bicubic")[mode]
    ours = builder("resize", ints(*size), sized(int32s(mode, 0, 0, last)))
    x, theirs = image(shape, last), channels(then(F.interpolate, size, mode=name), last)
    label = f"{describe(x)}{' last' * last} to {text(size)} {name}"
    return Case("resize", label, dtype, [x], ours, theirs)


def indexing() -> Iterator[Case]:
    sides: Sides
    ops = ("index_select", "index_add", "gather", "scatter", "scatter_add")
    for op, (x, dtype), axis in product(ops, spread((*FLOATS, "i64")), (0, 1)):
        yield indexed(op, x, axis, dtype)
    for (rows, width, count), dtype in product(
        ((64, 16, 8), (4096, 256, 512), (64, 128, 2048), (16384, 4, 16384)), FLOATS
    ):
        operands = [Operand((rows, width)), indices((count,), rows)]
        sides = builder("embedding"), lambda table, at: F.embedding(at, table)
        yield Case("embedding", describe(*operands), dtype, operands, *sides)
    for op, (x, dtype) in product(("tril", "triu"), spread((*FLOATS, "bool"))):
        yield Case(op, describe(x), dtype, [x], builder(op, 0), peer(op))
    for rows, classes in (SMALL, SQUARE, TALL):
        sides = builder("one_hot", classes, code_of("i64")), then(F.one_hot, classes)
        yield Case("one_hot", text((rows, classes)), "i64", [indices((rows,), classes)], *sides)
    for n, dtype in product((24, 65536), ("f32", "f64", "i32", "i64")):
        theirs = partial(torch.arange, n, dtype=TYPES[dtype])
        ours = builder("arange", code_of(dtype), 0.0, float(n), 1.0)
        yield Case("arange", str(n), dtype, [], ours, theirs, fold=False)
        sides = (
            builder("positions", 0, code_of(dtype)),
            lambda x: torch.arange(len(x), dtype=x.dtype),
        )
        yield Case("positions", str(n), dtype, [Operand((n,))], *sides, False, fold=False)
    for mode, last in product(range(3), (False, True)):
        for dtype in FLOATS:
            yield resize((2, 16, 32, 32), (64, 64), mode, last, dtype)
        yield resize((1, 3, 200, 200), (77, 77), mode, last, "f32")
    for mode in range(2):
        yield resize((4, 8, 1000), (2500,), mode, False, "f32")
        yield resize((1, 4, 12, 12, 12), (24, 24, 24), mode, False, "f32")
    ours = builder("resize_by", (c.c_double * 2)(2, 2), 2, None)
    x = Operand((2, 16, 32, 32))
    yield Case("resize_by", describe(x), "f32", [x], ours, then(F.interpolate, scale_factor=2))
