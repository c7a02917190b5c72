"""Times Fourier transforms and a spectral loss against PyTorch, on one thread.

Usage: python bench/fft_speed.py BUILD/libweft.so

Each figure is the best of several rounds, which alternate between the two, in microseconds of the
thread's CPU time. Both include the cost of a call from Python.
"""

import ctypes as c
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "peers"))
from binding import DTYPES, TRAIN, Graph, Handle, pack

ROUNDS, ROUND_SECONDS = 9, 0.004
TRANSFORMS = (
    ("rfft", 256, 512, "float32"),
    ("rfft", 64, 2048, "float32"),
    ("rfft", 256, 400, "float32"),
    ("irfft", 64, 2048, "float32"),
    ("rfft", 1, 1024, "float32"),
    ("fft", 64, 1024, "float32"),
    ("fft", 64, 1024, "float64"),
    ("fft", 1, 65536, "float32"),
    ("fft", 1, 2**20, "float32"),
    ("fft", 64, 1009, "float32"),
    ("fft", 1, 65537, "float32"),
)


def microseconds(step: Callable[[], object]) -> float:
    start, calls = time.thread_time(), 0
    while time.thread_time() - start < ROUND_SECONDS:
        for _ in range(4):
            step()
        calls += 4
    return (time.thread_time() - start) / calls * 1e6


def compare(
    label: str, weft: Graph, result: Handle, x: torch.Tensor, peer: Callable[[], object]
) -> None:
    plan = weft.make("compile", weft.executor, TRAIN, pack([result]), None)
    weft.do("feed", plan, weft.build("find", "x"), weft.view(x.detach().numpy()))
    weft.do("run", plan)
    run = partial(weft.library.weft_run, plan)
    rounds = [(microseconds(run), microseconds(peer)) for _ in range(ROUNDS)]
    ours, theirs = (min(times) for times in zip(*rounds, strict=True))
    print(f"{label:32} Weft {ours:9.1f}  PyTorch {theirs:9.1f}  ratio {theirs / ours:.2f}")


def time_transform(weft: Graph, name: str, rows: int, n: int, dtype: str) -> None:
    lengths = {"rfft": (n,), "irfft": (n // 2 + 1, 2)}.get(name, (n, 2))
    x = torch.randn(rows, *lengths, dtype=getattr(torch, dtype))
    result = weft.build(name, weft.input("x", dtype, x.shape), -1, *([n] * (name == "irfft")))
    peer = partial(getattr(torch.fft, name), x if name == "rfft" else torch.view_as_complex(x))
    compare(f"{name} {rows} x {n} {dtype}", weft, result, x, peer)


def time_spectral_gradient(weft: Graph, n: int = 1024, hop: int = 256) -> None:
    x, window = torch.randn(8, 16384, requires_grad=True), torch.hann_window(n)
    given = weft.input("x", "float32", x.shape)
    hann = weft.build("window", 0, DTYPES.index("float32"), n, 1)
    total = weft.build(
        "sum", weft.build("magnitude", weft.build("stft", given, hann, hop, None)), None
    )

    def peer() -> object:
        z = torch.stft(x, n, hop, window=window, return_complex=True)
        return torch.autograd.grad(z.abs().sum(), x)

    gradient = weft.gradients(total, torch.ones(()).numpy(), [given])[0]
    compare("gradient of |stft| 8 x 16384", weft, gradient, x, peer)


def main() -> None:
    library = c.CDLL(sys.argv[1])
    os.environ["WEFT_THREADS"] = "1"
    torch.set_num_threads(1)
    for transform in TRANSFORMS:
        with Graph(library) as weft:
            time_transform(weft, *transform)
    with Graph(library) as weft:
        time_spectral_gradient(weft)


if __name__ == "__main__":
    main()
