"""Trains LoRA adapters on an unedited DistilBERT export, beside PyTorch and the PEFT library.

Usage: python tests/peers/lora.py BUILD/libweft.so FOLDER [--steps N]

The model is exported to FOLDER/distilbert.onnx, unless it is there already. PEFT starts from the
adapters that Weft saves, and both take the same steps of AdamW. Then Weft loads and merges those
that PEFT has trained.
"""

import argparse
import ctypes as c
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from binding import INFER, TRAIN, Array, Handle, Values, pack, sized, unpack
from onnx_driver import Description, Model

TARGETS, TRAINED = ["q_lin", "v_lin"], ["pre_classifier.*", "classifier.*"]
RANK, ALPHA, RATE, TOLERANCE = 8, 16.0, 5e-4, 1e-4
INPUTS = ["input_ids", "attention_mask"]


class Lora(c.Structure):
    _fields_ = (("size", c.c_size_t), ("model", Handle), ("parameters", Values))


def pretrained() -> Any:
    """The head is new, and seeded."""
    torch.manual_seed(0)
    name = "distilbert/distilbert-base-uncased"
    return transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()


def batch(seed: int) -> tuple[dict[str, Array], Array]:
    """Four padded rows. The class decides which words a row has, so there is something to learn."""
    generator = np.random.default_rng(seed)
    labels = np.arange(4) % 2
    ids = 2000 + 100 * labels[:, None] + generator.integers(4, size=(4, 8))
    mask = np.arange(8) < np.array([[8], [5], [6], [8]])
    return dict(zip(INPUTS, (ids, mask.astype(np.int64)), strict=True)), labels


def tensors(feeds: dict[str, Array]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in feeds.items()}


def export(path: Path) -> None:
    axes = {0: "batch", 1: "length"}
    torch.onnx.export(
        pretrained(),
        tuple(tensors(batch(0)[0]).values()),
        path,
        dynamo=False,
        input_names=INPUTS,
        output_names=["logits"],
        dynamic_axes=dict.fromkeys(INPUTS, axes),
    )


def strings(items: Sequence[str]) -> "c.Array[c.c_char_p]":
    return (c.c_char_p * len(items))(*(each.encode() for each in items))


def logits_of(model: Handle) -> Handle:
    return unpack(c.cast(model, c.POINTER(Description)).contents.outputs)[0]


def weft_losses(model: Model, folder: str, steps: int) -> list[float]:
    """Saves the adapters to the folder before the first step."""
    targets, trained = strings(TARGETS), strings(TRAINED)
    lists = [
        field for each in (targets, trained) for field in (c.pointer(each), c.c_size_t(len(each)))
    ]
    handle = model.build(
        "add_lora", model.handle, sized(*lists, c.c_int64(RANK), c.c_double(ALPHA))
    )
    model.do("save_lora", model.executor, handle, folder)
    lora = c.cast(handle, c.POINTER(Lora)).contents
    labels = model.input("labels", "int64", [4])
    loss = model.build("cross_entropy", logits_of(lora.model), labels, None)
    training = sized(Handle(), lora.parameters)
    update = model.build("adamw", loss, sized(c.pointer(training), c.c_double(RATE)))
    plan = model.make("compile", model.executor, TRAIN, pack([loss, update]), None)
    losses = []
    for step in range(steps):
        feeds, classes = batch(step)
        for name, array in (feeds | {"labels": classes}).items():
            model.do("feed", plan, model.build("find", name), model.view(array))
        model.do("run", plan)
        losses.append(float(model.result(plan, loss)))
    return losses


def peft_losses(network: Any, steps: int) -> list[float]:
    optimizer = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], RATE)
    losses = []
    for step in range(steps):
        feeds, classes = batch(step)
        loss = network(**tensors(feeds), labels=torch.from_numpy(classes)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def loaded_logits(model: Model, folder: str, feeds: dict[str, Array]) -> dict[str, Array]:
    handle = model.build("load_lora", model.executor, model.handle, folder)
    adapted = c.cast(handle, c.POINTER(Lora)).contents.model
    found = {"loaded": model.run(INFER, [logits_of(adapted)], feeds)[0]}
    merged = model.build("merge_lora", model.executor, handle)
    return found | {"merged": model.run(INFER, [logits_of(merged)], feeds)[0]}


def compare(library: c.CDLL, path: str, folder: str, steps: int) -> bool:
    with Model(library, path) as model:
        actual = weft_losses(model, folder, steps)
    network = peft.PeftModel.from_pretrained(pretrained(), folder, is_trainable=True).eval()
    expected = peft_losses(network, steps)
    for step, pair in enumerate(zip(actual, expected, strict=True)):
        print(f"step {step}: Weft {pair[0]:.6f}, PyTorch {pair[1]:.6f}")
    errors = {"losses": np.abs(np.subtract(actual, expected)).max()}

    network.save_pretrained(folder)
    feeds = batch(steps)[0]
    logits = network(**tensors(feeds)).logits.detach().numpy()
    with Model(library, path) as model:
        for name, found in loaded_logits(model, folder, feeds).items():
            errors[f"{name} logits"] = np.abs(found - logits).max()
    for name, error in errors.items():
        print(f"{name}: largest difference {error:.1e}")
    return expected[-1] < expected[0] and all(each <= TOLERANCE for each in errors.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=8)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    path = arguments.folder / "distilbert.onnx"
    if not path.exists():
        arguments.folder.mkdir(parents=True, exist_ok=True)
        export(path)
    with tempfile.TemporaryDirectory() as folder:
        agrees = compare(c.CDLL(arguments.library), str(path), folder, arguments.steps)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
