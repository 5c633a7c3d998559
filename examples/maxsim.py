"""MaxSim scoring: each query token takes its best match among a document's tokens."""

import mlx.core as mx
from compare import SCALE, compare

import mlx_strided as ms


def with_similarities(query: mx.array, documents: mx.array) -> mx.array:
    return (query @ documents.swapaxes(1, 2)).max(axis=-1).sum(axis=-1)


def without_similarities(query: mx.array, documents: mx.array) -> mx.array:
    return ms.matmul_reduce(query, documents.swapaxes(1, 2), "max", axis=-1).sum(axis=-1)


query, documents = mx.random.normal((128, 32)), mx.random.normal((400 * SCALE, 180, 32))

compare(with_similarities, without_similarities, query, documents)
