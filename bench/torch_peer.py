#!/usr/bin/env python3
"""Time workloads (see docs/performance.md) in PyTorch and print a JSON line for each."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def mlp(inputs: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.LayerNorm(hidden),
        nn.GELU(),
        nn.Linear(hidden, hidden),
        nn.LayerNorm(hidden),
        nn.GELU(),
        nn.Linear(hidden, 10),
    )


def cnn() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    model = nn.Sequential(*stage(1, 16), *stage(16, 32), nn.Flatten(), nn.Linear(1568, 10))
    return model.to(memory_format=torch.channels_last)  # PyTorch's faster CPU layout


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width, bias=False)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.norm2 = nn.LayerNorm(width, bias=False)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Gpt(nn.Module):
    def __init__(self, vocab: int, context: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(vocab, width))
        self.positions = nn.Parameter(0.02 * torch.randn(context, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.blocks(F.embedding(ids, self.tokens) + self.positions)
        return F.linear(self.norm(x), self.tokens).flatten(0, 1)


def images(batch: int) -> Tensor:
    return torch.randn(batch, 1, 28, 28).contiguous(memory_format=torch.channels_last)


# name: (model, a batch of inputs, number of labels in a batch, number of classes)
MODELS: dict[str, tuple[Callable[[], nn.Module], Callable[[], Tensor], int, int]] = {
    "tiny": (lambda: mlp(32, 64), lambda: torch.randn(32, 32), 32, 10),
    "mlp": (lambda: mlp(784, 256), lambda: torch.randn(128, 784), 128, 10),
    "cnn": (cnn, lambda: images(64), 64, 10),
    "gpt": (lambda: Gpt(65, 64, 128, 4, 4), lambda: torch.randint(65, (12, 64)), 768, 65),
    "mlp-large": (lambda: mlp(784, 256), lambda: torch.randn(16384, 784), 16384, 10),
    "gpt-large": (lambda: Gpt(65, 256, 384, 6, 6), lambda: torch.randint(65, (64, 256)), 16384, 65),
}


def training_step(workload: str, compiled: bool, device: str) -> Callable[[], object]:
    make_model, make_batch, labels, classes = MODELS[workload]
    model = make_model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    batches = [
        (make_batch().to(device), torch.randint(classes, (labels,), device=device))
        for _ in range(16)
    ]

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(model(x), y)

    forward = torch.compile(loss_of) if compiled else loss_of

    def step() -> float:
        batches.append(batches.pop(0))
        optimizer.zero_grad()
        loss = forward(*batches[0])
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def recurrent_step(workload: str, compiled: bool, device: str) -> Callable[[], object]:
    """train-lstm-WIDTH or train-gru-WIDTH, on 8 sequences of 2,048 samples."""
    _, kind, width = workload.split("-")
    cell = {"lstm": nn.LSTM, "gru": nn.GRU}[kind](1, int(width)).to(device)
    head = nn.Linear(int(width), 1).to(device)
    optimizer = torch.optim.AdamW([*cell.parameters(), *head.parameters()], lr=1e-3, fused=True)
    x, target = torch.randn(2, 2048, 8, 1, device=device)

    def loss_of() -> Tensor:
        return F.mse_loss(head(cell(x)[0]), target)

    forward = torch.compile(loss_of) if compiled else loss_of

    def step() -> float:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


Norm = Callable[[Tensor, Tensor, Tensor], Tensor]


def norm_function(kind: str, width: int, device: str) -> Norm:
    running = torch.zeros(width, device=device), torch.ones(width, device=device)
    norms: dict[str, Norm] = {
        "layernorm": lambda x, scale, bias: F.layer_norm(x, (width,), scale, bias),
        "rmsnorm": lambda x, scale, _: F.rms_norm(x, (width,), scale, 1e-5),
        "groupnorm": lambda x, scale, bias: F.group_norm(x, 8, scale, bias),
        "instancenorm": lambda x, scale, bias: F.instance_norm(x, weight=scale, bias=bias),
        "batchnorm": lambda x, scale, bias: F.batch_norm(x, *running, scale, bias, training=True),
    }
    return norms[kind]


def norm_gradients(workload: str, compiled: bool, device: str) -> Callable[[], tuple[Tensor, ...]]:
    """KIND-SHAPE[-f16|-bf16][-last], as in batchnorm-64x32x14x14-bf16-last."""
    kind, dims, *words = workload.split("-")
    shape = [int(dim) for dim in dims.split("x")]
    dtype = torch.float16 if "f16" in words else torch.bfloat16 if "bf16" in words else torch.float
    layout = torch.channels_last if "last" in words else torch.contiguous_format
    x, upstream = (
        torch.empty(shape, dtype=dtype, device=device, memory_format=layout).uniform_(-2, 2)
        for _ in range(2)
    )
    # Running statistics are float32, and PyTorch wants the scale and bias to match them.
    scale, bias = (
        torch.randn(shape[1], dtype=torch.float if kind == "batchnorm" else dtype, device=device)
        for _ in range(2)
    )
    sources = [each.requires_grad_() for each in (x, scale, bias)][: 2 if kind == "rmsnorm" else 3]
    norm = norm_function(kind, shape[1], device)
    if compiled:
        torch.compiler.reset()  # or a second shape would be compiled as a dynamic one
        norm = torch.compile(norm)
    return lambda: torch.autograd.grad(norm(x, scale, bias), sources, upstream)


def norm_step(workload: str, compiled: bool, device: str) -> Callable[[], object]:
    gradients = norm_gradients(workload, compiled, device)
    return lambda: gradients()[-1][0].item()  # waits for the device


def product_step(workload: str, compiled: bool, device: str) -> Callable[[], object]:
    """product-LAYOUT-MxNxK[-f64], as bench/products.c describes."""
    _, layout, dims, *words = workload.split("-")
    m, n, k = (int(dim) for dim in dims.split("x"))
    dtype = torch.float64 if "f64" in words else torch.float32

    def operand(rows: int, columns: int, letter: str) -> Tensor:
        if letter == "t":
            return torch.randn(columns, rows, dtype=dtype, device=device).T
        return torch.randn(rows, columns, dtype=dtype, device=device)

    a, b, c = operand(m, k, layout[0]), operand(k, n, layout[1]), operand(m, n, "n")
    multiply = torch.compile(torch.mm) if compiled else torch.mm

    def step() -> None:
        multiply(a, b, out=c)
        if device != "cpu":
            torch.cuda.synchronize()

    return step


def median_ms(step: Callable[[], object], seconds: float) -> float:
    for _ in range(5):
        step()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 10 or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", help="a model, a norm or a product")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    for workload in args.workloads:
        single_op = product_step if workload.startswith("product-") else norm_step
        make_step = training_step if workload in MODELS else single_op
        if workload.startswith("train-"):
            make_step = recurrent_step
        step = make_step(workload, args.compile, args.device)
        print(
            json.dumps(
                {
                    "peer": f"torch {torch.__version__} {'compile' if args.compile else 'eager'}",
                    "workload": workload,
                    "threads": args.threads,
                    "ms_per_step": round(median_ms(step, args.seconds), 4),
                }
            )
        )


if __name__ == "__main__":
    main()
