"""The sweep's cases: numbers that are stored in eight bits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from binding import Graph, Handle

from .common import Case, Operand, builder, describe, spread

# A power of two divides exactly, so both sides meet the same ties.
SCALE, ZERO_POINT = 1 / 32, 3


def with_scale(op: str, weft: Graph, x: Handle) -> Handle:
    scale, zero_point = np.array(SCALE, np.float32), np.array(ZERO_POINT, np.int8)
    return weft.build(op, x, weft.constant(scale), weft.constant(zero_point), 0)


def quantize(x: Any) -> Any:
    return (x / SCALE).round_().add_(ZERO_POINT).clamp_(-128, 127).to(torch.int8)


def dequantize(q: Any) -> Any:
    return q.float().sub_(ZERO_POINT).mul_(SCALE)


def integers() -> Iterator[Case]:
    for x, _ in spread(("f32",)):
        ours = partial(with_scale, "quantize")
        yield Case("quantize", describe(x), "f32", [x], ours, quantize, False)
        ours = partial(with_scale, "dequantize")
        yield Case("dequantize", describe(x), "i8", [x], ours, dequantize, accuracy="f32")
    for m, k, n in ((8, 24, 24), (128, 384, 384), (256, 256, 256)):
        operands = [Operand((m, k)), Operand((k, n))]
        sides = builder("integer_matmul", None, None), torch._int_mm
        yield Case("integer_matmul", describe(*operands), "i8", operands, *sides)
