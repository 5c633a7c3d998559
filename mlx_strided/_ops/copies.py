"""Ops that move elements without changing them, each with MLX's signature."""

from collections.abc import Sequence
from typing import Literal

import mlx.core as mx

from .._call import Axes, Operand, Order, Stream, call

__all__ = [
    "concat", "concatenate", "contiguous", "flatten", "pad", "repeat", "reshape", "roll", "stack",
    "tile",
]  # fmt: skip


def contiguous(a: mx.array, /, allow_col_major: bool = False, *, stream: Stream = None) -> mx.array:
    """The array in row-major order, or left column-major if that is allowed.

    A small slice of a large array is copied, so that the large one can be freed.
    """
    return call(mx.contiguous, "K" if allow_col_major else "C", a, allow_col_major, stream=stream)


def reshape(
    a: mx.array, /, shape: Sequence[int], *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """The same elements under another shape: a view where MLX's is one, else a copy.

    Unlike NumPy's, `order` is the result's layout in memory, and never changes a value.
    """
    return call(mx.reshape, order, a, shape, stream=stream)


def flatten(
    a: mx.array,
    /,
    start_axis: int = 0,
    end_axis: int = -1,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """Merges the axes from `start_axis` to `end_axis`, both included."""
    return call(mx.flatten, order, a, start_axis, end_axis, stream=stream)


def concatenate(
    arrays: Sequence[mx.array],
    /,
    axis: int | None = 0,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """Joins arrays along an axis that they have; with `axis=None`, flattens them first."""
    return call(mx.concatenate, order, arrays, axis, stream=stream)


def stack(
    arrays: Sequence[mx.array],
    /,
    axis: int | None = 0,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """Joins arrays of one shape along a new axis."""
    return call(mx.stack, order, arrays, axis, stream=stream)


def repeat(
    array: mx.array,
    /,
    repeats: int,
    axis: int | None = None,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """Repeats each element along `axis`; with `axis=None`, along the flattened array."""
    return call(mx.repeat, order, array, repeats, axis, stream=stream)


def tile(
    a: mx.array, reps: int | Sequence[int], /, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """Repeats the whole array, `reps` times along each axis."""
    return call(mx.tile, order, a, reps, stream=stream)


def pad(
    a: mx.array,
    /,
    pad_width: int | tuple[int] | tuple[int, int] | Sequence[tuple[int, int]],
    mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant",
    constant_values: Operand = 0,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """Adds `pad_width` elements before and after each axis, filled as `mode` says."""
    return call(mx.pad, order, a, pad_width, mode, constant_values, stream=stream)


def roll(
    a: mx.array,
    /,
    shift: int | Sequence[int],
    axis: Axes = None,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """Shifts elements along `axis`; those that leave one end come back at the other."""
    return call(mx.roll, order, a, shift, axis, stream=stream)


concat = concatenate
