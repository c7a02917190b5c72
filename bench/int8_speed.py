"""Times the int8 MiniLM beside ONNX Runtime, in alternating rounds.

Usage: python bench/int8_speed.py BUILD/libweft.so model_quantized.onnx [--threads N...]

The model is onnx/model_quantized.onnx of Xenova/all-MiniLM-L6-v2. ONNX Runtime has its defaults:
every optimisation, and threads that spin. Both read and write arrays that are bound beforehand. It
prints the medians over the rounds of each one's time, and of their ratio.
"""

import argparse
import ctypes as c
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "peers"))

import numpy as np
import onnxruntime
from binding import INFER, Array, pack, sized
from onnx_driver import Model

ROUNDS, SECONDS, WIDTH = 7, 0.05, 384
OUTPUT = "last_hidden_state"
Step = Callable[[], object]


def arrays_for(length: int) -> dict[str, Array]:
    ids = np.random.default_rng(0).integers(1000, 20000, (1, length))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return inputs | {OUTPUT: np.zeros((1, length, WIDTH), np.float32)}


def weft_step(model: Model, arrays: dict[str, Array]) -> Step:
    plan = model.make("compile", model.executor, INFER, pack(model.outputs), None)
    for name, array in arrays.items():
        model.do("bind", plan, model.build("find", name), model.view(array))
    model.do("run", plan)
    return partial(model.library.weft_run, plan)


def peer_step(session: onnxruntime.InferenceSession, arrays: dict[str, Array]) -> Step:
    bound = session.io_binding()
    for name, array in arrays.items():
        bind = bound.bind_ortvalue_output if name == OUTPUT else bound.bind_ortvalue_input
        bind(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    return partial(session.run_with_iobinding, bound)


def median_ms(step: Step, threads: int) -> float:
    time.sleep(0.2 if threads > 1 else 0)  # for the other's idle threads to stop spinning
    times: list[float] = []
    while len(times) < 4 or sum(times) < SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def compare(library: c.CDLL, path: str, threads: int, lengths: list[int]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    with Model(library, path) as model:
        ours = sized(*[c.c_int64(0)] * 4, c.c_int64(threads))  # the fifth field is the threads
        model.call("executor_free", None, model.executor)
        model.executor = model.make("executor_new", model.graph, ours)
        for length in lengths:
            arrays = arrays_for(length), arrays_for(length)
            steps = weft_step(model, arrays[0]), peer_step(session, arrays[1])
            rounds = np.array([[median_ms(each, threads) for each in steps] for _ in range(ROUNDS)])
            assert np.corrcoef(*(each[OUTPUT].ravel() for each in arrays))[0, 1] > 0.95
            weft, peer = np.median(rounds, axis=0)
            ratio = np.median(rounds[:, 1] / rounds[:, 0])
            print(f"| {length} | {threads} | {weft:.3g} | {peer:.3g} | {ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--tokens", type=int, nargs="+", default=[16, 128, 512])
    arguments = parser.parse_args()
    print("| Tokens | Threads | Weft, ms | ONNX Runtime, ms | Ratio |\n|---|---|---|---|---|")
    for threads in arguments.threads:
        compare(c.CDLL(arguments.library), arguments.model, threads, arguments.tokens)


if __name__ == "__main__":
    main()
