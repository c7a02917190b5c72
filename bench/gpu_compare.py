#!/usr/bin/env python3
"""Time Weft and its peers on a GPU, for scripts/gpu-check, and print a table.

A runner that is missing or fails is named below the table, and makes the exit status 1.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from compare import BENCH, IMAGE_SHAPES, ROW_SHAPES, norm_variants, table

TORCH_WAYS = {
    "PyTorch eager": "eager",
    "PyTorch graph": "graph",
    "reduce-overhead": "reduce-overhead",
    "Compiled graph": "compiled-graph",
}
PEERS = (*TORCH_WAYS, "JAX")

Line = dict[str, Any]  # of JSON, from a runner


@dataclass
class Runners:
    args: argparse.Namespace
    problems: dict[str, str] = field(default_factory=dict)

    def run(self, runner: str, command: list[str], paths: str = "") -> list[Line]:
        """After a failure, returns the lines that came before it."""
        environment = {**os.environ, "WEFT_CUDA_UNPROVEN": paths}
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
        except OSError as error:
            self.problems[runner] = str(error)
            return []
        if done.returncode:
            said = [line for line in done.stderr.splitlines() if "Error" in line]
            reason = (said or done.stderr.splitlines() or [f"status {done.returncode}"])[-1]
            self.problems[runner] = reason
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

    def steps(self, runner: str, workloads: list[str], precision: str) -> dict[str, float]:
        """Milliseconds by workload. The runner is a peer, `Weft`, or `Weft with PATHS`."""
        args = self.args
        device = "cpu" if args.rehearse else "cuda"
        common = ["--precision", precision, "--seconds", str(args.seconds)]
        paths = runner.partition(" with ")[2]
        if runner in TORCH_WAYS:
            script = [args.torch, f"{BENCH}/torch_gpu_peer.py", "--way", TORCH_WAYS[runner]]
            commands = [[*script, *workloads, "--device", device]]
        elif runner == "JAX":
            script = [args.jax, f"{BENCH}/jax_peer.py", "--platform", device]
            commands = [[*script, name] for name in workloads]
        else:
            program = f"{args.build}/bench/weft-bench"
            commands = [[program, name, "--device", device, "--resident"] for name in workloads]
        lines = [line for each in commands for line in self.run(runner, each + common, paths)]
        return {line["workload"]: line["ms_per_step"] for line in lines}

    def kernels(self, workload: str, precision: str, paths: str = "") -> list[Line]:
        command = [f"{self.args.build}/tests/cuda_kernel_times", workload, "--precision", precision]
        if self.args.rehearse:
            command[0] += "_rehearsal"
            command += ["--rounds", "2", "--fill", "64"]
        return self.run(f"Weft's kernels of {workload}", command, paths)

    def shown(self, number: float, form: str = ".3g") -> str:
        """A rehearsal shows no figure, so that none can be taken for a GPU's."""
        if math.isnan(number):
            return "MISSING"
        return "ran" if self.args.rehearse else format(number, form)


def fastest(times: list[float]) -> float:
    return min((each for each in times if not math.isnan(each)), default=math.nan)


def compare_steps(runners: Runners) -> str:
    """Whole steps, by the host's clock, in rounds that alternate between the runners."""
    args = runners.args
    ours = ["Weft", f"Weft with {args.paths}"]
    rows = []
    for precision in args.precisions:
        rounds = defaultdict(list)
        for _ in range(args.rounds):
            for runner in (*ours, *args.peers):
                for name, ms in runners.steps(runner, args.workloads, precision).items():
                    rounds[name, runner].append(ms)
        for name in args.workloads:
            times = [statistics.median(rounds[name, r] or [math.nan]) for r in (*ours, *args.peers)]
            rival = fastest(times[2:]) if args.peers else times[0]
            leads = [rival / ms for ms in times[: 2 if args.peers else 0]] or [rival / times[1]]
            rows.append([f"`{name}`", precision, *map(runners.shown, times + leads)])
    ratios = ["Times the fastest peer", f"With {args.paths}"] if args.peers else ["Times as fast"]
    return table(["ms a step", "Precision", *ours, *args.peers, *ratios], rows)


def compare_kernels(runners: Runners) -> str:
    """Each op's kernels in a step, by device events, with the paths off and on."""
    args = runners.args
    rows = []
    for name in args.workloads:
        for precision in args.precisions:
            ms: dict[str, list[float]] = defaultdict(lambda: [0, 0])
            least: dict[str, float] = defaultdict(float)
            for is_on, paths in enumerate(("", args.paths)):
                for line in runners.kernels(name, precision, paths):
                    for op in (line["op"], "(total)"):
                        ms[op][is_on] += line["ms"]
                        least[op] += 0 if is_on else line["bytes"]
            for op, (off, on) in sorted(ms.items(), key=lambda item: -max(item[1])):
                figures = (off, on, off and least[op] / off / 1e6)
                cells = [runners.shown(each, ".4g") if each else "" for each in figures]
                rows.append([f"`{name}`", precision, op, *cells])
    return table(["Workload", "Precision", "Op", "ms", f"ms with {args.paths}", "GB/s"], rows)


def compare_norms(runners: Runners) -> str:
    """Each direction of a norm by device events, as a share of a device copy's bandwidth. The bytes
    are those of each input and output once, whether or not the norm must read x twice."""
    args = runners.args
    copy_bytes = 1 << (16 if args.rehearse else 28)
    copy = f"copy-{copy_bytes}"
    ways = [peer for peer in args.peers if peer.endswith("graph")]
    peers = {way: runners.steps(way, [copy, *args.workloads], "f32") for way in ways}
    bandwidth = 2 * copy_bytes / fastest([each.get(copy, math.nan) for each in peers.values()])
    rows = []
    for name in args.workloads:
        lines = {line["op"]: line for line in runners.kernels(name, "f32")}
        row = [f"`{name}`"]
        for op in ("norm", "norm_backward"):
            line = lines.get(op, {"ms": math.nan, "bytes": 0})
            share = line["bytes"] / line["ms"] / bandwidth
            row += [runners.shown(line["ms"]), runners.shown(share, ".0%")]
        rows.append(row + [runners.shown(peers[way].get(name, math.nan)) for way in ways])
    header = ["Norm", "Forward: ms", "Of a copy", "Backward: ms", "Of a copy"]
    return table(header + [f"{way}, both: ms" for way in ways], rows)


PARTS = {"steps": compare_steps, "kernels": compare_kernels, "norms": compare_norms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("workloads", nargs="*", help="the default is every large norm")
    parser.add_argument("--precisions", nargs="+", default=["f32"])
    parser.add_argument("--paths", default="all", help="WEFT_CUDA_UNPROVEN for Weft's second run")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--build", default="build-gpu", help="Weft's CMake build folder")
    parser.add_argument("--torch", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--jax", default=sys.executable, help="a Python that has JAX and Optax")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--rehearse", action="store_true", help="use the CPU and the simulator")
    args = parser.parse_args()
    large = {ROW_SHAPES[1], IMAGE_SHAPES[1]}
    args.workloads = args.workloads or [
        f"{kind}-{shape}{words}"
        for kind, shapes, words in norm_variants()
        for shape in large.intersection(shapes)
    ]
    runners = Runners(args)
    print(PARTS[args.part](runners))
    for runner, reason in runners.problems.items():
        print(f"\nMISSING OR FAILED: {runner}: {reason}")
    sys.exit(bool(runners.problems))


if __name__ == "__main__":
    main()
