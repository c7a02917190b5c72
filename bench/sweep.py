"""Times every op beside eager PyTorch, over a spread of shapes, layouts and types.

Usage: python bench/sweep.py BUILD/libweft.so [--only PATTERN] [--threads N] [--all]

It prints the worst cases and the geometric mean of PyTorch's time over Weft's. It fails if the two
sides disagree, or if a public op has no case in sweep_cases. docs/performance.md has the method.
"""

import argparse
import ctypes as c
import math
import os
import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

# OpenMP's idle threads must stop spinning during the rest before Weft's turn, as Weft's do before
# PyTorch's. OpenMP reads these when it is loaded.
os.environ.update(KMP_BLOCKTIME="1", GOMP_SPINCOUNT="30000")
ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "tests" / "peers"), str(ROOT / "tests" / "manual")]
import torch  # noqa: E402
from binding import (  # noqa: E402
    ANY,
    DTYPES,
    TRAIN,
    Graph,
    Handle,
    Shape,
    Tensor,
    WeftError,
    pack,
    shape_of,
    sized,
)
from sweep_cases import FAMILIES, NOT_TIMED  # noqa: E402
from sweep_cases.common import TYPES, Case, Operand  # noqa: E402
from watch_builders import find_builders  # noqa: E402

ROUND_SECONDS, REST_SECONDS = 0.0005, 0.002
CONSTANT_FOLDING = 2
TOLERANCES = {"f32": 2e-4, "f64": 1e-9, "f16": 4e-3, "bf16": 3e-2}  # of a result's Euclidean norm

Step = Callable[[], Any]


class Disagreement(Exception):
    pass


@dataclass
class Result:
    family: str
    name: str
    weft: float  # seconds
    torch: float

    @property
    def ratio(self) -> float:
        return self.torch / self.weft

    def row(self) -> str:
        times = f"{self.weft * 1e6:.1f} | {self.torch * 1e6:.1f}"
        return f"| `{self.name}` | {times} | {self.ratio:.2f} |"


# ---- Data, which both sides read from the same memory ----


def random_elements(shape: Sequence[int], dtype: Any, operand: Operand, seed: int) -> Any:
    generator = torch.Generator().manual_seed(seed)
    low, high = operand.low, operand.high
    if operand.distinct:
        return torch.randperm(math.prod(shape), generator=generator).reshape(shape).to(dtype)
    if operand.shuffled_axis is not None:
        return torch.rand(shape, generator=generator).argsort(operand.shuffled_axis)
    if dtype.is_floating_point:
        return torch.empty(shape).uniform_(low, high, generator=generator).to(dtype)
    if dtype == torch.bool:
        low, high = 0, 2
    elif operand.dtype is None:  # Data has whole numbers from a wider range than indices do.
        low, high = 0 if dtype == torch.uint8 and low < 0 else 4 * low, 4 * high
    return torch.randint(math.ceil(low), math.ceil(high), shape, generator=generator, dtype=dtype)


@lru_cache(maxsize=256)
def make(operand: Operand, dtype: str, seed: int) -> Any:
    elements = partial(
        random_elements, dtype=TYPES[operand.dtype or dtype], operand=operand, seed=seed
    )
    shape = operand.shape
    match operand.layout:
        case "transposed":
            return elements((*shape[:-2], shape[-1], shape[-2])).mT
        case "strided":
            return elements((*shape[:-1], 2 * shape[-1]))[..., ::2]
        case "broadcast":
            return elements((1, *shape[1:])).expand(shape)
        case _:
            return elements(shape)


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def upstream_of(outputs: Sequence[Any]) -> list[Any]:
    names = {dtype: name for name, dtype in TYPES.items()}
    return [make(Operand(tuple(y.shape)), names[y.dtype], 100 + i) for i, y in enumerate(outputs)]


# ---- The two sides ----


def torch_step(case: Case, operands: list[Any], upstream: list[Any]) -> Step:
    """The step returns the outputs, and then any gradients, each dense and in memory of its own."""
    operands = [x.detach() for x in operands]
    sources = [operands[i].requires_grad_() for i in case.sources()] if upstream else []

    def compute() -> list[Any]:
        outputs = listed(case.torch(*operands))
        if not upstream:
            return outputs
        return outputs + list(torch.autograd.grad(outputs, sources, upstream))

    given = {x.untyped_storage().data_ptr() for x in operands + upstream}

    def materialised(y: Any) -> Any:
        if not y.is_contiguous():
            return y.detach().contiguous()
        return y.detach().clone() if y.untyped_storage().data_ptr() in given else y

    def step() -> list[Any]:
        results = compute()
        if len(results) == 1:
            return [materialised(results[0])]
        # An addition gives one tensor as both of its gradients, and Weft writes that once too.
        dense = {key: materialised(y) for key, y in {id(y): y for y in results}.items()}
        return [dense[id(y)] for y in results]

    return step


def view_of(x: Any) -> Tensor:
    dtype = DTYPES.index(str(x.dtype).removeprefix("torch."))
    return Tensor(x.data_ptr(), dtype, 0, 0, shape_of(x.shape), (c.c_int64 * 10)(*x.stride()))


def weft_step(
    weft: Graph, case: Case, operands: list[Any], upstream: list[Any], expected: list[Any]
) -> tuple[Step, list[Any]]:
    """The step is weft_run() alone. It writes the tensors that are returned with it. A result whose
    length the data decides is fetched into one as long as the `expected` result."""
    given = operands + upstream
    inputs = [
        weft.build("input", f"x{i}", view_of(x).dtype, shape_of(x.shape))
        for i, x in enumerate(given)
    ]
    outputs = listed(case.weft(weft, *inputs[: len(operands)]))
    if upstream:
        sources = [inputs[i] for i in case.sources()]
        gradients = (Handle * len(sources))()
        lists = pack(outputs), pack(inputs[len(operands) :]), pack(sources)
        weft.do("gradients_from", weft.graph, *lists, gradients)
        outputs += map(Handle, gradients)
    unique = {each.value: each for each in outputs}
    disabled = c.c_uint64(0 if case.fold else CONSTANT_FOLDING)
    options = sized(*map(c.c_int32, (16, 1, 0, 0)), disabled)
    plan = weft.make("compile", weft.executor, TRAIN, pack(list(unique.values())), options)
    for value, x in zip(inputs, given, strict=True):
        weft.do("bind", plan, value, view_of(x))
    results = {}
    # A gradient may be the upstream input itself, which cannot be bound twice, and so is fetched.
    fetched = unique.keys() & {value.value for value in inputs}
    for value, theirs in zip(outputs, expected, strict=True):
        shape = weft.call("value_shape", Shape, value)
        dims = shape.dims[: shape.rank]
        if ANY in dims:
            dims = theirs.shape
            fetched.add(value.value)
        dtype = getattr(torch, DTYPES[weft.call("value_dtype", c.c_int, value)])
        results[value.value] = torch.empty(dims, dtype=dtype)
    for key in unique.keys() - fetched:
        weft.do("bind", plan, unique[key], view_of(results[key]))
    fetches = [(plan, unique[key], view_of(results[key])) for key in fetched]

    def run_and_fetch() -> None:
        weft.library.weft_run(plan)
        for arguments in fetches:
            weft.library.weft_fetch(*arguments)

    weft.do("run", plan)
    for arguments in fetches:
        weft.do("fetch", *arguments)
    step = run_and_fetch if fetches else partial(weft.library.weft_run, plan)
    return step, [results[each.value] for each in outputs]


# ---- Checking and timing ----


def agree(case: Case, ours: Any, theirs: Any) -> bool:
    if ours.shape != theirs.shape:
        return False
    if not ours.dtype.is_floating_point:
        return torch.equal(ours, theirs.to(ours.dtype))
    wide = torch.float64 if case.dtype == "f64" else torch.float32
    ours, theirs = ours.to(wide), theirs.detach().to(wide)
    if case.random:  # The mean and the deviation agree to within six standard errors.
        error = (torch.stack(torch.std_mean(ours)) - torch.stack(torch.std_mean(theirs))).abs()
        return bool(error.max() <= theirs.std() * (6 * math.sqrt(2 / ours.numel()) + 0.01))
    return bool(
        torch.dist(ours, theirs) <= TOLERANCES.get(case.accuracy or case.dtype, 0) * theirs.norm()
    )


def check(case: Case, ours: list[Any], theirs: list[Any], given: Sequence[list[Any]]) -> None:
    """PyTorch rounds more often than Weft does, so a disagreement is put to its float64 result."""
    differing = [
        i for i, pair in enumerate(zip(ours, theirs, strict=True)) if not agree(case, *pair)
    ]
    if differing:
        widened = ([x.double() if x.is_floating_point() else x for x in each] for each in given)
        reference = torch_step(case, *widened)()
        for i in differing:
            if not agree(case, ours[i], reference[i]):
                raise Disagreement(f"result {i} differs from PyTorch's")


def best_seconds(steps: Sequence[Step], threads: int, rounds: int) -> list[float]:
    """Each step's best time in alternating rounds. A thread's CPU clock ignores other programs."""
    clock = time.thread_time if threads == 1 else time.perf_counter
    best = [math.inf] * len(steps)
    for _ in range(rounds):
        for side, step in enumerate(steps):
            if threads > 1:
                time.sleep(REST_SECONDS)
            # The first call of a turn wakes the threads and fills the caches.
            spent, turns = 0.0, 0
            while spent < ROUND_SECONDS or (turns < 2 and spent < 10 * ROUND_SECONDS):
                calls = max(1, int(5e-5 / best[side]))
                start = clock()
                for _ in range(calls):
                    step()
                elapsed = clock() - start
                best[side] = min(best[side], max(elapsed, 1e-9) / calls)
                spent, turns = spent + elapsed, turns + 1
    return best


def measure(weft: Graph, case: Case, backward: bool, args: argparse.Namespace) -> list[float]:
    operands = [make(each, case.dtype, i) for i, each in enumerate(case.operands)]
    upstream = upstream_of(listed(case.torch(*operands))) if backward else []
    theirs = torch_step(case, operands, upstream)
    expected = theirs()
    ours, results = weft_step(weft, case, operands, upstream, expected)
    check(case, results, expected, (operands, upstream))
    return best_seconds((ours, theirs), args.threads, args.rounds)


def chosen_cases(pattern: str) -> Iterator[tuple[str, str, Case, bool]]:
    for family, cases in FAMILIES.items():
        for case in cases():
            for backward in (False, True) if case.sources() else (False,):
                name = f"{case.op} {case.label} {case.dtype}{' backward' * backward}"
                if re.search(pattern, f"{family}/{name}"):
                    yield family, name, case, backward


def ops_without_a_case() -> set[str]:
    public = {builder.name for builder in find_builders(ROOT / "include" / "weft")}
    return public - NOT_TIMED - {case.op for cases in FAMILIES.values() for case in cases()}


def report(results: list[Result], worst: int) -> None:
    print("| Worst cases | Weft, µs | PyTorch, µs | Ratio |\n|---|---|---|---|")
    for result in sorted(results, key=lambda each: each.ratio)[:worst]:
        print(result.row())
    groups = defaultdict(list)
    for result in results:
        groups[result.family].append(result.ratio)
    groups["All"] = [result.ratio for result in results]
    print("\n| Family | Cases | Geometric mean | Worst | Under half |\n|---|---|---|---|---|")
    for family, ratios in groups.items():
        figures = f"{statistics.geometric_mean(ratios):.2f} | {min(ratios):.2f}"
        print(f"| {family} | {len(ratios)} | {figures} | {sum(r < 0.5 for r in ratios)} |")


def set_up(threads: int) -> None:
    os.environ["WEFT_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    # PyTorch allocates its results, and would spend most of its time on page faults if malloc gave
    # pages back to the system.
    trim_threshold, most_mappings = -1, -4
    c.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    c.CDLL(None).mallopt(most_mappings, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("--only", default="", help="a pattern for FAMILY/OP LABEL TYPE[ backward]")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worst", type=int, default=20, help="how many of the worst to print")
    parser.add_argument("--all", action="store_true", help="print each case as it is timed")
    args = parser.parse_args()
    set_up(args.threads)
    library = c.CDLL(args.library)
    failures = [f"weft_{op} has no case" for op in sorted(ops_without_a_case())]
    results = []
    for family, name, case, backward in chosen_cases(args.only):
        try:
            with Graph(library) as weft:
                results.append(Result(family, name, *measure(weft, case, backward, args)))
            if args.all:
                print(results[-1].row(), flush=True)
        except (Disagreement, WeftError, RuntimeError) as error:
            failures.append(f"{name}: {error}")
    if results:
        report(results, args.worst)
    if failures or not results:
        sys.exit("\n".join(failures) or "no case matches")


if __name__ == "__main__":
    main()
