"""The sweep's cases: elementwise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import torch
from torch.nn import functional as F

from .common import (
    EVERY_TYPE,
    FLOATS,
    INTEGERS,
    LARGE,
    LAYOUTS,
    NUMBERS,
    SMALL,
    SQUARE,
    TALL,
    TYPES,
    WIDE,
    Case,
    Dims,
    Function,
    Operand,
    builder,
    code_of,
    describe,
    peer,
    spread,
    then,
)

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
