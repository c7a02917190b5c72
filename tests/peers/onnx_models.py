"""Compares imported models with PyTorch, and a published one with ONNX Runtime.

Usage: python tests/peers/onnx_models.py BUILD/libweft.so FOLDER [--minilm MODEL.onnx] [NAME...]

Each network is exported to FOLDER by both of PyTorch's exporters, unless it is there already. Its
outputs, and its gradients for the input and every parameter, are compared with PyTorch's in
float64 at two batch sizes. An error is the norm of the difference over the norm of the reference.
"""

import argparse
import ctypes as c
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_networks as networks
import onnxruntime
import torch
from binding import INFER, TRAIN, Array
from onnx_driver import Model
from torch import Tensor, nn

import onnx
from onnx import numpy_helper

OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 1e-5, 1e-4


@dataclass
class Case:
    build: Callable[[], nn.Module]
    sample: Callable[[int], Tensor]  # of a batch size
    fused: tuple[str, ...] = ()  # ops that the import must have
    training: bool = False


def images(side: int) -> Callable[[int], Tensor]:
    return lambda batch: torch.randn(batch, 3, side, side)


CASES = {
    "resnet18": Case(networks.ResNet18, images(64)),
    "resnet18_training": Case(networks.ResNet18, images(64), ("norm",), training=True),
    "vit": Case(networks.VisionTransformer, images(64), ("norm", "gelu", "attention")),
    "llama": Case(
        networks.Decoder,
        lambda batch: torch.randint(500, (batch, 11 + 7 * batch)),
        ("norm", "silu", "attention"),
    ),
    "unet": Case(networks.UNet, images(32), ("norm", "silu")),
}


def create(case: Case) -> nn.Module:
    """With no two tensors alike, so that an initializer tells which one it came from."""
    torch.manual_seed(0)
    network = case.build().train(case.training)
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor += (0.1 if "running" in name else 0.01) * torch.rand_like(tensor)
    return network


def export(case: Case, path: Path, dynamo: bool) -> None:
    sample = case.sample(2)
    axes = {0: "batch"} if sample.is_floating_point() else {0: "batch", 1: "length"}
    options: dict[str, object] = {"dynamic_shapes": (axes,)}
    if not dynamo:
        options = {"dynamic_axes": {"x": axes}}
    if case.training and not dynamo:
        options |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    elif case.training:
        options["optimize"] = False
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(
        create(case), (sample,), path, dynamo=dynamo, verbose=False, **names | options
    )


def fold_batch_norms(network: nn.Module) -> None:
    """As both exporters do for inference."""
    for layers in [each for each in network.modules() if isinstance(each, nn.Sequential)]:
        for i in range(1, len(layers)):
            if isinstance(layers[i], nn.BatchNorm2d):
                layers[i - 1] = nn.utils.fuse_conv_bn_eval(layers[i - 1], layers[i])
                layers[i] = nn.Identity()


def gradient_for(stored: Array, unmatched: list[Tensor]) -> Array:
    """Exporters rename, transpose and reshape parameters, so this finds one by its elements."""
    for i, parameter in enumerate(unmatched):
        for arrange in (torch.clone, torch.t) if parameter.ndim == 2 else (torch.clone,):
            elements = arrange(parameter.detach()).numpy()
            if elements.size == stored.size and np.allclose(
                elements.ravel(), stored.ravel(), 1e-4, 1e-6
            ):
                return arrange(unmatched.pop(i).grad).numpy().reshape(stored.shape)
    raise AssertionError(f"a parameter of shape {stored.shape} is none of PyTorch's")


def error(actual: Array, expected: Array) -> float:
    assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape}"
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def check(library: c.CDLL, case: Case, path: Path, batch: int) -> tuple[float, float]:
    """The error of the output, and the largest of any gradient."""
    network = create(case)
    if not case.training:
        fold_batch_norms(network)
    network.double().requires_grad_()
    torch.manual_seed(batch)
    x = case.sample(batch)
    exact = x.double().requires_grad_() if x.is_floating_point() else x
    y = network(exact)
    upstream = torch.randn(y.shape)
    y.backward(upstream.double())

    stored = {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    with Model(library, str(path)) as model:
        missing = [op for op in case.fused if f"{op}\\n" not in model.dot()]
        assert not missing, f"{missing} were not recognised"
        sources, unmatched = model.parameters(), list(network.parameters())
        expected = [gradient_for(stored[model.name(each)], unmatched) for each in sources]
        assert not unmatched, f"{len(unmatched)} of PyTorch's parameters cannot be trained"
        if exact.requires_grad:
            sources.append(model.inputs[0])
            expected.append(exact.grad.numpy())
        wanted = [model.outputs[0], *model.gradients(model.outputs[0], upstream.numpy(), sources)]
        output, *gradients = model.run(TRAIN if case.training else INFER, wanted, {"x": x.numpy()})
    errors = [error(*pair) for pair in zip(gradients, expected, strict=True)]
    return error(output, y.detach().numpy()), float(np.max(errors))


def check_minilm(library: c.CDLL, path: str, batch: int, length: int) -> float:
    generator = np.random.default_rng(batch)
    lengths = generator.integers(length // 2, length + 1, (batch, 1))
    feeds = {
        "input_ids": generator.integers(30522, size=(batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": generator.integers(2, size=(batch, length)),
    }
    expected = onnxruntime.InferenceSession(path).run(None, feeds)[0]
    with Model(library, path) as model:
        return error(model.run(INFER, model.outputs, feeds)[0], expected)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--minilm", help="onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    arguments = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    library = c.CDLL(arguments.library)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    passed = True
    for name in arguments.names or CASES:
        for exporter in ("torchscript", "dynamo"):
            path = arguments.folder / f"{name}_{exporter}.onnx"
            if not path.exists():
                export(CASES[name], path, exporter == "dynamo")
            for batch in (3, 8) if CASES[name].training else (1, 3):
                output, gradient = check(library, CASES[name], path, batch)
                passed &= output < OUTPUT_TOLERANCE and gradient < GRADIENT_TOLERANCE
                print(f"{path.stem}, batch {batch}: output {output:.1e}, gradients {gradient:.1e}")
    for batch, length in ((1, 9), (4, 70)) if arguments.minilm else ():
        output = check_minilm(library, arguments.minilm, batch, length)
        passed &= output < OUTPUT_TOLERANCE
        print(f"MiniLM, batch {batch}, length {length}: output {output:.1e}")
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
