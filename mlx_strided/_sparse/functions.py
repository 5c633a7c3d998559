"""Sparse (COO) coordinates under another shape.

A lazy kernel cannot raise, so an entry that lies outside its shape becomes -1 throughout.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import mlx.core as mx

from .._call import Stream, call, on_stream
from .._ext import in_shapeless_trace
from . import coordinates

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["ravel_multi_index", "sparse_reshape", "unravel_index"]

Shape: TypeAlias = int | Sequence[int]
Indices: TypeAlias = "mx.array | ArrayLike"
Mode: TypeAlias = Literal["raise", "wrap", "clip"]

_MAX_SIZE = 2**63
_MODES = {"raise": lambda column, _: column, "wrap": coordinates.wrap, "clip": coordinates.clip}


def _extents(op: str, shape: Shape) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape))  # type: ignore[arg-type]
    except (TypeError, IndexError):  # not a sequence
        if hasattr(shape, "__index__") and not getattr(shape, "ndim", 0):
            return (operator.index(shape),)
        raise TypeError(f"[{op}] a shape must hold integers, got {shape!r}.") from None


def _checked_shape(op: str, shape: Shape) -> tuple[int, ...]:
    extents = _extents(op, shape)
    if any(extent < 0 for extent in extents):
        raise ValueError(f"[{op}] extents must not be negative, got {extents}.")
    if max((math.prod(extents), *extents)) > _MAX_SIZE:
        raise ValueError(f"[{op}] a shape may hold at most 2^63 elements, got {extents}.")
    return extents


def _checked_indices(op: str, indices: object) -> mx.array:
    if not isinstance(indices, mx.array):
        indices = _from_numpy(op, indices)
    if not mx.issubdtype(indices.dtype, mx.integer):
        raise ValueError(f"[{op}] indices must be integers, got {indices.dtype}.")
    return indices


def _from_numpy(op: str, indices: object) -> mx.array:
    import numpy as np  # late: it would double the time of our import

    try:
        values = np.asarray(indices)
    except ValueError:
        raise ValueError(f"[{op}] indices must form an array, got {indices!r:.80}.") from None
    if values.size == 0 and not isinstance(indices, np.ndarray):  # NumPy makes [] floats
        values = values.astype(np.int64)
    if values.dtype.kind not in "biufc":
        raise TypeError(f"[{op}] indices must be an array of integers, got {indices!r:.80}.")
    if values.dtype.kind not in "iu":
        raise ValueError(f"[{op}] indices must be integers, got {values.dtype}.")
    # MLX takes no negative stride, and no other byte order.
    return mx.array(np.asarray(values, values.dtype.newbyteorder("="), order="C"))


def _slowest_first(op: str, order: str) -> slice:
    if order not in ("C", "F"):
        raise ValueError(f'[{op}] order must be "C" or "F", got {order!r}.')
    return slice(None, None, 1 if order == "C" else -1)


def _solved(op: str, shape: tuple[int, ...], new_shape: Shape) -> tuple[int, ...]:
    """`new_shape` with its -1 worked out, and as large as `shape`."""
    given, size = _extents(op, new_shape), math.prod(shape)
    if given.count(-1) > 1:
        raise ValueError(f"[{op}] new_shape may hold one -1, got {given}.")
    if min(given, default=0) < -1:
        raise ValueError(f"[{op}] but for one -1, extents must not be negative, got {given}.")
    known = math.prod(extent for extent in given if extent != -1)
    if -1 in given and (known == 0 or size % known):
        raise ValueError(f"[{op}] cannot solve the -1 in {given} for the size {size} of {shape}.")
    solved = _checked_shape(op, [size // known if extent == -1 else extent for extent in given])
    if math.prod(solved) != size:
        raise ValueError(
            f"[{op}] the sizes must be equal, got {size} for {shape} and {known} for {given}."
        )
    return solved


def _along(array: mx.array, axis: int, index: int) -> mx.array:
    """A view that a region can take in, unlike a gather or a piece of `unstack`."""
    return array[(*[slice(None)] * axis, slice(index, index + 1))].squeeze(axis)


def _entries(op: str, indices: Indices, shape: tuple[int, ...]) -> list[mx.array]:
    """One array of (entries, axes), or a vector or a scalar for each axis."""
    if isinstance(indices, list) and any(getattr(each, "ndim", 0) for each in indices):
        raise ValueError(
            f"[{op}] indices must be one array of entries, or a tuple with one for each axis, "
            "got a list of arrays, which could be either."
        )
    if not isinstance(indices, tuple):
        whole = _checked_indices(op, indices)
        if whole.shape[1:] != (len(shape),):
            raise ValueError(
                f"[{op}] indices must have shape (entries, {len(shape)}) for the shape {shape}, "
                f"got {whole.shape}."
            )
        return [whole]
    columns = [_checked_indices(op, column) for column in indices]
    shapes = [column.shape for column in columns]
    lengths = set(shapes) - {()}
    if len(columns) != len(shape) or [len(each) for each in lengths] != [1]:
        raise ValueError(
            f"[{op}] a tuple of indices must hold {len(shape)} vectors of one length for the shape "
            f"{shape}, got shapes {shapes}."
        )
    return columns


def sparse_reshape(
    indices: Indices, shape: Shape, new_shape: Shape, *, stream: Stream = None
) -> tuple[mx.array, tuple[int, ...]]:
    """The coordinates that the entries of a sparse array have after a row-major reshape.

    Args:
        indices: Integers of shape (entries, rank), in any layout. Or a tuple with one array for
            each axis, such as SciPy's `coords`.
        shape: The dense shape, of up to 2^63 elements.
        new_shape: A shape of the same size. One extent may be -1.

    Returns:
        The new (entries, new rank) indices, and `new_shape` with its -1 worked out. The indices
        are int32, unless the given ones have 64 bits or a new extent needs them. An entry that
        lies outside `shape` is -1 throughout.
    """
    op = "sparse_reshape"
    old = _checked_shape(op, shape)
    new = _solved(op, old, new_shape)
    given = _entries(op, indices, old)
    is_wide = any(array.itemsize == 8 for array in given) or max(new, default=0) > 2**31
    dtype = mx.int64 if is_wide else mx.int32

    def build(*given: mx.array) -> mx.array:
        if given[0].ndim == 2:
            columns = [_along(given[0], 1, i) for i in range(given[0].shape[1])]
        else:
            columns = list(mx.broadcast_arrays(*given))
        if not old or not new:
            return mx.zeros((len((columns or given)[0]), len(new)), dtype)
        flat, valid = coordinates.ravel(columns, old)
        moved = columns if new == old else coordinates.unravel(flat, new, dtype)
        return mx.stack(coordinates.marked(moved, valid, dtype), -1)

    with on_stream(stream):
        return call(build, "C", *given), new


def ravel_multi_index(
    multi_index: "Sequence[Indices] | Indices",
    dims: Shape,
    mode: Mode | Sequence[Mode] = "raise",
    order: Literal["C", "F"] = "C",
    *,
    stream: Stream = None,
) -> mx.array:
    """The int64 flat indices of coordinates, as `numpy.ravel_multi_index` gives them.

    Args:
        multi_index: One integer or integer array for each axis, which broadcast together; or one
            array whose first axis runs over them.
        dims: The dense shape, of up to 2^63 elements.
        mode: What becomes of a coordinate outside its axis, for all axes or for each. Under
            "raise" its entry gives -1, since a lazy kernel cannot raise.
        order: "C" for row-major indices, "F" for column-major.
    """
    op = "ravel_multi_index"
    shape, direction = _checked_shape(op, dims), _slowest_first(op, order)
    if isinstance(mode, str) or not isinstance(mode, Iterable):
        modes = [mode] * len(shape)
    else:
        modes = list(mode)
    if len(modes) != len(shape) or any(name not in tuple(_MODES) for name in modes):
        raise ValueError(
            f'[{op}] mode must be "raise", "wrap" or "clip", or {len(shape)} of them, got {mode!r}.'
        )
    given: Sequence[Indices] | mx.array = (
        multi_index if isinstance(multi_index, (tuple, list)) else _checked_indices(op, multi_index)
    )
    count = len(given) if getattr(given, "ndim", 1) else "an array of rank 0"
    if count != len(shape):
        raise ValueError(
            f"[{op}] multi_index must hold {len(shape)} arrays for the shape {shape}, got {count}."
        )

    def build(given: mx.array | list[mx.array]) -> mx.array:
        if not shape:
            return mx.zeros(getattr(given, "shape", ())[1:], mx.int64)
        each = (
            given if isinstance(given, list) else [_along(given, 0, i) for i in range(len(given))]
        )
        columns = [
            _MODES[name](column, extent)
            for name, column, extent in zip(modes, each, shape, strict=True)
        ]
        flat, valid = coordinates.ravel(columns[direction], shape[direction])
        return coordinates.marked([flat], valid, mx.int64)[0]

    with on_stream(stream):
        if not isinstance(given, mx.array):
            given = [_checked_indices(op, column) for column in given]
        return call(build, "K", given)


def unravel_index(
    indices: Indices, shape: Shape, order: Literal["C", "F"] = "C", *, stream: Stream = None
) -> tuple[mx.array, ...]:
    """One int64 array of coordinates for each axis, as `numpy.unravel_index` gives them.

    Args:
        indices: Flat indices. One that lies outside `shape` gives -1 on every axis.
        shape: The dense shape, of up to 2^63 elements.
        order: "C" for row-major indices, "F" for column-major.
    """
    op = "unravel_index"
    extents, direction = _checked_shape(op, shape), _slowest_first(op, order)
    given = _checked_indices(op, indices)
    if not extents:
        return ()

    def build(given: mx.array) -> mx.array:
        flat, valid = coordinates.ravel([given], [math.prod(extents)])
        columns = coordinates.unravel(flat, extents[direction], mx.int64)[direction]
        return mx.stack(coordinates.marked(columns, valid, mx.int64))

    with on_stream(stream):  # stacked, so that one kernel makes them all
        stacked = call(build, "C", given)
        if in_shapeless_trace():  # MLX has no rule for the shapes of the pieces
            return tuple(call(_along, "K", stacked, 0, i) for i in range(len(extents)))
        return tuple(mx.unstack(stacked))
