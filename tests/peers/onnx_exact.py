"""Runs an ONNX model in f64, by the reference evaluator of the onnx package.

ONNX Runtime has no convolutions in f64, and the evaluator's own are slow, so PyTorch does those.
"""

from typing import Any

import numpy as np
import torch
from binding import Array
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import onnx
from onnx import TensorProto, numpy_helper


def convolve(function: Any, arrays: tuple[Array | None, ...], given: dict[str, Any]) -> Array:
    before, after = given["pads"]
    if before != after or given["auto_pad"] != "NOTSET":
        raise NotImplementedError("only a sequence with equal padding is convolved here")
    tensors = (None if each is None else torch.tensor(each.copy()) for each in arrays)
    steps = {"stride": given["strides"], "dilation": given["dilations"]}
    return function(*tensors, padding=before, groups=given["group"], **steps).numpy()


class Conv(OpRun):
    def _run(self, *arrays: Array, **attributes: Any) -> tuple[Array]:
        return (convolve(torch.conv1d, arrays, attributes),)


class ConvTranspose(OpRun):
    def _run(self, *arrays: Array, **attributes: Any) -> tuple[Array]:
        return (convolve(torch.conv_transpose1d, arrays, attributes),)


class Erf(OpRun):
    """The evaluator's own rounds to f32."""

    def _run(self, x: Array) -> tuple[Array]:
        return (torch.tensor(x).erf().numpy(),)


def widened(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def widen_tensor(tensor: TensorProto) -> None:
    tensor.CopyFrom(numpy_helper.from_array(widened(numpy_helper.to_array(tensor)), tensor.name))


class ExactModel:
    """For a model with no subgraphs, whose convolutions are over one axis."""

    def __init__(self, path: str) -> None:
        model = onnx.load(path)
        for tensor in model.graph.initializer:
            widen_tensor(tensor)
        for attribute in (each for node in model.graph.node for each in node.attribute):
            if attribute.HasField("t"):
                widen_tensor(attribute.t)
            elif attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.DOUBLE
        self.evaluator = ReferenceEvaluator(model, new_ops=[Conv, ConvTranspose, Erf])

    def first_output(self, feeds: dict[str, Array]) -> Array:
        results: Any = self.evaluator.run(None, {name: widened(x) for name, x in feeds.items()})
        assert results[0].dtype == np.float64
        return results[0]
