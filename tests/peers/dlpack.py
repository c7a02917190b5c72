"""Usage: dlpack.py LIBWEFT_SO. Passes tensors between Weft, NumPy and PyTorch through DLPack."""

import ctypes as c
import gc
import sys
from typing import Any

import numpy as np
import torch
from binding import DTYPES, INFER, Array, Graph, Handle, Tensor, WeftError, pack, sized

VERSIONED, LEGACY = b"dltensor_versioned", b"dltensor"
TAKEN = {VERSIONED: b"used_dltensor_versioned", LEGACY: b"used_dltensor"}
SUFFIX = {VERSIONED: "", LEGACY: "_legacy"}
READ_ONLY = 1
new_capsule = c.PYFUNCTYPE(c.py_object, Handle, c.c_char_p, Handle)(("PyCapsule_New", c.pythonapi))
open_capsule = c.PYFUNCTYPE(Handle, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
rename_capsule = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))

releases: list[None] = []
on_release = c.CFUNCTYPE(None, Handle)(lambda _: releases.append(None))


class Borrowed:
    """Weft's view of another library's tensor, for the length of a `with` statement."""

    def __init__(self, weft: Graph, array: Array, kind: bytes = VERSIONED) -> None:
        capsule = array.__dlpack__(max_version=(1, 0) if kind == VERSIONED else None)
        self.weft, self.suffix = weft, SUFFIX[kind]
        self.managed = Handle(open_capsule(capsule, kind))
        rename_capsule(capsule, TAKEN[kind])

    def __enter__(self) -> Tensor:
        view = Tensor()
        self.weft.do(f"from_dlpack{self.suffix}", self.managed, c.byref(view))
        return view

    def __exit__(self, *_: object) -> None:
        self.weft.call(f"dlpack_free{self.suffix}", None, self.managed)


class Lent:
    """A view of Weft's, as from_dlpack() takes it."""

    def __init__(self, weft: Graph, view: Tensor, kind: bytes = VERSIONED) -> None:
        self.weft, self.view, self.kind = weft, view, kind

    def __dlpack__(self, **_: object) -> Any:
        options = sized(Handle(), on_release, Handle())
        managed = self.weft.make(f"to_dlpack{SUFFIX[self.kind]}", self.view, options)
        return new_capsule(managed, self.kind, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def check_round_trips(weft: Graph, kind: bytes) -> None:
    for name in DTYPES[1:]:
        tensor = (torch.arange(24) % 5).reshape(4, 6).to(getattr(torch, name))[1:, ::2].T
        with Borrowed(weft, tensor, kind) as view:
            assert DTYPES[view.dtype] == name
            back = torch.from_dlpack(Lent(weft, view, kind))
            assert back.data_ptr() == tensor.data_ptr() and torch.equal(back, tensor), name
        if name == "bfloat16":
            continue
        for array in (tensor.numpy()[::2], tensor.numpy()[0, 0, ...], tensor.numpy()[:0]):
            holders = sys.getrefcount(array)
            with Borrowed(weft, array, kind) as view:
                again = np.from_dlpack(Lent(weft, view, kind))
                assert again.dtype == array.dtype and np.array_equal(again, array), name
                assert array.size == 0 or np.shares_memory(again, array), name
            assert sys.getrefcount(array) == holders, "NumPy's deleter was not called"


def check_a_run(weft: Graph) -> None:
    """It reads PyTorch's memory, and NumPy reads its result."""
    x = weft.input("x", "float32", [3, 2])
    y = weft.build("square", x)
    plan = weft.make("compile", weft.executor, INFER, pack([y]), None)
    tensor, result = torch.zeros(2, 3).T, Tensor()
    with Borrowed(weft, tensor) as view:
        weft.do("bind", plan, x, view)
        tensor += torch.arange(6).reshape(3, 2)  # after the bind, so a copy would miss it
        weft.do("run", plan)
    weft.do("result", plan, y, c.byref(result))
    array = np.from_dlpack(Lent(weft, result))
    assert array.ctypes.data == result.data and not array.flags.writeable
    assert np.array_equal(array, tensor.numpy() ** 2)
    with Borrowed(weft, array) as view:
        assert view.flags == READ_ONLY
    gc.collect()
    releases.clear()
    del array
    assert len(releases) == 1


def check_a_refusal(weft: Graph) -> None:
    try:
        with Borrowed(weft, np.zeros(2, np.complex64)):
            raise AssertionError("complex numbers were accepted")
    except WeftError as error:
        assert "code 5 with 64 bits" in str(error)


def check_negative_strides(weft: Graph, kind: bytes) -> None:
    """Weft borrows them, but does not lend them, since PyTorch would abort."""
    array = np.arange(4, dtype=np.float32)[::-1]
    with Borrowed(weft, array, kind) as view:
        assert view.data == array.ctypes.data
        try:
            torch.from_dlpack(Lent(weft, view, kind))
            raise AssertionError("a negative stride was lent")
        except WeftError as error:
            assert "axis 0 has a negative stride" in str(error)


def main() -> None:
    with Graph(c.CDLL(sys.argv[1])) as weft:
        for kind in (VERSIONED, LEGACY):
            check_round_trips(weft, kind)
            check_negative_strides(weft, kind)
        check_a_run(weft)
        check_a_refusal(weft)
    print(f"DLPack agrees with NumPy {np.__version__} and PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
