"""Times imported models beside PyTorch, ONNX Runtime and OpenVINO, in alternating rounds.

Usage: python bench/onnx_speed.py BUILD FOLDER [--minilm MODEL.onnx] [--only PATTERN] [--rounds N]

Models are exported to FOLDER. It prints the tables of docs/performance.md. Install OpenVINO with
`pip install --no-deps openvino`, which leaves out its telemetry.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

# The networks are those whose results the tests check.
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "peers"))
import onnx_networks as networks
import onnx_well_known as well_known
import onnxruntime
import openvino
import torch
from onnx_models import CASES, Case, create, export, images
from safetensors.torch import save_file
from torch import Tensor, nn

THREADS, SECONDS = 2, 0.3
Timer = Callable[[], float]  # milliseconds
Figures = list[float]  # milliseconds of Weft and of each peer, and then a ratio
Arrays = dict[str, Any]  # NumPy arrays, by name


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


def tokens(length: int) -> Callable[[int], Tensor]:
    return lambda batch: torch.randint(1000, 20000, (batch, length))


WELL_KNOWN = {
    "resnet18": CASES["resnet18"],
    "resnet18_224": Case(networks.ResNet18, images(224)),
    "mobilenet_v3_small": Case(
        partial(well_known.mobilenet_v3, well_known.MOBILENET_SMALL, 1024), images(224)
    ),
    "mobilenet_v3_large": Case(
        partial(well_known.mobilenet_v3, well_known.MOBILENET_LARGE, 1280), images(224)
    ),
}


def median_ms(step: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 8 or sum(times) < SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:])


class Bench:
    def __init__(self, build: Path, folder: Path, rounds: int) -> None:
        self.build, self.folder, self.rounds = build, folder, rounds

    def alternate(self, *timers: Timer) -> Figures:
        """Each timer's median, and the median of the fastest of the others over the first."""

        def after_a_rest(timer: Timer) -> float:
            time.sleep(0.2)  # for the last one's idle threads to stop spinning
            return timer()

        rounds = [[after_a_rest(timer) for timer in timers] for _ in range(self.rounds)]
        ratio = statistics.median(min(others) / first for first, *others in rounds)
        return [*(statistics.median(each) for each in zip(*rounds, strict=True)), ratio]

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

    def training(self, name: str, case: Case, batch: int) -> Figures:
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

        return self.alternate(ours, partial(median_ms, step))

    def inference(self, model: Path, inputs: dict[str, Tensor]) -> Figures:
        arrays: Arrays = {name: each.numpy() for name, each in inputs.items()}
        peers = (partial(median_ms, peer(model, arrays)) for peer in (on_runtime, on_openvino))
        return self.alternate(partial(self.weft, model, inputs), *peers)

    def case_inference(self, name: str, case: Case, batch: int) -> Figures:
        if case.training:
            name, case = f"{name}_inference", Case(case.build, case.sample)
        return self.inference(self.exported(name, case), {"x": case.sample(batch)})

    def minilm(self, model: Path, length: int) -> Figures:
        ids = tokens(length)(1)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return self.inference(model, inputs)

    def growth(self, batch: int, depth: int) -> Figures:
        """A larger MLP's training step beside that of 4 layers at batch 128."""
        usual, larger = mlp(*[256] * 5), mlp(*[256] * (depth + 1))
        return self.alternate(
            self.trainer("mlp_4", usual, usual.sample(128)),
            self.trainer(f"mlp_{depth}", larger, larger.sample(batch)),
        )


def on_runtime(model: Path, arrays: Arrays) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return partial(onnxruntime.InferenceSession(model, options).run, None, arrays)


def on_openvino(model: Path, arrays: Arrays) -> Callable[[], object]:
    """With the shapes fixed and no copies of inputs or outputs, which is its fastest way."""
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(each.shape) for name, each in arrays.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return partial(request.infer, arrays, share_inputs=True, share_outputs=True)


Table = dict[str, Callable[[], Figures]]


def tables(bench: Bench, minilm: Path | None) -> dict[str, Table]:
    """Each table's rows, under its heading."""
    training: Table = {}
    small: Table = {}
    for name, (case, batch) in TRAINED.items():
        training[f"`{name}`, batch {batch}"] = partial(bench.training, name, case, batch)
        small[f"`{name}`, batch 1"] = partial(bench.case_inference, name, case, 1)
    known: Table = {
        f"`{name}`": partial(bench.case_inference, name, case, 1)
        for name, case in WELL_KNOWN.items()
    }
    for length in (16, 128):
        if minilm:
            known[f"`minilm`, {length} tokens"] = partial(bench.minilm, minilm, length)
        case = Case(well_known.DistilBert, tokens(length))
        known[f"`distilbert`, {length} tokens"] = partial(
            bench.case_inference, "distilbert", case, 1
        )
    return {
        "Training, ms | Weft | PyTorch eager": training,
        "Small models, ms | Weft | ONNX Runtime | OpenVINO": small,
        "Well-known models, ms | Weft | ONNX Runtime | OpenVINO": known,
        "Growth, ms | Usual | Larger": {
            "Ten times the batch": partial(bench.growth, 1280, 4),
            "Ten times the depth": partial(bench.growth, 128, 40),
        },
    }


def print_table(heading: str, rows: Table) -> None:
    gaps = heading.count("|")
    print(f"| {heading} | Ratio |\n|{'---|' * (gaps + 2)}")
    ratios = []
    for name, measure in rows.items():
        *times, ratio = measure()
        ratios.append(ratio)
        print(f"| {name} | {' | '.join(f'{t:.3g}' for t in times)} | {ratio:.2f} |", flush=True)
    print(f"| Geometric mean |{' |' * gaps} {statistics.geometric_mean(ratios):.2f} |\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minilm", type=Path, help="onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--only", default="", help="a pattern for a table's heading and a row")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(THREADS)
    torch.set_flush_denormal(True)
    args.folder.mkdir(parents=True, exist_ok=True)
    for heading, rows in tables(Bench(args.build, args.folder, args.rounds), args.minilm).items():
        chosen = {
            name: row for name, row in rows.items() if re.search(args.only, f"{heading} {name}")
        }
        if chosen:
            print_table(heading, chosen)


if __name__ == "__main__":
    main()
