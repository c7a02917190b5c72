"""Exports the examples' own models, and checks them with onnx.checker and ONNX Runtime.

    onnx_export_examples.py BUILD [EXAMPLE...]

Each example runs on a little made-up data, with export_plans.c preloaded. That exports every plan
that the example compiles, and records Weft's results for two runs at each of two batch sizes. The
file must give those results in ONNX Runtime, and in Weft when it is imported back.
"""

import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from onnx_export import (
    SIZES,
    Arrays,
    error_of,
    open_session,
    report,
    run,
    run_in_weft,
    shape_of,
)
from safetensors.numpy import load_file, save_file

import onnx
from onnx import numpy_helper, parser

FINE_TUNING = "--pretrained pretrained.onnx --side 8 --data . --steps 1"

# The number of plans to export from each, and its arguments. The ones after that number repeat an
# earlier model, or hold only updates.
EXAMPLES = {
    "audio_effect": (2, "--steps 1"),
    "cached_statistics": (1, ""),
    "char_gpt": (3, "--text text --steps 1"),
    "custom_op": (1, ""),
    "fashion_cnn": (2, "--data . --epochs 1"),
    "fashion_mlp": (2, "--data . --epochs 1"),
    "fine_tune": (1, FINE_TUNING),
    "firmware_model": (2, "."),
    "gaussian_process": (2, "--csv table.csv"),
    "gpt2": (3, "--model . --prompt abba --fine-tune text --length 4 --steps 1 --logits l.npy"),
    "pendulum_mpc": (3, ""),
    "pendulum_sac": (1, ""),
    "physics_informed": (2, "--steps 1"),
    "serve": (1, "--data ."),
    "tabular": (2, "--csv table.csv"),
    "web_model": (2, "."),
}

generator = np.random.default_rng(0)


def weights(*shape: int) -> np.typing.NDArray[np.float32]:
    return 0.3 * generator.standard_normal(shape, np.float32)


def write_images(folder: Path, count: int = 40) -> None:
    pixels = struct.pack(">4I", 0x803, count, 28, 28) + generator.bytes(count * 28 * 28)
    labels = struct.pack(">2I", 0x801, count) + bytes(i % 10 for i in range(count))
    for name in ("train", "t10k"):
        (folder / f"{name}-images-idx3-ubyte").write_bytes(pixels)
        (folder / f"{name}-labels-idx1-ubyte").write_bytes(labels)


def write_pretrained(folder: Path) -> None:
    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        net (float[batch, 3, 8, 8] images) => (float[batch, 2] scores) {
            maps = Conv<strides = [2, 2]>(images, filters)
            active = Relu(maps)
            features = Flatten(active)
            scores = Gemm(features, last)
        }""")
    for name, array in (("filters", weights(4, 3, 3, 3)), ("last", weights(36, 2))):
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, folder / "pretrained.onnx")


def write_gpt2(folder: Path, width: int = 16) -> None:
    """One block, whose tokens are three letters."""
    sizes = {"vocab_size": 3, "n_positions": 128, "n_embd": width, "n_head": 2, "n_layer": 1}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    (folder / "vocab.json").write_text(json.dumps({"a": 0, "b": 1, "c": 2}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    layers = {
        "h.0.ln_1": (width,),
        "h.0.attn.c_attn": (width, 3 * width),
        "h.0.attn.c_proj": (width, width),
        "h.0.ln_2": (width,),
        "h.0.mlp.c_fc": (width, 4 * width),
        "h.0.mlp.c_proj": (4 * width, width),
        "ln_f": (width,),
    }
    arrays = {"wte.weight": weights(3, width), "wpe.weight": weights(128, width)}
    for name, shape in layers.items():
        arrays |= {f"{name}.weight": weights(*shape), f"{name}.bias": weights(shape[-1])}
    save_file(arrays, folder / "model.safetensors")


def write_data(folder: Path) -> None:
    write_images(folder)
    write_pretrained(folder)
    write_gpt2(folder)
    (folder / "text").write_text("abcabbac" * 20)
    rows = (f"{a:.3f},{b:.3f},{np.sin(5 * a) + 0.3 * c:.3f}\n" for a, b, c in weights(40, 3))
    (folder / "table.csv").write_text("a,b,y\n" + "".join(rows))


def compare(build: Path, model: Path) -> list[list[float]]:
    """The errors of each run. An input that the example does not have is a state."""
    onnx.checker.check_model(model, full_check=True)
    session = open_session(model)
    errors = []
    for size in SIZES:
        zeros = {
            each.name: np.zeros(shape_of(each, size), np.float32) for each in session.get_inputs()
        }
        results: list[Arrays] = [{f"{name}_next": array for name, array in zeros.items()}] * 2
        for index in range(2):
            recorded = load_file(model.with_suffix(f".{size}.{index}.safetensors"))
            there, back = (
                {
                    name: recorded[name] if name in recorded else each[f"{name}_next"]
                    for name in zeros
                }
                for each in results
            )
            results = [run(session, there), run_in_weft(build, model, back, model.parent)]
            names = [name for name in recorded if name.endswith(" result")]
            errors.append([error_of({n: each[n] for n in names}, recorded) for each in results])
    return errors


def start(build: Path, name: str, folder: Path, environment: dict[str, str]) -> None:
    command = [str(build / "examples" / name), *EXAMPLES[name][1].split()]
    finished = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, check=False
    )
    if finished.returncode:
        sys.exit(f"{name} failed: {finished.stderr.decode()}")


def check_example(build: Path, name: str, folder: Path) -> bool:
    folder.mkdir()
    write_data(folder)
    if name == "serve":
        start(build, "fine_tune", folder, {})
    plans = EXAMPLES[name][0]
    library = build / "tests" / "libexport_plans.so"
    start(build, name, folder, {"LD_PRELOAD": str(library), "WEFT_TEST_PLANS": str(plans)})
    return report(name, [e for n in range(plans) for e in compare(build, folder / f"{n}.onnx")])


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    build, sources = Path(sys.argv[1]).resolve(), Path(__file__).parents[2] / "examples"
    names = sys.argv[2:] or sorted({each.stem for each in sources.glob("*.c")} | set(EXAMPLES))
    with tempfile.TemporaryDirectory() as folder:
        passed = [check_example(build, name, Path(folder) / name) for name in names]
    print("passed" if all(passed) else "FAILED")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
