#!/usr/bin/env python3
"""Time the Jacobian and Hessian of weft-bench's 12-64-64-6 network in torch.func or JAX.

Each workload takes the fastest order of the two modes, on one thread. As in weft-bench, a step is
100 calls.
"""

import argparse
import itertools
import json
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

CALLS_A_STEP = 100
WIDTHS = (12, 64, 64, 6)
WORKLOADS = ("jacobian", "hessian", "jacobian-f64", "hessian-f64")
Call = Callable[[], object]
Function = Callable[[Any], Any]


def network(convert: Function, tanh: Function) -> Function:
    random = np.random.default_rng(0)
    layers = [
        (convert(random.uniform(-0.2, 0.2, (n, m))), convert(random.uniform(-0.2, 0.2, n)))
        for m, n in itertools.pairwise(WIDTHS)
    ]

    def apply(x: Any) -> Any:
        for weight, bias in layers[:-1]:
            x = tanh(weight @ x + bias)
        return layers[-1][0] @ x + layers[-1][1]

    return apply


def derivatives(workload: str, function: Function, library: Any) -> list[Function]:
    firsts = [library.jacrev(function), library.jacfwd(function)]
    return [library.jacfwd(f) for f in firsts] if workload.startswith("hessian") else firsts


def torch_calls(workload: str, point: np.ndarray) -> list[Call]:
    import torch

    torch.set_num_threads(1)
    x = torch.from_numpy(point)
    function = network(lambda array: torch.from_numpy(array).to(x.dtype), torch.tanh)

    def call_of(derivative: Function) -> Call:
        return lambda: derivative(x)

    return [call_of(d) for d in derivatives(workload, function, torch.func)]


def jax_calls(workload: str, point: np.ndarray) -> list[Call]:
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    x = jax.numpy.asarray(point)
    function = network(lambda array: jax.numpy.asarray(array, x.dtype), jax.numpy.tanh)

    def call_of(derivative: Function) -> Call:
        compiled = jax.jit(derivative)
        return lambda: compiled(x).block_until_ready()

    return [call_of(d) for d in derivatives(workload, function, jax)]


def median_seconds(call: Call, seconds: float) -> float:
    for _ in range(5):
        call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 10 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("torch", "jax"))
    parser.add_argument("--seconds", type=float, default=0.5, help="for each order of the modes")
    options = parser.parse_args()
    calls_for = torch_calls if options.peer == "torch" else jax_calls
    for workload in WORKLOADS:
        point = np.sin(np.arange(1, 13, dtype=np.float64 if "f64" in workload else np.float32))
        best = min(median_seconds(call, options.seconds) for call in calls_for(workload, point))
        timing = {"peer": options.peer, "workload": workload, "threads": 1}
        print(json.dumps(timing | {"ms_per_step": round(1e3 * CALLS_A_STEP * best, 6)}))


if __name__ == "__main__":
    main()
