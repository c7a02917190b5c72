"""Compares ops whose shapes follow from data with ONNX Runtime's, and with PyTorch's gradients.

Usage: python tests/peers/onnx_selection.py BUILD/libweft.so

ONNX's node tests of these ops have a dozen elements. Here they have thousands, and PyTorch's
exporter combines them as models do.
"""

import ctypes as c
import io
import sys
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import onnxruntime
import torch
from binding import INFER, Array
from onnx_driver import Model
from onnx_sampling import model_of

import onnx

Case = tuple[str, dict[str, Any], list[Array], int]


def single_ops() -> Iterator[Case]:
    """Each is an op, its attributes, its inputs and its number of outputs."""
    random = np.random.default_rng(0)
    few = random.integers(-2, 3, (9, 400, 3))
    yield "NonZero", {}, [few], 1
    yield "Compress", {"axis": 1}, [few, random.random(390) < 0.3], 1
    yield "Compress", {}, [few, random.random(9000) < 0.3], 1
    for is_sorted in (0, 1):
        rounded = random.normal(size=(50, 60)).round(2).astype(np.float32)
        yield "Unique", {"sorted": is_sorted}, [rounded], 4
        yield "Unique", {"sorted": is_sorted, "axis": 1}, [few[:1]], 4
    for is_centred, most in product((0, 1), (20, 2**62)):
        boxes = random.random((2, 700, 4), np.float32)
        scores = random.random((2, 5, 700), np.float32).round(2)
        limits = [np.array([most]), np.float32([0.45]), np.float32([0.25])]
        yield "NonMaxSuppression", {"center_point_box": is_centred}, [boxes, scores, *limits], 1


def agrees_with_runtime(library: c.CDLL, case: Case) -> bool:
    op, options, inputs, count = case
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    model = onnx.load_from_string(model_of(op, options, feeds, count))
    model.graph.name, model.ir_version, model.opset_import[0].version = op, 10, 21
    file = model.SerializeToString()
    expected = onnxruntime.InferenceSession(file).run(None, feeds)
    with Model(library, file) as weft:
        found = weft.run(INFER, weft.outputs, feeds)
    return all(np.array_equal(a, b) for a, b in zip(found, expected, strict=True))


def overwritten(x: torch.Tensor) -> torch.Tensor:
    y = x.clone()
    y[x > 1] = 2 * x[x > 1]
    return y


FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "x[mask]": lambda x: x[x > 1].exp(),
    "x[rows]": lambda x: x[x[:, 0] > 1].softmax(1),
    "x[mask] = y": overwritten,
    "masked_select": lambda x: x.masked_select(x[:, :1] > 1),
    "masked_scatter": lambda x: x.masked_scatter(x > 1, x.sin()),
    "where": lambda x: x[torch.where(x.sum(1) > 1)[0]],
    "unique": lambda x: x * x.detach().round().unique(return_inverse=True)[1].view_as(x),
}


class Function(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.function = FUNCTIONS[name]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


def agrees_with_pytorch(library: c.CDLL, name: str) -> bool:
    """At two sizes, and where nothing is selected."""
    file: Any = io.BytesIO()
    options: dict[str, Any] = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "dynamo": False}
    torch.onnx.export(Function(name), (torch.randn(20, 6),), file, **options)
    agrees = True
    for x in (torch.randn(20, 6), torch.randn(77, 6), -torch.rand(30, 6)):
        y = FUNCTIONS[name](x.requires_grad_())
        upstream = torch.randn_like(y)
        expected = y.detach(), *torch.autograd.grad(y, x, upstream)
        with Model(library, file.getvalue()) as weft:
            gradients = weft.gradients(weft.outputs[0], upstream.numpy(), weft.inputs)
            found = weft.run(INFER, [*weft.outputs, *gradients], {"x": x.detach().numpy()})
        for a, b in zip(found, expected, strict=True):
            agrees &= a.shape == b.shape and np.allclose(a, b.numpy(), 1e-12, 1e-12)
    return agrees


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    warnings.simplefilter("ignore")
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    library = c.CDLL(sys.argv[1])
    results = [
        (f"{case[0]} {case[1]}", agrees_with_runtime(library, case)) for case in single_ops()
    ]
    results += [(name, agrees_with_pytorch(library, name)) for name in FUNCTIONS]
    for name, passed in results:
        print(f"{'ok  ' if passed else 'FAIL'} {name}")
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
