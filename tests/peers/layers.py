"""Loads the state dicts of PyTorch's layers into Weft's, and compares results and gradients.

Usage: python tests/peers/layers.py BUILD/libweft.so
"""

import ctypes as c
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from binding import TRAIN, Graph, Handle, Values, sized, unpack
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


def largest_error(weft: Graph, case: Case) -> float:
    x = torch.randn(STEPS, BATCH, WIDTH)
    result = weft.build(case.builder, "layer", *case.arguments(weft.constant(x.numpy())))
    variables = unpack(weft.call("graph_variables", Values, weft.graph))
    theirs = {f"layer.{name}": each for name, each in case.peer.named_parameters()}
    parameters = []
    for variable in variables:
        parameters.append(theirs.pop(weft.call("value_name", c.c_char_p, variable).decode()))
        elements = nn.init.uniform_(parameters[-1], -0.5, 0.5).detach().numpy()
        weft.do("write_variable", weft.executor, variable, weft.view(elements))
    if theirs:
        sys.exit(f"{case.name} lacks {', '.join(theirs)}")

    y = case.forward(case.peer, x)
    upstream = torch.randn(y.shape)
    expected = [y.detach(), *torch.autograd.grad(y, parameters, upstream)]
    actual = weft.run(TRAIN, [result, *weft.gradients(result, upstream.numpy(), variables)], {})
    errors = [(torch.from_numpy(a) - b).abs().max() for a, b in zip(actual, expected, strict=True)]
    return torch.stack(errors).max().item()


def cases(variant: bool) -> Iterator[Case]:
    """The defaults, or with `variant` the other value of each switch."""
    on, bias, layers = I32(variant), not variant, 1 + variant
    recurrent = sized(I64(layers), on, on, I32(bias), I32(0))
    for name, peer, states in (("lstm", nn.LSTM, (None, None)), ("gru", nn.GRU, (None,))):
        yield Case(
            name,
            "nn_" + name,
            partial(lambda states, x: (x, HIDDEN, *states, recurrent), states),
            peer(WIDTH, HIDDEN, layers, bias, batch_first=variant, bidirectional=variant),
            lambda layer, x: layer(x)[0],
        )
    mask = nn.Transformer.generate_square_subsequent_mask(BATCH) if variant else None
    yield Case(
        "multi-head attention",
        "nn_multihead_attention",
        lambda x: (x, x, x, HEADS, sized(NULL, on, I32(bias))),
        nn.MultiheadAttention(WIDTH, HEADS, bias=bias, batch_first=True),
        lambda layer, x: layer(x, x, x, attn_mask=mask)[0],
    )
    block = sized(NULL, NULL, I64(0), on, on, I32(bias), I32(0), c.c_double(0))
    yield Case(
        "transformer block",
        "nn_transformer_block",
        lambda x: (x, HEADS, HIDDEN, block),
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
    library, failures = c.CDLL(sys.argv[1]), 0
    for variant in (False, True):
        for case in cases(variant):
            with Graph(library) as weft:
                error = largest_error(weft, case)
            failures += not error <= TOLERANCE
            print(f"{error:.1e}  {case.name}{', switched' if variant else ''}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
