"""The sweep's cases: reductions and softmax."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from binding import sized

from .common import (
    FLOATS,
    INTEGERS,
    LARGE,
    LAYOUTS,
    NUMBERS,
    SKINNY,
    SMALL,
    SQUARE,
    TALL,
    TYPES,
    WIDE,
    Case,
    Dims,
    Operand,
    builder,
    code_of,
    describe,
    int64s,
    peer,
    spread,
    text,
    then,
)

AXES: tuple[tuple[Dims, Dims], ...] = (
    (SMALL, (1,)),
    *product((SQUARE, TALL, WIDE), ((0,), (1,))),
    (SKINNY, (1,)),
    (SQUARE, (0, 1)),
    ((16, 64, 64), (1,)),
    ((64, 256, 3), (1,)),
    ((16, 64, 49), (0, 2)),
)


def along_axes(types: Sequence[str], most: int = 2) -> Iterator[tuple[Operand, Dims, str]]:
    for dtype in types:
        for shape, axes in AXES if dtype == types[0] else AXES[1:5]:
            if len(axes) <= most:
                yield Operand(shape), axes, dtype
    for layout, axis in product(LAYOUTS, (0, 1)):
        yield Operand(SQUARE, layout), (axis,), types[0]
    for axis in (0, 1):
        yield Operand(LARGE), (axis,), types[0]


def reduce_options(axes: Dims) -> Any:
    return sized(int64s(0, len(axes), *axes, *[0] * (8 - len(axes))))


def reduction(op: str, x: Operand, axes: Dims, dtype: str) -> Case:
    """PyTorch's sums and products of integers widen unless they are given a type."""
    typed = {"dtype": TYPES[dtype]} if dtype in INTEGERS else {}
    theirs = {
        "sum": then(torch.sum, axes, **typed),
        "prod": then(torch.prod, axes[0], **typed),
        "max": then(torch.amax, axes),
        "min": then(torch.amin, axes),
        "argmax": then(torch.argmax, axes[0]),
        "argmin": then(torch.argmin, axes[0]),
    }.get(op) or then(peer(op), axes)
    correction = (1.0,) if op in ("var", "std") else ()
    ours = builder(op, *correction, reduce_options(axes))
    label = f"{describe(x)} over {text(axes)}"
    return Case(op, label, dtype, [x], ours, theirs, not op.startswith("arg"))


def topk(x: Operand, axis: int, k: int, dtype: str) -> Case:
    """Which of two equal elements gets the gradient is open, and bf16 has too few values."""
    x = replace(x, distinct=dtype != "bf16")
    ours = builder("topk", k, None, sized(int64s(axis, 0)))
    label = f"{describe(x)} {k} over {axis}"
    gradient = x.distinct and (x.layout, axis) != ("broadcast", 0)
    return Case("topk", label, dtype, [x], ours, lambda x: x.topk(k, axis)[0], gradient)


def reductions() -> Iterator[Case]:
    for ops, types, most in (
        ("sum max min", NUMBERS, 2),
        ("mean var std logsumexp", FLOATS, 2),
        ("argmax argmin", NUMBERS, 1),
    ):
        for op, (x, axes, dtype) in product(ops.split(), along_axes(types, most)):
            # Equal elements have no deviation, and its gradient there is a matter of convention.
            if op not in ("var", "std") or (x.layout, axes) != ("broadcast", (0,)):
                yield reduction(op, x, axes, dtype)
    for x, axes, dtype in along_axes(("bool",)):
        yield reduction("max", x, axes, dtype)
    for x, axes, dtype in along_axes(NUMBERS, 1):
        near_one = replace(x, low=0.99, high=1.01) if dtype in FLOATS else x
        yield reduction("prod", near_one, axes, dtype)
        label = f"{describe(x)} over {axes[0]}"
        theirs = then(torch.cumsum, axes[0], dtype=TYPES[dtype] if dtype in INTEGERS else None)
        yield Case("cumsum", label, dtype, [x], builder("cumsum", axes[0]), theirs)
    for x, axes, dtype in along_axes((*FLOATS, "i64"), 1):
        yield topk(x, axes[0], min(5, x.shape[axes[0]] // 2), dtype)
    for shape, k in ((SQUARE, 256), (WIDE, 1000), (WIDE, 16384)):
        yield topk(Operand(shape), 1, k, "f32")
    for x, dtype in spread(FLOATS):
        pair = [x, Operand(x.shape[1:], constant=True)]
        yield Case("sum_like", describe(x), dtype, pair, builder("sum_like"), lambda x, _: x.sum(0))
    ours, x = builder("count", code_of("f32"), None), Operand(SQUARE, constant=True)
    yield Case("count", describe(x), "f32", [x], ours, lambda x: torch.tensor(1.0 * x.numel()))


def softmax() -> Iterator[Case]:
    for op, (x, (axis,), dtype) in product(("softmax", "log_softmax"), along_axes(FLOATS, 1)):
        label = f"{describe(x)} over {axis}"
        yield Case(op, label, dtype, [x], builder(op, axis), then(peer(op), axis))
