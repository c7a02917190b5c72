"""Compares every norm, forward and backward, with PyTorch in float64 on seeded random cases.

Usage: python tests/peers/norms.py BUILD/libweft.so

It prints the largest errors beside those of PyTorch in float32, and fails if one of Weft's passes
1e-5, plus one rounding for the 16-bit types.
"""

import ctypes as c
import sys
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from binding import DTYPES, TRAIN, Array, Graph, sized
from torch.nn import functional

KINDS = ("layer", "rms", "group", "instance", "batch")
MEANS = (0, 100, 10_000)  # times the spread
ROUNDING = {"float32": 0, "float16": 2**-11, "bfloat16": 2**-8}
CASES, TOLERANCE, EPSILON = 100, 1e-5, 1e-5


@dataclass
class Case:
    kind: str
    dtype: str
    groups: int
    channels_last: bool
    x: Array  # float32, holding values of `dtype`; channels second
    dy: Array
    scale: Array
    bias: Array

    def sets(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """A shape for x, and the axes of it that share statistics."""
        batch, channels = self.x.shape[:2]
        if self.kind in ("layer", "rms"):
            return (-1, self.scale.size), (1,)
        if self.kind == "batch":
            return (batch, channels, -1), (0, 2)
        return (batch, self.groups if self.kind == "group" else channels, -1), (2,)


def draw(random: np.random.Generator, kind: str, dtype: str, mean: int) -> Case:
    def rounded(array: Array) -> Array:
        return torch.tensor(array).to(getattr(torch, dtype)).float().numpy()

    groups = int(random.integers(1, 5))
    if kind in ("layer", "rms"):
        shape = [*random.integers(1, 9, random.integers(1, 3)), random.integers(2, 2000)]
        width = shape[-1]
    else:
        width = groups * int(random.integers(2, 12))
        axes = random.integers(kind == "instance", 4)
        shape = [random.integers(2, 9), width, *random.integers(2, 14, axes)]
    spread = 10 ** random.uniform(-2, 0.5 if dtype == "float16" else 3)
    x = rounded(spread * (mean * random.choice([-1, 1]) + random.standard_normal(shape)))
    scale, bias = random.standard_normal((2, width), dtype=np.float32)
    last = kind not in ("layer", "rms") and bool(random.integers(2))
    return Case(kind, dtype, groups, last, x, rounded(random.standard_normal(shape)), scale, bias)


def in_weft(library: c.CDLL, case: Case) -> list[Array]:
    x, dy = (np.moveaxis(each, 1, -1 if case.channels_last else 1) for each in (case.x, case.dy))
    options = sized(
        c.c_double(EPSILON), c.c_double(0.1), c.c_int32(0), c.c_int32(case.channels_last)
    )
    with Graph(library) as g:
        sources = [g.input("x", "float32", x.shape), g.constant(case.scale), g.constant(case.bias)]
        arguments: list[object] = [g.build("cast", sources[0], DTYPES.index(case.dtype))]
        arguments += [case.groups] if case.kind == "group" else []
        arguments += sources[1:]
        arguments += [None, None] if case.kind in ("instance", "batch") else []
        y = g.build(
            "cast", g.build(f"{case.kind}_norm", *arguments, options), DTYPES.index("float32")
        )
        results = g.run(TRAIN, [y, *g.gradients(y, dy, sources)], {"x": x})
    return [
        np.moveaxis(each, -1 if case.channels_last else 1, 1) for each in results[:2]
    ] + results[2:]


def in_pytorch(case: Case, dtype: torch.dtype) -> list[Array]:
    sources = [
        torch.tensor(each, dtype=dtype, requires_grad=True)
        for each in (case.x, case.scale, case.bias)
    ]
    x, scale, bias = sources
    if case.channels_last:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    y = {
        "layer": lambda: functional.layer_norm(x, scale.shape, scale, bias, EPSILON),
        "rms": lambda: functional.rms_norm(x, scale.shape, scale, EPSILON) + bias,
        "group": lambda: functional.group_norm(x, case.groups, scale, bias, EPSILON),
        "instance": lambda: functional.instance_norm(x, weight=scale, bias=bias, eps=EPSILON),
        "batch": lambda: functional.batch_norm(x, None, None, scale, bias, True, eps=EPSILON),
    }[case.kind]()
    gradients = torch.autograd.grad(y, sources, torch.tensor(case.dy, dtype=dtype))
    return [each.detach().numpy() for each in (y, *gradients)]


def size_of_dx(case: Case) -> float:
    """The largest |dy * scale| / deviation: dx itself can cancel to nothing."""
    shape, axes = case.sets()
    x = case.x.astype(np.float64).reshape(shape)
    variance = (
        (x**2).mean(axes, keepdims=True) if case.kind == "rms" else x.var(axes, keepdims=True)
    )
    trailing = 0 if case.kind in ("layer", "rms") else case.x.ndim - 2
    scaled = case.dy * case.scale.reshape(-1, *[1] * trailing)
    return float((np.abs(scaled).reshape(shape) / np.sqrt(variance + EPSILON)).max())


def error(case: Case, results: list[Array], exact: list[Array]) -> float:
    sizes = [np.abs(each).max() for each in exact]
    if np.ptp(case.x) == 0 and case.kind != "rms":
        # 16 bits can round the spread away; dscale is then exactly zero,
        # where even float64 PyTorch leaves its rounding noise.
        exact = [*exact[:2], 0 * exact[2], exact[3]]
    sizes[1] = max(size_of_dx(case), sizes[1] if ROUNDING[case.dtype] else 0)
    errors = [
        np.abs(a - b).max() / max(size, 1e-30)
        for a, b, size in zip(results, exact, sizes, strict=True)
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def main() -> int:
    library, random = c.CDLL(sys.argv[1]), np.random.default_rng(0)
    torch.set_num_threads(1)
    failures = 0
    print("| Mean / spread |" + "".join(f" {mean:,}: Weft | PyTorch |" for mean in MEANS))
    print("|---" * (1 + 2 * len(MEANS)) + "|")
    for kind in KINDS:
        worst: dict[tuple[int, str], float] = defaultdict(float)
        for mean in MEANS:
            for dtype in ["float32"] * CASES + ["float16", "bfloat16"] * (CASES // 5):
                case = draw(random, kind, dtype, mean)
                exact = in_pytorch(case, torch.float64)
                ours = error(case, in_weft(library, case), exact)
                if ours > TOLERANCE + ROUNDING[dtype]:
                    failures += 1
                    print(
                        f"{kind} {dtype} {case.x.shape}, mean {mean}: {ours:.1e}", file=sys.stderr
                    )
                if dtype == "float32":
                    theirs = error(case, in_pytorch(case, torch.float32), exact)
                    worst[mean, "Weft"] = max(worst[mean, "Weft"], ours)
                    worst[mean, "PyTorch"] = max(worst[mean, "PyTorch"], theirs)
        print(f"| `{kind}_norm` |" + "".join(f" {each:.0e} |" for each in worst.values()))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
