"""Compares a Piper voice with ONNX Runtime, through the library and through `weft run`.

Usage: python tests/peers/piper.py BUILD VOICE.onnx [--time THREADS]

The voice predicts how long each phoneme lasts, so the length of its sound depends on computed data.
Its noise is set to zero. An error is the norm of the difference over that of the expected sound.
The voice magnifies rounding, so the tolerance applies against a run in f64 that owes nothing to
Weft. Against ONNX Runtime, that program's own measured error is added to it.

With --time, it times both instead: the least of six runs on one sentence of 61 phonemes, and the
mean of six sentences of other lengths near that, each run for the first time.
"""

import argparse
import ctypes as c
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from binding import INFER, Array, Handle, pack
from onnx_driver import Model
from onnx_exact import ExactModel

TOLERANCE = 1e-4
Feeds = dict[str, Array]


def sentences(lengths: Sequence[int], slowness: float = 1, noise: float = 0) -> Feeds:
    """Random phonemes, with the padding between them that the voice was trained on."""
    ids = np.random.default_rng(sum(lengths)).integers(14, 60, (len(lengths), max(lengths)))
    ids[:, 1::2] = 0
    return {
        "input": ids,
        "input_lengths": np.array(lengths),
        "scales": np.array([noise, slowness, noise], np.float32),
    }


def speak(model: Model, plan: Handle, feeds: Feeds) -> Array:
    for each in model.inputs:
        model.do("feed", plan, each, model.view(feeds[model.name(each)]))
    model.do("run", plan)
    return model.result(plan, model.outputs[0])


def new_plan(model: Model) -> Handle:
    return model.make("compile", model.executor, INFER, pack(model.outputs), None)


def speak_by_command(command: Path, voice: str, feeds: Feeds) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        arguments = []
        for name, array in feeds.items():
            np.save(f"{folder}/{name}.npy", array)
            arguments += ["--inputs", f"{name}={folder}/{name}.npy"]
        sound = f"{folder}/sound.npy"
        subprocess.run([command, "run", voice, *arguments, "--outputs", sound], check=True)
        return np.load(sound)


def error(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def matches(what: str, actual: Array, peers: Array, exact: Array) -> bool:
    if not actual.shape == peers.shape == exact.shape:
        print(f"Piper, {what}: shape {actual.shape}, not {peers.shape} and {exact.shape}")
        return False
    own, peers_own, apart = error(actual, exact), error(peers, exact), error(actual, peers)
    print(
        f"Piper, {what}: {actual.shape[-1]} samples, {own:.1e} from f64, "
        f"and {apart:.1e} from ONNX Runtime, which is {peers_own:.1e} from f64"
    )
    return own < TOLERANCE and apart < TOLERANCE + peers_own


def check(build: Path, voice: str) -> bool:
    session, exact = onnxruntime.InferenceSession(voice), ExactModel(voice)
    cases = {
        "21 phonemes": sentences([21]),
        "the same, slower": sentences([21], slowness=1.4),
        "a batch of 71 and 33": sentences([71, 33]),
        "21 phonemes again": sentences([21]),
    }
    passed = True
    with Model(c.CDLL(str(build / "libweft.so")), voice) as model:
        plan = new_plan(model)
        for what, feeds in cases.items():
            expected = session.run(None, feeds)[0], exact.first_output(feeds)
            passed &= matches(what, speak(model, plan, feeds), *expected)
        noisy = [speak(model, plan, sentences([21], noise=0.7)) for _ in range(2)]
    passed &= all(np.isfinite(each).all() for each in noisy) and not np.array_equal(*noisy)
    by_command = speak_by_command(build / "tools/weft", voice, feeds)
    return matches("weft run", by_command, *expected) and passed


def milliseconds(run: Callable[[Feeds], object], feeds: Feeds) -> float:
    start = time.perf_counter()
    run(feeds)
    return 1000 * (time.perf_counter() - start)


def print_times(name: str, run: Callable[[Feeds], object]) -> None:
    repeated = min(milliseconds(run, sentences([61])) for _ in range(6))
    new = np.mean([milliseconds(run, sentences([length])) for length in (55, 57, 59, 63, 65, 67)])
    print(f"{name}: {repeated:.0f} ms for a repeated sentence, {new:.0f} ms for a new length")


def compare_times(build: Path, voice: str, threads: int) -> None:
    os.environ["WEFT_THREADS"] = str(threads)
    with Model(c.CDLL(str(build / "libweft.so")), voice) as model:
        print_times("Weft", partial(speak, model, new_plan(model)))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    print_times("ONNX Runtime", partial(onnxruntime.InferenceSession(voice, options).run, None))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("voice", help="en/en_US/ljspeech/medium of rhasspy/piper-voices")
    parser.add_argument("--time", type=int, metavar="THREADS")
    arguments = parser.parse_args()
    if arguments.time:
        compare_times(arguments.build, arguments.voice, arguments.time)
        return 0
    passed = check(arguments.build, arguments.voice)
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
