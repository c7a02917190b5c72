#!/usr/bin/env python3
"""Time workloads in PyTorch on a GPU, in each of its fast ways, and print a JSON line for each.

A model's whole step is timed by the host's clock. A norm is timed between two CUDA events after the
cache has been emptied, as cuda_kernel_times does. With `--device cpu` this is a rehearsal: nothing
is captured, and the host's clock stands in for the events.
"""

import argparse
import itertools
import json
import math
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_peer import MODELS, median_ms, norm_gradients

Result = TypeVar("Result")

# eager: as written. graph: the whole step replayed as one CUDA graph. reduce-overhead: the mode of
# torch.compile that replays its forward and backward passes. compiled-graph: the whole step as one
# graph, with the kernels that torch.compile makes.
WAYS = ("eager", "graph", "reduce-overhead", "compiled-graph")


def captured(work: Callable[[], Result], device: str) -> Callable[[], Result]:
    """A replay reads the tensors that `work` read, and overwrites those that it returned."""
    if device == "cpu":
        return work
    # Whatever is set up on first use must be set up before the capture, on a side stream.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        result = work()

    # The graph has only the addresses of the tensors that `work` owns, so that must stay alive.
    def replay(_owner: object = work) -> Result:
        graph.replay()
        return result

    return replay


def training_step(workload: str, way: str, precision: str, device: str) -> Callable[[], float]:
    make_model, make_batch, labels, classes = MODELS[workload]
    model = make_model().to(device)
    as_graph = way.endswith("graph")
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-3, fused=True, capturable=as_graph and device != "cpu"
    )
    batches = itertools.cycle(
        (make_batch().to(device), torch.randint(classes, (labels,), device=device))
        for _ in range(16)
    )
    for _ in range(16):  # which makes them all, before anything is timed
        next(batches)

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        # Casts that autocast had cached would be left out of a capture.
        with torch.autocast(device, torch.bfloat16, precision == "bf16", cache_enabled=False):
            return F.cross_entropy(model(x), y)

    forward = loss_of
    if way in ("reduce-overhead", "compiled-graph"):
        torch.compiler.reset()  # or a second model's shapes would be compiled as dynamic ones
        forward = torch.compile(loss_of, mode="default" if as_graph else way)

    def update(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad(set_to_none=True)
        if way == "reduce-overhead":
            torch.compiler.cudagraph_mark_step_begin()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    if not as_graph:
        return lambda: update(*next(batches)).item()
    fixed = [each.clone() for each in next(batches)]
    replay = captured(lambda: update(*fixed), device)

    def step() -> float:
        for to, source in zip(fixed, next(batches), strict=True):
            to.copy_(source)
        return replay().item()

    return step


def device_ms(work: Callable[[], object], device: str) -> float:
    """The best of ten."""
    if device == "cpu":
        return median_ms(work, 0)
    filler = torch.empty(512 << 20, dtype=torch.uint8, device=device)
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    best = math.inf
    for _ in range(10):
        filler.zero_()
        began.record()
        work()
        ended.record()
        ended.synchronize()
        best = min(best, began.elapsed_time(ended))
    return best


def measure(workload: str, args: argparse.Namespace) -> float:
    if workload in MODELS:
        step = training_step(workload, args.way, args.precision, args.device)
        milliseconds = median_ms(step, args.seconds)
        if not math.isfinite(step()):
            raise ArithmeticError(f"the loss of {workload} is not finite")
        return milliseconds
    if workload.startswith("copy-"):  # copy-BYTES
        source = torch.zeros(int(workload[5:]), dtype=torch.uint8, device=args.device)
        to = torch.empty_like(source)
        return device_ms(lambda: to.copy_(source), args.device)
    gradients = norm_gradients(workload, args.way == "compiled-graph", args.device)
    return device_ms(captured(gradients, args.device), args.device)


def check_shapes(workload: str) -> None:
    make_model, make_batch, labels, classes = MODELS[workload]
    with torch.device("meta"):
        model = make_model()
        F.cross_entropy(model(make_batch()), torch.randint(classes, (labels,))).backward()
    print(f"{workload}: {sum(p.numel() for p in model.parameters())} parameters")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", help="a model, a norm or copy-BYTES")
    parser.add_argument("--way", choices=WAYS, default="graph")
    parser.add_argument("--precision", choices=["f32", "tf32", "bf16"], default="f32")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--shapes-only", action="store_true", help="trace the step, and stop")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    # By default PyTorch's convolutions use TF32, and its matrix products do not.
    torch.backends.cudnn.allow_tf32 = args.precision == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = args.precision == "tf32"
    for workload in args.workloads:
        if args.shapes_only:
            check_shapes(workload)
        else:
            line = {"workload": workload, "ms_per_step": measure(workload, args)}
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
