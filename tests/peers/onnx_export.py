"""Checks exported models with onnx.checker and ONNX Runtime.

    onnx_export.py BUILD [MODEL.onnx...] [--silero silero_vad.onnx]... [--piper VOICE.onnx]...

Two of the build's test suites leave models with their inputs and Weft's results: every row of the
op table with its gradients, and small networks. Each MODEL is imported and exported again by `weft
convert`, and must then give its own results at two batch sizes, in ONNX Runtime and in Weft.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import onnx

Arrays = dict[str, Any]
TOLERANCE = 1e-4
SIZES = (2, 5)
SUITES = (("test_ops", "exported_rows"), ("test_onnx", "export"))

# Rows on which ONNX Runtime is known to differ, with the reason. docs/onnx-export.md has them too.
DIFFERENCES = {
    r"(attention/empty_batch|norm/group_no_samples) ": "refused by the runtime, for an empty batch",
    r"reduce/(max|min)_nan_rows ": "where the runtime's reduction passes over a NaN",
    r"integer_product/(no_zero_points|broadcast_batches) ": "where the runtime's sums saturate",
    r"(elementwise/cast_to_i8|quantize/ties_and_nan) ": "where ONNX leaves a conversion undefined",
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


def run_in_weft(build: Path, model: Path, arrays: Arrays, folder: Path) -> Arrays:
    inputs, outputs = folder / "inputs", folder / "outputs"
    save_file(arrays, inputs)
    options: list[str | Path] = ["--inputs", inputs, "--outputs", outputs, "--threads", "1"]
    subprocess.run([build / "tools" / "weft", "run", model, *options], check=True)
    return {name: array.copy() for name, array in load_file(outputs).items()}


def shape_of(port: onnxruntime.NodeArg, size: int) -> list[int]:
    """Every dynamic length is `size`."""
    return [length if isinstance(length, int) else size for length in port.shape]


def samples(session: onnxruntime.InferenceSession) -> Iterator[Arrays]:
    """Integers are 0 or 1, which suits tokens and masks."""
    for size in SIZES:
        generator = np.random.default_rng(size)
        arrays = {}
        for each in session.get_inputs():
            numbers = generator.standard_normal(shape_of(each, size), np.float32)
            arrays[each.name] = numbers if "float" in each.type else (numbers > -1).astype(np.int64)
        yield arrays


def silero_samples() -> Iterator[Arrays]:
    """Each rate takes another side of the model's outer If."""
    generator = np.random.default_rng(0)
    for rate, size in itertools.product((16000, 8000), (1, *SIZES)):
        yield {
            "input": 0.1 * generator.standard_normal((size, rate * 36 // 1000), np.float32),
            "state": 0.1 * generator.standard_normal((2, size, 128), np.float32),
            "sr": np.array(rate),
        }


def piper_samples() -> Iterator[Arrays]:
    """The first and last scales are those of the noise."""
    for size in (1, 2):
        yield {
            "input": np.random.default_rng(size).integers(1, 100, (size, 4)),
            "input_lengths": np.full(size, 4),
            "scales": np.array([0, 1, 0], np.float32),
        }


def report(name: str, errors: list[list[float]]) -> bool:
    there, back = np.max(errors, axis=0)
    print(f"{name}: {there:.1e} in ONNX Runtime, {back:.1e} imported back", flush=True)
    return bool(max(there, back) <= TOLERANCE)


def check_model(
    build: Path, path: Path, folder: Path, feeds: Iterable[Arrays] | None = None
) -> bool:
    again = folder / "again.onnx"
    subprocess.run([build / "tools" / "weft", "convert", path, again], check=True)
    onnx.checker.check_model(again, full_check=True)
    original, exported = open_session(path), open_session(again)
    shapes = [[each.shape for each in session.get_inputs()] for session in (original, exported)]
    # Weft's import follows the plan's mode, where the runtime would use the batch's statistics.
    trains = any(
        attribute.name == "training_mode" and attribute.i
        for node in onnx.load(path, load_external_data=False).graph.node
        for attribute in node.attribute
    )
    errors = []
    for arrays in feeds or samples(original):
        expected = run_in_weft(build, path, arrays, folder) if trains else run(original, arrays)
        results = run(exported, arrays), run_in_weft(build, again, arrays, folder)
        errors.append([error_of(each, expected) for each in results])
    if shapes[0] != shapes[1]:
        print(f"{path.name}: the inputs were {shapes[0]}, and are now {shapes[1]}")
    return report(path.name, errors) and shapes[0] == shapes[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--silero", type=Path, action="append", default=[])
    parser.add_argument("--piper", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, build = Path(name), arguments.build
        passed = [check_suite(build, *suite, folder / suite[1]) for suite in SUITES]
        passed += [check_model(build, path, folder) for path in arguments.models]
        passed += [check_model(build, path, folder, silero_samples()) for path in arguments.silero]
        passed += [check_model(build, path, folder, piper_samples()) for path in arguments.piper]
    print("passed" if all(passed) else "FAILED")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
