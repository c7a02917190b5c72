"""Checks exported models with onnx.checker and ONNX Runtime.

    onnx_export.py BUILD [MODEL.onnx...]

Two of the build's test suites leave models with their inputs and Weft's results: every row of the
op table with its gradients, and networks like the examples'. Each MODEL is imported and exported
again by `weft convert`, and must then give its own results at two batch sizes, in ONNX Runtime and
in Weft.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import onnx

Arrays = dict[str, Any]
TOLERANCE = 1e-4
SUITES = (("test_ops", "exported_rows"), ("test_onnx", "export"))

# Rows on which ONNX Runtime is known to differ, with the reason. docs/onnx-export.md has them too.
DIFFERENCES = {
    r"(attention/empty_batch|norm/group_no_samples) ": "refused by the runtime, for an empty batch",
    r"reduce/(max|min)_nan_rows ": "where the runtime's reduction passes over a NaN",
    r".*bf16": "not run, since the runtime's Python interface has no bf16",
}


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def run(session: onnxruntime.InferenceSession, arrays: Arrays) -> Arrays:
    results = session.run(None, {each.name: arrays[each.name] for each in session.get_inputs()})
    return {each.name: result for each, result in zip(session.get_outputs(), results, strict=True)}


def error_of(results: Arrays, expected: Arrays) -> float:
    """The largest error, relative to its tensor's largest finite element, or to 1."""
    worst = 0.0
    for name, got in results.items():
        if got.shape != expected[name].shape or got.dtype != expected[name].dtype:
            return np.inf
        a, b = got.astype(np.float64), expected[name].astype(np.float64)
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        errors = np.nan_to_num(np.abs(a[differs] - b[differs]), nan=np.inf)
        worst = max(worst, errors.max(initial=0) / np.abs(b[np.isfinite(b)]).max(initial=1))
    return worst


def find_fault(model: Path, arrays: Path) -> str:
    try:
        onnx.checker.check_model(model, full_check=True)
        expected = load_file(arrays)
        error = error_of(run(open_session(model), expected), expected)
    except Exception as failure:  # The two packages' errors share no narrower class.
        return str(failure).strip()
    return "" if error <= TOLERANCE else f"an error of {error:.1e}"


def check_suite(build: Path, program: str, suite: str, folder: Path) -> bool:
    folder.mkdir()
    environment = {**os.environ, "WEFT_TEST_ONNX": str(folder)}
    subprocess.run([build / "tests" / program, suite], env=environment, check=True)
    counts: Counter[str] = Counter()
    for arrays in sorted(folder.glob("*.safetensors")):
        with safe_open(arrays, "np") as file:
            row = file.metadata()["row"]
        fault = find_fault(arrays.with_suffix(".onnx"), arrays)
        reasons = (why for pattern, why in DIFFERENCES.items() if re.match(pattern, row))
        outcome = next(reasons, "FAILED") if fault else "match"
        counts[outcome] += 1
        if outcome == "FAILED":
            print(f"{row}: {fault}")
    print(f"{suite}: " + "; ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return counts["match"] > 0 and counts["FAILED"] == 0


def sample(session: onnxruntime.InferenceSession, size: int) -> Arrays:
    """Every dynamic length is `size`. Integers are 0 or 1, which suits tokens and masks."""
    generator = np.random.default_rng(size)
    arrays = {}
    for each in session.get_inputs():
        shape = [length if isinstance(length, int) else size for length in each.shape]
        numbers = generator.standard_normal(shape, np.float32)
        arrays[each.name] = numbers if "float" in each.type else (numbers > -1).astype(np.int64)
    return arrays


def check_model(weft: Path, path: Path, folder: Path) -> bool:
    again, inputs, outputs = (folder / name for name in ("again.onnx", "inputs", "outputs"))
    subprocess.run([weft, "convert", path, again], check=True)
    onnx.checker.check_model(again, full_check=True)
    original, exported = open_session(path), open_session(again)
    shapes = [[each.shape for each in session.get_inputs()] for session in (original, exported)]
    # Weft's import follows the plan's mode, where the runtime would use the batch's statistics.
    trains = any(
        attribute.name == "training_mode" and attribute.i
        for node in onnx.load(path, load_external_data=False).graph.node
        for attribute in node.attribute
    )

    def run_in_weft(model: Path) -> Arrays:
        subprocess.run([weft, "run", model, "--inputs", inputs, "--outputs", outputs], check=True)
        return {name: array.copy() for name, array in load_file(outputs).items()}

    errors = []
    for size in (2, 5):
        arrays = sample(original, size)
        save_file(arrays, inputs)
        expected = run_in_weft(path) if trains else run(original, arrays)
        errors.append([error_of(r, expected) for r in (run(exported, arrays), run_in_weft(again))])
    there, back = np.max(errors, axis=0)
    print(f"{path.name}: {there:.1e} in ONNX Runtime, {back:.1e} imported back")
    return bool(max(there, back) <= TOLERANCE) and shapes[0] == shapes[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("models", type=Path, nargs="*")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, weft = Path(name), arguments.build / "tools" / "weft"
        passed = [check_suite(arguments.build, *suite, folder / suite[1]) for suite in SUITES]
        passed += [check_model(weft, path, folder) for path in arguments.models]
    print("passed" if all(passed) else "FAILED")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
