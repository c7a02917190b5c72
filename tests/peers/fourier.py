"""Compares Fourier transforms, the STFT and windows, and their gradients, with PyTorch in float64.

Usage: python tests/peers/fourier.py BUILD/libweft.so

An error is the largest difference, over the root mean square of PyTorch's result. On Intel's
processors MKL's own error passes 1e-14 at some lengths, so the plain transforms use NumPy's FFT.
"""

import ctypes as c
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from binding import ANY, DTYPES, TRAIN, Graph, Handle, sized

TOLERANCES = {"float32": 2e-6, "float64": 1e-14}
LENGTHS = (*range(1, 40), 400, 441, 1009, 1024, 2048, 4096, 44100, 65537)
LONGEST = 13**5  # its matrix has columns that are too long for a line
WINDOWS = (torch.hann_window, torch.hamming_window, torch.blackman_window)
REFLECT = c.c_int32(1)


@dataclass
class Case:
    name: str
    shape: tuple[int, ...]
    build: Callable[[Graph, Handle, str], Handle]
    peer: Callable[[torch.Tensor], torch.Tensor]


def parts(z: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(z) if z.is_complex() else z


class NumpyFft(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, z: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(np.fft.fft(z.numpy(force=True)))

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(np.fft.ifft(upstream.numpy(force=True), norm="forward"))


def reference_transform(name: str, n: int, x: torch.Tensor) -> torch.Tensor:
    if name == "rfft":
        return parts(NumpyFft.apply(x + 0j)[:, : n // 2 + 1])
    z = torch.view_as_complex(x)
    if name == "fft":
        return parts(NumpyFft.apply(z))
    if name == "irfft":
        z = torch.cat((z, z[:, 1 : (n + 1) // 2].flip(1).conj()), 1)
    inverse = NumpyFft.apply(z.conj()).conj() / n
    return inverse.real if name == "irfft" else parts(inverse)


def transform(name: str, rows: int, n: int) -> Case:
    lengths = {"rfft": (n,), "irfft": (n // 2 + 1, 2)}.get(name, (n, 2))
    more = (n,) if name == "irfft" else ()
    peer = partial(reference_transform, name, n)
    return Case(name, (rows, *lengths), lambda w, x, _: w.build(name, x, -1, *more), peer)


def short_time(kind: int, width: int, n: int, hop: int, center: bool) -> Iterator[Case]:
    options = sized(c.c_int64(n), c.c_int32(center), REFLECT)
    window = WINDOWS[kind](width, dtype=torch.float64)
    settings = (n, hop, width, window, center)

    def build(name: str, weft: Graph, x: Handle, dtype: str) -> Handle:
        own = weft.build("window", kind, DTYPES.index(dtype), width, 1)
        return weft.build(name, x, own, hop, *([None] if name == "istft" else []), options)

    def forward(x: torch.Tensor) -> torch.Tensor:
        return parts(torch.stft(x, *settings, return_complex=True).mT)

    def inverse(z: torch.Tensor) -> torch.Tensor:
        return torch.istft(torch.view_as_complex(z).mT, *settings)

    yield Case("stft", (2, 3001), partial(build, "stft"), forward)
    if center:
        yield Case("istft", (2, 9, n // 2 + 1, 2), partial(build, "istft"), inverse)


def cases() -> Iterator[Case]:
    for name in ("fft", "ifft", "rfft", "irfft"):
        for n in LENGTHS:
            yield transform(name, 1 if n > 4096 or n == 1024 else 5, n)
    yield transform("fft", 1, LONGEST)
    yield from short_time(0, 512, 512, 128, True)
    yield from short_time(1, 400, 512, 160, True)
    yield from short_time(2, 250, 255, 50, True)
    yield from short_time(0, 400, 400, 160, False)


def largest_error(weft: Graph, case: Case, dtype: str) -> float:
    x = torch.randn(case.shape).double().requires_grad_()
    y = case.peer(x)
    upstream = torch.randn(y.shape).double()
    expected = [y.detach(), *torch.autograd.grad(y, x, upstream)]
    given = weft.input("x", dtype, (ANY, ANY, *case.shape[2:]))
    result = case.build(weft, given, dtype)
    values = [result, *weft.gradients(result, upstream.numpy().astype(dtype), [given])]
    actual = weft.run(TRAIN, values, {"x": x.detach().numpy().astype(dtype)})
    errors = [
        (torch.from_numpy(ours) - theirs).abs().max() / theirs.square().mean().sqrt()
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    return float(torch.stack(errors).nan_to_num(torch.inf).max())


def main() -> int:
    library = c.CDLL(sys.argv[1])
    torch.manual_seed(0)
    failed = False
    for dtype, tolerance in TOLERANCES.items():
        worst: dict[str, tuple[float, tuple[int, ...]]] = {}
        for case in cases():
            with Graph(library) as weft:
                found = (largest_error(weft, case, dtype), case.shape)
            worst[case.name] = max(worst.get(case.name, found), found)
        for name, (error, shape) in worst.items():
            verdict = "ok" if error <= tolerance else "FAILED"
            print(f"{name:6} {dtype}  {error:.1e} at {shape}  {verdict}")
            failed = failed or error > tolerance
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
