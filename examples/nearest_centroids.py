"""The assignment step of k-means, with no array of distances."""

import mlx.core as mx
from compare import SCALE, compare

import mlx_strided as ms

# The nearest centroid c to a point p has the largest p.c - |c|^2 / 2.


def with_distances(points: mx.array, centroids: mx.array) -> mx.array:
    return mx.argmax(points @ centroids.T - mx.square(centroids).sum(axis=-1) / 2, axis=-1)


def without_distances(points: mx.array, centroids: mx.array) -> mx.array:
    bias = -mx.square(centroids).sum(axis=-1) / 2
    return ms.matmul_reduce(points, centroids.T, "argmax", axis=-1, bias=bias)


points, centroids = mx.random.normal((16_384 * SCALE, 16)), mx.random.normal((1024, 16))

compare(with_distances, without_distances, points, centroids)
