"""The sweep's cases: random numbers and optimizers."""

import ctypes as c
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import torch
from binding import Graph, Handle, pack, shape_of, sized
from torch.nn import functional as F

from .common import (
    FLOATS,
    SMALL,
    SQUARE,
    TYPES,
    Case,
    Dims,
    Function,
    Initializer,
    Operand,
    builder,
    code_of,
    describe,
    peer,
    spread,
    text,
    then,
)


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
