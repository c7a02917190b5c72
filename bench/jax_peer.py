#!/usr/bin/env python3
"""Time one reference workload (see docs/performance.md) in JAX, the whole step under one jit."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

Params = Any  # a pytree of arrays
Model = tuple[Params, Callable[[Params, Array], Array], Callable[[], np.ndarray], int, int]
RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def weight(*shape: int) -> Array:
    return jnp.asarray(0.05 * normal(*shape))


def standardize(x: Array, axes: int | tuple[int, ...] = -1) -> Array:
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def mlp(inputs: int, hidden: int, batch: int) -> Model:
    def apply(params: Params, x: Array) -> Array:
        layers, (out, out_bias) = params
        for w, b, scale, shift in layers:
            x = gelu(standardize(x @ w + b) * scale + shift)
        return x @ out + out_bias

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
                x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = jax.nn.relu(standardize(x, (0, 1, 2)) * scale + shift)
            n, height, width, channels = x.shape
            x = x.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))
        return x.reshape(len(x), -1) @ out + out_bias

    stages = [(weight(3, 3, i, o), jnp.ones(o), jnp.zeros(o)) for i, o in ((1, 16), (16, 32))]
    return (stages, (weight(1568, 10), weight(10))), apply, lambda: normal(64, 28, 28, 1), 64, 10


def gpt() -> Model:
    def apply(params: Params, ids: Array) -> Array:
        tokens, positions, blocks, final = params
        x = tokens[ids] + positions
        for norm1, qkv, mix, norm2, up, down in blocks:
            q, k, v = jnp.unstack(
                ((standardize(x) * norm1) @ qkv).reshape(12, 64, 3, 4, 32), axis=2
            )
            x = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ mix
            x = x + gelu((standardize(x) * norm2) @ up) @ down
        return ((standardize(x) * final) @ tokens.T).reshape(-1, 65)

    blocks = [
        (
            jnp.ones(128),
            weight(128, 384),
            weight(128, 128),
            jnp.ones(128),
            weight(128, 512),
            weight(512, 128),
        )
        for _ in range(4)
    ]
    params = (weight(65, 128), weight(64, 128), blocks, jnp.ones(128))
    return params, apply, lambda: RANDOM.integers(65, size=(12, 64), dtype=np.int32), 768, 65


MODELS: dict[str, Callable[[], Model]] = {
    "tiny": lambda: mlp(32, 64, 32),
    "mlp": lambda: mlp(784, 256, 128),
    "cnn": cnn,
    "gpt": gpt,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=MODELS)
    parser.add_argument("--seconds", type=float, default=2.0)
    args = parser.parse_args()
    params, apply, make_batch, labels, classes = MODELS[args.workload]()
    optimizer = optax.adamw(1e-3, weight_decay=0.01)

    def loss_of(params: Params, x: Array, y: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(apply(params, x), y).mean()

    def update(params: Params, state: Params, x: Array, y: Array) -> tuple[Params, Params, Array]:
        loss, grads = jax.value_and_grad(loss_of)(params, x, y)
        change, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, change), state, loss

    step = jax.jit(update, donate_argnums=(0, 1))
    state = optimizer.init(params)
    batches = [
        (jnp.asarray(make_batch()), jnp.asarray(RANDOM.integers(classes, size=labels)))
        for _ in range(16)
    ]
    times: list[float] = []
    while len(times) < 15 or sum(times[5:]) < args.seconds:
        start = time.perf_counter()
        params, state, loss = step(params, state, *batches[len(times) % len(batches)])
        float(loss)
        times.append(time.perf_counter() - start)
    print(
        json.dumps(
            {
                "peer": f"jax {jax.__version__} jit",
                "workload": args.workload,
                "ms_per_step": round(1e3 * statistics.median(times[5:]), 4),
            }
        )
    )


if __name__ == "__main__":
    main()
