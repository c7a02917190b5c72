"""Imports an ONNX model into libweft.so, for the other onnx_*.py scripts."""

import ctypes as c

import ml_dtypes  # noqa: F401 (it gives NumPy the type named bfloat16)
from binding import Graph, Handle, Values, WeftError, unpack

PARAMETER, UNSUPPORTED = 1, 10


class Description(c.Structure):
    """The first fields of a weft_model."""

    _fields_ = (("size", c.c_size_t), ("inputs", Values), ("outputs", Values))


class Model(Graph):
    def __init__(self, library: c.CDLL, file: str | bytes) -> None:
        """`file` is a path, or the file's bytes."""
        super().__init__(library)
        try:
            if isinstance(file, bytes):
                self.handle = self.build("import_onnx_from_memory", file, len(file), None)
            else:
                self.handle = self.build("import_onnx", file, None)
        except WeftError:
            self.__exit__()
            raise
        description = c.cast(self.handle, c.POINTER(Description)).contents
        self.inputs, self.outputs = unpack(description.inputs), unpack(description.outputs)

    def name(self, value: Handle) -> str:
        return self.call("value_name", c.c_char_p, value).decode()

    def parameters(self) -> list[Handle]:
        variables = unpack(self.call("graph_variables", Values, self.graph))
        return [each for each in variables if self.call("value_role", c.c_int, each) == PARAMETER]

    def dot(self) -> str:
        text = c.create_string_buffer(self.call("graph_to_dot", c.c_int64, self.graph, None, 0) + 1)
        self.call("graph_to_dot", c.c_int64, self.graph, text, len(text))
        return text.value.decode()
