"""Whole steps of real programs, each written once for MLX and PyTorch. steps.py times them.

A program takes the `ops` of adapters.py and a flag `big`, for a GPU's sizes. It returns
`(step, state, fixed)`, and `step(state, fixed)` returns the next state. No step reads "out".
"""

from __future__ import annotations  # so that torch.compile has no annotations to trace

from collections.abc import Callable
from typing import Any

from workloads import BF16, F32, Array, Ops, Shape

Arrays = dict[str, Array]
State = dict[str, Any]  # a tree of arrays
Step = Callable[[State, Arrays], State]
Loss = Callable[[Arrays, Arrays], Array]
Setup = tuple[Step, State, Arrays]
Program = Callable[[Ops, bool], Setup]

HEAD_WIDTH = 64


def stateless(compute: Callable[[Arrays], Array], fixed: Arrays) -> Setup:
    return (lambda state, fixed: {"out": compute(fixed)}), {}, fixed


def layers(ops: Ops, depth: int, dtype: str, **shapes: Shape) -> Arrays:
    return {
        f"{i}_{name}": ops.weight(shape, dtype)
        for i in range(depth)
        for name, shape in shapes.items()
    }


def split_heads(ops: Ops, x: Array, heads: int) -> Array:
    return ops.permute(x.reshape(*x.shape[:2], heads, -1), (0, 2, 1, 3))


def split_qkv(ops: Ops, x: Array, heads: int) -> list[Array]:
    return [split_heads(ops, part, heads) for part in ops.chunk(x, 3)]


def merge_heads(ops: Ops, x: Array) -> Array:
    return ops.permute(x, (0, 2, 1, 3)).reshape(x.shape[0], x.shape[2], -1)


def transformer_shapes(width: int) -> dict[str, Shape]:
    return {
        "qkv": (3 * width, width),
        "o": (width, width),
        "up": (4 * width, width),
        "down": (width, 4 * width),
    }


def token_batch(ops: Ops, vocabulary: int, shape: Shape) -> Arrays:
    return {name: ops.indices(vocabulary, shape) for name in ("tokens", "targets")}


def train_gpt(ops: Ops, big: bool) -> Setup:
    batch, length, width, vocabulary, depth = (
        (8, 1024, 768, 50304, 6) if big else (2, 64, 64, 2048, 2)
    )
    weights = layers(
        ops, depth, BF16,
        gain1=(width,), bias1=(width,), gain2=(width,), bias2=(width,),
        qkv=(3 * width, width), qkv_bias=(3 * width,), o=(width, width), o_bias=(width,),
        up=(4 * width, width), up_bias=(4 * width,), down=(width, 4 * width), down_bias=(width,),
    )  # fmt: skip
    weights["embed"] = ops.weight((vocabulary, width), BF16)
    weights["place"] = ops.weight((length, width), BF16)

    def loss(weights: Arrays, data: Arrays) -> Array:
        def linear(x: Array, name: str) -> Array:
            return ops.linear(x, weights[name], weights[f"{name}_bias"])

        x = ops.dropout(weights["embed"][data["tokens"]] + weights["place"], 0.1)
        for i in range(depth):
            h = ops.layer_norm(x, weights[f"{i}_gain1"], weights[f"{i}_bias1"])
            h = linear(h, f"{i}_qkv")
            h = ops.attention(*split_qkv(ops, h, width // HEAD_WIDTH), True)
            x = x + ops.dropout(linear(merge_heads(ops, h), f"{i}_o"), 0.1)
            h = ops.layer_norm(x, weights[f"{i}_gain2"], weights[f"{i}_bias2"])
            h = linear(h, f"{i}_up")
            x = x + ops.dropout(linear(ops.gelu(h), f"{i}_down"), 0.1)
        return ops.cross_entropy(ops.cast(x @ weights["embed"].T, F32), data["targets"])

    data = token_batch(ops, vocabulary, (batch, length))
    return *ops.trainer(loss, weights), data


def llama_weights(ops: Ops, depth: int, width: int, vocabulary: int) -> Arrays:
    hidden, square = width * 11 // 4, (width, width)
    weights = layers(
        ops, depth, BF16,
        gain1=(width,), gain2=(width,), q=square, k=square, v=square, o=square,
        gate=(hidden, width), up=(hidden, width), down=(width, hidden),
    )  # fmt: skip
    weights["embed"] = ops.weight((vocabulary, width), BF16)
    weights["gain"] = ops.weight((width,), BF16)
    return weights


def llama(
    ops: Ops, weights: Arrays, tokens: Array, depth: int, attend: Callable[..., Array]
) -> Array:
    x = weights["embed"][tokens]
    heads = x.shape[-1] // HEAD_WIDTH
    for i in range(depth):
        h = ops.rms_norm(x, weights[f"{i}_gain1"])
        q, k, v = [split_heads(ops, h @ weights[f"{i}_{name}"].T, heads) for name in "qkv"]
        x = x + merge_heads(ops, attend(i, q, k, v)) @ weights[f"{i}_o"].T
        h = ops.rms_norm(x, weights[f"{i}_gain2"])
        h = ops.silu(h @ weights[f"{i}_gate"].T) * (h @ weights[f"{i}_up"].T)
        x = x + h @ weights[f"{i}_down"].T
    return ops.rms_norm(x, weights["gain"]) @ weights["embed"].T


def train_llama(ops: Ops, big: bool) -> Setup:
    batch, length, width, vocabulary, depth = (
        (4, 2048, 1024, 32000, 6) if big else (2, 64, 64, 2048, 2)
    )

    def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
        return ops.attention(ops.rope(q, 0), ops.rope(k, 0), v, True)

    def loss(weights: Arrays, data: Arrays) -> Array:
        logits = llama(ops, weights, data["tokens"], depth, attend)
        return ops.cross_entropy(ops.cast(logits, F32), data["targets"])

    data = token_batch(ops, vocabulary, (batch, length))
    return *ops.trainer(loss, llama_weights(ops, depth, width, vocabulary)), data


def decode(ops: Ops, big: bool) -> Setup:
    """One token, with a cache of fixed size and the position in an array."""
    width, vocabulary, depth, room = (1024, 32000, 16, 512) if big else (64, 2048, 4, 64)

    def step(state: State, weights: Arrays) -> State:
        at, caches = state["at"], {}

        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            keys = caches[f"k{layer}"] = ops.store(state[f"k{layer}"], ops.rope(k, at), at)
            values = caches[f"v{layer}"] = ops.store(state[f"v{layer}"], v, at)
            return ops.attention(ops.rope(q, at), keys, values, (ops.arange(room) <= at)[None])

        logits = llama(ops, weights, state["token"], depth, attend)
        return caches | {
            "at": (at + 1) % room,
            "token": ops.cast(ops.argmax(logits, -1), "int32"),
            "out": logits,
        }

    shape = (1, width // HEAD_WIDTH, room, HEAD_WIDTH)
    state = {f"{kind}{i}": ops.weight(shape, BF16) for kind in "kv" for i in range(depth)}
    state |= {"at": ops.indices(room, (1,)), "token": ops.indices(vocabulary, (1, 1))}
    return step, state, llama_weights(ops, depth, width, vocabulary)


def train_resnet(ops: Ops, big: bool) -> Setup:
    batch, side, width, depth = (128, 112, 64, 4) if big else (2, 32, 8, 2)
    weights = layers(
        ops, depth, BF16,
        conv1=(width, 3, 3, width), conv2=(width, 3, 3, width),
        gain1=(width,), bias1=(width,), gain2=(width,), bias2=(width,),
    )  # fmt: skip
    weights["stem"] = ops.weight((width, 3, 3, 8), BF16)
    weights["head"] = ops.weight((1000, width), BF16)

    def loss(weights: Arrays, data: Arrays) -> Array:
        def conv_and_norm(x: Array, layer: int, half: int) -> Array:
            x = ops.conv(x, weights[f"{layer}_conv{half}"])
            return ops.batch_norm(x, weights[f"{layer}_gain{half}"], weights[f"{layer}_bias{half}"])

        x = ops.max_pool(ops.relu(ops.conv(data["images"], weights["stem"])))
        for i in range(depth):
            h = ops.relu(conv_and_norm(x, i, 1))
            x = ops.relu(x + conv_and_norm(h, i, 2))
        logits = ops.mean(x, (1, 2)) @ weights["head"].T
        return ops.cross_entropy(ops.cast(logits, F32), data["labels"])

    data = {
        "images": ops.normal((batch, side, side, 8), BF16),
        "labels": ops.indices(1000, (batch,)),
    }
    return *ops.trainer(loss, weights), data


def train_adapters(ops: Ops, big: bool) -> Setup:
    """Many small tensors, as in LoRA: the launches of the optimizer are the cost."""
    width, depth = (1024, 64) if big else (64, 16)

    def loss(weights: Arrays, data: Arrays) -> Array:
        x = data["x"]
        for i in range(depth):
            x = x + 0.1 * (x @ weights[f"{i}_down"]) @ weights[f"{i}_up"]
        return ops.mean(ops.square(x), (0, 1))

    weights = layers(ops, depth, F32, down=(width, 8), up=(8, width))
    return *ops.trainer(loss, weights), {"x": ops.normal((256, width), F32)}


def distill(ops: Ops, big: bool) -> Setup:
    """The gradient of a distillation loss by the student's logits."""
    shape = (8192, 32000) if big else (256, 8000)

    def loss(student: Array, fixed: Arrays) -> Array:
        student = ops.cast(student, F32)
        teacher = ops.log_softmax(ops.cast(fixed["teacher"], F32) / 2)
        gap = ops.sum(ops.exp(teacher) * (teacher - ops.log_softmax(student / 2)), -1)
        return (ops.mean(gap, 0) + ops.cross_entropy(student, fixed["targets"])) * shape[0]

    fixed = {
        "student": ops.normal(shape, BF16),
        "teacher": ops.normal(shape, BF16),
        "targets": ops.indices(shape[1], shape[:1]),
    }
    return stateless(lambda fixed: ops.grad(loss)(fixed["student"], fixed), fixed)


def swin(ops: Ops, big: bool) -> Setup:
    """Attention in shifted windows of 7 x 7."""
    batch, side, width, depth = (64, 56, 96, 2) if big else (1, 28, 32, 2)
    heads, across = width // 32, side // 7
    windows, swap_middle = across * across, (0, 1, 3, 2, 4, 5)

    def blocks(fixed: Arrays) -> Array:
        x = fixed["x"]
        for i in range(depth):
            gain, bias = fixed[f"{i}_gain"], fixed[f"{i}_bias"]
            h = ops.roll(ops.layer_norm(x, gain, bias), (-3, -3), (1, 2))
            h = ops.permute(h.reshape(batch, across, 7, across, 7, width), swap_middle)
            h = h.reshape(-1, 49, width)
            q, k, v = split_qkv(ops, h @ fixed[f"{i}_qkv"].T, heads)
            scores = (q * 32**-0.5) @ ops.permute(k, (0, 1, 3, 2))
            scores = scores + ops.permute(fixed[f"{i}_table"][fixed["offsets"]], (2, 0, 1))
            scores = scores.reshape(batch, windows, heads, 49, 49) + fixed["mask"]
            scores = scores.reshape(-1, heads, 49, 49)
            h = merge_heads(ops, ops.softmax(scores, -1) @ v) @ fixed[f"{i}_o"].T
            h = ops.permute(h.reshape(batch, across, across, 7, 7, width), swap_middle)
            h = h.reshape(x.shape)
            x = x + ops.roll(h, (3, 3), (1, 2))
            h = ops.gelu(ops.layer_norm(x, gain, bias) @ fixed[f"{i}_up"].T)
            x = x + h @ fixed[f"{i}_down"].T
        return x

    shapes = {"gain": (width,), "bias": (width,), **transformer_shapes(width)}
    fixed = layers(ops, depth, BF16, **shapes, table=(169, heads)) | {
        "x": ops.normal((batch, side, side, width), BF16),
        "offsets": ops.indices(169, (49, 49)),
        "mask": ops.normal((windows, 1, 49, 49), BF16),
    }
    return stateless(blocks, fixed)


def vae_decoder(ops: Ops, big: bool) -> Setup:
    side, width, depth = (128, 128, 3) if big else (8, 32, 2)

    def blocks(fixed: Arrays) -> Array:
        x = fixed["x"]
        for i in range(depth):
            gain, bias, conv = fixed[f"{i}_gain"], fixed[f"{i}_bias"], fixed[f"{i}_conv"]
            h = ops.conv(ops.silu(ops.group_norm(x, 32, gain, bias)), conv) + bias
            h = ops.conv(ops.silu(ops.group_norm(h, 32, gain, bias)), conv) + bias
            x = ops.upsample(x + h)
        return x

    fixed = layers(ops, depth, BF16, gain=(width,), bias=(width,), conv=(width, 3, 3, width))
    return stateless(blocks, fixed | {"x": ops.normal((2, side, side, width), BF16)})


def diffusion_transformer(ops: Ops, big: bool) -> Setup:
    batch, length, width, depth = (8, 1024, 1152, 4) if big else (1, 128, 64, 2)

    def rotate(x: Array, fixed: Arrays) -> Array:
        pairs = ops.cast(ops.rms_norm(x, fixed["gain"]), F32).reshape(*x.shape[:-1], -1, 2)
        even, odd, cos, sin = pairs[..., 0], pairs[..., 1], fixed["cos"], fixed["sin"]
        rotated = ops.stack([even * cos - odd * sin, even * sin + odd * cos], -1)
        return ops.cast(rotated.reshape(x.shape), BF16)

    def blocks(fixed: Arrays) -> Array:
        x = fixed["x"]
        for i in range(depth):
            modulation = ops.silu(fixed["time"]) @ fixed[f"{i}_modulation"].T
            shift1, scale1, gate1, shift2, scale2, gate2 = ops.chunk(modulation, 6)
            h = ops.layer_norm(x, None, None) * (1 + scale1) + shift1
            q, k, v = split_qkv(ops, h @ fixed[f"{i}_qkv"].T, width // HEAD_WIDTH)
            h = merge_heads(ops, ops.attention(rotate(q, fixed), rotate(k, fixed), v, None))
            x = x + gate1 * (h @ fixed[f"{i}_o"].T)
            h = ops.layer_norm(x, None, None) * (1 + scale2) + shift2
            x = x + gate2 * (ops.gelu(h @ fixed[f"{i}_up"].T) @ fixed[f"{i}_down"].T)
        return x

    fixed = layers(ops, depth, BF16, modulation=(6 * width, width), **transformer_shapes(width)) | {
        "x": ops.normal((batch, length, width), BF16),
        "time": ops.normal((batch, 1, width), BF16),
        "gain": ops.weight((HEAD_WIDTH,), BF16),
        "cos": ops.normal((length, HEAD_WIDTH // 2), F32) * 0.5,
        "sin": ops.normal((length, HEAD_WIDTH // 2), F32) * 0.5,
    }
    return stateless(blocks, fixed)


def state_space(ops: Ops, big: bool) -> Setup:
    """The part of a Mamba-2 layer inside each chunk, with the names of its paper."""
    chunks, heads, length = (32, 24, 256) if big else (2, 4, 64)

    def block(fixed: Arrays) -> Array:
        total = ops.cumsum(-ops.softplus(fixed["dt"]) * 0.1, -1)
        below = ops.arange(length)[:, None] >= ops.arange(length)
        decay = ops.exp(ops.where(below, total[..., :, None] - total[..., None, :], -float("inf")))
        scores = fixed["c"] @ ops.permute(fixed["b"], (0, 1, 3, 2))
        y = ops.cast(decay * scores, BF16) @ fixed["x"]
        return merge_heads(ops, y + fixed["x"]) * ops.silu(fixed["z"])

    fixed = {
        "dt": ops.normal((chunks, heads, length), F32),
        "x": ops.normal((chunks, heads, length, HEAD_WIDTH), BF16),
        "b": ops.weight((chunks, 1, length, 128), BF16),
        "c": ops.normal((chunks, 1, length, 128), BF16),
        "z": ops.normal((chunks, length, heads * HEAD_WIDTH), BF16),
    }
    return stateless(block, fixed)


def log_mel(ops: Ops, big: bool) -> Setup:
    clips, bands = (64, 128) if big else (1, 8)

    def features(fixed: Arrays) -> Array:
        power = ops.square(
            ops.abs(ops.rfft(ops.frames(fixed["audio"], 400, 160) * fixed["window"]))
        )
        mel = ops.log10(ops.at_least(power @ fixed["filters"], 1e-10))
        return (ops.maximum(mel, ops.max(mel, (1, 2), keepdims=True) - 8) + 4) / 4

    fixed = {
        "audio": ops.normal((clips, 480000), F32),
        "window": ops.normal((400,), F32),
        "filters": ops.abs(ops.normal((201, bands), F32)),
    }
    return stateless(features, fixed)


def message_passing(ops: Ops, big: bool) -> Setup:
    nodes, edges, width = (200_000, 2_000_000, 64) if big else (5000, 50_000, 32)

    def layer(fixed: Arrays) -> Array:
        x, source, target = fixed["x"], fixed["source"], fixed["target"]
        weight = ops.sigmoid(ops.sum(x[source] * x[target], -1, keepdims=True))
        return ops.relu(x + ops.add_at(ops.zeros_like(x), target, weight * x[source]))

    fixed = {
        "x": ops.normal((nodes, width), F32) * 0.2,
        "source": ops.indices(nodes, (edges,)),
        "target": ops.indices(nodes, (edges,)),
    }
    return stateless(layer, fixed)


def warp(ops: Ops, big: bool) -> Setup:
    """Bilinear sampling along an optical flow."""
    batch, side, width = (8, 512, 32) if big else (1, 256, 16)

    def sample(fixed: Arrays) -> Array:
        y = ops.clip(ops.arange(side)[:, None] + fixed["flow"][..., 0], 0, side - 1.01)
        x = ops.clip(ops.arange(side) + fixed["flow"][..., 1], 0, side - 1.01)
        b, i, j = ops.arange(batch)[:, None, None], ops.cast(y, "int32"), ops.cast(x, "int32")
        dy, dx, image = (y - i)[..., None], (x - j)[..., None], fixed["image"]
        upper = (image[b, i, j] * (1 - dx) + image[b, i, j + 1] * dx) * (1 - dy)
        return upper + (image[b, i + 1, j] * (1 - dx) + image[b, i + 1, j + 1] * dx) * dy

    fixed = {
        "image": ops.normal((batch, side, side, width), F32),
        "flow": ops.normal((batch, side, side, 2), F32) * 3,
    }
    return stateless(sample, fixed)


def wave(ops: Ops, big: bool) -> Setup:
    shape = (384, 384, 384) if big else (128, 128, 128)

    def step(state: State, fixed: Arrays) -> State:
        u, v = state["u"], state["v"]
        around = sum(ops.roll(u, by, axis) for axis in range(3) for by in (-1, 1))
        v = v + fixed["speed"] * (around - 6 * u)
        return {"u": u + 0.1 * v, "v": v, "out": ops.mean(v * v, (0, 1, 2))}

    state = {"u": ops.normal(shape, F32), "v": ops.normal(shape, F32)}
    return step, state, {"speed": ops.sigmoid(ops.normal(shape, F32)) * 0.1}


def schroedinger(ops: Ops, big: bool) -> Setup:
    """One split step of a nonlinear wave, in complex64."""
    shape = (4096, 4096) if big else (512, 512)

    def step(state: State, fixed: Arrays) -> State:
        psi = state["psi"]
        psi = psi * ops.exp(-0.01j * (fixed["potential"] + ops.square(ops.abs(psi))))
        psi = ops.ifft2(ops.fft2(psi) * ops.exp(-0.01j * fixed["momentum"]))
        return {"psi": psi, "out": ops.mean(ops.square(ops.abs(psi)), (0, 1))}

    state = {"psi": ops.normal(shape, F32) + 1j * ops.normal(shape, F32)}
    return step, state, {"potential": ops.normal(shape, F32), "momentum": ops.normal(shape, F32)}


def monte_carlo(ops: Ops, big: bool) -> Setup:
    """An option on the mean of a random path."""
    paths = 400_000 if big else 10_000

    def price(fixed: Arrays) -> Array:
        path = fixed["start"] * ops.exp(ops.cumsum(0.0002 + 0.01 * ops.noise((paths, 252)), 1))
        return ops.mean(ops.relu(ops.mean(path, 1) - fixed["start"]), 0)

    return stateless(price, {"start": ops.abs(ops.normal((1,), F32)) + 100})


PROGRAMS = [
    train_gpt, train_llama, train_resnet, train_adapters, distill, decode, swin, vae_decoder,
    diffusion_transformer, state_space, log_mel, message_passing, warp, wave, schroedinger,
    monte_carlo,
]  # fmt: skip
