"""`compile`: MLX traces, and the extension lowers, keeps and replays each trace."""

from collections.abc import Callable
from functools import update_wrapper
from typing import ParamSpec, TypeVar

from mlx.core import compile as stock_compile  # by name, since `run` replaces mx.compile

from .._ext import CompiledFunction
from .fusion import attributes_to_copy

__all__ = ["compile"]

P = ParamSpec("P")
R = TypeVar("R")


class _Compiled(CompiledFunction):
    """Unlike its base, it can take the function's name and docstring."""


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
    stock = stock_compile(fun, inputs, outputs, shapeless)
    compiled = _Compiled(fun, stock, inputs, outputs, shapeless)
    update_wrapper(compiled, fun, attributes_to_copy(fun), updated=())
    return compiled
