"""Enough of libweft.so, through ctypes, for the scripts that compare it with its peers."""

import ctypes as c
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

Array = Any
Handle = c.c_void_p
TRAIN, INFER = 1, 2
ANY = -1
DTYPES = ["", "float32", "float64", "float16", "bfloat16"]
DTYPES += ["int32", "int64", "uint8", "bool", "int8"]


class Shape(c.Structure):
    _fields_ = (("rank", c.c_int64), ("dims", c.c_int64 * 8))


class Tensor(c.Structure):
    _fields_ = (
        ("data", Handle),
        ("dtype", c.c_int32),
        ("flags", c.c_uint32),
        ("device", c.c_int64),
        ("shape", Shape),
        ("rest", c.c_int64 * 10),
    )


class Values(c.Structure):
    _fields_ = (("items", c.POINTER(Handle)), ("count", c.c_size_t))


class WeftError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def shape_of(dims: Sequence[int]) -> Shape:
    return Shape(len(dims), (c.c_int64 * 8)(*dims))


def pack(values: Sequence[Handle]) -> Values:
    return Values((Handle * len(values))(*values), len(values))


def unpack(values: Values) -> list[Handle]:
    return [Handle(values.items[i]) for i in range(values.count)]


def sized(*fields: Any) -> "c.Array[c.c_char]":
    """The first fields of an options struct, which begins with its size and has no padding."""
    body = b"".join(bytes(each) for each in fields)
    return c.create_string_buffer(bytes(c.c_size_t(8 + len(body))) + body)


class Graph:
    """A graph and one executor. Use it in a `with` statement."""

    def __init__(self, library: c.CDLL) -> None:
        self.library = library
        self.graph = self.make("graph_new")
        self.executor = self.make("executor_new", self.graph, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.call("executor_free", None, self.executor)
        self.call("graph_free", None, self.graph)

    def call(self, name: str, result: Any, *arguments: object) -> Any:
        """A Python int goes as an int64_t, a float as a double and a str as UTF-8."""
        kinds: dict[type, Any] = {int: c.c_int64, float: c.c_double, str: str.encode}
        function = getattr(self.library, f"weft_{name}")
        function.restype = result
        return function(*(kinds.get(type(each), lambda same: same)(each) for each in arguments))

    def check(self, succeeded: bool) -> None:
        if not succeeded:
            message = self.call("last_error", c.c_char_p).decode()
            raise WeftError(self.call("last_status", c.c_int), message)

    def make(self, name: str, *arguments: object) -> Handle:
        handle = self.call(name, Handle, *arguments)
        self.check(bool(handle))
        return Handle(handle)

    def do(self, name: str, *arguments: object) -> None:
        self.check(self.call(name, c.c_int, *arguments) == 0)

    def build(self, name: str, *arguments: object) -> Handle:
        return self.make(name, self.graph, *arguments)

    def input(self, name: str, dtype: str, dims: Sequence[int]) -> Handle:
        return self.build("input", name, DTYPES.index(dtype), shape_of(dims))

    def view(self, array: Array) -> Any:
        """Of a dense NumPy array, which must outlive it."""
        dtype, shape = DTYPES.index(array.dtype.name), shape_of(array.shape)
        return self.call("tensor_view", Tensor, Handle(array.ctypes.data), dtype, shape, 0)

    def constant(self, array: Array) -> Handle:
        dense = np.array(array, order="C")
        return self.build("constant", self.view(dense))

    def gradients(self, output: Handle, upstream: Array, sources: Sequence[Handle]) -> list[Handle]:
        found = (Handle * len(sources))()
        lists = pack([output]), pack([self.constant(upstream)]), pack(sources)
        self.do("gradients_from", self.graph, *lists, found)
        return [Handle(each) for each in found]

    def run(self, mode: int, values: Sequence[Handle], feeds: Mapping[str, Array]) -> list[Array]:
        plan = self.make("compile", self.executor, mode, pack(values), None)
        for name, array in feeds.items():
            dense = np.array(array, order="C")
            self.do("feed", plan, self.build("find", name), self.view(dense))
        self.do("run", plan)
        return [self.result(plan, each) for each in values]

    def result(self, plan: Handle, value: Handle) -> Array:
        view = Tensor()
        self.do("result", plan, value, c.byref(view))
        array = np.empty(view.shape.dims[: view.shape.rank], DTYPES[view.dtype])
        self.do("fetch", plan, value, self.view(array))
        return array
