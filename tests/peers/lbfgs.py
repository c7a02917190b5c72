"""Compares the path that L-BFGS takes with PyTorch's, in float64.

Usage: python tests/peers/lbfgs.py BUILD/libweft.so

Each loss is steep enough in places that the line search both lengthens and narrows its steps.
"""

import ctypes as c
import sys
from collections.abc import Callable

import numpy as np
import torch
from binding import DTYPES, TRAIN, Graph, Handle, pack, shape_of, sized
from optimizers import Initializer

SIZE, RUNS, ITERATIONS, HISTORY, TOLERANCE = 8, 4, 5, 6, 1e-8


def torch_loss(x: torch.Tensor, a: torch.Tensor, scale: float) -> torch.Tensor:
    z = a @ x
    return scale * ((z.square() - x).square() + z.sin()).sum()


def weft_loss(weft: Graph, x: Handle, a: Handle, scale: float) -> Handle:
    op = weft.build
    z = op("matmul", a, x)
    terms = op("add", op("square", op("sub", op("square", z), x)), op("sin", z))
    return op("mul_scalar", op("sum", terms, None), scale)


def torch_step(x: torch.Tensor, loss_of: Callable[[], torch.Tensor]) -> Callable[[], object]:
    peer = torch.optim.LBFGS(
        [x], max_iter=ITERATIONS, max_eval=1000, history_size=HISTORY, line_search_fn="strong_wolfe"
    )

    def closure() -> torch.Tensor:
        peer.zero_grad()
        loss = loss_of()
        loss.backward()
        return loss.detach()

    return lambda: peer.step(closure)


def error(weft: Graph, seed: int) -> float:
    torch.manual_seed(seed)
    a, x = torch.randn(SIZE, SIZE), torch.randn(SIZE).requires_grad_()
    scale = 10.0 ** (seed % 6 - 4)
    step = torch_step(x, lambda: torch_loss(x, a, scale))
    ours = weft.build("parameter", "x", DTYPES.index("float64"), shape_of([SIZE]), Initializer())
    options = sized(Handle(), pack([]), c.c_int64(ITERATIONS), c.c_int64(HISTORY))
    update = weft.build("lbfgs", weft_loss(weft, ours, weft.constant(a.numpy()), scale), options)
    position = x.detach().numpy().copy()
    weft.do("write_variable", weft.executor, ours, weft.view(position))
    plan = weft.make("compile", weft.executor, TRAIN, pack([update]), None)
    for _ in range(RUNS):
        weft.do("run", plan)
        step()
    weft.do("read_variable", weft.executor, ours, weft.view(position))
    return float(np.abs(position - x.detach().numpy()).max())


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    torch.set_default_dtype(torch.float64)
    failures = 0
    for seed in range(24):
        with Graph(c.CDLL(sys.argv[1])) as weft:
            found = error(weft, seed)
        passed = found <= TOLERANCE
        failures += not passed
        print(f"{'ok  ' if passed else 'FAIL'} {found:8.1e}  L-BFGS, seed {seed}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
