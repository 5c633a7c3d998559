"""Reductions that mean more than MLX's: wide accumulators, and a starting value.

Each is a composition of MLX's ops, named after the reduction so that errors name it too.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, SupportsIndex, TypeAlias

import mlx.core as mx

from .._call import Axes, Operand, Stream
from .._ext import extremum_like, in_shapeless_trace

Op: TypeAlias = Callable[..., mx.array]

HALF_TYPES = (mx.float16, mx.bfloat16)
_WIDE_TYPES = (mx.float32, mx.float64, mx.complex64)


def widened(reduce: Op) -> Op:
    """`reduce` in float32, rounded once. MLX's own nodes wrap integers and round 1/n to a half."""

    @wraps(reduce)
    def build(a: mx.array, *args: Any, stream: Stream, **kwargs: Any) -> mx.array:
        if not isinstance(a, mx.array) or a.dtype in _WIDE_TYPES:
            return reduce(a, *args, stream=stream, **kwargs)
        result = reduce(a.astype(mx.float32, stream=stream), *args, stream=stream, **kwargs)
        return result.astype(a.dtype, stream=stream) if a.dtype in HALF_TYPES else result

    return build


def check_broadcasts(
    op: str, name: str, operand: Operand | None, target: str, shape: tuple[int, ...]
) -> None:
    given = tuple(getattr(operand, "shape", ()))
    trailing = zip(reversed(given), reversed(shape), strict=False)
    if len(given) > len(shape) or any(mine not in (1, theirs) for mine, theirs in trailing):
        raise ValueError(
            f"[{op}] {name} must broadcast to the {target}'s shape {shape}, got {given}."
        )


def total_from(reduce: Op, join: Op) -> Op:
    """A sum or product that starts from `initial`, in the dtype that `join` promotes to."""

    @wraps(reduce)
    def build(
        a: mx.array, axis: Axes, keepdims: bool, initial: Operand, stream: Stream
    ) -> mx.array:
        total = reduce(a, axis, keepdims, stream=stream)
        check_broadcasts(reduce.__name__, "initial", initial, "result", total.shape)
        result = join(total, initial, stream=stream)
        if result.dtype == total.dtype and result.dtype not in HALF_TYPES:
            return result
        # The total must not wrap or be rounded on its way to a wider accumulator. Real values stay
        # real, since MLX would compute a complex total.
        wide = mx.float32 if result.dtype in (*HALF_TYPES, mx.complex64) else result.dtype
        total = reduce(a.astype(wide, stream=stream), axis, keepdims, stream=stream)
        return join(total, initial, stream=stream).astype(result.dtype, stream=stream)

    return build


def _extremum_of_empty(
    a: mx.array, axis: Axes, keepdims: bool, is_maximum: bool, stream: Stream
) -> mx.array:
    """The node that MLX refuses to build, for the later calls of a shapeless trace."""
    every = range(a.ndim)
    axes = list(every if axis is None else [int(axis)] if isinstance(axis, SupportsIndex) else axis)
    result = extremum_like(mx.sum(a, axes, True, stream=stream), is_maximum) if axes else a
    return result if keepdims else result.squeeze(axes, stream=stream)


def extremum_from(reduce: Op, join: Op) -> Op:
    """A maximum or minimum that `initial` takes part in, so that it exists over no elements."""

    @wraps(reduce)
    def build(
        a: mx.array, axis: Axes, keepdims: bool, initial: Operand, stream: Stream
    ) -> mx.array:
        empty = isinstance(a, mx.array) and a.size == 0
        # Unlike `reduce`, a sum accepts an empty axis. It lends its shape to `initial`.
        extremum = (mx.sum if empty else reduce)(a, axis, keepdims, stream=stream)
        check_broadcasts(reduce.__name__, "initial", initial, "result", extremum.shape)
        if empty and in_shapeless_trace():
            extremum = _extremum_of_empty(a, axis, keepdims, reduce is mx.max, stream)
        elif empty:
            return mx.where(True, initial, extremum.astype(a.dtype, stream=stream), stream=stream)
        return join(extremum, initial, stream=stream)

    return build
