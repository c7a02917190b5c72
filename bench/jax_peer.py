#!/usr/bin/env python3
"""Time one reference workload (see docs/performance.md) in JAX, the whole step under one jit."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

Params = Any  # a pytree of arrays
Model = tuple[Params, Callable[[Params, Array], Array], Callable[[], np.ndarray], int, int]
RANDOM = np.random.default_rng(0)
PRODUCTS = SimpleNamespace(dtype=jnp.float32)  # the type of their operands and results


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def weight(*shape: int) -> Array:
    return jnp.asarray(0.05 * normal(*shape))


def narrow(x: Array) -> Array:
    return x.astype(PRODUCTS.dtype)


def times(x: Array, w: Array) -> Array:
    return narrow(x) @ narrow(w)


def standardize(x: Array, axes: int | tuple[int, ...] = -1) -> Array:
    x = x.astype(jnp.float32)
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def mlp(inputs: int, hidden: int, batch: int) -> Model:
    def apply(params: Params, x: Array) -> Array:
        layers, (out, out_bias) = params
        for w, b, scale, shift in layers:
            x = gelu(standardize(times(x, w) + narrow(b)) * scale + shift)
        return times(x, out) + out_bias

    layers = [
        (weight(n, hidden), weight(hidden), jnp.ones(hidden), jnp.zeros(hidden))
        for n in (inputs, hidden)
    ]
    return (
        (layers, (weight(hidden, 10), weight(10))),
        apply,
        lambda: normal(batch, inputs),
        batch,
        10,
    )


def cnn() -> Model:
    def apply(params: Params, x: Array) -> Array:
        stages, (out, out_bias) = params
        for w, scale, shift in stages:
            x = jax.lax.conv_general_dilated(
                narrow(x), narrow(w), (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = jax.nn.relu(standardize(x, (0, 1, 2)) * scale + shift)
            n, height, width, channels = x.shape
            x = x.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))
        return times(x.reshape(len(x), -1), out) + out_bias

    stages = [(weight(3, 3, i, o), jnp.ones(o), jnp.zeros(o)) for i, o in ((1, 16), (16, 32))]
    return (stages, (weight(1568, 10), weight(10))), apply, lambda: normal(64, 28, 28, 1), 64, 10


def gpt(batch: int, context: int, width: int, heads: int, depth: int) -> Model:
    # cuDNN's fused attention takes only the half types.
    fused = jax.default_backend() == "gpu" and PRODUCTS.dtype == jnp.bfloat16

    def apply(params: Params, ids: Array) -> Array:
        tokens, positions, blocks, final = params
        x = tokens[ids] + positions
        for norm1, qkv, mix, norm2, up, down in blocks:
            projected = times(standardize(x) * norm1, qkv).reshape(batch, context, 3, heads, -1)
            q, k, v = jnp.unstack(projected, axis=2)
            attended = jax.nn.dot_product_attention(
                q, k, v, is_causal=True, implementation="cudnn" if fused else "xla"
            )
            x = x + times(attended.reshape(x.shape), mix)
            x = x + times(gelu(times(standardize(x) * norm2, up)), down)
        return times(standardize(x) * final, tokens.T).reshape(-1, 65)

    def make_batch() -> np.ndarray:
        return RANDOM.integers(65, size=(batch, context), dtype=np.int32)

    blocks = [
        (
            jnp.ones(width),
            weight(width, 3 * width),
            weight(width, width),
            jnp.ones(width),
            weight(width, 4 * width),
            weight(4 * width, width),
        )
        for _ in range(depth)
    ]
    params = (weight(65, width), weight(context, width), blocks, jnp.ones(width))
    return params, apply, make_batch, batch * context, 65


MODELS: dict[str, Callable[[], Model]] = {
    "tiny": lambda: mlp(32, 64, 32),
    "mlp": lambda: mlp(784, 256, 128),
    "cnn": cnn,
    "gpt": lambda: gpt(12, 64, 128, 4, 4),
    "mlp-large": lambda: mlp(784, 256, 16384),
    "gpt-large": lambda: gpt(64, 256, 384, 6, 6),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=MODELS)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--precision", choices=["f32", "tf32", "bf16"], default="f32")
    parser.add_argument("--platform", choices=["cpu", "cuda"], help="fail unless JAX has this")
    parser.add_argument("--shapes-only", action="store_true", help="trace the step, and stop")
    args = parser.parse_args()
    if args.platform:
        jax.config.update("jax_platforms", args.platform)
    if args.precision == "bf16":
        PRODUCTS.dtype = jnp.bfloat16
    elif args.platform:  # on a GPU, JAX's default is TF32
        exact = args.precision == "f32"
        jax.config.update("jax_default_matmul_precision", "float32" if exact else "tensorfloat32")
    params, apply, make_batch, labels, classes = MODELS[args.workload]()
    optimizer = optax.adamw(1e-3, weight_decay=0.01)

    def loss_of(params: Params, x: Array, y: Array) -> Array:
        logits = apply(params, x).astype(jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def update(params: Params, state: Params, x: Array, y: Array) -> tuple[Params, Params, Array]:
        loss, grads = jax.value_and_grad(loss_of)(params, x, y)
        change, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, change), state, loss

    step = jax.jit(update, donate_argnums=(0, 1))
    state = optimizer.init(params)
    if args.shapes_only:
        jax.eval_shape(update, params, state, make_batch(), np.zeros(labels, np.int32))
        print(f"{args.workload}: {sum(p.size for p in jax.tree.leaves(params))} parameters")
        return
    batches = [
        (jnp.asarray(make_batch()), jnp.asarray(RANDOM.integers(classes, size=labels)))
        for _ in range(16)
    ]
    spans: list[float] = []
    while len(spans) < 15 or sum(spans[5:]) < args.seconds:
        start = time.perf_counter()
        params, state, loss = step(params, state, *batches[len(spans) % len(batches)])
        float(loss)
        spans.append(time.perf_counter() - start)
    print(
        json.dumps(
            {
                "peer": f"jax {jax.__version__} jit",
                "workload": args.workload,
                "ms_per_step": round(1e3 * statistics.median(spans[5:]), 4),
            }
        )
    )


if __name__ == "__main__":
    main()
