"""The sweep's cases: signals."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch

from .common import FLOATS, LAYOUTS, SQUARE, WIDE, Case, Operand, builder, describe, text
from .reductions import AXES


def transform(op: str, x: Operand, axis: int, dtype: str) -> Case:
    """x has the shape of the signal, which is real for rfft and irfft."""
    n, function = x.shape[axis], getattr(torch.fft, op)
    label = f"{describe(x)} along {axis}"
    bins = [*x.shape[:axis], n // 2 + 1 if op == "irfft" else n, *x.shape[axis + 1 :]]

    def theirs(x: Any) -> Any:
        y = function(x if op == "rfft" else torch.view_as_complex(x), n, axis)
        return y if op == "irfft" else torch.view_as_real(y)

    ours = builder(op, axis, n) if op == "irfft" else builder(op, axis)
    return Case(op, label, dtype, [x if op == "rfft" else Operand((*bins, 2))], ours, theirs)


def short_time(batch: int, samples: int, n: int, hop: int, dtype: str) -> Iterator[Case]:
    def stft(x: Any, window: Any) -> Any:
        return torch.view_as_real(torch.stft(x, n, hop, window=window, return_complex=True).mT)

    def istft(z: Any, window: Any) -> Any:
        return torch.istft(torch.view_as_complex(z).mT, n, hop, window=window)

    window, label = Operand((n,), low=0.5, constant=True), f"{batch}x{samples} {n} by {hop}"
    x, z = Operand((batch, samples)), Operand((batch, samples // hop + 1, n // 2 + 1, 2))
    yield Case("stft", label, dtype, [x, window], builder("stft", hop, None), stft)
    yield Case("istft", label, dtype, [z, window], builder("istft", hop, None, None), istft)


def signals() -> Iterator[Case]:
    """PyTorch has no transforms of bf16."""
    lines = [*AXES[:8], ((64, 400), (1,)), ((16, 1009), (1,)), ((1, 65536), (1,))]
    for op, (shape, (axis,)) in product(("fft", "ifft", "rfft", "irfft"), lines):
        for dtype in FLOATS[: 2 if shape in (SQUARE, WIDE) else 1]:
            yield transform(op, Operand(shape), axis, dtype)
    yield from (transform("rfft", Operand(SQUARE, each), 1, "f32") for each in LAYOUTS)
    for dtype in FLOATS[:2]:
        sides = builder("magnitude"), lambda z: torch.view_as_complex(z).abs()
        yield Case("magnitude", text(SQUARE), dtype, [Operand((*SQUARE, 2))], *sides)
        yield from short_time(2, 16384, 1024, 256, dtype)
        yield from short_time(1, 16000, 400, 160, dtype)
