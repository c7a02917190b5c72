"""The sweep's cases: layout."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from binding import Graph, Handle, pack, shape_of, sized
from torch.nn import functional as F

from .common import (
    LARGE,
    SMALL,
    SQUARE,
    TALL,
    WIDE,
    Case,
    Function,
    Operand,
    Sides,
    builder,
    describe,
    int32s,
    ints,
    spread,
    text,
    then,
)

SIZES = ("f32", "f64", "bf16", "u8")  # a copy depends only on the size of an element
PAD_MODES = ("constant", "reflect", "replicate", "circular")


def split(axis: int) -> Function:
    def build(weft: Graph, x: Handle) -> list[Handle]:
        parts = (Handle * 2)()
        weft.do("split", weft.graph, x, axis, 2, None, parts)
        return list(map(Handle, parts))

    return build


def join(op: str, axis: int) -> Sides:
    theirs = torch.cat if op == "concat" else torch.stack
    return lambda weft, *xs: weft.build(op, pack(xs), axis), lambda *xs: theirs(xs, axis)


def along(axis: int) -> dict[str, Sides]:
    return {
        "slice": (
            builder("slice", axis, 1, 2**62, 2),
            then(torch.Tensor.__getitem__, (slice(None),) * axis + (slice(1, None, 2),)),
        ),
        "select": (builder("select", axis, 1), then(torch.select, axis, 1)),
        "flip": (builder("flip", axis), then(torch.flip, (axis,))),
        "unfold": (builder("unfold", axis, 4, 2), then(torch.Tensor.unfold, axis, 4, 2)),
        "split": (split(axis), then(torch.chunk, 2, axis)),
        "roll": (builder("roll", axis, 3), then(torch.roll, 3, axis)),
        "tile": (builder("tile", ints(2 - axis, 1 + axis)), then(torch.tile, (2 - axis, 1 + axis))),
        "concat": join("concat", axis),
        "stack": join("stack", 2 * axis),
    }


def pad(x: Operand, dtype: str, mode: int) -> Case:
    ours = builder("pad", ints(1, 2), ints(1, 2), sized(int32s(mode, 0)))

    def theirs(x: Any) -> Any:
        return F.pad(x.unsqueeze(0), (2, 2, 1, 1), PAD_MODES[mode]).squeeze(0)

    return Case("pad", f"{describe(x)} {PAD_MODES[mode]}", dtype, [x], ours, theirs)


def reshapes(x: Operand) -> Iterator[Case]:
    rows, columns = x.shape
    turned, more = (columns, rows), (3, rows, columns)
    for op, ours, theirs in (
        ("reshape", (shape_of(turned),), then(torch.reshape, turned)),
        ("flatten", (0, 1), torch.flatten),
        ("unflatten", (1, shape_of((2, -1))), then(torch.unflatten, 1, (2, -1))),
        ("unsqueeze", (1,), then(torch.unsqueeze, 1)),
        ("expand", (shape_of(more),), then(torch.Tensor.expand, more)),
    ):
        yield Case(op, describe(x), "f32", [x], builder(op, *ours), theirs)
    for op, shape, theirs in (
        ("reshape_like", turned, torch.Tensor.reshape_as),
        ("expand_like", more, torch.Tensor.expand_as),
    ):
        yield Case(op, describe(x), "f32", [x, Operand(shape, constant=True)], builder(op), theirs)
    x = replace(x, shape=(1, rows, columns))
    yield Case("squeeze", describe(x), "f32", [x], builder("squeeze", 0), then(torch.squeeze, 0))


def layout() -> Iterator[Case]:
    for x, _ in spread(["f32"]):
        yield from reshapes(x)
    for x, dtype in spread(SIZES, (SMALL, SQUARE, TALL, WIDE, LARGE)):
        yield Case("transpose", describe(x), dtype, [x], builder("transpose", 0, 1), torch.t)
    for x, dtype in spread(SIZES):
        for axis in (0, 1):
            for op, sides in along(axis).items():
                operands = [x, x] if op in ("concat", "stack") else [x]
                yield Case(op, f"{describe(x)} along {axis}", dtype, operands, *sides)
        yield from (pad(x, dtype, mode) for mode in range(4))
    for dtype in SIZES:
        for shape, order in (
            ((8, 3, 64, 64), (0, 2, 3, 1)),
            ((8, 64, 64, 3), (0, 3, 1, 2)),
            ((8, 64, 14, 14), (0, 2, 3, 1)),
            ((8, 64, 4, 32), (0, 2, 1, 3)),
        ):
            sides = builder("permute", ints(*order)), then(torch.permute, order)
            yield Case(
                "permute", f"{text(shape)} to {text(order)}", dtype, [Operand(shape)], *sides
            )
        for to in (SQUARE, TALL):
            sides = builder("expand", shape_of(to)), then(torch.Tensor.expand, to)
            yield Case("expand", f"column to {text(to)}", dtype, [Operand((to[0], 1))], *sides)
