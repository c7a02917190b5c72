"""The sweep's cases: norms."""

import ctypes as c
import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from binding import Graph, Handle, sized
from torch.nn import functional as F

from .common import (
    FLOATS,
    LARGE,
    SKINNY,
    SMALL,
    SQUARE,
    TALL,
    WIDE,
    Case,
    Dims,
    Function,
    Operand,
    Sides,
    builder,
    channels,
    describe,
    image,
    int32s,
    spread,
    then,
)


def added_norm(op: str, x: Operand, dtype: str) -> Case:
    def ours(weft: Graph, x: Handle, residual: Handle, scale: Handle) -> list[Handle]:
        total = Handle()
        return [weft.build(f"add_{op}", x, residual, scale, None, c.byref(total), None), total]

    def theirs(x: Any, residual: Any, scale: Any) -> list[Any]:
        total = x + residual
        return [getattr(F, op)(total, scale.shape, scale, eps=1e-5), total]

    operands = [x, Operand(x.shape), Operand(x.shape[1:])]
    return Case(f"add_{op}", describe(x), dtype, operands, ours, theirs)


def channel_norm(op: str, shape: Dims, last: bool, dtype: str) -> Case:
    options = sized(c.c_double(1e-5), c.c_double(0.1), int32s(0, last))
    groups = math.gcd(shape[1], 8)

    def ours(weft: Graph, x: Handle, *affine: Handle) -> Handle:
        rest = (groups, *affine) if op == "group_norm" else (*affine, None, None)
        return weft.build(op, x, *rest, options)

    peers: dict[str, Function] = {
        "group_norm": lambda x, *affine: F.group_norm(x, groups, *affine),
        "batch_norm": lambda x, *affine: F.batch_norm(x, None, None, *affine, True),
        "instance_norm": lambda x, *affine: F.instance_norm(x, None, None, *affine),
    }
    operands = [image(shape, last), Operand(shape[1:2]), Operand(shape[1:2])]
    label = describe(operands[0]) + " last" * last
    return Case(op, label, dtype, operands, ours, channels(peers[op], last))


def norm_parts(x: Operand) -> Iterator[Case]:
    """The statistics of a LayerNorm, and its two halves with statistics that are given."""
    layer_norm, scale = 1, Operand(x.shape[1:])

    def statistic(op: str) -> Function:
        return lambda weft, x: weft.build(op, weft.build("layer_norm", x, None, None, None))

    def forward(weft: Graph, x: Handle, scale: Handle, *statistics: Handle) -> Handle:
        return weft.build("norm_forward", layer_norm, x, scale, None, *statistics, None)

    def backward(weft: Graph, dy: Handle, *others: Handle) -> Handle:
        gradients = (Handle * 3)()
        weft.do("norm_backward", weft.graph, layer_norm, dy, *others, gradients, None)
        return Handle(gradients[0])

    def torch_forward(x: Any, scale: Any, mean: Any, variance: Any) -> Any:
        return (x - mean[:, None]) * (variance[:, None] + 1e-5).rsqrt() * scale

    def torch_backward(dy: Any, x: Any, scale: Any, mean: Any, variance: Any) -> Any:
        statistics, wanted = (mean, (variance + 1e-5).rsqrt()), (True, False, False)
        kernel = torch.ops.aten.native_layer_norm_backward
        return kernel(dy, x, scale.shape, *statistics, scale, None, wanted)[0]

    given = [x, scale, *[Operand(x.shape[:1], low=0.5, constant=True)] * 2]
    for op, operands, ours, theirs in (
        ("norm_mean", [x], statistic("norm_mean"), then(torch.mean, 1)),
        ("norm_variance", [x], statistic("norm_variance"), then(torch.var, 1, correction=0)),
        ("norm_forward", given, forward, torch_forward),
        ("norm_backward", [x, *given], backward, torch_backward),
    ):
        yield Case(op, describe(x), "f32", operands, ours, theirs, op == "norm_forward")


def norms() -> Iterator[Case]:
    sides: Sides
    for x, dtype in spread(FLOATS, (SMALL, SQUARE, TALL, WIDE, SKINNY, LARGE)):
        affine = [Operand(x.shape[1:])] * 2
        sides = (
            builder("layer_norm", None),
            lambda x, *affine: F.layer_norm(x, x.shape[1:], *affine),
        )
        yield Case("layer_norm", describe(x), dtype, [x, *affine], *sides)
        sides = builder("rms_norm", None, None), lambda x, w: F.rms_norm(x, w.shape, w, 1e-5)
        yield Case("rms_norm", describe(x), dtype, [x, affine[0]], *sides)
        yield from (added_norm(op, x, dtype) for op in ("layer_norm", "rms_norm"))
    # PyTorch 2.10 has a wrong gradient for the InstanceNorm of one sample with channels last.
    shapes = ((8, 32, 14, 14), (2, 8, 4, 4), (2, 3, 112, 112), (16, 512, 2, 2), (64, 64, 5, 5))
    for op, last in product(("group_norm", "batch_norm", "instance_norm"), (False, True)):
        yield from (channel_norm(op, shape, last, "f32") for shape in shapes)
        yield from (channel_norm(op, shapes[0], last, dtype) for dtype in FLOATS[1:])
    for shape in (SQUARE, TALL, WIDE):
        yield channel_norm("batch_norm", shape, False, "f32")
    yield from norm_parts(Operand(SQUARE))
