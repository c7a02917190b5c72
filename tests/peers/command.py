"""Fine-tunes an exported classifier with the weft command alone, and scores it in ONNX Runtime.

Usage: python tests/peers/command.py WEFT [FASHION_MNIST_FOLDER]

PyTorch trains a small CNN on five of Fashion-MNIST's classes and exports it. The command gives it a
head for all ten, trains it on 4,000 images, and writes it as ONNX.
"""

import gzip
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

import onnx

TRAINING_ROWS, TEST_ROWS = 4000, 2000
LEAST_ACCURACY, LOSS_TOLERANCE = 75.0, 1e-4


def read_set(folder: Path, name: str, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Images as float64 [rows, 28, 28], as NumPy users have them, and labels as bytes."""
    with gzip.open(folder / f"{name}-images-idx3-ubyte.gz") as file:
        pixels = np.frombuffer(file.read(16 + rows * 784), np.uint8, offset=16)
    with gzip.open(folder / f"{name}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(8 + rows), np.uint8, offset=8)
    return torch.tensor(pixels.reshape(rows, 28, 28) / 255), torch.tensor(labels)


def export_pretrained(images: torch.Tensor, labels: torch.Tensor, path: Path) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3, stride=2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 6 * 6, 5),
    )
    x, y = images[labels < 5].float().unsqueeze(1), labels[labels < 5].long()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for rows in torch.arange(len(y)).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    torch.onnx.export(
        model.eval(),
        (x[:2],),
        path,
        input_names=["images"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )


def score_in_onnx_runtime(
    path: Path, images: torch.Tensor, labels: torch.Tensor
) -> tuple[float, float]:
    onnx.checker.check_model(str(path), full_check=True)
    session = onnxruntime.InferenceSession(str(path))
    outputs = session.run(["logits"], {"images": images.float().unsqueeze(1).numpy()})
    logits = torch.tensor(outputs[0]).double()
    loss = nn.functional.cross_entropy(logits, labels.long()).item()
    return loss, 100 * (logits.argmax(1) == labels).double().mean().item()


def run_weft(work: Path, line: str) -> str:
    command = [str(Path(sys.argv[1]).resolve()), *line.split()]
    return subprocess.run(command, cwd=work, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(work: Path) -> bool:
    folder = Path(sys.argv[2] if len(sys.argv) > 2 else "/usr/share/datasets/fashion-mnist")
    training, test = read_set(folder, "train", TRAINING_ROWS), read_set(folder, "t10k", TEST_ROWS)
    for name, tensor in zip(("x", "y", "test_x", "test_y"), (*training, *test), strict=True):
        np.save(work / f"{name}.npy", tensor.numpy())
    export_pretrained(*training, work / "five.onnx")

    options = "--inputs x.npy --labels y.npy --head 10 --epochs 4 --rate 0.003"
    print(run_weft(work, f"train five.onnx ten.onnx {options}").splitlines()[-1])
    report = run_weft(work, "eval ten.onnx --inputs test_x.npy --labels test_y.npy")
    loss, accuracy = map(float, re.findall(r"(?:loss|accuracy) ([\d.]+)", report))
    peer_loss, peer_accuracy = score_in_onnx_runtime(work / "ten.onnx", *test)
    passed = (
        accuracy >= LEAST_ACCURACY
        and abs(loss - peer_loss) <= LOSS_TOLERANCE
        and round(peer_accuracy, 2) == accuracy
    )
    print(
        "ok  " if passed else "FAIL",
        f"loss {loss} and accuracy {accuracy}%;",
        f"in ONNX Runtime {peer_loss:.6f} and {peer_accuracy:.2f}%",
    )
    return passed


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else 1)
