"""Prints, as JSON, which kernels PyTorch takes on this machine, and the speed of its product.

Usage: python bench/torch_paths.py THREADS
"""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch

SIDE = 1024


def printed_by(work: Callable[[], object]) -> str:
    """MKL and oneDNN write to the process's standard output, and not through Python's."""
    with tempfile.TemporaryFile("w+") as log:
        kept = os.dup(1)
        os.dup2(log.fileno(), 1)
        work()
        os.dup2(kept, 1)
        log.seek(0)
        return log.read()


def first_match(pattern: str, text: str) -> str:
    found = re.search(pattern, text, flags=re.M)
    return found[1] if found else "unknown"


def blas_path(product: Callable[[], object]) -> str:
    if not torch.backends.mkl.is_available():
        return first_match(r"BLAS_INFO=(\w+)", torch.__config__.show())
    with torch.backends.mkl.verbose(torch.backends.mkl.VERBOSE_ON):
        return first_match(r"^MKL_VERBOSE (.*)$", printed_by(product))


def onednn_path() -> str:
    def convolve() -> None:
        with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
            torch.conv2d(torch.ones(8, 16, 32, 32), torch.ones(16, 16, 3, 3))

    if not torch.backends.mkldnn.is_available():
        return "none"
    return first_match(r"isa:(.*)$", printed_by(convolve))


def best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(12):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    torch.set_num_threads(int(sys.argv[1]))
    product = partial(torch.mm, torch.randn(SIDE, SIDE), torch.randn(SIDE, SIDE))
    paths = {
        "PyTorch": f"{torch.__version__}, with {torch.backends.cpu.get_cpu_capability()} kernels",
        "Its BLAS": blas_path(product),
        "Its oneDNN": onednn_path(),
        f"`torch.mm` of side {SIDE}": f"{2e-9 * SIDE**3 / best_seconds(product):.0f} GFLOP/s",
    }
    print(json.dumps(paths))


if __name__ == "__main__":
    main()
