"""Compares the CTC loss and the sparse optimizers with PyTorch's, in float64.

Usage: python tests/peers/sparse_and_ctc.py BUILD/libweft.so
"""

import ctypes as c
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from binding import ANY, DTYPES, TRAIN, Graph, Handle, pack, sized
from torch import optim

ROWS, WIDTH, PADDING, STEPS, TOLERANCE = 50, 7, 3, 100, 1e-11
Field = c.c_double | c.c_int64


def ctc_error(library: c.CDLL, seed: int) -> float:
    """PyTorch's gradient is right only after it has gone back through log_softmax."""
    torch.manual_seed(seed)
    frames, batch, classes, labels = 10 + 37 * seed, 9, 4 + seed, 8 + 5 * seed
    reduction, blank = seed % 3, seed % 2 * (classes - 1)
    logits = (3 * torch.randn(frames, batch, classes)).requires_grad_()
    targets = (torch.randint(1, classes, (batch, labels)) + blank) % classes
    integers = targets, torch.randint(1, frames + 1, (batch,)), torch.randint(labels + 1, (batch,))
    name = ("mean", "sum", "none")[reduction]
    loss = torch.nn.CTCLoss(blank, name, zero_infinity=True)(logits.log_softmax(2), *integers)
    upstream = torch.randn_like(loss)
    expected = loss, *torch.autograd.grad(loss, logits, upstream)
    with Graph(library) as weft:
        x = weft.input("x", "float64", [ANY, ANY, classes])
        options = sized(c.c_int32(reduction), c.c_int32(1), c.c_int64(blank))
        constants = [weft.constant(each.numpy()) for each in integers]
        y = weft.build("ctc_loss", weft.build("log_softmax", x, 2), *constants, options)
        outputs = [y, *weft.gradients(y, upstream.numpy(), [x])]
        found = weft.run(TRAIN, outputs, {"x": logits.detach().numpy()})
    pairs = zip(found, (each.detach().numpy() for each in expected), strict=True)
    return float(np.max([np.max(np.abs(a - b) / np.maximum(1, np.abs(b))) for a, b in pairs]))


def optimizer_error(
    library: c.CDLL, builder: str, fields: list[Field], peer: Callable[..., optim.Optimizer]
) -> float:
    torch.manual_seed(0)
    layer = torch.nn.Embedding(ROWS, WIDTH, padding_idx=PADDING, sparse=True)
    optimizer = peer(layer.parameters())
    with Graph(library) as weft:
        indices, padding = weft.input("indices", "int64", [ANY]), c.c_int64(PADDING)
        options = sized(Handle(), c.c_int64(DTYPES.index("float64")), Handle(c.addressof(padding)))
        rows = weft.build("nn_embedding", "words", indices, ROWS, WIDTH, options)
        loss = weft.build("sum", weft.build("sin", rows), None)
        update = weft.build(builder, loss, sized(Handle(), *fields))
        table, weights = weft.build("find", "words.weight"), layer.weight.detach().numpy().copy()
        weft.do("write_variable", weft.executor, table, weft.view(weights))
        plan = weft.make("compile", weft.executor, TRAIN, pack([update]), None)
        for _ in range(STEPS):
            batch = torch.randint(ROWS, (20,))
            weft.do("feed", plan, indices, weft.view(batch.numpy()))
            weft.do("run", plan)
            optimizer.zero_grad()
            layer(batch).sin().sum().backward()
            optimizer.step()
        weft.do("read_variable", weft.executor, table, weft.view(weights))
    return float(np.abs(weights - layer.weight.detach().numpy()).max())


def errors(library: c.CDLL) -> Iterator[tuple[str, float]]:
    for seed in range(12):
        yield f"ctc_loss, seed {seed}", ctc_error(library, seed)
    lazy = c.c_int64(1)
    sgd = partial(optim.SGD, lr=0.1)
    yield "sgd", optimizer_error(library, "sgd", [c.c_double(0.1)], sgd)
    fields: list[Field] = [*map(c.c_double, (0.05, 0, 0.9, 0.95, 1e-3)), c.c_int64(0), lazy]
    adam = partial(optim.SparseAdam, lr=0.05, betas=(0.9, 0.95), eps=1e-3)
    yield "lazy adam", optimizer_error(library, "adam", fields, adam)
    fields = [*map(c.c_double, (0.1, 0, 0.02, 0.5, 1e-3)), lazy]
    adagrad = partial(optim.Adagrad, lr=0.1, lr_decay=0.02, initial_accumulator_value=0.5, eps=1e-3)
    yield "lazy adagrad", optimizer_error(library, "adagrad", fields, adagrad)


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    torch.set_default_dtype(torch.float64)
    failures = 0
    for name, error in errors(c.CDLL(sys.argv[1])):
        passed = error <= TOLERANCE
        failures += not passed
        print(f"{'ok  ' if passed else 'FAIL'} {error:8.1e}  {name}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
