"""Checks models that multiply 8-bit integers against ONNX Runtime.

A small network is quantised by ONNX Runtime's tools in each of their three forms. It must then
give that runtime's results, multiply integers, and give them again when it is exported.

The int8 MiniLM cannot be compared so closely. It quantises its activations as it runs, so a
difference in a last bit changes a rounding, which the layers after it enlarge. It must instead be
as close to the f32 MiniLM in Weft as in ONNX Runtime.
"""

import argparse
import ctypes as c
import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from binding import INFER, Array, pack, sized
from onnx_driver import Model
from onnxruntime import quantization

import onnx

Feeds = dict[str, Array]

# One standard error of the ratio between the two runtimes' errors is 0.003.
SENTENCES, MOST_RATIO = 48, 1.01

NETWORK = """<ir_version: 8, opset_import: ["": 17]>
network (float[batch, 3, 12, 12] x) => (float[batch, 10] y) {
    first = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w1, b1)
    rectified = Relu(first)
    second = Conv(rectified, w2, b2)
    flat = Flatten(second)
    y = MatMul(flat, w3)
}"""
WEIGHTS = {"w1": (20, 3, 3, 3), "b1": (20,), "w2": (8, 20, 1, 1), "b2": (8,), "w3": (288, 10)}
LAYERS = 3


def images(seed: int) -> Feeds:
    return {"x": np.random.default_rng(seed).normal(size=(16, 3, 12, 12)).astype(np.float32)}


class Calibration:
    def __init__(self) -> None:
        self.batches = map(images, range(1, 5))

    def get_next(self) -> Feeds | None:
        return next(self.batches, None)


def quantised_networks(folder: Path) -> Iterator[Path]:
    network, generator = onnx.parser.parse_model(NETWORK), np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        weight = generator.normal(size=shape).astype(np.float32)
        network.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(network, source := folder / "f32.onnx")
    # Without VNNI, ONNX Runtime's sums saturate unless the weights are held to 7 bits.
    options = {"op_types_to_quantize": ["Conv", "MatMul"], "reduce_range": True}
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_dynamic(source, folder / "dynamic.onnx", weight_type=unsigned, **options)
    yield folder / "dynamic.onnx"
    for form in quantization.QuantFormat:
        path = folder / f"{form.name}.onnx"
        quantization.quantize_static(
            source, path, Calibration(), form, activation_type=unsigned, per_channel=True, **options
        )
        yield path


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def count_integer_products(model: Model, feeds: Feeds) -> int:
    options = sized(*map(c.c_int32, (16, 1, 0, 0)), c.c_uint64(0), c.c_int64(1))  # with a profile
    plan = model.make("compile", model.executor, INFER, pack(model.outputs), options)
    for name, array in feeds.items():
        model.do("feed", plan, model.build("find", name), model.view(array))
    model.do("run", plan)
    table = c.create_string_buffer(1 << 20)
    model.call("profile_table", c.c_int64, plan, table, len(table))
    return len(re.findall("packed_integer_matmul +forward", table.value.decode()))


def rms(x: Array) -> float:
    return float(np.sqrt(np.mean(np.square(x, dtype=np.float64))))


def check_network(build: Path, library: c.CDLL, path: Path) -> bool:
    """A rare rounding may differ, so errors count against those that quantising itself makes."""
    feeds, exported = images(0), path.with_suffix(".again.onnx")
    expected = open_session(path).run(None, feeds)[0]
    noise = rms(expected - open_session(path.with_name("f32.onnx")).run(None, feeds)[0])
    subprocess.run([build / "tools/weft", "convert", path, exported], check=True)
    onnx.checker.check_model(exported, full_check=True)
    errors = [rms(open_session(exported).run(None, feeds)[0] - expected) / noise]
    products = []
    for each in (path, exported):
        with Model(library, str(each)) as model:
            errors.append(rms(model.run(INFER, model.outputs, feeds)[0] - expected) / noise)
            products.append(count_integer_products(model, feeds))
    print(f"{path.stem}: {max(errors):.1e} of the noise; integer products {products}")
    return max(errors) < 0.1 and products == [LAYERS, LAYERS]


def sentences() -> Iterator[Feeds]:
    generator = np.random.default_rng(0)
    for length in generator.choice([8, 19, 40, 77], SENTENCES):
        ids = np.array([[101, *generator.integers(1000, 20000, length - 2), 102]])
        yield {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def check_minilm(library: c.CDLL, floats: Path, integers: Path) -> bool:
    sessions = open_session(floats), open_session(integers)
    ours, theirs = [], []
    with Model(library, str(integers)) as model:
        for feeds in sentences():
            exact, peer = (each.run(None, feeds)[0] for each in sessions)
            ours.append(rms(model.run(INFER, model.outputs, feeds)[0] - exact) / rms(exact))
            theirs.append(rms(peer - exact) / rms(exact))
    print(f"int8 MiniLM from f32: Weft {np.mean(ours):.4f}, ONNX Runtime {np.mean(theirs):.4f}")
    return bool(np.mean(ours) <= MOST_RATIO * np.mean(theirs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("floats", type=Path, help="onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    parser.add_argument("integers", type=Path, help="its onnx/model_quantized.onnx")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # the quantiser's advice
    library = c.CDLL(arguments.build / "libweft.so")
    with tempfile.TemporaryDirectory() as folder:
        paths = quantised_networks(Path(folder))
        passed = [check_network(arguments.build, library, path) for path in paths]
    passed.append(check_minilm(library, arguments.floats, arguments.integers))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
