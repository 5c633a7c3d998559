"""Programs for `check` that MLX and NumPy spell differently. `xp` is one of the two."""

import math
from typing import Any

import mlx.core as mx
import numpy as np


def _indices(xp: Any, length: int) -> Any:
    """Some are negative, and some are equal."""
    return (xp.arange(length) * 37) % (length - 2) - 3 + xp.arange(length) % 2


def gather_rows(xp: Any, x: Any) -> Any:
    return xp.maximum(x[_indices(xp, len(x))], x)


def sum_of_gathered_columns(xp: Any, x: Any) -> Any:
    return x[..., _indices(xp, x.shape[-1])].sum(2)


def scatter(op: str, xp: Any, x: Any) -> Any:
    rows = x.reshape(-1, x.shape[-1])
    at = _indices(xp, len(rows))
    if xp is mx:
        return getattr(rows.at[at], op)(rows[::-1])
    result = rows.copy()
    getattr(np, op).at(result, at, rows[::-1])
    return result


def assign_to_columns(xp: Any, x: Any) -> Any:
    result = x + 1
    result[..., xp.arange(40) * 3] = x[..., :40]
    return result


def assign_to_rows(xp: Any, x: Any) -> Any:
    result = x + 1
    result[xp.arange(20) * 3] = x[:20] * 2
    return result


def put_along_rows(xp: Any, x: Any) -> Any:
    at = (xp.arange(x.shape[1]) * 37 + xp.arange(len(x))[:, None]) % x.shape[1]
    if xp is mx:
        return mx.put_along_axis(x + 1, at, x * 2, 1)
    result = x + 1
    np.put_along_axis(result, at, x * 2, 1)
    return result


def add_to_columns(xp: Any, x: Any) -> Any:
    at = _indices(xp, x.shape[1])
    if xp is mx:
        return x.at[:, at].add(x[::-1])
    result = x.copy()
    np.add.at(result.T, at, x[::-1].T)
    return result


def stencil(xp: Any, u: Any) -> Any:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


def wrapped_stencil(xp: Any, u: Any) -> Any:
    return sum(xp.roll(u, by, axis) for axis in range(3) for by in (-1, 1))


def max_pool(xp: Any, x: Any) -> Any:
    if xp is np:
        return np.lib.stride_tricks.sliding_window_view(x, (3, 3), (0, 1)).max((3, 4))
    height, width, depth = x.shape
    strides = (width * depth, depth, width * depth, depth, 1)
    return mx.as_strided(x, (height - 2, width - 2, 3, 3, depth), strides).max((2, 3))


def reversed_scan(axis: int, xp: Any, x: Any) -> Any:
    if xp is mx:
        return mx.cumsum(x, axis, reverse=True, inclusive=False)
    return np.flip(np.cumsum(np.flip(x, axis), axis), axis) - x


def _noise(xp: Any, shape: tuple[int, ...]) -> Any:
    """The reference is MLX's own, since nothing lowers it there."""
    noise = mx.random.uniform(shape=shape, key=mx.random.key(1))
    return noise if xp is mx else np.array(noise, np.float64)


def noisy(xp: Any, x: Any) -> Any:
    return x + _noise(xp, x.shape)


def sums_of_noise(xp: Any, x: Any) -> Any:
    return _noise(xp, x.shape).sum(1)


def activations(xp: Any, x: Any) -> Any:
    if xp is mx:
        return mx.sigmoid(x) + mx.erf(x) / (x + 1)
    return 1 / (1 + np.exp(-x)) + np.vectorize(math.erf)(x) / (x + 1)


def layer_norm(xp: Any, x: Any) -> Any:
    """Moved away from 0, since errors are judged beside each value."""
    if xp is mx:
        return mx.fast.layer_norm(x, None, None, 1e-5) + 3
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) + 3
