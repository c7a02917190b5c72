"""Times a Gaussian process's likelihood and its gradient against PyTorch, in float64.

Usage: python bench/gaussian_process_speed.py BUILD/libweft.so [THREADS]

The kernel is a squared exponential with a length for each of four features, a scale and a noise.
Each figure is the median of rounds that alternate between the two. Both include a call from Python.
"""

import ctypes as c
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "peers"))
from binding import TRAIN, Graph, Handle, pack

POINTS, FEATURES, ROUNDS, ROUND_SECONDS = (50, 200, 800), 4, 15, 0.05


def torch_loss(x: torch.Tensor, y: torch.Tensor, logs: torch.Tensor) -> torch.Tensor:
    """y' inverse(k) y / 2 + log det k / 2. `logs` has the scale, the noise and the weights."""
    z = x * logs[2:].exp()
    half_squares = z.square().sum(1, keepdim=True) / 2
    k = (z @ z.T - half_squares - half_squares.T + logs[0]).exp()
    factor = torch.linalg.cholesky(k + logs[1].exp() * torch.eye(len(x)))
    whitened = torch.linalg.solve_triangular(factor, y, upper=False)
    return whitened.square().sum() / 2 + factor.diagonal().log().sum()


def weft_loss(weft: Graph, x: Handle, y: Handle, logs: Handle, points: int) -> Handle:
    op = weft.build
    z = op("mul", x, op("exp", op("slice", logs, 0, 2, 2 + FEATURES, 1)))
    half_squares = op("matmul", op("square", z), weft.constant(np.full(FEATURES, 0.5)))
    exponent = op("sub", op("linear", z, z, None), op("unsqueeze", half_squares, 1))
    k = op("exp", op("add", op("sub", exponent, half_squares), op("select", logs, 0, 0)))
    noise = op("mul", op("exp", op("select", logs, 0, 1)), weft.constant(np.eye(points)))
    factor = op("cholesky", op("add", k, noise))
    fit = op("sum", op("square", op("solve_triangular", factor, y, 0)), None)
    size = op("sum", op("log", op("einsum", "ii->i", pack([factor]))), None)
    return op("add", op("mul_scalar", fit, 0.5), size)


def microseconds(step: Callable[[], object]) -> float:
    step()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < ROUND_SECONDS:
        step()
        calls += 1
    return (time.perf_counter() - start) / calls * 1e6


def compare(weft: Graph, points: int) -> None:
    x, y = torch.randn(points, FEATURES), torch.randn(points, 1)
    logs = torch.full((2 + FEATURES,), -0.5, requires_grad=True)
    feeds = {"x": x.numpy(), "y": y.numpy(), "logs": logs.detach().numpy()}
    inputs = [weft.input(name, "float64", each.shape) for name, each in feeds.items()]
    loss = weft_loss(weft, inputs[0], inputs[1], inputs[2], points)
    gradient = weft.gradients(loss, np.ones(()), inputs[2:])[0]
    plan = weft.make("compile", weft.executor, TRAIN, pack([loss, gradient]), None)
    for given, array in zip(inputs, feeds.values(), strict=True):
        weft.do("feed", plan, given, weft.view(array))
    weft.do("run", plan)

    def peer() -> torch.Tensor:
        return torch.autograd.grad(torch_loss(x, y, logs), logs)[0]

    np.testing.assert_allclose(weft.result(plan, gradient), peer().numpy(), rtol=1e-9)
    run = partial(weft.library.weft_run, plan)
    rounds = [(microseconds(run), microseconds(peer)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(b / a for a, b in rounds)
    print(f"{points:4} points  Weft {ours:9.1f} us  PyTorch {theirs:9.1f} us  ratio {ratio:.2f}")


def main() -> None:
    threads = sys.argv[2] if len(sys.argv) > 2 else "1"
    os.environ["WEFT_THREADS"] = threads
    torch.set_num_threads(int(threads))
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    for points in POINTS:
        with Graph(c.CDLL(sys.argv[1])) as weft:
            compare(weft, points)


if __name__ == "__main__":
    main()
