"""The sweep's cases: ops whose results have a length that the data decides."""

from collections.abc import Iterator

import torch
from binding import Graph, Handle

from .common import FLOATS, Case, Operand, builder, describe, spread


def masked_select(x: Operand, dtype: str) -> Case:
    def ours(weft: Graph, x: Handle, mask: Handle) -> Handle:
        return weft.build("masked_select", x, 0, mask)

    operands = [x, Operand(x.shape, dtype="bool")]
    return Case("masked_select", describe(x), dtype, operands, ours, torch.masked_select, False)


def selection() -> Iterator[Case]:
    for x, dtype in spread(("bool", "f32", "i64")):
        yield Case("nonzero", describe(x), dtype, [x], builder("nonzero"), torch.nonzero, False)
    for x, dtype in spread((*FLOATS, "i64")):
        yield masked_select(x, dtype)
    for n in (24, 65536):
        for dtype in ("f32", "i64"):
            ours = builder("unique", 0, None, None, None)
            yield Case("unique", str(n), dtype, [Operand((n,))], ours, torch.unique, False)
        stop = Operand((), low=n, high=n + 1, dtype="i64")
        yield Case("arange_to", str(n), "i64", [stop], builder("arange_to"), torch.arange)
