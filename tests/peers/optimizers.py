"""Compares Weft's optimizers and schedules with PyTorch's, in float64, over 100 steps.

Usage: python tests/peers/optimizers.py BUILD/libweft.so

tests/nn holds the library to its C reference at 1e-11, so this vouches for that reference too.
PyTorch has no LAMB.
"""

import ctypes as c
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import torch
from binding import DTYPES, TRAIN, Graph, Handle, Values, pack, shape_of, sized
from torch import optim
from torch.optim import lr_scheduler as schedulers

COUNT, STEPS, TOLERANCE = 37, 100, 1e-12
STEP, EXPONENTIAL, COSINE, PLATEAU = 1, 2, 3, 4

Field = c.c_double | c.c_int32 | c.c_int64 | Handle


class Initializer(c.Structure):
    _fields_ = (("zeros", c.c_int64 * 4),)


def reals(*numbers: float) -> list[Field]:
    return [c.c_double(number) for number in numbers]


def flag(value: bool) -> list[Field]:
    return [c.c_int32(value), c.c_int32(0)]


@dataclass
class Schedule:
    kind: int = 0
    warmup_steps: int = 0
    total_steps: int = 0
    period: int = 1
    gamma: float = 0.1
    min_factor: float = 0
    patience: int = 10
    cooldown: int = 0

    def pack(self) -> "c.Array[c.c_char]":
        return sized(
            c.c_int32(self.kind),
            c.c_int32(0),
            *map(c.c_int64, (self.warmup_steps, self.total_steps, self.period)),
            *reals(self.gamma, self.min_factor),
            *map(c.c_int64, (self.patience, self.cooldown)),
            *reals(1e-4),
        )


@dataclass
class Case:
    name: str
    builder: str
    options: list[Field]  # those that follow `training`
    peer: Callable[[list[torch.Tensor]], optim.Optimizer]
    schedule: Schedule = field(default_factory=Schedule)
    peer_schedule: Callable[[optim.Optimizer], schedulers.LRScheduler] | None = None
    max_norm: float = 0
    accumulation: int = 1


class Trainer(Graph):
    """Trains one vector of weights on the gradients that it is given."""

    def __init__(self, library: c.CDLL, case: Case, first: torch.Tensor) -> None:
        super().__init__(library)
        dtype, shape = DTYPES.index("float64"), shape_of([COUNT])
        self.weights = self.build("parameter", "w", dtype, shape, Initializer())
        self.gradient = self.input("dw", "float64", [COUNT])
        parameters, gradients = pack([self.weights]), pack([self.gradient])
        schedule = case.schedule.pack()
        training = sized(
            Handle(),
            parameters,
            Values(),
            gradients,
            Handle(),
            c.c_int64(0),
            Handle(c.addressof(schedule)),
            c.c_double(case.max_norm),
            c.c_int64(case.accumulation),
        )
        options = sized(Handle(c.addressof(training)), *case.options)
        self.update = self.build(case.builder, None, options)
        self.plan = self.make("compile", self.executor, TRAIN, pack([self.update]), None)
        self.do("write_variable", self.executor, self.weights, self.view(first.numpy()))

    def step(self, gradient: torch.Tensor) -> None:
        self.do("feed", self.plan, self.gradient, self.view(gradient.numpy()))
        self.do("run", self.plan)

    def read(self) -> torch.Tensor:
        weights = torch.empty(COUNT)
        self.do("read_variable", self.executor, self.weights, self.view(weights.numpy()))
        return weights


def optimizer_cases() -> Iterator[Case]:
    for momentum, dampening, nesterov in ((0, 0, False), (0.9, 0.25, False), (0.9, 0, True)):
        yield Case(
            f"sgd, momentum {momentum}, dampening {dampening}, Nesterov {nesterov}",
            "sgd",
            reals(0.01, 0.1, momentum, dampening) + flag(nesterov),
            partial(
                optim.SGD,
                lr=0.01,
                weight_decay=0.1,
                momentum=momentum,
                dampening=dampening,
                nesterov=nesterov,
            ),
        )
    for variant in (False, True):
        for name, adam in (("adam", optim.Adam), ("adamw", optim.AdamW)):
            yield Case(
                f"{name}, AMSGrad {variant}",
                name,
                reals(0.01, 0.1, 0.9, 0.95, 1e-8) + flag(variant),
                partial(adam, lr=0.01, weight_decay=0.1, betas=(0.9, 0.95), amsgrad=variant),
            )
        momentum = 0.8 if variant else 0
        yield Case(
            f"rmsprop, centered with momentum {variant}",
            "rmsprop",
            reals(0.01, 0.1, 0.95, 1e-8, momentum) + flag(variant),
            partial(
                optim.RMSprop, alpha=0.95, weight_decay=0.1, momentum=momentum, centered=variant
            ),
        )
    yield Case(
        "adagrad with decays",
        "adagrad",
        reals(0.1, 0.1, 0.02, 0.5),
        partial(
            optim.Adagrad, lr=0.1, weight_decay=0.1, lr_decay=0.02, initial_accumulator_value=0.5
        ),
    )
    for peer in (optim.SGD, optim.Adam, optim.AdamW, optim.Adagrad, optim.RMSprop):
        yield Case(f"{peer.__name__} defaults", peer.__name__.lower(), [], peer)


def warm_up_then_cosine(optimizer: optim.Optimizer) -> schedulers.LRScheduler:
    warm_up = schedulers.LinearLR(optimizer, start_factor=1 / 10, total_iters=9)
    cosine = schedulers.CosineAnnealingLR(optimizer, T_max=STEPS - 10, eta_min=1e-4)
    return schedulers.SequentialLR(optimizer, [warm_up, cosine], milestones=[10])


def training_cases() -> Iterator[Case]:
    adamw = partial(Case, builder="adamw", options=[], peer=optim.AdamW)
    yield adamw("clipping and accumulation", max_norm=2, accumulation=3)
    yield adamw(
        "step schedule",
        schedule=Schedule(STEP, period=30, gamma=0.5),
        peer_schedule=partial(schedulers.StepLR, step_size=30, gamma=0.5),
    )
    yield adamw(
        "exponential schedule",
        schedule=Schedule(EXPONENTIAL, gamma=0.97),
        peer_schedule=partial(schedulers.ExponentialLR, gamma=0.97),
    )
    yield adamw(
        "warm-up and cosine schedule",
        schedule=Schedule(COSINE, warmup_steps=10, total_steps=STEPS, min_factor=0.1),
        peer_schedule=warm_up_then_cosine,
    )
    yield adamw(
        "plateau schedule",
        schedule=Schedule(PLATEAU, gamma=0.5, min_factor=0.01, patience=4, cooldown=3),
        peer_schedule=partial(
            schedulers.ReduceLROnPlateau, factor=0.5, min_lr=1e-5, patience=4, cooldown=3
        ),
    )


def largest_error(library: c.CDLL, case: Case) -> float:
    torch.manual_seed(0)
    weights = torch.randn(COUNT)
    optimizer = case.peer([weights])
    scheduler = case.peer_schedule(optimizer) if case.peer_schedule else None
    errors = []
    with Trainer(library, case, weights) as weft:
        for step in range(STEPS):
            gradients = torch.randn(case.accumulation, COUNT) * (2 if step % 40 < 10 else 0.25)
            for gradient in gradients:
                weft.step(gradient)
            weights.grad = gradients.mean(0)
            if case.max_norm:
                torch.nn.utils.clip_grad_norm_([weights], case.max_norm)
            optimizer.step()
            if isinstance(scheduler, schedulers.ReduceLROnPlateau):
                metric = 1 + torch.rand(()).item()
                scheduler.step(metric)
                weft.do("report_metric", weft.executor, weft.update, metric)
            elif scheduler:
                scheduler.step()
            errors.append((weft.read() - weights).abs().max())
    return float(torch.stack(errors).max())


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    torch.set_default_dtype(torch.float64)
    library = c.CDLL(sys.argv[1])
    failures = 0
    for case in (*optimizer_cases(), *training_cases()):
        error = largest_error(library, case)
        passed = error <= TOLERANCE
        failures += not passed
        print(f"{'ok  ' if passed else 'FAIL'} {error:8.1e}  {case.name}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
