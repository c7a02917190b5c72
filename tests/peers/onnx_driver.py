"""Imports and runs an ONNX model in libweft.so, for the other onnx_*.py scripts."""

import ctypes as c
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from binding import Array, Handle, Shape, Tensor, Values, WeftError

PARAMETER, UNSUPPORTED = 1, 10
DTYPES = [None, "float32", "float64", "float16", ml_dtypes.bfloat16, "int32", "int64", "uint8", "?"]


class Description(c.Structure):
    _fields_ = (("size", c.c_size_t), ("inputs", Values), ("outputs", Values))


SIGNATURES: dict[str, list[Any]] = {  # the result, then the arguments
    "last_error": [c.c_char_p],
    "last_status": [c.c_int],
    "graph_new": [Handle],
    "graph_free": [None, Handle],
    "graph_variables": [Values, Handle],
    "graph_to_dot": [c.c_int64, Handle, c.c_char_p, c.c_size_t],
    "import_onnx": [c.POINTER(Description), Handle, c.c_char_p, Handle],
    "value_name": [c.c_char_p, Handle],
    "value_role": [c.c_int, Handle],
    "tensor_view": [Tensor, Handle, c.c_int, Shape, c.c_uint32],
    "constant": [Handle, Handle, Tensor],
    "gradients_from": [c.c_int, Handle, Values, Values, Values, c.POINTER(Handle)],
    "executor_new": [Handle, Handle, Handle],
    "executor_free": [None, Handle],
    "compile": [Handle, Handle, c.c_int, Values, Handle],
    "feed": [c.c_int, Handle, Handle, Tensor],
    "run": [c.c_int, Handle],
    "result": [c.c_int, Handle, Handle, c.POINTER(Tensor)],
}


def load(path: str) -> c.CDLL:
    library = c.CDLL(path)
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(library, f"weft_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def pack(values: Sequence[int]) -> Values:
    return Values((Handle * len(values))(*values), len(values))


def unpack(values: Values) -> list[int]:
    return [values.items[i] for i in range(values.count)]


class Model:
    """Use it in a `with` statement."""

    def __init__(self, library: c.CDLL, path: str) -> None:
        self.weft = library
        self.graph = library.weft_graph_new()
        description = library.weft_import_onnx(self.graph, path.encode(), None)
        if not description:
            library.weft_graph_free(self.graph)
        self.check(bool(description))
        self.inputs = unpack(description.contents.inputs)
        self.outputs = unpack(description.contents.outputs)
        self.executor = library.weft_executor_new(self.graph, None)

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.weft.weft_executor_free(self.executor)
        self.weft.weft_graph_free(self.graph)

    def check(self, succeeded: bool) -> None:
        if not succeeded:
            raise WeftError(self.weft.weft_last_status(), self.weft.weft_last_error().decode())

    def name(self, value: int) -> str:
        return self.weft.weft_value_name(value).decode()

    def parameters(self) -> list[int]:
        variables = unpack(self.weft.weft_graph_variables(self.graph))
        return [each for each in variables if self.weft.weft_value_role(each) == PARAMETER]

    def dot(self) -> str:
        text = c.create_string_buffer(self.weft.weft_graph_to_dot(self.graph, None, 0) + 1)
        self.weft.weft_graph_to_dot(self.graph, text, len(text))
        return text.value.decode()

    def view(self, array: Array) -> Tensor:
        """Of a dense array, which must outlive it."""
        dtype = next(i for i, each in enumerate(DTYPES) if each and array.dtype == np.dtype(each))
        shape = Shape(array.ndim, (c.c_int64 * 8)(*array.shape))
        return self.weft.weft_tensor_view(array.ctypes.data, dtype, shape, 0)

    def gradients(self, output: int, upstream: Array, sources: Sequence[int]) -> list[int]:
        arriving = self.weft.weft_constant(self.graph, self.view(upstream))
        found = (Handle * len(sources))()
        lists = pack([output]), pack([arriving]), pack(sources)
        self.check(self.weft.weft_gradients_from(self.graph, *lists, found) == 0)
        return [each or 0 for each in found]

    def run(self, mode: int, values: Sequence[int], feeds: Mapping[str, Array]) -> list[Array]:
        plan = self.weft.weft_compile(self.executor, mode, pack(values), None)
        self.check(bool(plan))
        for each in self.inputs:
            array = np.array(feeds[self.name(each)], order="C")
            self.check(self.weft.weft_feed(plan, each, self.view(array)) == 0)
        self.check(self.weft.weft_run(plan) == 0)
        return [self.result(plan, each) for each in values]

    def result(self, plan: int, value: int) -> Array:
        view = Tensor()
        self.check(self.weft.weft_result(plan, value, c.byref(view)) == 0)
        array = np.empty(view.shape.dims[: view.shape.rank], DTYPES[view.dtype])
        c.memmove(array.ctypes.data, view.data, array.nbytes)
        return array
