"""Loads what the Fashion-MNIST examples saved into PyTorch modules, and compares the logits.

Usage: python tests/peers/fashion.py BUILD/libweft.so SAVED_MODEL...

It also checks that an image scores the same alone as in a batch.
"""

import ctypes as c
import gzip
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from binding import ANY, INFER, Array, Graph, Handle, shape_of, sized
from safetensors.torch import load_file
from torch import nn

DATA = Path("/usr/share/datasets/fashion-mnist")


def named(**layers: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(layers))


def torch_mlp() -> nn.Module:
    return named(
        flatten=nn.Flatten(),
        fc1=nn.Linear(784, 256),
        norm1=nn.LayerNorm(256),
        gelu1=nn.GELU(),
        fc2=nn.Linear(256, 256),
        norm2=nn.LayerNorm(256),
        gelu2=nn.GELU(),
        head=nn.Linear(256, 10),
    )


def torch_cnn() -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return named(conv=conv, norm=nn.BatchNorm2d(outputs), relu=nn.ReLU(), pool=nn.MaxPool2d(2))

    return named(
        stage1=stage(1, 16), stage2=stage(16, 32), flatten=nn.Flatten(), head=nn.Linear(1568, 10)
    )


def weft_mlp(g: Graph, x: Handle) -> Handle:
    x = g.build("flatten", x, 1, -1)
    for layer in "12":
        x = g.build("nn_linear", f"fc{layer}", x, 256, None)
        x = g.build("gelu", g.build("nn_layer_norm", f"norm{layer}", x, None))
    return g.build("nn_linear", "head", x, 10, None)


def weft_cnn(g: Graph, x: Handle) -> Handle:
    # Stride, padding, end padding, dilation and output padding per axis; groups; layout; bias.
    numbers = [*np.repeat([1, 1, -1, 1, 0], 3), 1, 0, 0]
    options = sized(*map(c.c_int64, numbers))
    for stage, channels in (("stage1", 16), ("stage2", 32)):
        x = g.build("nn_conv", f"{stage}.conv", x, channels, shape_of([3, 3]), options)
        x = g.build("relu", g.build("nn_batch_norm", f"{stage}.norm", x, None))
        x = g.build("max_pool", x, shape_of([2, 2]), None)
    return g.build("nn_linear", "head", g.build("flatten", x, 1, -1), 10, None)


def read_idx(name: str, header_bytes: int) -> Array:
    return np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=header_bytes)


def compare(library: c.CDLL, path: str, images: Array, labels: Array) -> bool:
    weights = load_file(path)
    is_mlp = "fc1.weight" in weights
    module = (torch_mlp() if is_mlp else torch_cnn()).eval()
    module.load_state_dict(weights, strict=True)
    with torch.no_grad():
        theirs = module(torch.tensor(images)).numpy()
    with Graph(library) as g:
        logits = (weft_mlp if is_mlp else weft_cnn)(g, g.input("x", "float32", [ANY, 1, 28, 28]))
        g.do("load", g.executor, path, None)
        ours = g.run(INFER, [logits], {"x": images})[0]
        alone = np.concatenate([g.run(INFER, [logits], {"x": [each]})[0] for each in images[:50]])
    from_peer, from_batch = np.abs(ours - theirs).max(), np.abs(alone - ours[:50]).max()
    print(
        f"{path}: accuracy {(ours.argmax(1) == labels).mean():.4f}, "
        f"in PyTorch {(theirs.argmax(1) == labels).mean():.4f}; logits differ by {from_peer:.1e}, "
        f"and by {from_batch:.1e} for an image alone"
    )
    return bool(from_peer < 1e-4 and from_batch < 1e-5)


def main() -> int:
    library = c.CDLL(sys.argv[1])
    images = read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28) / np.float32(255)
    labels = read_idx("t10k-labels-idx1-ubyte.gz", 8)
    outcomes = [compare(library, path, images, labels) for path in sys.argv[2:]]
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
