"""The gradient of a cross-entropy loss over a large vocabulary, with no array of logits."""

import mlx.core as mx
from compare import SCALE, compare
from mlx import nn

import mlx_strided as ms


def with_logits(hidden: mx.array, embedding: mx.array, targets: mx.array) -> mx.array:
    return nn.losses.cross_entropy(hidden @ embedding.T, targets).mean()


def without_logits(hidden: mx.array, embedding: mx.array, targets: mx.array) -> mx.array:
    normalizer = ms.matmul_reduce(hidden, embedding.T, "logsumexp", axis=-1)
    return (normalizer - (hidden * embedding[targets]).sum(axis=-1)).mean()


hidden, embedding = mx.random.normal((256 * SCALE, 32)), mx.random.normal((50_257, 32)) * 0.1
targets = mx.random.randint(0, len(embedding), (len(hidden),))

compare(mx.grad(with_logits), mx.grad(without_logits), hidden, embedding, targets)
