"""Rotary position embedding: a transpose, two slices and a concatenation become one kernel."""

import mlx.core as mx
from compare import SCALE, compare

import mlx_strided as ms


def rope(x: mx.array, cos: mx.array, sin: mx.array) -> mx.array:
    x = x.transpose(0, 2, 1, 3)  # (batch, heads, positions, features)
    return x * cos + mx.concatenate([-x[..., 64:], x[..., :64]], axis=-1) * sin


x = mx.random.normal((SCALE, 1024, 16, 128)).astype(mx.bfloat16)
angles = mx.tile(mx.arange(1024)[:, None] * 10_000 ** (-mx.arange(64) / 64), 2)
cos, sin = mx.cos(angles).astype(x.dtype), mx.sin(angles).astype(x.dtype)

compare(rope, ms.fuse(rope), x, cos, sin)
print(ms.explain(ms.fuse(rope)(x, cos, sin)))
