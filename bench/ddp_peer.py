#!/usr/bin/env python3
"""Time a training workload under PyTorch's DistributedDataParallel, and print a JSON line.

The ranks are processes on this machine that meet through a file and talk over Gloo on the loopback
interface. Each has a whole batch, and CPUs of its own if there are enough. A lone rank has no DDP.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from multiprocessing import get_context

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch_peer import MODELS

WARM_UP_STEPS = 5


def time_steps(rank: int, args: argparse.Namespace) -> list[float]:
    make_model, make_batch, labels, classes = MODELS[args.workload]
    torch.manual_seed(rank)
    model = make_model()
    if args.ranks > 1:
        model = DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    batches = [(make_batch(), torch.randint(classes, (labels,))) for _ in range(16)]
    times = []
    for step in range(WARM_UP_STEPS + args.steps):
        x, y = batches[step % len(batches)]
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        loss.item()
        times.append(time.perf_counter() - start)
    return times[WARM_UP_STEPS:]


def run_rank(rank: int, args: argparse.Namespace, folder: str) -> None:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) >= args.ranks * args.threads:
        os.sched_setaffinity(0, cpus[rank * args.threads : (rank + 1) * args.threads])
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo", f"file://{folder}/ranks", world_size=args.ranks, rank=rank)
    times = time_steps(rank, args)
    dist.destroy_process_group()
    if rank == 0:
        result = {
            "peer": f"torch {torch.__version__} {'DDP' if args.ranks > 1 else 'eager'}",
            "workload": args.workload + (f" on {args.ranks} ranks" if args.ranks > 1 else ""),
            "threads": args.threads,
            "ms_per_step": round(1e3 * statistics.median(times), 4),
        }
        print(json.dumps(result), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=MODELS)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each rank")
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    if min(args.ranks, args.threads, args.steps) < 1:
        parser.error("--ranks, --threads and --steps must be positive")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        fork = get_context("fork")
        ranks = [fork.Process(target=run_rank, args=(r, args, folder)) for r in range(args.ranks)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    raise SystemExit(any(rank.exitcode for rank in ranks))


if __name__ == "__main__":
    main()
