"""What a case is, and the shapes, types and helpers that the families share."""

import ctypes as c
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from binding import DTYPES, Handle
from torch.nn import functional as F

Dims = tuple[int, ...]
Function = Callable[..., Any]
Sides = tuple[Function, Function]  # Weft's and PyTorch's

TYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i32": torch.int32,
    "i64": torch.int64,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}
FLOATS = ("f32", "f64", "bf16")
INTEGERS = ("i32", "i64", "u8")
NUMBERS = FLOATS + INTEGERS
EVERY_TYPE = (*NUMBERS, "bool")

SMALL, SQUARE, LARGE = (8, 24), (256, 256), (1024, 1024)
TALL, WIDE, SKINNY = (16384, 4), (4, 16384), (4096, 17)
LAYOUTS = ("transposed", "strided", "broadcast")


@dataclass(frozen=True)
class Operand:
    shape: Dims
    layout: str = "dense"  # or one of LAYOUTS; a strided one is every second element of its rows
    low: float = -2
    high: float = 2
    dtype: str | None = None  # if it is not the case's
    constant: bool = False  # no gradient is taken for it
    distinct: bool = False  # no two elements are equal
    shuffled_axis: int | None = None  # each line along it holds each of its own positions once


@dataclass
class Case:
    op: str
    label: str
    dtype: str
    operands: Sequence[Operand]
    weft: Function  # takes the Graph and a value for each operand, and gives one or more values
    torch: Function
    gradient: bool = True
    random: bool = False  # only the distributions of the two results agree
    fold: bool = True  # false if the op has no operand, and so would be computed only once
    accuracy: str | None = None  # the type whose tolerance applies, if it is not the case's

    def sources(self) -> list[int]:
        """The operands whose gradients the backward case takes."""
        if not self.gradient or "f" not in self.dtype:
            return []
        return [i for i, x in enumerate(self.operands) if not x.constant and x.dtype is None]


class Ints(c.Structure):
    _fields_ = (("count", c.c_int64), ("items", c.c_int64 * 16))


class Initializer(c.Structure):
    _fields_ = (("kind", c.c_int64), ("a", c.c_double), ("b", c.c_double), ("tensor", Handle))


def ints(*items: int) -> Ints:
    return Ints(len(items), (c.c_int64 * 16)(*items))


def int64s(*items: int) -> Any:
    return (c.c_int64 * len(items))(*items)


def int32s(*items: int) -> Any:
    return (c.c_int32 * len(items))(*items)


def code_of(dtype: str) -> int:
    return DTYPES.index(str(TYPES[dtype]).removeprefix("torch."))


def builder(op: str, *after: object) -> Function:
    """weft_OP(graph, operands..., after...)"""
    return lambda weft, *values: weft.build(op, *values, *after)


def then(function: Function, *after: object, **keywords: object) -> Function:
    """function(operands..., after...)"""
    if not after and not keywords:
        return function
    return lambda *operands: function(*operands, *after, **keywords)


def peer(op: str) -> Function:
    return getattr(torch, op, None) or getattr(F, op)


def text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def describe(*operands: Operand) -> str:
    return ",".join(text(x.shape) + f":{x.layout}" * (x.layout != "dense") for x in operands)


def spread(
    types: Sequence[str], shapes: Sequence[Dims] = (SMALL, SQUARE, TALL, WIDE)
) -> Iterator[tuple[Operand, str]]:
    """Every shape and layout in the first type, and the middling shapes in the others."""
    for shape in shapes:
        yield Operand(shape), types[0]
    for layout in LAYOUTS:
        yield Operand(shapes[1], layout), types[0]
    for dtype, shape in product(types[1:], shapes[1:3]):
        yield Operand(shape), dtype


def indices(shape: Dims, limit: int) -> Operand:
    return Operand(shape, low=0, high=limit, dtype="i64")


def image(shape: Dims, last: bool) -> Operand:
    return Operand((shape[0], *shape[2:], shape[1]) if last else shape)


def channels(function: Function, last: bool) -> Function:
    """With channels last PyTorch gets a view of the same memory, which is its own such format."""
    if not last:
        return function
    return lambda x, *others: function(x.movedim(-1, 1), *others).movedim(1, -1)
