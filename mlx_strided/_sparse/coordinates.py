"""Coordinates and flat indices as lazy uint64 columns. Extents are run-time scalars."""

import functools
import struct
from collections.abc import Sequence

import mlx.core as mx

from .._ext import enabled, multiply_high


def scalar(value: int) -> mx.array:
    # mx.array refuses a Python int of 2^63 or more.
    return mx.array(memoryview(struct.pack("Q", value)).cast("Q", []))  # type: ignore[arg-type]


def divide(n: mx.array, divisor: int, dtype: mx.Dtype = mx.uint64) -> tuple[mx.array, mx.array]:
    """The quotient, and the remainder in a `dtype` that holds it, exact for every n < 2^63.

    With b = ceil(log2(divisor)) and m = ceil(2^(63 + b) / divisor), m fits in 64 bits. It is less
    than 1 too large, so n * m / 2^(63 + b) is less than 1 / divisor too large: the floors agree.
    """
    if divisor <= 1:
        return n, n & scalar(0)
    if enabled():
        bits = (divisor - 1).bit_length()
        multiplier = mx.broadcast_to(scalar(-(-(2 ** (63 + bits)) // divisor)), n.shape)
        quotient = multiply_high(n, multiplier, n) >> scalar(bits - 1)
    else:  # MLX has no node for the high half of a product
        quotient = n // scalar(divisor)
    # The low bits of a difference need only the low bits of its terms, and those multiply faster.
    step = scalar(divisor) if dtype.size == 8 else mx.array(divisor, mx.uint32)
    return quotient, n.astype(step.dtype) - quotient.astype(step.dtype) * step


def _is_inside(column: mx.array, extent: int) -> mx.array:
    # Without its sign a negative coordinate is huge, so one comparison checks both ends.
    if column.dtype == mx.int32:
        return column.astype(mx.uint32) < mx.array(min(extent, 2**31), mx.uint32)
    return column.astype(mx.uint64) < scalar(extent)


def ravel(columns: Sequence[mx.array], shape: Sequence[int]) -> tuple[mx.array, mx.array]:
    """Row-major flat indices, and which entries lie inside `shape`. There is at least one axis."""
    flat = columns[0].astype(mx.uint64)
    for column, extent in zip(columns[1:], shape[1:], strict=True):
        flat = flat * scalar(extent) + column.astype(mx.uint64)
    return flat, functools.reduce(mx.logical_and, map(_is_inside, columns, shape))


def unravel(flat: mx.array, shape: Sequence[int], dtype: mx.Dtype) -> list[mx.array]:
    """The coordinates of row-major flat indices. There is at least one axis."""
    columns = []
    for extent in reversed(shape[1:]):
        flat, remainder = divide(flat, extent, dtype)
        columns.append(remainder)
    return [flat, *reversed(columns)]


def wrap(column: mx.array, extent: int) -> mx.array:
    """`column` modulo `extent`."""
    if column.dtype == mx.uint64:  # too large for `divide`, so its last bit is taken in afterwards
        _, remainder = divide(column >> 1, extent)
        remainder = (remainder << 1) | (column & 1)
        return mx.where(remainder < scalar(extent), remainder, remainder - scalar(extent))
    signed = column.astype(mx.int64)
    negative = signed < 0
    magnitude = mx.where(negative, ~signed, signed).astype(mx.uint64)
    _, remainder = divide(magnitude, extent)
    return mx.where(negative, scalar(max(extent - 1, 0)) - remainder, remainder)


def clip(column: mx.array, extent: int) -> mx.array:
    """`column` limited to the coordinates that `extent` has."""
    return mx.minimum(mx.maximum(column, 0).astype(mx.uint64), scalar(max(extent - 1, 0)))


def marked(columns: Sequence[mx.array], valid: mx.array, dtype: mx.Dtype) -> list[mx.array]:
    """The columns as `dtype`, with -1 in each entry that is not valid."""
    mark = valid.astype(dtype) - 1  # widens the flags once, where `where` would for each column
    return [column.astype(dtype) | mark for column in columns]
