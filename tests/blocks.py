"""Pieces of real models in plain MLX, each with the shapes of its arguments for a batch `n`."""

import mlx.core as mx


def rope_halves(x, cos, sin):
    x = x.transpose(0, 2, 1, 3)
    return x * cos + mx.concatenate([-x[..., 32:], x[..., :32]], -1) * sin


def rope_pairs(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    return mx.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)


def snake(x, alpha):
    x = x.transpose(0, 2, 1)
    return x + mx.square(mx.sin(alpha * x)) / (alpha * alpha + 1)


def expert_combine(y, weights):
    return (y * weights[..., None]).sum(-2)


def channel_norm(x, gain):
    return x * mx.rsqrt(mx.mean(x * x, 1, keepdims=True) + 1e-6) * gain


def softmax_over_channels(x):
    return mx.softmax(x * 0.5, 1)


def merge_heads_add(x, skip):
    return x.transpose(0, 2, 1, 3).reshape(skip.shape) + skip


def normalize_image(x):
    return (x / 255 - 0.5).transpose(0, 3, 1, 2)


def gated_halves(x):
    gate, up = mx.split(x, 2, -1)
    return gate * mx.sigmoid(gate) * up


def squared_distance(a, b):
    return mx.square(a - b.T).sum(1)


SHAPES = {
    rope_halves: lambda n: [(n, 40, 4, 64), (40, 64), (40, 64)],
    rope_pairs: lambda n: [(n, 4, 40, 64), (40, 32), (40, 32)],
    snake: lambda n: [(n, 150, 68), (68, 1)],
    expert_combine: lambda n: [(10 * n, 8, 130), (10 * n, 8)],
    channel_norm: lambda n: [(n, 24, 20, 21), (24, 1, 1)],
    softmax_over_channels: lambda n: [(n, 21, 20, 25)],
    merge_heads_add: lambda n: [(n, 4, 40, 64), (n, 40, 256)],
    normalize_image: lambda n: [(n, 50, 68, 3)],
    gated_halves: lambda n: [(40 * n, 260)],
    squared_distance: lambda n: [(70 * n, 150), (150, 70 * n)],
}
