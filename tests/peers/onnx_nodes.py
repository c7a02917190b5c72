"""Runs the node tests that come with the onnx package.

Usage: python tests/peers/onnx_nodes.py BUILD/libweft.so [--verbose] [PATTERN]

Each test must pass, or be refused at import as unsupported. Those of normalisation, softmax and
the losses must pass, and so must 1,100 in all.
"""

import argparse
import ctypes as c
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx_driver import INFER, UNSUPPORTED, Array, Model, WeftError, load

FEWEST_PASSES = 1100
REQUIRED = re.compile(r"(?<!str)norm|softmax|nllloss|_sce_|_lrn|_mvn")
# ONNX's own tolerance is about one unit in the last place of f16, and below that of bf16. Its
# expected values round after each step, where Weft rounds once.
RELATIVE = {"float16": 2e-3, "bfloat16": 1.6e-2}


def read(folder: Path, kind: str, count: int) -> list[Array]:
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")) for i in range(count)]


def compare(actual: Array, expected: Array) -> None:
    assert actual.dtype == expected.dtype, f"type {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape}"
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    relative = RELATIVE.get(expected.dtype.name, 1e-3)
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), relative, 1e-7)


def run(library: c.CDLL, folder: Path) -> tuple[str, str]:
    """The outcome, and the reason for it."""
    try:
        model = Model(library, str(folder / "model.onnx"))
    except WeftError as error:
        reason = str(error).partition("model.onnx: ")[2]
        return "refused" if error.status == UNSUPPORTED else "FAILED", reason
    try:
        with model:
            for data in sorted(folder.glob("test_data_set_*")):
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
    parser.add_argument("--verbose", action="store_true", help="list the refusals too")
    arguments = parser.parse_intermixed_args()
    library = load(arguments.library)
    counts: Counter[str] = Counter()
    for folder in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        if not re.search(arguments.pattern, folder.name):
            continue
        outcome, reason = run(library, folder)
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
