"""The `ops` that programs.py calls, in each library's own idiom. Images are NHWC for both."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace

import mlx.core as mx
from mlx import nn, optimizers
from programs import Arrays, Loss, State, Step
from workloads import Array, Shape

SAME_IN_BOTH = [
    "abs", "argmax", "clip", "cumsum", "exp", "log10", "maximum", "mean", "roll", "sigmoid",
    "softmax", "square", "stack", "sum", "where", "zeros_like",
]  # fmt: skip
ACTIVATIONS = ["gelu", "relu", "silu", "softplus"]


def scaled_weight(x: Array) -> Array:
    """Keeps the size of a layer's output near that of its input."""
    return x / math.sqrt(math.prod(x.shape[1:]))


def for_mlx() -> SimpleNamespace:
    def normal(shape: Shape, dtype: str) -> Array:
        return mx.random.normal(shape).astype(getattr(mx, dtype))

    def normalized(layer: nn.Module, x: Array, gain: Array, bias: Array) -> Array:
        layer.weight, layer.bias = gain, bias
        return layer(x)

    def batch_norm(x: Array, gain: Array, bias: Array) -> Array:
        return normalized(nn.BatchNorm(gain.size, track_running_stats=False), x, gain, bias)

    def group_norm(x: Array, groups: int, gain: Array, bias: Array) -> Array:
        return normalized(nn.GroupNorm(groups, gain.size, pytorch_compatible=True), x, gain, bias)

    def attention(q: Array, k: Array, v: Array, mask: Array | bool | None) -> Array:
        return mx.fast.scaled_dot_product_attention(
            q, k, v, scale=q.shape[-1] ** -0.5, mask="causal" if mask is True else mask
        )

    def rope(x: Array, offset: Array | int) -> Array:
        return mx.fast.rope(x, 64, traditional=False, base=10000.0, scale=1.0, offset=offset)

    def cross_entropy(logits: Array, targets: Array) -> Array:
        return nn.losses.cross_entropy(logits, targets, reduction="mean")

    def frames(x: Array, length: int, hop: int) -> Array:
        count = (x.shape[1] - length) // hop + 1
        return mx.as_strided(x, (len(x), count, length), (x.shape[1], hop, 1))

    def trainer(loss: Loss, weights: Arrays) -> tuple[Step, State]:
        optimizer = optimizers.AdamW(1e-4)
        optimizer.init(weights)

        def step(state: State, data: Arrays) -> State:
            value, gradients = mx.value_and_grad(loss)(state["weights"], data)
            optimizer.state = state["optimizer"]
            updated = optimizer.apply_gradients(
                optimizers.clip_grad_norm(gradients, 1.0)[0], state["weights"]
            )
            moments, optimizer.state = optimizer.state, {}
            return {"weights": updated, "optimizer": moments, "out": value}

        return step, {"weights": weights, "optimizer": optimizer.state}

    return SimpleNamespace(
        **{name: getattr(mx, name) for name in [*SAME_IN_BOTH, "arange", "grad", "max"]},
        **{name: getattr(nn, name) for name in [*ACTIVATIONS, "log_softmax"]},
        add_at=lambda x, at, values: x.at[at].add(values),
        at_least=mx.maximum,
        attention=attention,
        batch_norm=batch_norm,
        cast=lambda x, dtype: x.astype(getattr(mx, dtype)),
        chunk=lambda x, count: mx.split(x, count, -1),
        conv=lambda x, weight: mx.conv2d(x, weight, padding=1),
        cross_entropy=cross_entropy,
        dropout=lambda x, rate: nn.Dropout(rate)(x),
        fft2=mx.fft.fft2,
        frames=frames,
        group_norm=group_norm,
        ifft2=mx.fft.ifft2,
        indices=lambda end, shape: mx.random.randint(0, end, shape),
        layer_norm=lambda x, gain, bias: mx.fast.layer_norm(x, gain, bias, 1e-5),
        linear=lambda x, weight, bias: mx.addmm(bias, x, weight.T),
        max_pool=nn.MaxPool2d(3, 2, 1),
        noise=mx.random.normal,
        normal=normal,
        permute=mx.transpose,
        rfft=mx.fft.rfft,
        rms_norm=lambda x, gain: mx.fast.rms_norm(x, gain, 1e-5),
        rope=rope,
        store=lambda cache, x, at: mx.slice_update(cache, x, at, (2,)),
        trainer=trainer,
        upsample=nn.Upsample(2),
        weight=lambda shape, dtype: scaled_weight(normal(shape, dtype)),
    )


def for_torch(device: str, wrap: Callable[[Loss], Loss]) -> SimpleNamespace:
    """`wrap` is `torch.compile` or the identity. A training step applies it to its loss."""
    import torch
    from torch.nn import functional

    def normal(shape: Shape, dtype: str) -> Array:
        return torch.randn(shape, device=device).to(getattr(torch, dtype))

    def planar(op: Callable[..., Array], x: Array, *args: object, **options: object) -> Array:
        """Runs `op` on a channels-last view, which is how PyTorch's users keep images."""
        return op(x.permute(0, 3, 1, 2), *args, **options).permute(0, 2, 3, 1)

    def batch_norm(x: Array, gain: Array, bias: Array) -> Array:
        return planar(functional.batch_norm, x, None, None, gain, bias, True)

    def group_norm(x: Array, groups: int, gain: Array, bias: Array) -> Array:
        return planar(functional.group_norm, x, groups, gain, bias)

    def attention(q: Array, k: Array, v: Array, mask: Array | bool | None) -> Array:
        return functional.scaled_dot_product_attention(
            q, k, v, None if mask is True else mask, is_causal=mask is True
        )

    def rope(x: Array, offset: Array | int) -> Array:
        positions = (torch.arange(x.shape[2], device=device) + offset)[:, None]
        angles = positions * 10000.0 ** (-torch.arange(32, device=device) / 32)
        cos, sin, (a, b) = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def cross_entropy(logits: Array, targets: Array) -> Array:
        return functional.cross_entropy(logits.flatten(0, -2), targets.flatten().long())

    def trainer(loss: Loss, weights: Arrays) -> tuple[Step, State]:
        tensors = [weight.requires_grad_() for weight in weights.values()]
        optimizer, loss = torch.optim.AdamW(tensors, 1e-4, fused=True), wrap(loss)

        def step(state: State, data: Arrays) -> State:
            optimizer.zero_grad()
            loss(weights, data).backward()
            torch.nn.utils.clip_grad_norm_(tensors, 1.0)
            optimizer.step()
            return state

        step.is_wrapped = True
        return step, {}

    return SimpleNamespace(
        **{name: getattr(torch, name) for name in SAME_IN_BOTH},
        **{name: getattr(functional, name) for name in [*ACTIVATIONS, "dropout", "linear"]},
        add_at=lambda x, at, values: x.index_add(0, at, values),
        arange=lambda end: torch.arange(end, device=device),
        at_least=torch.clamp_min,
        attention=attention,
        batch_norm=batch_norm,
        cast=lambda x, dtype: x.to(getattr(torch, dtype)),
        chunk=lambda x, count: x.chunk(count, -1),
        conv=lambda x, weight: planar(functional.conv2d, x, weight.permute(0, 3, 1, 2), padding=1),
        cross_entropy=cross_entropy,
        fft2=torch.fft.fft2,
        frames=lambda x, length, hop: x.unfold(1, length, hop),
        grad=torch.func.grad,
        group_norm=group_norm,
        ifft2=torch.fft.ifft2,
        indices=lambda end, shape: torch.randint(0, end, shape, device=device, dtype=torch.int32),
        layer_norm=lambda x, gain, bias: functional.layer_norm(x, x.shape[-1:], gain, bias),
        log_softmax=lambda x: x.log_softmax(-1),
        max=torch.amax,
        max_pool=lambda x: planar(functional.max_pool2d, x, 3, 2, 1),
        noise=lambda shape: torch.randn(shape, device=device),
        normal=normal,
        permute=torch.permute,
        rfft=torch.fft.rfft,
        rms_norm=lambda x, gain: functional.rms_norm(x, gain.shape, gain, 1e-5),
        rope=rope,
        store=lambda cache, x, at: cache.index_copy_(2, at.long(), x),
        trainer=trainer,
        upsample=lambda x: planar(functional.interpolate, x, scale_factor=2),
        weight=lambda shape, dtype: scaled_weight(normal(shape, dtype)),
    )
