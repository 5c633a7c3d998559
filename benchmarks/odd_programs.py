"""More whole steps, in MLX's own idioms and at awkward sizes: `steps.py --suite odd_programs`.

They have the form of programs.py, but no PyTorch twin.
"""

from __future__ import annotations

from collections.abc import Callable

import mlx.core as mx
from mlx import nn, optimizers
from programs import Arrays, Setup, State, stateless
from workloads import BF16, F32, Array, Ops


def trained(
    model: nn.Module, optimizer: optimizers.Optimizer, loss: Callable[[Arrays], Array], data: Arrays
) -> Setup:
    """steps.py compares weights that start at 0, so the optimizer must not magnify rounding."""
    optimizer.init(model.trainable_parameters())

    def step(state: State, data: Arrays) -> State:
        model.update(state["weights"])
        optimizer.state = state["optimizer"]
        value, gradients = nn.value_and_grad(model, loss)(data)
        weights = optimizer.apply_gradients(gradients, state["weights"])
        moments, optimizer.state = optimizer.state, {}
        return {"weights": weights, "optimizer": moments, "out": value}

    return step, {"weights": model.trainable_parameters(), "optimizer": optimizer.state}, data


def train_encoder(ops: Ops, big: bool) -> Setup:
    """`nn.TransformerEncoder` in float32, with dropout and label smoothing."""
    batch, length, width, classes = (37, 197, 384, 1001) if big else (2, 37, 48, 101)
    model = nn.Sequential(
        nn.TransformerEncoder(3, width, 6, dropout=0.1), nn.Linear(width, classes)
    )
    encoder, head = model.layers

    def loss(data: Arrays) -> Array:
        logits = head(encoder(data["x"], None))
        return nn.losses.cross_entropy(logits, data["labels"], label_smoothing=0.1).mean()

    data = {
        "x": ops.normal((batch, length, width), F32),
        "labels": ops.indices(classes, (batch, length)),
    }
    return trained(model, optimizers.SGD(1e-3, 0.9, 1e-2, nesterov=True), loss, data)


def train_contrastive(ops: Ops, big: bool) -> Setup:
    """Two towers, and a loss along both axes of their scores."""
    batch, width = (6001, 250) if big else (301, 50)
    model = nn.Sequential(nn.Linear(width, width), nn.Linear(width, width))

    def loss(data: Arrays) -> Array:
        a, b = (tower(data[name]) for tower, name in zip(model.layers, "ab", strict=True))
        a, b = (each / mx.linalg.norm(each, axis=-1, keepdims=True) for each in (a, b))
        scores = a @ b.T * 14.3
        return (mx.logsumexp(scores, 0) + mx.logsumexp(scores, 1) - 2 * mx.diag(scores)).mean()

    data = {name: ops.normal((batch, width), F32) for name in "ab"}
    return trained(model, optimizers.SGD(1e-3, momentum=0.9), loss, data)


def train_segmenter(ops: Ops, big: bool) -> Setup:
    """Instance norms, average pooling, bilinear upsampling and a Dice loss."""
    batch, side, width = (6, 250, 24) if big else (1, 30, 6)
    model = nn.Sequential(
        nn.Conv2d(4, width, 3, padding=1, bias=False), nn.InstanceNorm(width, affine=True),
        nn.LeakyReLU(), nn.AvgPool2d(2), nn.Conv2d(width, width, 3, padding=1, bias=False),
        nn.GroupNorm(3, width), nn.Mish(), nn.Upsample(2, "linear"), nn.Linear(width, 5),
    )  # fmt: skip

    def loss(data: Arrays) -> Array:
        chances = mx.softmax(model(data["images"]), -1)
        wanted = data["labels"][..., None] == mx.arange(5)
        return 1 - (2 * (chances * wanted).sum((1, 2)) / (chances + wanted).sum((1, 2))).mean()

    data = {
        "images": ops.normal((batch, side, side, 4), F32),
        "labels": ops.indices(5, (batch, side, side)),
    }
    return trained(model, optimizers.SGD(1e-2), loss, data)


def sample_tokens(ops: Ops, big: bool) -> Setup:
    """A repetition penalty, min-p and top-p filters, and a draw."""
    batch, vocabulary = (48, 151_665) if big else (3, 15_001)

    def sample(p: Arrays) -> Array:
        logits = p["logits"].astype(mx.float32) / 0.7
        seen = mx.take_along_axis(logits, p["seen"], -1)
        logits = mx.put_along_axis(
            logits, p["seen"], mx.where(seen < 0, seen * 1.2, seen / 1.2), -1
        )
        scores = logits - mx.logsumexp(logits, -1, keepdims=True)
        scores = mx.where(scores < scores.max(-1, keepdims=True) - 6, -mx.inf, scores)
        scores = mx.where(mx.cumsum(mx.exp(scores), -1) < 0.95, scores, -mx.inf)
        return mx.take_along_axis(logits, mx.random.categorical(scores)[:, None], -1)

    seen = mx.broadcast_to(mx.arange(0, 1400, 7), (batch, 200))
    return stateless(sample, {"logits": ops.normal((batch, vocabulary), BF16), "seen": seen})


def route_experts(ops: Ops, big: bool) -> Setup:
    """Top-2 routing with a capacity, one batched product, and a weighted combine."""
    tokens, width, experts = (15_000, 1000, 24) if big else (500, 40, 6)
    room = tokens * 5 // (2 * experts)

    def layer(p: Arrays) -> Array:
        chances = mx.softmax(p["gates"], -1)
        first = chances.argmax(-1)
        second = mx.where(mx.arange(experts) == first[:, None], 0, chances).argmax(-1)
        chosen = mx.stack([first, second], -1)
        ranks = mx.cumsum(chosen.reshape(-1, 1) == mx.arange(experts), 0) - 1
        places = mx.take_along_axis(ranks, chosen.reshape(-1, 1), -1).reshape(tokens, 2)
        places = mx.minimum(places, room - 1)
        sent = (
            mx.zeros((experts, room, width), p["x"].dtype).at[chosen, places].add(p["x"][:, None])
        )
        back = nn.gelu_approx(sent @ p["experts"])[chosen, places]
        weights = mx.take_along_axis(chances, chosen, -1).astype(back.dtype)
        return p["x"] + (back * weights[..., None]).sum(1)

    return stateless(layer, {
        "x": ops.normal((tokens, width), BF16), "gates": ops.normal((tokens, experts), F32),
        "experts": ops.normal((experts, width, width), BF16) / width**0.5,
    })  # fmt: skip


def vocoder(ops: Ops, big: bool) -> Setup:
    """Snake activations, and an inverse STFT from magnitudes and phases."""
    clips, count, size = (24, 1501, 1024) if big else (1, 201, 256)
    hop = size // 4

    def synthesize(p: Arrays) -> Array:
        x = p["x"] + mx.square(mx.sin(p["alpha"] * p["x"])) / (p["alpha"] + 1e-9)
        size_of, phase = mx.split(x, 2, -1)
        spectrum = mx.minimum(mx.exp(size_of), 100) * (mx.cos(phase) + 1j * mx.sin(phase))
        frames = (mx.fft.irfft(spectrum) * p["window"]).reshape(clips, count, 4, hop)
        return mx.tanh(sum(mx.pad(frames[:, :, i], [(0, 0), (i, 3 - i), (0, 0)]) for i in range(4)))

    return stateless(synthesize, {
        "x": ops.normal((clips, count, size + 2), F32), "window": ops.normal((size,), F32),
        "alpha": mx.abs(ops.normal((size + 2,), F32)) + 0.5,
    })  # fmt: skip


def n_body(ops: Ops, big: bool) -> Setup:
    bodies = 7001 if big else 701

    def step(state: State, p: Arrays) -> State:
        gaps = state["x"][None] - state["x"][:, None]
        pulls = p["mass"] * mx.rsqrt(mx.square(gaps).sum(-1) + 0.1) ** 3
        speed = state["v"] + 1e-3 * (gaps * pulls[..., None]).sum(1)
        return {"x": state["x"] + 1e-3 * speed, "v": speed}

    state = {name: ops.normal((bodies, 3), F32) for name in "xv"}
    return step, state, {"mass": mx.abs(ops.normal((bodies,), F32))}


def lattice_fluid(ops: Ops, big: bool) -> Setup:
    """A lattice Boltzmann step, with nine directions in the last axis."""
    shape = (2001, 1501) if big else (201, 151)
    moves = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]

    def step(state: State, p: Arrays) -> State:
        f = state["f"]
        density = f.sum(-1, keepdims=True)
        u, v = ((f * p[name]).sum(-1, keepdims=True) / density for name in "ij")
        along = 3 * (u * p["i"] + v * p["j"])
        rest = density * p["weights"] * (1 + along + along**2 / 2 - 1.5 * (u * u + v * v))
        f = f + (rest - f) / 0.6
        return {"f": mx.stack([mx.roll(f[..., k], by, (0, 1)) for k, by in enumerate(moves)], -1)}

    i, j = mx.array(moves, mx.float32).T
    fixed = {"i": i, "j": j, "weights": 4 / 9 / 4 ** (i * i + j * j)}
    return step, {"f": 1 + ops.normal((*shape, 9), F32) / 100}, fixed


def render_rays(ops: Ops, big: bool) -> Setup:
    """Fourier features, a small network and alpha compositing, with the gradient."""
    rays, samples = (8001, 97) if big else (101, 33)

    def loss(weights: Array, p: Arrays) -> Array:
        points = (
            p["origin"][:, None] + mx.linspace(2, 6, samples)[:, None] * p["direction"][:, None]
        )
        angles = (points[..., None] * 2.0 ** mx.arange(5)).flatten(-2)
        raw = mx.concatenate([points, mx.sin(angles), mx.cos(angles)], -1) @ weights
        density = nn.softplus(raw[..., 3]) * 0.04
        shares = (1 - mx.exp(-density)) * mx.exp(-mx.cumsum(density, -1, inclusive=False))
        return mx.square((shares[..., None] * mx.sigmoid(raw[..., :3])).sum(1) - p["colour"]).sum()

    fixed = {name: ops.normal((rays, 3), F32) for name in ("origin", "direction", "colour")}
    return stateless(lambda p: mx.grad(loss)(p["w"], p), fixed | {"w": ops.weight((33, 4), F32)})


def augment_images(ops: Ops, big: bool) -> Setup:
    """Crops at random places, flips, colour jitter, mixup and normalization, from bytes."""
    batch, side, crop = (200, 255, 223) if big else (6, 75, 63)

    def augment(p: Arrays) -> Array:
        top, left = (mx.random.randint(0, side - crop, (batch, 1, 1)) for _ in range(2))
        flips = mx.random.bernoulli(0.5, (batch, 1, 1))
        columns = left + mx.where(flips, mx.arange(crop)[::-1], mx.arange(crop))
        x = (
            p["images"][mx.arange(batch)[:, None, None], top + mx.arange(crop)[:, None], columns]
            / 255
        )
        grey = x.mean(-1, keepdims=True)
        x = mx.clip(grey + (x - grey) * mx.random.uniform(0.6, 1.4, (batch, 1, 1, 1)), 0, 1)
        x = (0.8 * x + 0.2 * x[::-1] - mx.array([0.485, 0.456, 0.406])) / mx.array(
            [0.229, 0.224, 0.225]
        )
        return x.astype(mx.float16)

    return stateless(augment, {"images": ops.indices(256, (batch, side, side, 3)).astype(mx.uint8)})


PROGRAMS = [
    train_encoder, train_contrastive, train_segmenter, sample_tokens, route_experts, vocoder,
    n_body, lattice_fluid, render_rays, augment_images,
]  # fmt: skip
