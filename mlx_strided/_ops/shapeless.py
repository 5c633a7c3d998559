"""Reductions for a shapeless trace, where MLX's own would keep the first call's shape."""

from typing import SupportsIndex

import mlx.core as mx

from .._call import Axes, Stream, on_stream
from .._ext import extremum_like, in_shapeless_trace


def _listed(axis: Axes, rank: int) -> list[int]:
    axes = range(rank) if axis is None else [int(axis)] if isinstance(axis, SupportsIndex) else axis
    return sorted(each % rank for each in axes)


def beside(x: mx.array, other: mx.array) -> mx.array:
    """`x`, to be broadcast with `other`. MLX's fused kernels would turn an extent of 0 into 1."""
    return mx.contiguous(mx.broadcast_arrays(mx.contiguous(x), other)[0])


def extremum(a: mx.array, axis: Axes, keepdims: bool, is_maximum: bool) -> mx.array:
    """Over an empty axis, it is the dtype's lowest or highest value."""
    total = mx.sum(a, axis, keepdims=True)
    axes = _listed(axis, a.ndim)
    result = extremum_like(total, is_maximum) if axes else a
    return result if keepdims else result.squeeze(axes)


def logsumexp(a: mx.array, axis: Axes, keepdims: bool, *, stream: Stream) -> mx.array:
    stock = mx.logsumexp(a, axis, keepdims, stream=stream)
    if not in_shapeless_trace() or _listed(axis, a.ndim) == [a.ndim - 1]:
        return stock
    with on_stream(stream):
        peak = mx.stop_gradient(extremum(a, axis, True, is_maximum=True))
        total = mx.log(mx.exp(a - beside(peak, a)).sum(axis, keepdims=True)) + peak
        result = mx.where(mx.isinf(peak), peak, total)
        return result if keepdims else result.squeeze(_listed(axis, a.ndim))


def softmax(a: mx.array, axis: Axes, *, precise: bool, stream: Stream) -> mx.array:
    stock = mx.softmax(a, axis, precise=precise, stream=stream)
    if not in_shapeless_trace():
        return stock
    # If the last axis comes last, MLX drops the others that have one item.
    return mx.softmax(a, _listed(axis, a.ndim)[::-1], precise=precise, stream=stream)
