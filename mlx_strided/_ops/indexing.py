"""Ops that read or write at indices, each with MLX's signature.

A negative index counts from the end. Past that, a read takes the nearest item, and a write is
dropped.
"""

from collections.abc import Sequence

import mlx.core as mx

from .._call import Order, Stream, call

__all__ = ["put_along_axis", "slice_update", "take", "take_along_axis", "tril", "triu"]


def take(
    a: mx.array,
    /,
    indices: int | mx.array,
    axis: int | None = None,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The items at `indices` along `axis`; with `axis=None`, along the flattened array."""
    return call(mx.take, order, a, indices, axis, stream=stream)


def take_along_axis(
    a: mx.array,
    /,
    indices: mx.array,
    axis: int | None = -1,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """From each row along `axis`, the items at that row's own `indices`."""
    return call(mx.take_along_axis, order, a, indices, axis, stream=stream)


def put_along_axis(
    a: mx.array,
    /,
    indices: mx.array,
    values: mx.array,
    axis: int | None = None,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The array with `values` in each row along `axis`, at that row's own `indices`."""
    return call(mx.put_along_axis, order, a, indices, values, axis, stream=stream)


def slice_update(
    a: mx.array,
    update: mx.array,
    start_indices: mx.array,
    axes: Sequence[int],
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The array with `update` laid over it, from `start_indices` along `axes`."""
    return call(mx.slice_update, order, a, update, start_indices, axes, stream=stream)


def tril(x: mx.array, k: int = 0, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """Zeros above diagonal `k`."""
    return call(mx.tril, order, x, k, stream=stream)


def triu(x: mx.array, k: int = 0, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """Zeros below diagonal `k`."""
    return call(mx.triu, order, x, k, stream=stream)
