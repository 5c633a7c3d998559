"""A mixture-of-experts layer's last step: the weighted outputs are summed without being stored."""

import mlx.core as mx
from compare import SCALE, compare

import mlx_strided as ms


def combine(outputs: mx.array, scores: mx.array) -> mx.array:
    return (outputs * scores[..., None]).sum(axis=-2)


outputs = mx.random.normal((512 * SCALE, 8, 1024)).astype(mx.bfloat16)  # tokens, experts, features
scores = mx.softmax(mx.random.normal(outputs.shape[:2]), axis=-1).astype(mx.bfloat16)

compare(combine, ms.fuse(combine), outputs, scores)
