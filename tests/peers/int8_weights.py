"""Checks `weft convert --quantize int8` on a sentence encoder, such as MiniLM.

    int8_weights.py WEFT MODEL.onnx

Both kinds of file must be about a quarter of the model's size, and point each token's vector
nearly where the model does. The ONNX file must also give Weft's results in ONNX Runtime.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors.numpy import load_file, save_file

import onnx

MOST_SHARE, LEAST_COSINE, TOLERANCE = 0.26, 0.998, 1e-4
# "[CLS] this is an example sentence [SEP]"
TOKENS = np.array([[101, 2023, 2003, 2019, 2742, 6251, 102]])
FEEDS = {
    "input_ids": TOKENS,
    "attention_mask": np.ones_like(TOKENS),
    "token_type_ids": np.zeros_like(TOKENS),
}


def run_in_runtime(path: Path) -> Any:
    """By default the runtime would round the activations of these products to int8 as well."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(path, options).run(None, FEEDS)[0]


def run_in_weft(weft: str, path: Path) -> Any:
    inputs, outputs = path.with_name("in"), path.with_name("out")
    save_file(FEEDS, inputs)
    subprocess.run([weft, "run", path, "--inputs", inputs, "--outputs", outputs], check=True)
    return load_file(outputs)["last_hidden_state"]


def check(weft: str, model: Path, path: Path) -> None:
    subprocess.run([weft, "convert", model, path, "--quantize", "int8"], check=True)
    exact, rounded = run_in_runtime(model), run_in_weft(weft, path)
    lengths = np.linalg.norm(exact, axis=-1) * np.linalg.norm(rounded, axis=-1)
    cosine = ((exact * rounded).sum(axis=-1) / lengths).min()
    share = path.stat().st_size / model.stat().st_size
    print(f"{path.name}: {share:.1%} of the size, and a least cosine of {cosine:.5f}")
    assert share <= MOST_SHARE and cosine >= LEAST_COSINE
    if path.suffix == ".onnx":
        onnx.checker.check_model(path, full_check=True)
        np.testing.assert_allclose(run_in_runtime(path), rounded, rtol=0, atol=TOLERANCE)


def main() -> None:
    weft, model = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        for name in ("int8.safetensors", "int8.onnx"):
            check(weft, Path(model), Path(folder) / name)


if __name__ == "__main__":
    main()
