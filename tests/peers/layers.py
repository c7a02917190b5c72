"""Loads the state dicts of PyTorch's layers into Weft's, and compares results and gradients.

Usage: python tests/peers/layers.py BUILD/libweft.so
"""

import ctypes as c
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from optimizers import F64, TRAIN, Handle, Shape, Tensor, Values, sized
from torch import nn

STEPS, BATCH, WIDTH, HIDDEN, HEADS, TOLERANCE = 9, 3, 8, 5, 2, 1e-12
I32, I64, NULL = c.c_int32, c.c_int64, Handle()


@dataclass
class Case:
    name: str
    builder: str
    arguments: Callable[[Handle], tuple[object, ...]]  # those after the graph and the name
    peer: nn.Module
    forward: Callable[[nn.Module, torch.Tensor], torch.Tensor]


def call(library: c.CDLL, name: str, *arguments: object, result: Any = Handle) -> Any:
    function = getattr(library, "weft_" + name)
    function.restype = result
    outcome = function(*arguments)
    if (result is Handle and not outcome) or (result is c.c_int and outcome):
        raise RuntimeError(call(library, "last_error", result=c.c_char_p).decode())
    return Handle(outcome) if result is Handle else outcome


def shape_of(tensor: torch.Tensor) -> Shape:
    return Shape(tensor.dim(), (c.c_int64 * 8)(*tensor.shape))


def view(weft: c.CDLL, x: torch.Tensor) -> Any:
    return call(weft, "tensor_view", Handle(x.data_ptr()), F64, shape_of(x), 0, result=Tensor)


def largest_error(weft: c.CDLL, case: Case) -> float:
    x = torch.randn(STEPS, BATCH, WIDTH)
    for parameter in case.peer.parameters():
        nn.init.uniform_(parameter, -0.5, 0.5)
    y = case.forward(case.peer, x)
    names, parameters = zip(*case.peer.named_parameters(), strict=True)
    expected = [y, *torch.autograd.grad(y.sin().sum(), parameters)]

    graph = call(weft, "graph_new")
    constant = call(weft, "constant", graph, view(weft, x))
    result = call(weft, case.builder, graph, b"layer", *case.arguments(constant))
    if call(weft, "graph_variables", graph, result=Values).count != len(names):
        raise RuntimeError("the layers have different parameters")
    ours = (Handle * len(names))(*(call(weft, "find", graph, f"layer.{n}".encode()) for n in names))
    outputs = (Handle * len(expected))(result)
    loss = call(weft, "sum", graph, call(weft, "sin", graph, result), None)
    sources, gradients = Values(c.addressof(ours), len(ours)), c.byref(outputs, c.sizeof(Handle))
    call(weft, "gradients", graph, loss, sources, gradients, result=c.c_int)
    executor = call(weft, "executor_new", graph, None)
    for variable, theirs in zip(ours, parameters, strict=True):
        call(weft, "write_variable", executor, Handle(variable), view(weft, theirs), result=c.c_int)
    plan = call(weft, "compile", executor, TRAIN, Values(c.addressof(outputs), len(outputs)), None)
    call(weft, "run", plan, result=c.c_int)
    errors = []
    for output, theirs in zip(outputs, expected, strict=True):
        actual = torch.empty(theirs.shape)
        call(weft, "fetch", plan, Handle(output), view(weft, actual), result=c.c_int)
        errors.append((actual - theirs).abs().max())
    call(weft, "executor_free", executor, result=None)
    call(weft, "graph_free", graph, result=None)
    return torch.stack(errors).max().item()


def cases(variant: bool) -> Iterator[Case]:
    """The defaults, or with `variant` the other value of each switch."""
    on, bias, layers = I32(variant), not variant, 1 + variant
    recurrent = sized(I64(layers), on, on, I32(bias), I32(0))
    for name, peer in (("lstm", nn.LSTM), ("gru", nn.GRU)):
        yield Case(
            name,
            "nn_" + name,
            lambda x: (x, I64(HIDDEN), recurrent, None, None),
            peer(WIDTH, HIDDEN, layers, bias, batch_first=variant, bidirectional=variant),
            lambda layer, x: layer(x)[0],
        )
    mask = nn.Transformer.generate_square_subsequent_mask(BATCH) if variant else None
    yield Case(
        "multi-head attention",
        "nn_multihead_attention",
        lambda x: (x, x, x, I64(HEADS), sized(NULL, on, I32(bias))),
        nn.MultiheadAttention(WIDTH, HEADS, bias=bias, batch_first=True),
        lambda layer, x: layer(x, x, x, attn_mask=mask)[0],
    )
    block = sized(NULL, NULL, I64(0), on, on, I32(bias), I32(0), c.c_double(0))
    yield Case(
        "transformer block",
        "nn_transformer_block",
        lambda x: (x, I64(HEADS), I64(HIDDEN), block),
        nn.TransformerEncoderLayer(
            WIDTH, HEADS, HIDDEN, dropout=0, batch_first=True, norm_first=variant, bias=bias
        ),
        lambda layer, x: layer(x, mask),
    )


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    weft, failures = c.CDLL(sys.argv[1]), 0
    for variant in (False, True):
        for case in cases(variant):
            error = largest_error(weft, case)
            failures += not error <= TOLERANCE
            print(f"{error:.1e}  {case.name}{', switched' if variant else ''}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
