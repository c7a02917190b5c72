"""Checks that `weft run` holds an imported model's weights once, and that its results are right.

Usage: python tests/peers/peak_memory.py WEFT MODEL.onnx...

Each model is a text encoder such as MiniLM or DistilBERT, and gets one sequence of 128 tokens. The
process's peak resident memory is compared with the file's size, and its result with ONNX Runtime's.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

MOST_RATIO, TOLERANCE = 1.3, 1e-5
TOKENS, THREADS = 128, 2

# A child's peak starts at that of its parent, which is large here. So a small process starts it.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def peak_bytes(command: list[str]) -> int:
    kibibytes = subprocess.check_output([sys.executable, "-I", "-S", "-c", MEASURE, *command])
    return 1024 * int(kibibytes)


def check(weft: str, model: Path, work: Path) -> bool:
    session = onnxruntime.InferenceSession(str(model))
    known = {
        "input_ids": np.random.default_rng(0).integers(1000, 30000, (1, TOKENS)),
        "attention_mask": np.ones((1, TOKENS), np.int64),
        "token_type_ids": np.zeros((1, TOKENS), np.int64),
    }
    feeds = {each.name: known[each.name] for each in session.get_inputs()}
    result = work / "result.npy"
    command = [weft, "run", str(model), "--threads", str(THREADS), "--outputs", str(result)]
    for name, array in feeds.items():
        np.save(work / f"{name}.npy", array)
        command += ["--inputs", f"{name}={work / name}.npy"]
    peak, size = peak_bytes(command), model.stat().st_size
    expected = np.asarray(session.run(None, feeds)[0])
    error = float(np.linalg.norm(np.load(result) - expected) / np.linalg.norm(expected))
    passed = peak <= MOST_RATIO * size and error <= TOLERANCE
    print(
        "ok  " if passed else "FAIL",
        f"{model.name}: a peak of {peak / 1e6:.0f} MB, {peak / size:.2f} times the file;",
        f"an error of {error:.0e}",
    )
    return passed


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        results = [check(sys.argv[1], Path(model), Path(scratch)) for model in sys.argv[2:]]
    sys.exit(0 if all(results) else 1)
