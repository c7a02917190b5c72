"""Compares the linear algebra and its first two derivatives with PyTorch's, in float64.

Usage: python tests/peers/linalg.py BUILD/libweft.so
"""

import ctypes as c
import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from binding import TRAIN, Graph

SIZES, TOLERANCE = (1, 3, 17, 70), 1e-9

# Weft's builder and its last arguments, PyTorch's function, and the number of operands.
CASES: tuple[tuple[str, tuple[int | None, ...], Callable[..., torch.Tensor], int], ...] = (
    ("cholesky", (), torch.linalg.cholesky, 1),
    ("solve", (), torch.linalg.solve, 2),
    ("solve_triangular", (0,), partial(torch.linalg.solve_triangular, upper=False), 2),
    ("solve_triangular", (1,), partial(torch.linalg.solve_triangular, upper=True), 2),
    ("inverse", (), torch.linalg.inv, 1),
    ("determinant", (), torch.linalg.det, 1),
    ("log_determinant", (None,), lambda a: torch.linalg.slogdet(a).logabsdet, 1),
)


def operands_for(builder: str, n: int) -> list[torch.Tensor]:
    a = torch.randn(3, n, n)
    if builder in ("cholesky", "solve_triangular"):
        a = a @ a.mT / n + torch.eye(n)
    return [a.requires_grad_(), torch.randn(2, 1, n, 5).requires_grad_()]


def error(
    weft: Graph,
    builder: str,
    last: Sequence[int | None],
    peer: Callable[..., torch.Tensor],
    operands: Sequence[torch.Tensor],
) -> float:
    y = peer(*operands)
    dy, direction = torch.randn_like(y), torch.randn_like(operands[0])
    first = torch.autograd.grad(y, operands, dy, create_graph=True)
    # PyTorch gives a gradient that is constant, such as that of a 1 by 1 determinant, no history.
    second = torch.autograd.grad(first[0] + 0 * operands[0], operands, direction)

    feeds = {f"x{i}": x.detach().numpy() for i, x in enumerate(operands)}
    inputs = [weft.input(name, "float64", x.shape) for name, x in feeds.items()]
    ours = weft.build(builder, *inputs, *last)
    our_first = weft.gradients(ours, dy.numpy(), inputs)
    our_second = weft.gradients(our_first[0], direction.numpy(), inputs)
    found = weft.run(TRAIN, [ours, *our_first, *our_second], feeds)
    pairs = zip(found, (each.detach().numpy() for each in (y, *first, *second)), strict=True)
    return float(np.max([np.abs(a - b).max() / max(1, np.abs(b).max()) for a, b in pairs]))


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    failures = 0
    for builder, last, peer, count in CASES:
        for n in SIZES:
            with Graph(c.CDLL(sys.argv[1])) as weft:
                found = error(weft, builder, last, peer, operands_for(builder, n)[:count])
            passed = found <= TOLERANCE
            failures += not passed
            print(f"{'ok  ' if passed else 'FAIL'} {found:8.1e}  {builder} of {n}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
