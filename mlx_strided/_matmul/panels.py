"""A matrix product, computed one panel at a time."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import TypeAlias, cast

import mlx.core as mx

from .._ext import enabled, lower_call

# The (start, stop) of a block on each axis.
Window: TypeAlias = tuple[tuple[int, int], ...]

# float32 items in a panel. On the CPU it stays in the L2 cache. On a GPU a panel must outlast the
# cost of launching it. benchmarks/matmul_reduce.py tries others.
PANEL_ITEMS = {mx.cpu: 2**17, mx.gpu: 2**21}
# Past this many, panels grow instead, so that the graph stays small.
MAX_PANELS = 1024
# Items in the float32 copy of an operand's block, for each item in a panel.
_BLOCK_TO_PANEL = 4
# At least the depth that one panel adds to the backward graph.
_NODES_FOR_EACH_PANEL = 12


def slices(window: Window) -> tuple[slice, ...]:
    return tuple(slice(*span) for span in window)


def narrowed(window: Window, shape: Sequence[int]) -> Window:
    """The part of an array of `shape` that `window` covers once the array is broadcast."""
    return tuple(
        span if extent != 1 else (0, 1) for span, extent in zip(window, shape, strict=True)
    )


def multiply(a: mx.array, b: mx.array) -> mx.array:
    """`a @ b`, as nodes that are yet to be lowered."""
    # MLX's Linux wheels multiply on the CPU with the reference BLAS: one thread, and no SIMD.
    if sys.platform == "linux" and mx.default_device() == mx.cpu and enabled():
        return (a[..., None] * b[..., None, :, :]).sum(-2)
    return a @ b


# MLX runs ready nodes breadth first, so it would make many panels before it folds one. Unlike
# mx.depends, this has a vmap and a jvp.
@mx.custom_function
def _after(array: mx.array, *earlier: mx.array) -> mx.array:
    return array


# Without a transform of its own, a custom function adds no node.
_after.vjp(lambda arrays, cotangent, _: (cotangent, *map(mx.zeros_like, arrays[1:])))


def paced(array: mx.array) -> mx.array:
    """`array` behind a chain of views that is longer than one panel's chain of nodes.

    MLX runs a node as late as its depth allows. Updates of a gradient would all come last, and
    every finished block would wait for them. A dependency on the gradient cannot prevent that: it
    holds the buffer, so the next update would copy it.
    """
    for _ in range(_NODES_FOR_EACH_PANEL // 2):
        array = mx.expand_dims(array, 0).squeeze(0)
    return array


class Panels:
    """The panels of `a @ b`, whose operands have the same rank and no empty axis."""

    def __init__(self, a: mx.array, b: mx.array) -> None:
        self.a, self.b = a, b
        self.shape = (*mx.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        self._blocks: dict[tuple[int, Window], mx.array] = {}
        self._earlier: Sequence[mx.array] = ()

    def _panel_shape(self) -> list[int]:
        *batch, rows, columns = self.shape
        items = max(PANEL_ITEMS[mx.default_device().type], math.prod(self.shape) // MAX_PANELS)
        longest = max(math.isqrt(items), _BLOCK_TO_PANEL * items // self.a.shape[-1])
        width = min(columns, longest, max(math.isqrt(items), items // rows))
        shape = [min(rows, longest, max(1, items // width)), width]
        for extent in reversed(batch):
            shape.insert(0, min(extent, max(1, items // math.prod(shape))))
        return shape

    def windows(self) -> Iterator[Window]:
        """Every panel, in an order that finishes each block of the larger operand soon."""
        spans = [
            [(start, min(start + step, extent)) for start in range(0, extent, step)]
            for extent, step in zip(self.shape, self._panel_shape(), strict=True)
        ]
        larger = self.a if self.a.size >= self.b.size else self.b
        shared = len(spans) - (1 if larger is self.a else 2)
        axes = sorted(range(len(spans)), key=lambda i: i == shared or larger.shape[i] == 1)
        for chosen in itertools.product(*(spans[axis] for axis in axes)):
            yield tuple(chosen[axes.index(axis)] for axis in range(len(axes)))

    def operand_windows(self, window: Window) -> tuple[Window, Window]:
        *batch, rows, columns = window
        inner = (0, self.a.shape[-1])
        return (
            narrowed((*batch, rows, inner), self.a.shape),
            narrowed((*batch, inner, columns), self.b.shape),
        )

    def blocks(self, window: Window) -> list[mx.array]:
        """The row-major float32 blocks of `a` and `b` whose product is this panel."""
        keys = list(enumerate(self.operand_windows(window)))
        for key, operand in zip(keys, (self.a, self.b), strict=True):
            if key not in self._blocks:
                block = self._in_turn(operand)[slices(key[1])]
                self._blocks[key] = lower_call(block.astype(mx.float32), True)
        return [self._blocks[key] for key in keys]

    def panel(self, window: Window) -> mx.array:
        a, b = self.blocks(window)
        return lower_call(multiply(self._in_turn(a), b), False)

    def wait_for(self, *arrays: mx.array) -> None:
        """Makes the next panel run after `arrays`."""
        self._earlier = arrays

    def _in_turn(self, array: mx.array) -> mx.array:
        return cast("mx.array", _after(array, *self._earlier)) if self._earlier else array
