#!/usr/bin/env python3
"""Time Weft and its peers in alternating runs, and write the tables and chart of the docs."""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
DOCS = BENCH.parent / "docs"

TARGETS = {
    "tiny": 16,
    "mlp": 1.8,
    "cnn": 3.2,
    "gpt": 1.5,
    "layernorm-1024x128": 3,
    "layernorm-4096x768": 2.5,
    "layernorm-32768x1024": 2,
}
EARLIER = "Earlier Weft"
PEERS = ("PyTorch eager", "torch.compile", "JAX")

# Within the cache, and beyond it. The large ones have as many elements, so one copy serves both.
ROW_SHAPES = ("512x768", "32768x1024")
IMAGE_SHAPES = ("64x32x14x14", "128x64x64x64")
# As much memory as a norm's four large tensors: a smaller copy would hit the cache more often.
COPY = "memcpy-65536x1024"
DTYPES = ("", "-f16", "-bf16")

# Rows, inputs and outputs of the linear layers of `mlp` and `gpt`, without their narrow heads.
LAYERS = (
    (128, 784, 256),
    (128, 256, 256),
    (768, 128, 384),
    (768, 128, 128),
    (768, 128, 512),
    (768, 512, 128),
)

# Each library has its own switch. ONNX Runtime has none.
HELD_TO_AVX2 = {
    "WEFT_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",  # PyTorch's own kernels, and what torch.compile generates
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # in PyTorch and in OpenVINO
    "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_max_isa=AVX2".strip(),
}

Times = dict[str, dict[str, list[float]]]  # milliseconds by workload and runner, a round each


@dataclass
class Runners:
    args: argparse.Namespace

    def times(self, runner: str, workloads: list[str]) -> dict[str, float]:
        args = self.args
        seconds = ["--seconds", str(args.seconds)]
        common = [*seconds, "--threads", str(args.threads), "--device", args.device]
        if runner in ("Weft", EARLIER):
            build = args.earlier if runner == EARLIER else args.build
            commands = [[f"{build}/bench/weft-bench", name, *common] for name in workloads]
        elif runner == "JAX":
            models = [name for name in workloads if "-" not in name and args.jax]
            commands = [[args.jax, f"{BENCH}/jax_peer.py", name, *seconds] for name in models]
        else:
            flags = ["--compile"] if runner == "torch.compile" else []
            commands = [[args.torch, f"{BENCH}/torch_peer.py", *workloads, *common, *flags]]
        results = {}
        for command in commands:
            output = subprocess.check_output(command, env=self.environment(runner), text=True)
            for line in map(json.loads, output.splitlines()):
                results[line["workload"]] = line["ms_per_step"]
        return results

    def environment(self, runner: str) -> dict[str, str]:
        """Without these settings a peer would look several times slower than it can be."""
        settings = dict(os.environ)
        if runner in PEERS:
            settings["MALLOC_TRIM_THRESHOLD_"] = settings["MALLOC_MMAP_THRESHOLD_"] = "4000000000"
        sleef = Path(self.args.torch).parent.parent / "lib/libsleef.so"
        if runner in PEERS[:2] and sleef.exists():
            settings["LD_PRELOAD"] = str(sleef)
        return settings

    def alternate(self, work: dict[str, list[str]]) -> Times:
        times: Times = defaultdict(lambda: defaultdict(list))
        for number in range(self.args.rounds):
            for runner, workloads in work.items():
                print(f"round {number + 1}: {runner}", file=sys.stderr)
                for name, milliseconds in self.times(runner, workloads).items():
                    times[name][runner].append(milliseconds)
        return times


def ratios(slower: list[float], faster: list[float]) -> list[float]:
    return [a / b for a, b in zip(slower, faster, strict=True)]


def shown(times: list[float] | None) -> str:
    return f"{statistics.median(times):.3g}" if times else ""


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def chart(speedups: dict[str, float]) -> str:
    left, width, pitch = 170, 420, 28
    scale = width / max(speedups.values())
    bottom = pitch * len(speedups) + 36
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + width + 60}" '
        f'height="{bottom + 26}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="20" font-weight="bold">Weft\'s speed over the fastest peer\'s</text>',
    ]
    for row, (name, speedup) in enumerate(speedups.items()):
        y, end = 34 + pitch * row, left + scale * speedup
        parts += [
            f'<text x="{left - 8}" y="{y + 15}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{end - left:.1f}" height="20" fill="#2b6cb0"/>',
            f'<text x="{end + 6:.1f}" y="{y + 15}">{speedup:.1f}&#215;</text>',
        ]
    parts += [
        f'<path d="M{left + scale:.1f} 28V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{left + scale:.1f}" y="{bottom + 16}" text-anchor="middle">level</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", text, flags=re.M))
    if len(fields) < 3:
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def multiply_add_peak(args: argparse.Namespace) -> str:
    """One process for each thread, all at once, since two threads may share a core's units."""
    command = [f"{args.build}/bench/weft-bench", "peak", "--threads", "1", "--seconds", "1"]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(args.threads)]
    lines = [json.loads(each.communicate()[0]) for each in running]
    total = sum(100 / line["ms_per_step"] for line in lines)
    return f"{total:.0f} GFLOP/s in f32 on {args.threads} threads, with {lines[0]['peer']}"


def describe_machine(runners: Runners) -> str:
    """A peer whose product is far below the peak has taken a slow path."""
    args = runners.args
    command = [args.torch, f"{BENCH}/torch_paths.py", str(args.threads)]
    paths = subprocess.check_output(command, env=runners.environment(PEERS[0]), text=True)
    rows = {"Processor": processor_name(), "Multiply-add peak": multiply_add_peak(args)}
    rows.update(json.loads(paths))
    if args.avx2:
        rows["Held to AVX2"] = "All but ONNX Runtime, which has no such setting"
    return table(["Machine", "Has"], [list(row) for row in rows.items()])


def compare_inference(runners: Runners) -> str:
    """Imported models beside ONNX Runtime and OpenVINO, both in f32."""
    return imported_models(runners, "^(Small|Well-known) models")


def compare_imported(runners: Runners) -> str:
    return imported_models(runners, "^Training")


def imported_models(runners: Runners, pattern: str) -> str:
    args = runners.args
    if (args.device, args.threads) != ("cpu", 2):
        sys.exit("Imported models are compared on two threads of the CPU.")
    command = [args.torch, f"{BENCH}/onnx_speed.py", args.build, f"{args.build}/peers/models"]
    command += ["--only", pattern, "--rounds", str(args.rounds)]
    command += ["--minilm", args.minilm] if args.minilm else []
    return subprocess.check_output(command, env=runners.environment(PEERS[0]), text=True).strip()


def compare_workloads(runners: Runners) -> str:
    peers = PEERS[:1] if runners.args.eager_only else PEERS
    times = runners.alternate({runner: list(TARGETS) for runner in ("Weft", *peers)})
    rows, speedups = [], {}
    for name, target in TARGETS.items():
        by_runner = times[name]
        fastest = min((by_runner[peer] for peer in PEERS if by_runner[peer]), key=statistics.median)
        rounds = ratios(fastest, by_runner["Weft"])
        speedups[name] = statistics.median(rounds)
        rows.append(
            [
                f"`{name}`",
                *(shown(by_runner[runner]) for runner in ("Weft", *PEERS)),
                f"**{speedups[name]:.2f}** ({min(rounds):.2f} to {max(rounds):.2f})",
                str(target),
            ]
        )
    if runners.args.write:
        (DOCS / "performance.svg").write_text(chart(speedups))
    return table(["ms a step", "Weft", *PEERS, "Times the fastest", "Target"], rows)


def compare_earlier(runners: Runners) -> str:
    """Each workload has its rounds to itself, so that the two builds run close together in time."""
    rows = []
    for name in TARGETS:
        times = runners.alternate({"Weft": [name], EARLIER: [name]})[name]
        rounds = ratios(times["Weft"], times[EARLIER])
        spread = f"{statistics.median(rounds):.3f} ({min(rounds):.2f} to {max(rounds):.2f})"
        rows.append([f"`{name}`", shown(times["Weft"]), shown(times[EARLIER]), spread])
    return table(["ms a step", "Weft", EARLIER, "Time over the earlier"], rows)


def norm_variants() -> list[tuple[str, tuple[str, str], str]]:
    rows = [(kind, ROW_SHAPES, dtype) for kind in ("layernorm", "rmsnorm") for dtype in DTYPES]
    images = [
        (kind, IMAGE_SHAPES, dtype + layout)
        for kind in ("groupnorm", "instancenorm", "batchnorm")
        for layout in ("", "-last")
        for dtype in DTYPES
    ]
    return rows + images


def passes(kind: str, words: str) -> int:
    """Tensors moved: x and y, then x, dy and dx. Channels last, BatchNorm must read all of its
    inputs before it can write anything, so beyond the cache it reads them twice."""
    return 8 if kind == "batchnorm" and "last" in words else 5


def compare_norms(runners: Runners) -> str:
    variants = norm_variants()
    names = [f"{kind}-{shape}{words}" for kind, shapes, words in variants for shape in shapes]
    copies = [f"{COPY}{dtype}" for dtype in DTYPES]
    times = runners.alternate({"Weft": copies + names, PEERS[0]: names})
    rows = []
    for kind, shapes, words in variants:
        row = [f"`{kind}{words}`"]
        for shape in shapes:
            both = times[f"{kind}-{shape}{words}"]
            row += [
                shown(both["Weft"]),
                f"{statistics.median(ratios(both[PEERS[0]], both['Weft'])):.1f}",
            ]
        copy = times[f"{COPY}{words.removesuffix('-last')}"]["Weft"]
        share = statistics.median(ratios(copy, both["Weft"])) * passes(kind, words) / 4
        rows.append([*row, f"{share:.0%}"])
    header = ["Norm", "Small: ms", "Times PyTorch", "Large: ms", "Times PyTorch", "Of `memcpy`"]
    return table(header, rows)


def compare_cached(runners: Runners) -> str:
    names = [
        "layernorm-1024x128",
        "layernorm-512x768",
        "layernorm-32768x1024",
        "groupnorm-64x32x14x14",
        "groupnorm-64x32x14x14-last",
    ]
    times = runners.alternate(
        {"Weft": [f"{name}-{mode}" for name in names for mode in ("infer", "cached")]}
    )
    rows = []
    for name in names:
        measuring, cached = times[f"{name}-infer"]["Weft"], times[f"{name}-cached"]["Weft"]
        saving = 1 - statistics.median(ratios(cached, measuring))
        rows.append([f"`{name}`", shown(measuring), shown(cached), f"{saving:.0%}"])
    return table(["Forward, ms", "`WEFT_INFER`", "`WEFT_INFER_CACHED`", "Saved"], rows)


def product_names(layout: str, dtype: str) -> list[str]:
    """A layer's forward product is nt, its input's gradient nn and its weights' gradient tn. No
    layer needs tt, which gets the shapes of the forward products."""
    order = {"nt": (0, 2, 1), "nn": (0, 1, 2), "tn": (2, 1, 0), "tt": (0, 2, 1)}[layout]
    shapes = ("x".join(str(layer[axis]) for axis in order) for layer in LAYERS)
    return [f"product-{layout}-{shape}{dtype}" for shape in shapes]


def compare_products(runners: Runners) -> str:
    """Each layout has its rounds to itself, so that Weft and its peer run close in time."""
    rows = []
    for label, dtype in (("f32", ""), ("f64", "-f64")):
        row, everything = [label], []
        for layout in ("nt", "nn", "tn", "tt"):
            names = product_names(layout, dtype)
            times = runners.alternate({"Weft": names, PEERS[0]: names})
            speedups = [
                statistics.median(ratios(times[name][PEERS[0]], times[name]["Weft"]))
                for name in names
            ]
            row.append(f"{statistics.geometric_mean(speedups):.2f}")
            everything += speedups
        mean = statistics.geometric_mean(everything)
        rows.append([*row, f"**{mean:.2f}**", f"{min(everything):.2f}"])
    return table(["Times `torch.mm`", "`nt`", "`nn`", "`tn`", "`tt`", "All", "Worst"], rows)


PARTS: dict[str, Callable[[Runners], str]] = {
    "workloads": compare_workloads,
    "norms": compare_norms,
    "cached": compare_cached,
    "products": compare_products,
    "inference": compare_inference,
    "imported": compare_imported,
    "earlier": compare_earlier,
}


def write_table(part: str, text: str) -> None:
    page = DOCS / "performance.md"
    begin, end = f"<!-- {part} -->\n", f"<!-- end of {part} -->"
    pattern = f"{begin}.*?{end}"
    page.write_text(
        re.sub(pattern, lambda _: f"{begin}{text}\n{end}", page.read_text(), flags=re.S)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=["workloads", "norms", "cached", "inference"]
    )
    parser.add_argument("--build", default="build", help="Weft's CMake build folder")
    parser.add_argument("--earlier", help="another build folder, for the part named earlier")
    parser.add_argument("--torch", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--jax", help="a Python that has JAX and Optax; without it JAX is left out")
    parser.add_argument("--eager-only", action="store_true", help="no peer that must compile")
    parser.add_argument("--minilm", help="MiniLM's ONNX file, for the part named inference")
    parser.add_argument("--avx2", action="store_true", help="hold Weft and its peers to AVX2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    args = parser.parse_args()
    if args.device == "cpu":  # JAX has no thread count, so all are held to the same CPUs
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    if args.avx2:
        os.environ.update(HELD_TO_AVX2)
    if args.device == "cpu" and args.parts != ["earlier"]:
        print(f"{describe_machine(Runners(args))}\n", flush=True)
    for part in args.parts:
        text = PARTS[part](Runners(args))
        print(f"{text}\n", flush=True)
        if args.write:
            write_table(part, text)


if __name__ == "__main__":
    main()
