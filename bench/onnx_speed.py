"""Times models that Weft was not tuned for, beside PyTorch and ONNX Runtime, in alternating runs.

Usage: python bench/onnx_speed.py BUILD FOLDER [--minilm MODEL.onnx]

Models are exported to FOLDER. It prints the tables of docs/performance.md.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

# The networks are those whose results the tests check.
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "peers"))
import onnx_networks as networks
import onnxruntime
import torch
from onnx_models import CASES, Case, create, export, images
from safetensors.torch import save_file
from torch import Tensor, nn

THREADS, ROUNDS, SECONDS = 2, 3, 0.3
Timer = Callable[[], float]  # milliseconds


def mlp(*widths: int) -> Case:
    def build() -> nn.Module:
        layers = [(nn.Linear(a, b), nn.LayerNorm(b), nn.GELU()) for a, b in pairwise(widths)]
        return nn.Sequential(
            *(each for layer in layers for each in layer), nn.Linear(widths[-1], 7)
        )

    return Case(build, lambda batch: torch.randn(batch, widths[0]))


def small_resnet() -> nn.Module:
    blocks = [networks.Residual(a, b, b // a) for a, b in pairwise([24, 24, 48, 48, 96, 96])]
    stem = nn.Conv2d(3, 24, 3, padding=1, bias=False), nn.BatchNorm2d(24), nn.ReLU()
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, 10))


TRAINED = {
    "mlp_odd": (mlp(101, 333, 77), 53),
    "mlp_wide": (mlp(1000, 2000, 1500, 1000), 256),
    "resnet": (Case(small_resnet, images(32), training=True), 16),
    "vit": (CASES["vit"], 16),
    "llama": (CASES["llama"], 8),
    "unet": (CASES["unet"], 8),
}


def median_ms(step: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 8 or sum(times) < SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:])


def alternate(ours: Timer, theirs: Timer) -> tuple[float, float, float]:
    """The two medians, and the median of the second over the first."""
    pairs = []
    for _ in range(ROUNDS):
        time.sleep(0.3)  # for the peer's idle threads to stop spinning
        pairs.append((ours(), theirs()))
    first, second = (statistics.median(each) for each in zip(*pairs, strict=True))
    return first, second, statistics.median(b / a for a, b in pairs)


class Bench:
    def __init__(self, build: Path, folder: Path) -> None:
        self.build, self.folder = build, folder

    def exported(self, name: str, case: Case) -> Path:
        path = self.folder / f"{name}_torchscript.onnx"
        if not path.exists():
            export(case, path, dynamo=False)
        return path

    def weft(self, model: Path, inputs: dict[str, Tensor], *flags: str) -> float:
        feeds = self.folder / "inputs.safetensors"
        save_file(inputs, feeds)
        command = [f"{self.build}/tools/weft", "bench", str(model), "--inputs", str(feeds), *flags]
        output = subprocess.check_output([*command, f"--threads={THREADS}", f"--seconds={SECONDS}"])
        return json.loads(output.splitlines()[-1])["ms_per_step"]

    def trainer(self, name: str, case: Case, x: Tensor) -> Timer:
        return partial(self.weft, self.exported(name, case), {"x": x}, "--train-on", "y")

    def training(self, name: str, case: Case, batch: int) -> tuple[float, float, float]:
        x, network = case.sample(batch), create(case)
        ours = self.trainer(name, case, x)
        if x.ndim == 4:  # PyTorch's faster layout
            network = network.to(memory_format=torch.channels_last)
            x = x.contiguous(memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(network.parameters(), fused=True)

        def step() -> float:
            optimizer.zero_grad()
            loss = network(x).mean()
            loss.backward()
            optimizer.step()
            return loss.item()

        return alternate(ours, partial(median_ms, step))

    def inference(self, model: Path, inputs: dict[str, Tensor]) -> tuple[float, float, float]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(model, options)
        run = partial(session.run, None, {name: each.numpy() for name, each in inputs.items()})
        return alternate(partial(self.weft, model, inputs), partial(median_ms, run))


def row(name: str, figures: tuple[float, float, float]) -> None:
    print(f"| {name} | {figures[0]:.3g} | {figures[1]:.3g} | {figures[2]:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minilm", type=Path, help="onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(THREADS)
    torch.set_flush_denormal(True)
    args.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.build, args.folder)

    ratios = []
    for name, (case, batch) in TRAINED.items():
        figures = bench.training(name, case, batch)
        ratios.append(figures[2])
        row(f"`{name}`, batch {batch}", figures)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} |\n")

    resnet = bench.exported("resnet18", CASES["resnet18"])
    resnet224 = bench.exported("resnet18_224", Case(networks.ResNet18, images(224)))
    row("ResNet-18, 64x64", bench.inference(resnet, {"x": images(64)(1)}))
    row("ResNet-18, 224x224", bench.inference(resnet224, {"x": images(224)(1)}))
    for length in (16, 128) if args.minilm else ():
        ids = torch.randint(1000, 20000, (1, length))
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        row(f"MiniLM, {length} tokens", bench.inference(args.minilm, inputs))

    print()
    shallow, deep = mlp(*[256] * 5), mlp(*[256] * 41)
    usual = bench.trainer("mlp_4", shallow, shallow.sample(128))
    row(
        "Ten times the batch",
        alternate(usual, bench.trainer("mlp_4", shallow, shallow.sample(1280))),
    )
    row("Ten times the depth", alternate(usual, bench.trainer("mlp_40", deep, deep.sample(128))))


if __name__ == "__main__":
    main()
