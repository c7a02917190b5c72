"""Times a chunk of Silero VAD beside ONNX Runtime, on one thread, in alternating rounds.

Usage: python bench/silero_speed.py BUILD/libweft.so silero_vad.onnx

Both read and write arrays that are bound beforehand, so each chunk is one call from Python, and
one copy of the state. It prints the best round of each.
"""

import argparse
import ctypes as c
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "peers"))

import numpy as np
import onnxruntime
from binding import INFER, Array, Handle, pack, sized
from onnx_driver import Model

ROUNDS, CHUNKS = 30, 100
INPUTS, OUTPUTS = ("input", "state", "sr"), ("output", "stateN")


def arrays_for(rate: int) -> dict[str, Array]:
    sound = np.random.default_rng(0).normal(0, 0.1, (1, rate * 36 // 1000))
    shapes = {"state": (2, 1, 128), "stateN": (2, 1, 128), "output": (1, 1)}
    zeros = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    return zeros | {"input": sound.astype(np.float32), "sr": np.array(rate)}


def weft_step(model: Model, arrays: dict[str, Array]) -> Callable[[], object]:
    options = sized(*[c.c_int64(0)] * 4, c.c_int64(1))  # the fifth field is the threads
    model.call("executor_free", None, model.executor)
    model.executor = model.make("executor_new", model.graph, options)
    plan: Handle = model.make("compile", model.executor, INFER, pack(model.outputs), None)
    for name, array in arrays.items():
        model.do("bind", plan, model.build("find", name), model.view(array))
    model.do("run", plan)
    return partial(model.library.weft_run, plan)


def peer_step(path: str, arrays: dict[str, Array]) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    bound = session.io_binding()
    for name in INPUTS:
        bound.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(arrays[name]))
    for name in OUTPUTS:
        bound.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(arrays[name]))
    return partial(session.run_with_iobinding, bound)


def microseconds(step: Callable[[], object], arrays: dict[str, Array]) -> float:
    state, following = arrays["state"], arrays["stateN"]
    start = time.thread_time()
    for _ in range(CHUNKS):
        step()
        state[...] = following
    return (time.thread_time() - start) / CHUNKS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("model")
    arguments = parser.parse_args()
    print("| Rate | Weft, µs | ONNX Runtime, µs | Ratio |\n|---|---|---|---|")
    for rate in (16000, 8000):
        ours, theirs = arrays_for(rate), arrays_for(rate)
        with Model(c.CDLL(arguments.library), arguments.model) as model:
            steps = (weft_step(model, ours), ours), (peer_step(arguments.model, theirs), theirs)
            rounds = [[microseconds(*each) for each in steps] for _ in range(ROUNDS)]
        np.testing.assert_allclose(ours["output"], theirs["output"], atol=1e-4)
        weft, peer = np.min(rounds, axis=0)
        print(f"| {rate} Hz | {weft:.1f} | {peer:.1f} | {peer / weft:.2f} |")


if __name__ == "__main__":
    main()
