"""Compares imported recurrent models with PyTorch, and Silero VAD with ONNX Runtime.

Usage: python tests/peers/onnx_sequences.py BUILD/libweft.so FOLDER [--silero silero_vad.onnx]...

Each network is exported to FOLDER with a dynamic batch and length, by both of PyTorch's exporters.
Its output, and its gradients for the input and every parameter, are compared with PyTorch's in
float64 at several sizes. Silero VAD runs chunk by chunk with its state fed back, at both rates.
"""

import argparse
import ctypes as c
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from binding import INFER, TRAIN, Array
from onnx_driver import Model
from onnx_models import GRADIENT_TOLERANCE, OUTPUT_TOLERANCE, error
from torch import Tensor, nn

import onnx
from onnx import numpy_helper

FEATURES, WIDTH = 5, 7
SILERO_TOLERANCE, CHUNKS = 1e-4, 200


class Tagger(nn.Module):
    def __init__(self, layers: nn.RNNBase) -> None:
        super().__init__()
        self.layers = layers
        self.head = nn.Linear(WIDTH * (1 + layers.bidirectional), 3)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.head(self.layers(x)[0])
        return y


DEEP = {"num_layers": 2, "bidirectional": True, "batch_first": True}
NETWORKS = {
    "lstm": lambda: nn.LSTM(FEATURES, WIDTH),
    "gru": lambda: nn.GRU(FEATURES, WIDTH),
    "deep_lstm": lambda: nn.LSTM(FEATURES, WIDTH, **DEEP),
    "deep_gru": lambda: nn.GRU(FEATURES, WIDTH, **DEEP),
}


def create(name: str) -> nn.Module:
    torch.manual_seed(0)
    return Tagger(NETWORKS[name]()).eval()


def export(name: str, path: Path, dynamo: bool) -> None:
    """The newer exporter's optimiser would write the sample's length into a Reshape."""
    axes = {0: "first", 1: "second"}
    options: dict[str, object] = {"dynamic_axes": {"x": axes}}
    if dynamo:
        options = {"dynamic_shapes": (axes,), "optimize": False}
    warnings.simplefilter("ignore")
    sample = torch.randn(4, 6, FEATURES)
    torch.onnx.export(
        create(name), (sample,), path, dynamo=dynamo, verbose=False, input_names=["x"], **options
    )


def by_weight(weights: list[Array], gradients: list[Array]) -> Array:
    """Exporters rename parameters and reorder their gates, so this sorts by the elements."""
    order = np.argsort(np.concatenate([each.ravel() for each in weights]))
    return np.concatenate([each.ravel() for each in gradients])[order]


def check(library: c.CDLL, name: str, path: Path, sizes: tuple[int, int]) -> tuple[float, float]:
    """The error of the output, and the larger of the input's and the parameters' gradients."""
    network = create(name).double()
    x = torch.randn(*sizes, FEATURES)
    exact = x.double().requires_grad_()
    y = network(exact)
    upstream = torch.randn(y.shape)
    y.backward(upstream.double())
    theirs = list(network.parameters())
    expected = by_weight([p.detach().numpy() for p in theirs], [p.grad.numpy() for p in theirs])

    stored = {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    with Model(library, str(path)) as model:
        ours = model.parameters()
        weights = [stored[model.name(each)] for each in ours]
        wanted = model.gradients(model.outputs[0], upstream.numpy(), [model.inputs[0], *ours])
        output, of_x, *gradients = model.run(TRAIN, [model.outputs[0], *wanted], {"x": x.numpy()})
    errors = error(of_x, exact.grad.numpy()), error(by_weight(weights, gradients), expected)
    return error(output, y.detach().numpy()), max(errors)


def voice(rate: int, samples: int, batch: int) -> Array:
    """Vowels of a gliding pitch, between pauses with a little noise."""
    t = np.arange(samples) / rate + np.arange(batch)[:, None]
    pitch = 130 + 30 * np.sin(4 * t)
    phase = 2 * np.pi * np.cumsum(pitch, axis=1) / rate
    formants = 550 + 200 * np.sin(9 * t), 1500 + 400 * np.sin(7 * t), 2500
    sound = sum(
        np.sin(k * phase) / (1 + ((k * pitch - formant) / 90) ** 2) / k
        for k in range(1, 24)
        for formant in formants
    )
    noise = np.random.default_rng(rate).normal(0, 0.003, t.shape)
    return (sound * np.maximum(np.sin(5 * t), 0) + noise).astype(np.float32)


def check_silero(library: c.CDLL, path: str, rate: int, batch: int) -> tuple[float, float]:
    """The largest differences of the probability, and of the state over max(1, its size)."""
    chunk, context = rate * 32 // 1000, rate * 4 // 1000
    sound = voice(rate, context + CHUNKS * chunk, batch)
    session = onnxruntime.InferenceSession(path)
    ours = theirs = np.zeros((2, batch, 128), np.float32)
    speech, differences = [], []
    with Model(library, path) as model:
        for start in range(0, CHUNKS * chunk, chunk):
            feeds = {"input": sound[:, start : start + context + chunk], "sr": np.array(rate)}
            expected, theirs = session.run(None, feeds | {"state": theirs})
            actual, ours = model.run(INFER, model.outputs, feeds | {"state": ours})
            assert actual.shape == expected.shape and ours.shape == theirs.shape
            speech.append(expected)
            of_state = np.abs(ours - theirs) / np.maximum(1, np.abs(theirs))
            differences.append((np.abs(actual - expected).max(), of_state.max()))
    assert np.ptp(speech) > 0.5, "the sound does not exercise the model"
    probability, state = np.max(differences, axis=0)
    return float(probability), float(state)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--silero", action="append", default=[], help="from PyPI's silero-vad")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    library = c.CDLL(arguments.library)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    passed = True
    for name in NETWORKS:
        for exporter in ("torchscript", "dynamo"):
            path = arguments.folder / f"{name}_{exporter}.onnx"
            if not path.exists():
                # A process's second export of a recurrent layer loses the dynamic length.
                with ProcessPoolExecutor(max_tasks_per_child=1) as process:
                    process.submit(export, name, path, exporter == "dynamo").result()
            errors = [check(library, name, path, sizes) for sizes in ((1, 1), (3, 50), (50, 3))]
            output, gradient = np.max(errors, axis=0)
            passed &= output < OUTPUT_TOLERANCE and gradient < GRADIENT_TOLERANCE
            print(f"{path.stem}: output {output:.1e}, gradients {gradient:.1e}")
    for file in arguments.silero:
        for rate, batch in ((16000, 1), (8000, 1), (16000, 3)):
            probability, state = check_silero(library, file, rate, batch)
            passed &= probability < SILERO_TOLERANCE and state < SILERO_TOLERANCE
            print(f"{file}, {rate} Hz, batch {batch}: output {probability:.1e}, state {state:.1e}")
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
