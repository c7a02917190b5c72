"""Compares imported ops that pick elements, and their gradients, with PyTorch's in float64.

Usage: python tests/peers/onnx_sampling.py BUILD/libweft.so

ONNX's node tests have few of these ops' combinations of options, and no gradients.
"""

import ctypes as c
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from binding import TRAIN
from onnx_driver import Model
from torch.nn import functional as F

import onnx
from onnx import helper

TOLERANCE = 1e-12
Case = tuple[str, dict[str, Any], Sequence[torch.Tensor], Callable[..., Any]]


def cases() -> Iterator[Case]:
    modes = {"linear": "bilinear", "nearest": "nearest", "cubic": "bicubic"}
    for mode, padding, aligns in product(modes, ("zeros", "border", "reflection"), (0, 1)):
        peer = partial(
            F.grid_sample, mode=modes[mode], padding_mode=padding, align_corners=bool(aligns)
        )
        options: dict[str, Any] = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
        yield "GridSample", options, [torch.randn(2, 3, 4, 5), 2 * torch.randn(2, 6, 7, 2)], peer
    for ceil, dilation in product((0, 1), (1, 2)):
        options = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1] * 4, "ceil_mode": ceil}

        def pool(x: torch.Tensor, ceil: int = ceil, dilation: int = dilation) -> Any:
            y, places = F.max_pool2d_with_indices(x, (3, 2), (2, 3), 1, dilation, bool(ceil))
            return y, places + 8 * 9 * torch.arange(6).view(2, 3, 1, 1)

        yield "MaxPool", options | {"dilations": [dilation] * 2}, [torch.randn(2, 3, 8, 9)], pool
    for ours, theirs in (("mul", "prod"), ("max", "amax"), ("min", "amin"), ("mean", "mean")):
        inputs = [torch.randn(3, 5), torch.randint(4, (3, 37)), torch.randn(3, 37)]

        def scatter(x: torch.Tensor, *rest: torch.Tensor, reduce: str = theirs) -> Any:
            return x.scatter_reduce(1, rest[0], rest[1], reduce)

        yield "ScatterElements", {"axis": 1, "reduction": ours}, inputs, scatter
    yield "LogCumSumExp", {"axis": 1}, [90 * torch.randn(2, 21)], partial(torch.logcumsumexp, dim=1)


def model_of(op: str, options: dict[str, Any], feeds: dict[str, Any], count: int) -> bytes:
    """Every dimension is dynamic."""
    outputs = [f"y{i}" for i in range(count)]
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
        )
        for name, x in feeds.items()
    ]
    node = helper.make_node(op, list(feeds), outputs, **options)
    graph = helper.make_graph([node], "", inputs, [onnx.ValueInfoProto(name=y) for y in outputs])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 29)])
    return bytes(model.SerializeToString())


def error(library: c.CDLL, case: Case) -> float:
    op, options, inputs, peer = case
    feeds = {f"x{i}": x.numpy() for i, x in enumerate(inputs)}
    floats = [i for i, x in enumerate(inputs) if x.is_floating_point()]
    sources = [inputs[i].requires_grad_() for i in floats]
    results = peer(*inputs)
    outputs = results if isinstance(results, tuple) else (results,)
    upstream = torch.randn_like(outputs[0])
    expected = *outputs, *torch.autograd.grad(outputs[0], sources, upstream)
    with Model(library, model_of(op, options, feeds, len(outputs))) as weft:
        ours = weft.gradients(weft.outputs[0], upstream.numpy(), [weft.inputs[i] for i in floats])
        found = weft.run(TRAIN, [*weft.outputs, *ours], feeds)
    pairs = zip(found, (each.detach().numpy() for each in expected), strict=True)
    return float(np.max([np.abs(a - b).max() / max(1, np.abs(b).max()) for a, b in pairs]))


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    failures = 0
    for case in cases():
        found = error(c.CDLL(sys.argv[1]), case)
        passed = found <= TOLERANCE
        failures += not passed
        print(f"{'ok  ' if passed else 'FAIL'} {found:8.1e}  {case[0]} {case[1]}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
