"""`compile`: MLX traces, caches and replays, and each trace is lowered before MLX sees it."""

from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import Any, ParamSpec, TypeVar, cast

import mlx.core as mx

from .. import _ext
from .fusion import attributes_to_copy, fuse
from .trees import arrays_in

__all__ = ["compile"]

P = ParamSpec("P")
R = TypeVar("R")

# MLX searches a function's traces one by one, and never drops any. So they are all dropped when
# there are too many: sooner if they are large.
MAX_TRACES, FEWEST_TRACES = 1024, 64
_MAX_NODES = 2**19


class _Compiled:
    def __init__(
        self, fun: Callable[..., Any], inputs: object, outputs: object, shapeless: bool
    ) -> None:
        self._fun, self._inputs, self._outputs = fun, inputs, outputs
        self._stock = mx.compile(fun, inputs, outputs, shapeless)
        self._fullness = [0.0]
        self._traced: list[object] = []
        self._lowered = fuse(self._stock) if shapeless else self._with_no_traces()
        update_wrapper(self, fun, attributes_to_copy(fun), updated=())

    def _with_no_traces(self) -> Callable[..., Any]:
        # Without `self`, so that dropping this object frees its traces at once.
        fun, outputs = self._fun, self._outputs
        self._fullness = fullness = [0.0]

        def traced(*args: Any, **kwargs: Any) -> Any:
            result = fun(*args, **kwargs)
            if _ext.in_transform():  # under mx.disable_compile, the arrays are real
                random_state = list(cast("Iterable[mx.array]", mx.random.state))
                nodes = _ext.lower_trace(arrays_in((result, outputs, random_state)))
                fullness[0] += min(max(nodes / _MAX_NODES, 1 / MAX_TRACES), 1 / FEWEST_TRACES)
            return result

        # MLX knows a function by its address, and other threads may still have traces under it.
        self._traced.append(traced)
        return mx.compile(traced, self._inputs, outputs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _ext.in_transform() or not _ext.enabled():
            return self._stock(*args, **kwargs)
        if self._fullness[0] > 1:
            self._lowered = self._with_no_traces()
        return self._lowered(*args, **kwargs)


def compile(
    fun: Callable[P, R], inputs: object = None, outputs: object = None, shapeless: bool = False
) -> Callable[P, R]:
    """`mx.compile`, with this package's kernels for all that they can run.

    Args:
        fun: Takes arrays and constants, or lists, tuples and dicts of them.
        inputs: A tree of the arrays that `fun` reads besides its arguments, such as weights.
        outputs: A tree of the arrays that `fun` updates.
        shapeless: Whether one trace serves every shape.
    """
    return _Compiled(fun, inputs, outputs, shapeless)
