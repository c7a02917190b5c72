"""Runs the node tests that come with the onnx package, and the checks of onnx_opsets.py.

Usage: python tests/peers/onnx_nodes.py BUILD/libweft.so [--inputs FORM] [--verbose] [PATTERN]

Each test must pass, or be refused at import for an op, attribute or type that Weft lacks, and never
for its opset. Those of normalisation, softmax, the losses and control flow on tensors must pass,
and so must FEWEST_PASSES in all. Each test runs in three forms, which take different paths through
the importer: `fed` gives every input in a fixed shape, `stored` turns the inputs into initializers,
and `dynamic` hides the dimensions of those that are floats.
"""

import argparse
import ctypes as c
import re
import sys
import warnings
from collections import Counter
from typing import Any

import numpy as np
import onnx_opsets
from binding import INFER, Array, WeftError
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx_driver import UNSUPPORTED, Model

import onnx
from onnx import numpy_helper

FEWEST_PASSES = {"fed": 1770, "stored": 1770, "dynamic": 1735}
REQUIRED = re.compile(r"(?<!str)norm|softmax|nllloss|_sce_|_lrn|_mvn|_if$|_loop11$|^test_scan")

# These run, but their expected values are not held against Weft.
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "Weft and ONNX Runtime agree with each other, against the expected value"
    ),
}
# Their expected values were computed in f32, and have 2e-7 where the answer is 0. That is outside
# ONNX's own tolerance, so these are compared with the same transform in f64.
INVERSE_DFTS = ("test_dft_inverse", "test_dft_inverse_opset19")
# These expect the numbers that NumPy drew. Dropout is refused unless training_mode is stored.
RANDOM = re.compile(r"test_(training_dropout(_default)?|bernoulli.*)")


def as_array(given: Any) -> Array:
    return numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.array(given)


def inverse_dft(signal: Array) -> Array:
    """Along axis 1."""
    exact = np.fft.ifft(signal.astype(float) @ [1, 1j], axis=1)
    return np.stack([exact.real, exact.imag], axis=-1).astype(signal.dtype)


def compare(case: TestCase, actual: Array, expected: Array) -> None:
    assert actual.dtype == expected.dtype, f"type {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape}"
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    # The tolerances are those of ONNX's own runner.
    relative = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), relative, case.atol)


def reform(original: onnx.ModelProto, inputs: list[Any], form: str) -> bytes:
    """The model's file, with its inputs in that form."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    if all(each.type.HasField("tensor_type") for each in model.graph.input):
        for declared, given in zip(model.graph.input, map(as_array, inputs), strict=True):
            if form == "stored":
                model.graph.initializer.append(numpy_helper.from_array(given, declared.name))
            elif form == "dynamic" and given.dtype == np.float32 and given.ndim > 1:
                for axis, dimension in enumerate(declared.type.tensor_type.shape.dim):
                    dimension.dim_param = f"{declared.name}_{axis}"
    return bytes(model.SerializeToString())


def judge_refusal(case: TestCase, error: WeftError) -> tuple[str, str]:
    reason = str(error).removeprefix("memory: ")
    allowed = error.status == UNSUPPORTED and "opset" not in reason
    return "refused" if allowed and not REQUIRED.search(case.name) else "FAILED", reason


def run(library: c.CDLL, case: TestCase, form: str) -> tuple[str, str]:
    """The outcome, and the reason for it."""
    assert case.model
    assert case.data_sets
    ((inputs, outputs),) = case.data_sets
    if case.name in INVERSE_DFTS:
        outputs = [inverse_dft(as_array(inputs[0]))]
    try:
        model = Model(library, reform(case.model, list(inputs), form))
    except WeftError as error:
        return judge_refusal(case, error)
    try:
        with model:
            given = map(as_array, [] if form == "stored" else inputs)
            feeds = dict(zip(map(model.name, model.inputs), given, strict=True))
            results = model.run(INFER, model.outputs, feeds)
        if case.name in DISPUTED or RANDOM.fullmatch(case.name):
            return "excused", DISPUTED.get(case.name, "it expects NumPy's random numbers")
        for actual, expected in zip(results, outputs, strict=True):
            compare(case, actual, as_array(expected))
    except (WeftError, AssertionError) as error:
        return "FAILED", " ".join(str(error).split())[:400]
    return "passed", ""


def run_all(library: c.CDLL, cases: list[TestCase], form: str, verbose: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in cases:
        outcome, reason = run(library, case, form)
        counts[outcome] += 1
        if outcome in ("FAILED", "excused") or (outcome == "refused" and verbose):
            print(f"{outcome} {case.name} ({form}): {reason}", flush=True)
    print(
        f"onnx {onnx.__version__}, inputs {form}: of {counts.total()} tests, {counts['passed']} "
        f"passed, {counts['refused']} were refused, {counts['excused']} excused and "
        f"{counts['FAILED']} failed"
    )
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests that match")
    parser.add_argument("--inputs", choices=FEWEST_PASSES, help="run only this form")
    parser.add_argument("--verbose", action="store_true", help="list the refusals too")
    arguments = parser.parse_intermixed_args()
    library = c.CDLL(arguments.library)
    with warnings.catch_warnings(action="ignore"):  # the tests divide by zero on purpose
        cases = [each for each in collect_testcases() if re.search(arguments.pattern, each.name)]
    succeeded = bool(arguments.pattern) or onnx_opsets.check(library)
    for form in [arguments.inputs] if arguments.inputs else FEWEST_PASSES:
        counts = run_all(library, cases, form, arguments.verbose)
        fewest = 1 if arguments.pattern else FEWEST_PASSES[form]
        if counts["passed"] < fewest:
            print(f"FAILED: at least {fewest} must pass")
        succeeded = succeeded and not counts["FAILED"] and counts["passed"] >= fewest
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
