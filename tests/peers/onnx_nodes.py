"""Runs the node tests that come with the onnx package.

Usage: python tests/peers/onnx_nodes.py BUILD/libweft.so [--inputs FORM] [--verbose] [PATTERN]

Each test must pass, or be refused at import as unsupported. Those of normalisation, softmax and
the losses must pass, and so must 1,100 in all. The tests feed every input, in a fixed shape.
`--inputs stored` turns the inputs into initializers, and `--inputs dynamic` hides the dimensions of
those that are floats, since each takes other paths through the importer.
"""

import argparse
import ctypes as c
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from binding import INFER, Array, WeftError
from onnx_driver import UNSUPPORTED, Model

import onnx
from onnx import numpy_helper

FEWEST_PASSES = 1100
REQUIRED = re.compile(r"(?<!str)norm|softmax|nllloss|_sce_|_lrn|_mvn")
# Refused when fed. Once stored they import, but expect a mask that NumPy drew.
RANDOM = ("test_training_dropout", "test_training_dropout_default")
RELATIVE, ABSOLUTE = 1e-3, 1e-7  # ONNX's own tolerances


def read(folder: Path, kind: str, count: int) -> list[Array]:
    return [
        numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")) for i in range(count)
    ]


def compare(actual: Array, expected: Array) -> None:
    assert actual.dtype == expected.dtype, f"type {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape}"
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), RELATIVE, ABSOLUTE)


def reform(folder: Path, form: str, scratch: Path) -> Path:
    """The model's path, with its inputs in that form."""
    model = onnx.load(folder / "model.onnx")
    tensors = [each.type.HasField("tensor_type") for each in model.graph.input]
    if form == "fed" or not all(tensors):
        return folder / "model.onnx"
    for i, each in enumerate(model.graph.input):
        stored = onnx.load_tensor(folder / f"test_data_set_0/input_{i}.pb")
        stored.name = each.name
        if form == "stored":
            model.graph.initializer.append(stored)
        elif stored.data_type == onnx.TensorProto.FLOAT and len(stored.dims) > 1:
            for axis, dimension in enumerate(each.type.tensor_type.shape.dim):
                dimension.dim_param = f"{each.name}_{axis}"
    onnx.save(model, scratch / "model.onnx")
    return scratch / "model.onnx"


def run(library: c.CDLL, path: Path, data: Path) -> tuple[str, str]:
    """The outcome, and the reason for it."""
    try:
        model = Model(library, str(path))
    except WeftError as error:
        reason = str(error).partition("model.onnx: ")[2]
        return "refused" if error.status == UNSUPPORTED else "FAILED", reason
    try:
        with model:
            given = read(data, "input", len(model.inputs))
            feeds = dict(zip(map(model.name, model.inputs), given, strict=True))
            results = model.run(INFER, model.outputs, feeds)
            for pair in zip(results, read(data, "output", len(results)), strict=True):
                compare(*pair)
    except (WeftError, AssertionError) as error:
        return "FAILED", " ".join(str(error).split())[:400]
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests that match")
    parser.add_argument("--inputs", choices=("fed", "stored", "dynamic"), default="fed")
    parser.add_argument("--verbose", action="store_true", help="list the refusals too")
    arguments = parser.parse_intermixed_args()
    library = c.CDLL(arguments.library)
    counts: Counter[str] = Counter()
    for folder in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        if not re.search(arguments.pattern, folder.name):
            continue
        if arguments.inputs == "stored" and folder.name in RANDOM:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            path = reform(folder, arguments.inputs, Path(scratch))
            outcome, reason = run(library, path, folder / "test_data_set_0")
        if outcome == "refused" and REQUIRED.search(folder.name):
            outcome = "FAILED"
        counts[outcome] += 1
        if outcome == "FAILED" or (outcome == "refused" and arguments.verbose):
            print(f"{outcome} {folder.name}: {reason}", flush=True)
    print(
        f"onnx {onnx.__version__}: of {counts.total()} tests, {counts['passed']} passed, "
        f"{counts['refused']} were refused and {counts['FAILED']} failed"
    )
    too_few = not arguments.pattern and counts["passed"] < FEWEST_PASSES
    return 1 if counts["FAILED"] or too_few else 0


if __name__ == "__main__":
    sys.exit(main())
