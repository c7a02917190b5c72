"""The cases of sweep.py. Each gives its operands once, and the same computation for both sides."""

import ctypes as c
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

import torch
from binding import DTYPES, Graph, Handle, pack, shape_of, sized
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

# These make a constant while the graph is built, or name memory of a plan's.
NO_KERNEL = {"window", "mel_filters", "state", "state_next"}
# These build whole algorithms from ops that have cases of their own.
NO_KERNEL |= {"lbfgs", "moving_average", "random_categorical"}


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


# ---- Elementwise ----

UNARY = (
    (NUMBERS, (-2, 2), "neg abs square sign floor ceil round trunc relu"),
    (FLOATS, (-4, 4), "exp expm1 erf sin cos atan sinh cosh tanh asinh sigmoid log_sigmoid"),
    (FLOATS, (-4, 4), "gelu gelu_tanh silu selu softplus softsign mish hardsigmoid hardswish"),
    (FLOATS, (1.25, 9), "reciprocal sqrt rsqrt log log1p log2 acosh"),
    (FLOATS, (-0.9, 0.9), "tan asin acos atanh"),
    (EVERY_TYPE, (-2, 2), "isnan isinf isfinite logical_not"),
    ((*INTEGERS, "bool"), (-2, 2), "bitwise_not"),
)
BINARY = (
    (NUMBERS, (-2, 2), "add sub mul"),
    (NUMBERS, (0.25, 2), "div fmod floor_divide remainder pow"),
    (EVERY_TYPE, (-2, 2), "maximum minimum equal not_equal less less_equal greater greater_equal"),
    (("bool", "f32", "i64"), (-2, 2), "logical_and logical_or logical_xor"),
    ((*INTEGERS, "bool"), (-2, 2), "bitwise_and bitwise_or bitwise_xor"),
    (INTEGERS, (0, 2), "bitwise_left_shift bitwise_right_shift"),
    (FLOATS, (-2, 2), "atan2 swiglu"),
)
WITH_NUMBERS = (
    ("add_scalar", NUMBERS, -2, (3.0,)),
    ("mul_scalar", NUMBERS, -2, (3.0,)),
    ("pow_scalar", NUMBERS, -2, (2.0,)),
    ("pow_scalar", NUMBERS, -2, (3.0,)),
    ("pow_scalar", FLOATS, 0.25, (0.5,)),
    ("pow_scalar", FLOATS, 0.25, (1.7,)),
    ("clamp", NUMBERS, -2, (0.0, 1.0)),
    ("leaky_relu", FLOATS, -2, (0.1,)),
    ("elu", FLOATS, -2, (1.0,)),
    ("celu", FLOATS, -2, (1.5,)),
)
RENAMED: dict[str, Function] = {
    "log_sigmoid": F.logsigmoid,
    "gelu_tanh": then(F.gelu, approximate="tanh"),
    "equal": torch.eq,
    "div": lambda a, b: a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc"),
    "swiglu": lambda gate, x: F.silu(gate) * x,
    "add_scalar": torch.add,
    "mul_scalar": torch.mul,
    "pow_scalar": torch.pow,
}
NO_GRADIENT = ("is", "logical", "equal", "not_equal", "less", "greater", "floor_divide")

# Layouts and broadcasts share one loop for all functions, so a few of them take the whole spread.
EVERY_LAYOUT = {"neg", "exp", "gelu", "add", "mul", "div", "less", "maximum", "bitwise_and"}


def function_case(op: str, operands: Sequence[Operand], dtype: str, *numbers: float) -> Case:
    given = numbers if dtype in FLOATS else map(int, numbers)
    theirs = then(RENAMED.get(op) or peer(op), *given)
    label = " ".join([describe(*operands), *map(str, numbers)])
    gradient = not op.startswith(NO_GRADIENT)
    case = Case(op, label, dtype, operands, builder(op, *numbers), theirs, gradient)
    # PyTorch rounds the slope of hardsigmoid to f32, even for f64.
    return replace(case, accuracy="f32") if (op, dtype) == ("hardsigmoid", "f64") else case


def function_operands(op: str, types: Sequence[str]) -> Iterator[tuple[Operand, str]]:
    yield from ((Operand(SQUARE), dtype) for dtype in types)
    yield Operand(SMALL), types[0]
    yield Operand(SQUARE, "strided"), types[0]
    if op in EVERY_LAYOUT:
        yield Operand(LARGE), types[0]
        for shape, layout, dtype in product((SQUARE, TALL), LAYOUTS, types[::2]):
            if (shape, layout, dtype) != (SQUARE, "strided", types[0]):
                yield Operand(shape, layout), dtype


def broadcasts() -> Iterator[tuple[Dims, Dims]]:
    for rows, columns in (SQUARE, TALL, WIDE):
        yield (rows, columns), (columns,)
        yield (rows, columns), (rows, 1)
    yield (256, 1), (256,)
    yield SQUARE, (1,)
    yield (16, 64, 7, 7), (64, 1, 1)


def elementwise() -> Iterator[Case]:
    for table, arity in ((UNARY, 1), (BINARY, 2)):
        for types, (low, high), ops in table:
            for op in ops.split():
                for x, dtype in function_operands(op, types):
                    x = replace(x, low=low, high=high)
                    yield function_case(op, [x, replace(x, layout="dense")][:arity], dtype)
                if arity == 2 and op in EVERY_LAYOUT:
                    for shapes, dtype in product(broadcasts(), types[::2]):
                        pair = [Operand(shape, low=low, high=high) for shape in shapes]
                        yield function_case(op, pair, dtype)
    for op, types, low, numbers in WITH_NUMBERS:
        for x, dtype in function_operands(op, types):
            yield function_case(op, [replace(x, low=low)], dtype, *numbers)
    for x, dtype in spread(EVERY_TYPE):
        operands = [Operand(x.shape, dtype="bool"), x, Operand(x.shape)]
        yield Case("where", describe(x), dtype, operands, builder("where"), torch.where)
    for x, dtype in spread(FLOATS):
        yield function_case("prelu", [x, Operand(x.shape[1:])], dtype)
    for source, to in product(TYPES, TYPES):
        if source != to:
            ours, theirs = builder("cast", code_of(to)), then(torch.Tensor.to, TYPES[to])
            x = Operand(SQUARE, low=0, high=9)
            yield Case("cast", f"{describe(x)} to {to} from", source, [x], ours, theirs, False)


# ---- Reductions and softmax ----

AXES: tuple[tuple[Dims, Dims], ...] = (
    (SMALL, (1,)),
    *product((SQUARE, TALL, WIDE), ((0,), (1,))),
    (SKINNY, (1,)),
    (SQUARE, (0, 1)),
    ((16, 64, 64), (1,)),
    ((64, 256, 3), (1,)),
    ((16, 64, 49), (0, 2)),
)


def along_axes(types: Sequence[str], most: int = 2) -> Iterator[tuple[Operand, Dims, str]]:
    for dtype in types:
        for shape, axes in AXES if dtype == types[0] else AXES[1:5]:
            if len(axes) <= most:
                yield Operand(shape), axes, dtype
    for layout, axis in product(LAYOUTS, (0, 1)):
        yield Operand(SQUARE, layout), (axis,), types[0]
    for axis in (0, 1):
        yield Operand(LARGE), (axis,), types[0]


def reduce_options(axes: Dims) -> Any:
    return sized(int64s(0, len(axes), *axes, *[0] * (8 - len(axes))))


def reduction(op: str, x: Operand, axes: Dims, dtype: str) -> Case:
    """PyTorch's sums and products of integers widen unless they are given a type."""
    typed = {"dtype": TYPES[dtype]} if dtype in INTEGERS else {}
    theirs = {
        "sum": then(torch.sum, axes, **typed),
        "prod": then(torch.prod, axes[0], **typed),
        "max": then(torch.amax, axes),
        "min": then(torch.amin, axes),
        "argmax": then(torch.argmax, axes[0]),
        "argmin": then(torch.argmin, axes[0]),
    }.get(op) or then(peer(op), axes)
    correction = (1.0,) if op in ("var", "std") else ()
    ours = builder(op, *correction, reduce_options(axes))
    label = f"{describe(x)} over {text(axes)}"
    return Case(op, label, dtype, [x], ours, theirs, not op.startswith("arg"))


def topk(x: Operand, axis: int, k: int, dtype: str) -> Case:
    """Which of two equal elements gets the gradient is open, and bf16 has too few values."""
    x = replace(x, distinct=dtype != "bf16")
    ours = builder("topk", k, None, sized(int64s(axis, 0)))
    label = f"{describe(x)} {k} over {axis}"
    gradient = x.distinct and (x.layout, axis) != ("broadcast", 0)
    return Case("topk", label, dtype, [x], ours, lambda x: x.topk(k, axis)[0], gradient)


def reductions() -> Iterator[Case]:
    for ops, types, most in (
        ("sum max min", NUMBERS, 2),
        ("mean var std logsumexp", FLOATS, 2),
        ("argmax argmin", NUMBERS, 1),
    ):
        for op, (x, axes, dtype) in product(ops.split(), along_axes(types, most)):
            # Equal elements have no deviation, and its gradient there is a matter of convention.
            if op not in ("var", "std") or (x.layout, axes) != ("broadcast", (0,)):
                yield reduction(op, x, axes, dtype)
    for x, axes, dtype in along_axes(("bool",)):
        yield reduction("max", x, axes, dtype)
    for x, axes, dtype in along_axes(NUMBERS, 1):
        near_one = replace(x, low=0.99, high=1.01) if dtype in FLOATS else x
        yield reduction("prod", near_one, axes, dtype)
        label = f"{describe(x)} over {axes[0]}"
        theirs = then(torch.cumsum, axes[0], dtype=TYPES[dtype] if dtype in INTEGERS else None)
        yield Case("cumsum", label, dtype, [x], builder("cumsum", axes[0]), theirs)
    for x, axes, dtype in along_axes((*FLOATS, "i64"), 1):
        yield topk(x, axes[0], min(5, x.shape[axes[0]] // 2), dtype)
    for shape, k in ((SQUARE, 256), (WIDE, 1000), (WIDE, 16384)):
        yield topk(Operand(shape), 1, k, "f32")
    for x, dtype in spread(FLOATS):
        pair = [x, Operand(x.shape[1:], constant=True)]
        yield Case("sum_like", describe(x), dtype, pair, builder("sum_like"), lambda x, _: x.sum(0))
    ours, x = builder("count", code_of("f32"), None), Operand(SQUARE, constant=True)
    yield Case("count", describe(x), "f32", [x], ours, lambda x: torch.tensor(1.0 * x.numel()))


def softmax() -> Iterator[Case]:
    for op, (x, (axis,), dtype) in product(("softmax", "log_softmax"), along_axes(FLOATS, 1)):
        label = f"{describe(x)} over {axis}"
        yield Case(op, label, dtype, [x], builder(op, axis), then(peer(op), axis))


# ---- Layout ----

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


# ---- Indexing ----


def indexed(op: str, x: Operand, axis: int, dtype: str) -> Case:
    length = x.shape[axis]
    at = indices((length,) if op.startswith("index") else x.shape, length)
    source = [] if op in ("index_select", "gather") else [Operand(x.shape)]

    def ours(weft: Graph, x: Handle, *others: Handle) -> Handle:
        return weft.build(op, x, axis, *others)

    def theirs(x: Any, *others: Any) -> Any:
        return getattr(torch, op)(x, axis, *others)

    if op == "scatter":  # PyTorch's gradient is right only if no index is repeated along the axis.
        at = replace(at, shuffled_axis=axis)
    return Case(op, f"{describe(x)} along {axis}", dtype, [x, at, *source], ours, theirs)


def resize(shape: Dims, size: Dims, mode: int, last: bool, dtype: str) -> Case:
    name = ("nearest", ("linear", "bilinear", "trilinear")[len(size) - 1], "bicubic")[mode]
    ours = builder("resize", ints(*size), sized(int32s(mode, 0, 0, last)))
    x, theirs = image(shape, last), channels(then(F.interpolate, size, mode=name), last)
    label = f"{describe(x)}{' last' * last} to {text(size)} {name}"
    return Case("resize", label, dtype, [x], ours, theirs)


def indexing() -> Iterator[Case]:
    sides: Sides
    ops = ("index_select", "index_add", "gather", "scatter", "scatter_add")
    for op, (x, dtype), axis in product(ops, spread((*FLOATS, "i64")), (0, 1)):
        yield indexed(op, x, axis, dtype)
    for (rows, width, count), dtype in product(
        ((64, 16, 8), (4096, 256, 512), (64, 128, 2048), (16384, 4, 16384)), FLOATS
    ):
        operands = [Operand((rows, width)), indices((count,), rows)]
        sides = builder("embedding"), lambda table, at: F.embedding(at, table)
        yield Case("embedding", describe(*operands), dtype, operands, *sides)
    for op, (x, dtype) in product(("tril", "triu"), spread((*FLOATS, "bool"))):
        yield Case(op, describe(x), dtype, [x], builder(op, 0), peer(op))
    for rows, classes in (SMALL, SQUARE, TALL):
        sides = builder("one_hot", classes, code_of("i64")), then(F.one_hot, classes)
        yield Case("one_hot", text((rows, classes)), "i64", [indices((rows,), classes)], *sides)
    for n, dtype in product((24, 65536), ("f32", "f64", "i32", "i64")):
        theirs = partial(torch.arange, n, dtype=TYPES[dtype])
        ours = builder("arange", code_of(dtype), 0.0, float(n), 1.0)
        yield Case("arange", str(n), dtype, [], ours, theirs, fold=False)
        sides = (
            builder("positions", 0, code_of(dtype)),
            lambda x: torch.arange(len(x), dtype=x.dtype),
        )
        yield Case("positions", str(n), dtype, [Operand((n,))], *sides, False, fold=False)
    for mode, last in product(range(3), (False, True)):
        for dtype in FLOATS:
            yield resize((2, 16, 32, 32), (64, 64), mode, last, dtype)
        yield resize((1, 3, 200, 200), (77, 77), mode, last, "f32")
    for mode in range(2):
        yield resize((4, 8, 1000), (2500,), mode, False, "f32")
        yield resize((1, 4, 12, 12, 12), (24, 24, 24), mode, False, "f32")
    ours = builder("resize_by", (c.c_double * 2)(2, 2), 2, None)
    x = Operand((2, 16, 32, 32))
    yield Case("resize_by", describe(x), "f32", [x], ours, then(F.interpolate, scale_factor=2))


# ---- Losses ----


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


# ---- Norms ----


def image(shape: Dims, last: bool) -> Operand:
    return Operand((shape[0], *shape[2:], shape[1]) if last else shape)


def channels(function: Function, last: bool) -> Function:
    """With channels last PyTorch gets a view of the same memory, which is its own such format."""
    if not last:
        return function
    return lambda x, *others: function(x.movedim(-1, 1), *others).movedim(1, -1)


def added_norm(op: str, x: Operand, dtype: str) -> Case:
    def ours(weft: Graph, x: Handle, residual: Handle, scale: Handle) -> list[Handle]:
        total = Handle()
        return [weft.build(f"add_{op}", x, residual, scale, None, c.byref(total), None), total]

    def theirs(x: Any, residual: Any, scale: Any) -> list[Any]:
        total = x + residual
        return [getattr(F, op)(total, scale.shape, scale, eps=1e-5), total]

    operands = [x, Operand(x.shape), Operand(x.shape[1:])]
    return Case(f"add_{op}", describe(x), dtype, operands, ours, theirs)


def channel_norm(op: str, shape: Dims, last: bool, dtype: str) -> Case:
    options = sized(c.c_double(1e-5), c.c_double(0.1), int32s(0, last))
    groups = math.gcd(shape[1], 8)

    def ours(weft: Graph, x: Handle, *affine: Handle) -> Handle:
        rest = (groups, *affine) if op == "group_norm" else (*affine, None, None)
        return weft.build(op, x, *rest, options)

    peers: dict[str, Function] = {
        "group_norm": lambda x, *affine: F.group_norm(x, groups, *affine),
        "batch_norm": lambda x, *affine: F.batch_norm(x, None, None, *affine, True),
        "instance_norm": lambda x, *affine: F.instance_norm(x, None, None, *affine),
    }
    operands = [image(shape, last), Operand(shape[1:2]), Operand(shape[1:2])]
    label = describe(operands[0]) + " last" * last
    return Case(op, label, dtype, operands, ours, channels(peers[op], last))


def norm_parts(x: Operand) -> Iterator[Case]:
    """The statistics of a LayerNorm, and its two halves with statistics that are given."""
    layer_norm, scale = 1, Operand(x.shape[1:])

    def statistic(op: str) -> Function:
        return lambda weft, x: weft.build(op, weft.build("layer_norm", x, None, None, None))

    def forward(weft: Graph, x: Handle, scale: Handle, *statistics: Handle) -> Handle:
        return weft.build("norm_forward", layer_norm, x, scale, None, *statistics, None)

    def backward(weft: Graph, dy: Handle, *others: Handle) -> Handle:
        gradients = (Handle * 3)()
        weft.do("norm_backward", weft.graph, layer_norm, dy, *others, gradients, None)
        return Handle(gradients[0])

    def torch_forward(x: Any, scale: Any, mean: Any, variance: Any) -> Any:
        return (x - mean[:, None]) * (variance[:, None] + 1e-5).rsqrt() * scale

    def torch_backward(dy: Any, x: Any, scale: Any, mean: Any, variance: Any) -> Any:
        statistics, wanted = (mean, (variance + 1e-5).rsqrt()), (True, False, False)
        kernel = torch.ops.aten.native_layer_norm_backward
        return kernel(dy, x, scale.shape, *statistics, scale, None, wanted)[0]

    given = [x, scale, *[Operand(x.shape[:1], low=0.5, constant=True)] * 2]
    for op, operands, ours, theirs in (
        ("norm_mean", [x], statistic("norm_mean"), then(torch.mean, 1)),
        ("norm_variance", [x], statistic("norm_variance"), then(torch.var, 1, correction=0)),
        ("norm_forward", given, forward, torch_forward),
        ("norm_backward", [x, *given], backward, torch_backward),
    ):
        yield Case(op, describe(x), "f32", operands, ours, theirs, op == "norm_forward")


def norms() -> Iterator[Case]:
    sides: Sides
    for x, dtype in spread(FLOATS, (SMALL, SQUARE, TALL, WIDE, SKINNY, LARGE)):
        affine = [Operand(x.shape[1:])] * 2
        sides = (
            builder("layer_norm", None),
            lambda x, *affine: F.layer_norm(x, x.shape[1:], *affine),
        )
        yield Case("layer_norm", describe(x), dtype, [x, *affine], *sides)
        sides = builder("rms_norm", None, None), lambda x, w: F.rms_norm(x, w.shape, w, 1e-5)
        yield Case("rms_norm", describe(x), dtype, [x, affine[0]], *sides)
        yield from (added_norm(op, x, dtype) for op in ("layer_norm", "rms_norm"))
    # PyTorch 2.10 has a wrong gradient for the InstanceNorm of one sample with channels last.
    shapes = ((8, 32, 14, 14), (2, 8, 4, 4), (2, 3, 112, 112), (16, 512, 2, 2), (64, 64, 5, 5))
    for op, last in product(("group_norm", "batch_norm", "instance_norm"), (False, True)):
        yield from (channel_norm(op, shape, last, "f32") for shape in shapes)
        yield from (channel_norm(op, shapes[0], last, dtype) for dtype in FLOATS[1:])
    for shape in (SQUARE, TALL, WIDE):
        yield channel_norm("batch_norm", shape, False, "f32")
    yield from norm_parts(Operand(SQUARE))


# ---- Products, convolution, pooling and attention ----

PRODUCTS: tuple[tuple[Dims, Dims], ...] = (
    ((128, 128), (128, 128)),
    ((1, 512), (512, 512)),
    ((512, 512), (512,)),
    ((65536,), (65536,)),
    ((8, 24), (24, 8)),
    ((384, 384), (384, 384)),
    ((4096, 4), (4, 4)),
    ((4, 16384), (16384, 4)),
    ((256, 1), (1, 256)),
    ((1024, 4, 4), (1024, 4, 4)),
    ((16, 64, 32), (16, 32, 64)),
    ((16, 64, 32), (32, 64)),
)
EINSUMS: tuple[tuple[str, tuple[Dims, ...]], ...] = (
    ("bhqd,bhkd->bhqk", ((2, 4, 64, 32), (2, 4, 64, 32))),
    ("ij,ij->i", (SQUARE, SQUARE)),
    ("ij,ij->j", (SQUARE, SQUARE)),
    ("ij,ij->ij", (SQUARE, SQUARE)),
    ("bi,bj->bij", ((64, 32), (64, 32))),
    ("bi,ijk,bj->bk", ((64, 32), (32, 32, 16), (64, 32))),
    ("ii->i", (SQUARE,)),
)


def einsum(equation: str, shapes: Sequence[Dims]) -> Case:
    def ours(weft: Graph, *xs: Handle) -> Handle:
        return weft.build("einsum", equation, pack(xs))

    operands = [Operand(shape) for shape in shapes]
    return Case("einsum", equation, "f32", operands, ours, partial(torch.einsum, equation))


def products() -> Iterator[Case]:
    def matmul(a: Operand, b: Operand, dtype: str) -> Case:
        return Case("matmul", describe(a, b), dtype, [a, b], builder("matmul"), torch.matmul)

    for dtype in (*FLOATS, "i32", "i64"):
        for a, b in PRODUCTS if dtype in FLOATS[:2] else PRODUCTS[:3]:
            yield matmul(Operand(a), Operand(b), dtype)
    for each in LAYOUTS:
        yield matmul(Operand((128, 128), each), Operand((128, 128)), "f32")
        yield matmul(Operand((128, 128)), Operand((128, 128), each), "f32")
    for (m, k, n), dtype in product(((1, 512, 512), (64, 128, 96), (4096, 16, 1)), FLOATS):
        operands = [Operand((m, k)), Operand((n, k)), Operand((n,))]
        yield Case("linear", describe(*operands[:2]), dtype, operands, builder("linear"), F.linear)
    yield from (einsum(*each) for each in EINSUMS)


LINEAR_ALGEBRA: dict[str, tuple[Function, tuple[object, ...]]] = {
    "cholesky": (torch.linalg.cholesky, ()),
    "inverse": (torch.linalg.inv, ()),
    "determinant": (torch.linalg.det, ()),
    "log_determinant": (lambda a: torch.linalg.slogdet(a).logabsdet, (None,)),
    "solve": (torch.linalg.solve, ()),
    "solve_triangular": (partial(torch.linalg.solve_triangular, upper=False), (0,)),
}


def on_matrices(op: str, shape: Dims, dtype: str) -> Case:
    """The matrix is a + a' + the identity, for small a, so that it is positive definite."""
    function, after = LINEAR_ALGEBRA[op]
    identity, bound = torch.eye(shape[-1], dtype=TYPES[dtype]), 0.1 / math.sqrt(shape[-1])

    def ours(weft: Graph, a: Handle, *b: Handle) -> Handle:
        symmetric = weft.build("add", a, weft.build("transpose", a, -2, -1))
        matrix = weft.build("add", symmetric, weft.constant(identity.numpy()))
        return weft.build(op, matrix, *b, *after)

    operands = [Operand(shape, low=-bound, high=bound), Operand((*shape[:-1], 16))]
    operands = operands[: 2 if op.startswith("solve") else 1]
    sides = ours, lambda a, *b: function(a + a.mT + identity, *b)
    return Case(op, describe(*operands), dtype, operands, *sides)


def linear_algebra() -> Iterator[Case]:
    shapes = (6, 6), (512, 4, 4), (16, 32, 32), SQUARE
    yield from (on_matrices(*each) for each in product(LINEAR_ALGEBRA, shapes, FLOATS[:2]))


# The input, the weight, the stride and the groups.
CONVOLUTIONS: tuple[tuple[Dims, Dims, int, int], ...] = (
    ((2, 32, 16, 16), (32, 32, 3, 3), 1, 1),
    ((2, 64, 28, 28), (64, 1, 3, 3), 1, 64),
    ((1, 2, 6, 6), (4, 2, 3, 3), 1, 1),
    ((1, 3, 96, 96), (32, 3, 7, 7), 2, 1),
    ((2, 64, 14, 14), (128, 64, 1, 1), 1, 1),
    ((2, 64, 14, 14), (64, 8, 3, 3), 2, 8),
    ((1, 16, 64, 64), (1, 16, 3, 3), 1, 1),
    ((2, 32, 512), (32, 32, 5), 1, 1),
    ((2, 1, 16384), (64, 1, 512), 128, 1),
    ((1, 1, 16384), (1, 1, 63), 1, 1),
    ((2, 64, 512), (64, 1, 31), 1, 64),
    ((1, 8, 12, 12, 12), (16, 8, 3, 3, 3), 1, 1),
)


def convolution(row: tuple[Dims, Dims, int, int], op: str, last: bool, dtype: str) -> Case:
    """The transpose takes the result of the row's convolution, with the same weight."""
    shape, weight, stride, groups = row
    padding, outputs = weight[-1] // 2, weight[0]
    if op == "conv_transpose":
        shape, outputs = (shape[0], weight[0], *(n // stride for n in shape[2:])), shape[1]
    per_axis = [each for each in (stride, padding, -1, 1, 0) for _ in range(3)]
    ours = builder(op, sized(int64s(*per_axis, groups), int32s(0, last)))
    theirs = then(getattr(F, f"{op}{len(shape) - 2}d"), stride, padding, groups=groups)
    operands = [image(shape, last), Operand(weight), Operand((outputs,))]
    label = f"{describe(*operands[:2])}{' last' * last} stride {stride}"
    return Case(op, label, dtype, operands, ours, channels(theirs, last))


def convolutions() -> Iterator[Case]:
    for op in ("conv", "conv_transpose"):
        for row, last in product(CONVOLUTIONS, (False, True)):
            yield convolution(row, op, last, "f32")
        for row, dtype in product(CONVOLUTIONS[:2], FLOATS[1:]):
            yield convolution(row, op, False, dtype)


# The input, the kernel's side, the stride and the padding.
POOLS: tuple[tuple[Dims, int, int, int], ...] = (
    ((4, 32, 28, 28), 2, 2, 0),
    ((4, 32, 28, 28), 3, 2, 1),
    ((1, 2, 6, 6), 2, 2, 0),
    ((1, 3, 128, 128), 3, 1, 1),
    ((4, 512, 7, 7), 7, 7, 0),
    ((4, 2, 8192), 16, 8, 0),
    ((1, 8, 16, 16, 16), 2, 2, 0),
)


def pools(row: tuple[Dims, int, int, int], last: bool, dtype: str) -> Iterator[Case]:
    shape, side, stride, padding = row
    rank, x = len(shape) - 2, image(shape, last)
    per_axis = [each for each in (stride, padding, -1, 1) for _ in range(3)]
    options = sized(int64s(*per_axis), int32s(0, last, 0, 1))
    label = describe(x) + " last" * last
    for op in ("max_pool", "avg_pool"):
        ours = builder(op, shape_of([side] * rank), options)
        theirs = channels(then(getattr(F, f"{op}{rank}d"), side, stride, padding), last)
        yield Case(op, f"{label} {side} by {stride}", dtype, [x], ours, theirs)
        if row is not POOLS[1]:  # which has the input of the row before it
            theirs = channels(then(getattr(F, f"adaptive_{op}{rank}d"), 1), last)
            yield Case(f"global_{op}", label, dtype, [x], builder(f"global_{op}", options), theirs)


def pooling() -> Iterator[Case]:
    for last in (False, True):
        for row, dtype in [*product(POOLS, ["f32"]), *product(POOLS[:1], FLOATS[1:])]:
            yield from pools(row, last, dtype)


def rotary(x: Operand, dtype: str) -> Case:
    length, pairs = x.shape[-2], x.shape[-1] // 2

    @cache
    def table(dtype: Any) -> tuple[Any, Any]:
        frequencies = 10000 ** -(torch.arange(pairs).double() / pairs)
        angles = torch.arange(length)[:, None] * frequencies
        return angles.cos().to(dtype), angles.sin().to(dtype)

    def theirs(x: Any) -> Any:
        (a, b), (cos, sin) = x.chunk(2, -1), table(x.dtype)
        return torch.cat((a * cos - b * sin, a * sin + b * cos), -1)

    return Case("rotary", describe(x), dtype, [x], builder("rotary", None), theirs)


def kv_cache(rows: int, capacity: int = 128) -> Case:
    """Both sides also copy the whole cache out, since it is the result."""
    kept = torch.zeros(1, 4, capacity, 64)

    def theirs(x: Any, position: Any) -> Any:
        kept.narrow(2, int(position), rows).copy_(x)
        return kept.clone()

    def ours(weft: Graph, x: Handle, position: Handle) -> Handle:
        return weft.build("kv_cache", x, 2, capacity, position)

    operands = [Operand((1, 4, rows, 64)), indices((1,), capacity - rows)]
    return Case("kv_cache", describe(operands[0]), "f32", operands, ours, theirs, False)


def delay(x: Operand, length: int) -> Case:
    history = [torch.zeros(x.shape[0], length)]

    def theirs(x: Any) -> Any:
        joined = torch.cat((history[0], x), 1)
        history[0] = joined[:, -length:]
        return joined[:, :-length]

    def ours(weft: Graph, x: Handle) -> Handle:
        return weft.build("delay", "line", x, 1, length)

    return Case("delay", f"{describe(x)} by {length}", "f32", [x], ours, theirs, False)


def attention() -> Iterator[Case]:
    def case(q: Operand, keys: int, causal: bool, dtype: str) -> Case:
        k = replace(q, shape=(*q.shape[:2], keys, q.shape[3]))
        ours = builder("attention", None, sized(int32s(0, causal)))
        theirs = then(F.scaled_dot_product_attention, is_causal=causal)
        label = describe(q, k) + " causal" * causal
        return Case("attention", label, dtype, [q, k, k], ours, theirs)

    shapes = ((1, 2, 8, 16), (2, 4, 64, 32), (1, 2, 384, 64), (256, 2, 4, 8))
    for q, dtype in spread(FLOATS, shapes):
        yield from (case(q, q.shape[2], causal, dtype) for causal in (False, True))
        yield rotary(q, dtype)
    yield from (case(Operand((1, 8, 1, 64)), 512, False, dtype) for dtype in FLOATS)
    yield from (kv_cache(rows) for rows in (1, 64))
    yield from (delay(Operand(shape), 64) for shape in (SMALL, SQUARE))


# ---- Signals ----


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


# ---- Random numbers and optimizers ----


def random() -> Iterator[Case]:
    for x, dtype in spread(FLOATS):
        x = replace(x, low=1.9)
        if x.layout != "broadcast":  # whose few values would not give PyTorch's distribution
            sides = builder("dropout", 0.3), then(F.dropout, 0.3)
            yield Case("dropout", describe(x), dtype, [x], *sides, random=True)
    for shape, dtype in product((SMALL, SQUARE), FLOATS):
        for op, name in (("random_uniform", "rand"), ("random_normal", "randn")):
            ours = builder(op, code_of(dtype), shape_of(shape), 0.0, 1.0)
            theirs = partial(peer(name), shape, dtype=TYPES[dtype])
            yield Case(op, text(shape), dtype, [], ours, theirs, random=True)
            sides = builder(f"{op}_like", 0.0, 1.0), peer(f"{name}_like")
            yield Case(f"{op}_like", text(shape), dtype, [Operand(shape)], *sides, False, True)


def lamb_step(w: Any) -> Callable[[], None]:
    """PyTorch has no LAMB."""
    m, v, steps = torch.zeros_like(w), torch.zeros_like(w), [0]

    def step() -> None:
        steps[0] += 1
        m.lerp_(w.grad, 0.1)
        v.mul_(0.999).addcmul_(w.grad, w.grad, value=0.001)
        d = m / (v / (1 - 0.999 ** steps[0])).sqrt_().add_(1e-6)
        d.div_(1 - 0.9 ** steps[0]).add_(w, alpha=0.01)
        w.sub_(d, alpha=float(1e-3 * w.norm() / d.norm()))

    return step


OPTIMIZERS: dict[str, Function] = {
    # PyTorch 2.10's fused SGD leaves bf16 unchanged.
    "sgd": lambda w: torch.optim.SGD([w], fused=w.dtype != torch.bfloat16).step,
    "adam": lambda w: torch.optim.Adam([w], fused=True).step,
    "adamw": lambda w: torch.optim.AdamW([w], fused=True).step,
    "adagrad": lambda w: torch.optim.Adagrad([w], fused=True).step,
    "rmsprop": lambda w: torch.optim.RMSprop([w]).step,
    "lamb": lamb_step,
}


def optimizer(op: str, shape: Dims, dtype: str) -> Case:
    """The operand is the gradient, and the result is a copy of the parameter after the step."""
    first = 0.01

    def ours(weft: Graph, gradient: Handle) -> Handle:
        w = weft.build("parameter", "w", code_of(dtype), shape_of(shape), Initializer(0, first))
        lists = pack([w]), pack([]), pack([gradient])
        training = sized(Handle(), *lists)
        return weft.build("after", weft.build(op, None, sized(Handle(c.addressof(training)))), w)

    @cache
    def state() -> tuple[Any, Function]:
        w = torch.full(shape, first, dtype=TYPES[dtype])
        return w, OPTIMIZERS[op](w)

    def theirs(gradient: Any) -> Any:
        w, step = state()
        w.grad = gradient.to(w.dtype)
        step()
        return w.clone()

    return Case(op, text(shape), dtype, [Operand(shape)], ours, theirs, False)


def optimizers() -> Iterator[Case]:
    for op, shape, dtype in product(OPTIMIZERS, (SMALL, SQUARE), FLOATS):
        yield optimizer(op, shape, dtype)
    for x, dtype in spread(FLOATS):
        sides = lambda weft, x: weft.build("global_norm", pack([x])), torch.linalg.vector_norm
        yield Case("global_norm", describe(x), dtype, [x], *sides, False)


FAMILIES: dict[str, Callable[[], Iterator[Case]]] = {
    family.__name__: family
    for family in (
        *(elementwise, reductions, softmax, layout, indexing, losses, norms),
        *(products, linear_algebra, convolutions, pooling, attention, signals, random, optimizers),
    )
}
