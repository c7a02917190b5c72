"""The sweep's cases: losses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from binding import Graph, Handle
from torch.nn import functional as F

from .common import (
    FLOATS,
    SMALL,
    SQUARE,
    TALL,
    WIDE,
    Case,
    Dims,
    Function,
    Operand,
    builder,
    describe,
    indices,
    spread,
)


def ctc(sizes: Dims, dtype: str) -> Case:
    """PyTorch's gradient is right only through a log-softmax."""
    frames, batch, classes, labels = sizes

    def ours(weft: Graph, x: Handle, targets: Handle) -> Handle:
        return weft.build("ctc_loss", weft.build("log_softmax", x, -1), targets, None, None, None)

    def theirs(x: Any, targets: Any) -> Any:
        return F.ctc_loss(x.log_softmax(-1), targets, [frames] * batch, [labels] * batch)

    targets = replace(indices((batch, labels), classes), low=1)
    operands = [Operand((frames, batch, classes)), targets]
    return Case("ctc_loss", describe(*operands), dtype, operands, ours, theirs)


def loss(op: str, operands: Sequence[Operand], dtype: str, theirs: Function) -> Case:
    """The loss of bf16 is f32 in Weft."""
    widened = (lambda *xs: theirs(*xs).float()) if dtype == "bf16" else theirs
    return Case(op, describe(*operands), dtype, operands, builder(op, None), widened)


def losses() -> Iterator[Case]:
    for x, dtype in spread(FLOATS, (SMALL, SQUARE, TALL, WIDE, (4, 21, 32, 32))):
        labels = indices((x.shape[0], *x.shape[2:]), x.shape[1])
        target = Operand(x.shape, low=0, high=1, constant=True)
        yield loss("cross_entropy", [x, labels], dtype, F.cross_entropy)
        yield loss("cross_entropy", [x, target], dtype, F.cross_entropy)
        yield loss("nll_loss", [x, labels], dtype, F.nll_loss)
        for op in ("mse_loss", "l1_loss", "huber_loss"):
            yield loss(op, [x, target], dtype, getattr(F, op))
        yield loss("bce_with_logits", [x, target], dtype, F.binary_cross_entropy_with_logits)
    for sizes, dtype in product(((12, 2, 5, 3), (100, 8, 30, 20), (40, 4, 1000, 8)), FLOATS[:2]):
        yield ctc(sizes, dtype)
