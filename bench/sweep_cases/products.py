"""The sweep's cases: products, convolution, pooling and attention."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import torch
from binding import Graph, Handle, pack, shape_of, sized
from torch.nn import functional as F

from .common import (
    FLOATS,
    LAYOUTS,
    SMALL,
    SQUARE,
    TYPES,
    Case,
    Dims,
    Function,
    Operand,
    builder,
    channels,
    describe,
    image,
    indices,
    int32s,
    int64s,
    spread,
    then,
)

PRODUCTS: tuple[tuple[Dims, Dims], ...] = (
    ((128, 128), (128, 128)),
    ((1, 512), (512, 512)),
    ((512, 512), (512,)),
    ((65536,), (65536,)),
    ((8, 24), (24, 8)),
    ((384, 384), (384, 384)),
    ((4096, 4), (4, 4)),
    ((4, 16384), (16384, 4)),
    ((256, 1), (1, 256)),
    ((1024, 4, 4), (1024, 4, 4)),
    ((16, 64, 32), (16, 32, 64)),
    ((16, 64, 32), (32, 64)),
)
EINSUMS: tuple[tuple[str, tuple[Dims, ...]], ...] = (
    ("bhqd,bhkd->bhqk", ((2, 4, 64, 32), (2, 4, 64, 32))),
    ("ij,ij->i", (SQUARE, SQUARE)),
    ("ij,ij->j", (SQUARE, SQUARE)),
    ("ij,ij->ij", (SQUARE, SQUARE)),
    ("bi,bj->bij", ((64, 32), (64, 32))),
    ("bi,ijk,bj->bk", ((64, 32), (32, 32, 16), (64, 32))),
    ("ii->i", (SQUARE,)),
)


def einsum(equation: str, shapes: Sequence[Dims]) -> Case:
    def ours(weft: Graph, *xs: Handle) -> Handle:
        return weft.build("einsum", equation, pack(xs))

    operands = [Operand(shape) for shape in shapes]
    return Case("einsum", equation, "f32", operands, ours, partial(torch.einsum, equation))


def products() -> Iterator[Case]:
    def matmul(a: Operand, b: Operand, dtype: str) -> Case:
        return Case("matmul", describe(a, b), dtype, [a, b], builder("matmul"), torch.matmul)

    for dtype in (*FLOATS, "i32", "i64"):
        for a, b in PRODUCTS if dtype in FLOATS[:2] else PRODUCTS[:3]:
            yield matmul(Operand(a), Operand(b), dtype)
    for each in LAYOUTS:
        yield matmul(Operand((128, 128), each), Operand((128, 128)), "f32")
        yield matmul(Operand((128, 128)), Operand((128, 128), each), "f32")
    for (m, k, n), dtype in product(((1, 512, 512), (64, 128, 96), (4096, 16, 1)), FLOATS):
        operands = [Operand((m, k)), Operand((n, k)), Operand((n,))]
        yield Case("linear", describe(*operands[:2]), dtype, operands, builder("linear"), F.linear)
    yield from (einsum(*each) for each in EINSUMS)


LINEAR_ALGEBRA: dict[str, tuple[Function, tuple[object, ...]]] = {
    "cholesky": (torch.linalg.cholesky, ()),
    "inverse": (torch.linalg.inv, ()),
    "determinant": (torch.linalg.det, ()),
    "log_determinant": (lambda a: torch.linalg.slogdet(a).logabsdet, (None,)),
    "solve": (torch.linalg.solve, ()),
    "solve_triangular": (partial(torch.linalg.solve_triangular, upper=False), (0,)),
}


def on_matrices(op: str, shape: Dims, dtype: str) -> Case:
    """The matrix is a + a' + the identity, for small a, so that it is positive definite."""
    function, after = LINEAR_ALGEBRA[op]
    identity, bound = torch.eye(shape[-1], dtype=TYPES[dtype]), 0.1 / math.sqrt(shape[-1])

    def ours(weft: Graph, a: Handle, *b: Handle) -> Handle:
        symmetric = weft.build("add", a, weft.build("transpose", a, -2, -1))
        matrix = weft.build("add", symmetric, weft.constant(identity.numpy()))
        return weft.build(op, matrix, *b, *after)

    operands = [Operand(shape, low=-bound, high=bound), Operand((*shape[:-1], 16))]
    operands = operands[: 2 if op.startswith("solve") else 1]
    sides = ours, lambda a, *b: function(a + a.mT + identity, *b)
    return Case(op, describe(*operands), dtype, operands, *sides)


def linear_algebra() -> Iterator[Case]:
    shapes = (6, 6), (512, 4, 4), (16, 32, 32), SQUARE
    yield from (on_matrices(*each) for each in product(LINEAR_ALGEBRA, shapes, FLOATS[:2]))


# The input, the weight, the stride and the groups.
CONVOLUTIONS: tuple[tuple[Dims, Dims, int, int], ...] = (
    ((2, 32, 16, 16), (32, 32, 3, 3), 1, 1),
    ((2, 64, 28, 28), (64, 1, 3, 3), 1, 64),
    ((1, 2, 6, 6), (4, 2, 3, 3), 1, 1),
    ((1, 3, 96, 96), (32, 3, 7, 7), 2, 1),
    ((2, 64, 14, 14), (128, 64, 1, 1), 1, 1),
    ((2, 64, 14, 14), (64, 8, 3, 3), 2, 8),
    ((1, 16, 64, 64), (1, 16, 3, 3), 1, 1),
    ((2, 32, 512), (32, 32, 5), 1, 1),
    ((2, 1, 16384), (64, 1, 512), 128, 1),
    ((1, 1, 16384), (1, 1, 63), 1, 1),
    ((2, 64, 512), (64, 1, 31), 1, 64),
    ((1, 8, 12, 12, 12), (16, 8, 3, 3, 3), 1, 1),
)


def convolution(row: tuple[Dims, Dims, int, int], op: str, last: bool, dtype: str) -> Case:
    """The transpose takes the result of the row's convolution, with the same weight."""
    shape, weight, stride, groups = row
    padding, outputs = weight[-1] // 2, weight[0]
    if op == "conv_transpose":
        shape, outputs = (shape[0], weight[0], *(n // stride for n in shape[2:])), shape[1]
    per_axis = [each for each in (stride, padding, -1, 1, 0) for _ in range(3)]
    ours = builder(op, sized(int64s(*per_axis, groups), int32s(0, last)))
    theirs = then(getattr(F, f"{op}{len(shape) - 2}d"), stride, padding, groups=groups)
    operands = [image(shape, last), Operand(weight), Operand((outputs,))]
    label = f"{describe(*operands[:2])}{' last' * last} stride {stride}"
    return Case(op, label, dtype, operands, ours, channels(theirs, last))


def convolutions() -> Iterator[Case]:
    for op in ("conv", "conv_transpose"):
        for row, last in product(CONVOLUTIONS, (False, True)):
            yield convolution(row, op, last, "f32")
        for row, dtype in product(CONVOLUTIONS[:2], FLOATS[1:]):
            yield convolution(row, op, False, dtype)


# The input, the kernel's side, the stride and the padding.
POOLS: tuple[tuple[Dims, int, int, int], ...] = (
    ((4, 32, 28, 28), 2, 2, 0),
    ((4, 32, 28, 28), 3, 2, 1),
    ((1, 2, 6, 6), 2, 2, 0),
    ((1, 3, 128, 128), 3, 1, 1),
    ((4, 512, 7, 7), 7, 7, 0),
    ((4, 2, 8192), 16, 8, 0),
    ((1, 8, 16, 16, 16), 2, 2, 0),
)


def pools(row: tuple[Dims, int, int, int], last: bool, dtype: str) -> Iterator[Case]:
    shape, side, stride, padding = row
    rank, x = len(shape) - 2, image(shape, last)
    per_axis = [each for each in (stride, padding, -1, 1) for _ in range(3)]
    options = sized(int64s(*per_axis), int32s(0, last, 0, 1))
    label = describe(x) + " last" * last
    for op in ("max_pool", "avg_pool"):
        ours = builder(op, shape_of([side] * rank), options)
        theirs = channels(then(getattr(F, f"{op}{rank}d"), side, stride, padding), last)
        yield Case(op, f"{label} {side} by {stride}", dtype, [x], ours, theirs)
        if row is not POOLS[1]:  # which has the input of the row before it
            theirs = channels(then(getattr(F, f"adaptive_{op}{rank}d"), 1), last)
            yield Case(f"global_{op}", label, dtype, [x], builder(f"global_{op}", options), theirs)


def pooling() -> Iterator[Case]:
    for last in (False, True):
        for row, dtype in [*product(POOLS, ["f32"]), *product(POOLS[:1], FLOATS[1:])]:
            yield from pools(row, last, dtype)


def rotary(x: Operand, dtype: str) -> Case:
    length, pairs = x.shape[-2], x.shape[-1] // 2

    @cache
    def table(dtype: Any) -> tuple[Any, Any]:
        frequencies = 10000 ** -(torch.arange(pairs).double() / pairs)
        angles = torch.arange(length)[:, None] * frequencies
        return angles.cos().to(dtype), angles.sin().to(dtype)

    def theirs(x: Any) -> Any:
        (a, b), (cos, sin) = x.chunk(2, -1), table(x.dtype)
        return torch.cat((a * cos - b * sin, a * sin + b * cos), -1)

    return Case("rotary", describe(x), dtype, [x], builder("rotary", None), theirs)


def kv_cache(rows: int, capacity: int = 128) -> Case:
    """Both sides also copy the whole cache out, since it is the result."""
    kept = torch.zeros(1, 4, capacity, 64)

    def theirs(x: Any, position: Any) -> Any:
        kept.narrow(2, int(position), rows).copy_(x)
        return kept.clone()

    def ours(weft: Graph, x: Handle, position: Handle) -> Handle:
        return weft.build("kv_cache", x, 2, capacity, position)

    operands = [Operand((1, 4, rows, 64)), indices((1,), capacity - rows)]
    return Case("kv_cache", describe(operands[0]), "f32", operands, ours, theirs, False)


def delay(x: Operand, length: int) -> Case:
    history = [torch.zeros(x.shape[0], length)]

    def theirs(x: Any) -> Any:
        joined = torch.cat((history[0], x), 1)
        history[0] = joined[:, -length:]
        return joined[:, :-length]

    def ours(weft: Graph, x: Handle) -> Handle:
        return weft.build("delay", "line", x, 1, length)

    return Case("delay", f"{describe(x)} by {length}", "f32", [x], ours, theirs, False)


def attention() -> Iterator[Case]:
    def case(q: Operand, keys: int, causal: bool, dtype: str) -> Case:
        k = replace(q, shape=(*q.shape[:2], keys, q.shape[3]))
        ours = builder("attention", None, sized(int32s(0, causal)))
        theirs = then(F.scaled_dot_product_attention, is_causal=causal)
        label = describe(q, k) + " causal" * causal
        return Case("attention", label, dtype, [q, k, k], ours, theirs)

    shapes = ((1, 2, 8, 16), (2, 4, 64, 32), (1, 2, 384, 64), (256, 2, 4, 8))
    for q, dtype in spread(FLOATS, shapes):
        yield from (case(q, q.shape[2], causal, dtype) for causal in (False, True))
        yield rotary(q, dtype)
    yield from (case(Operand((1, 8, 1, 64)), 512, False, dtype) for dtype in FLOATS)
    yield from (kv_cache(rows) for rows in (1, 64))
    yield from (delay(Operand(shape), 64) for shape in (SMALL, SQUARE))
