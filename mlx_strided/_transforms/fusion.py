"""Lowering of whole lazy graphs that plain MLX code has built."""

from collections.abc import Callable
from functools import WRAPPER_ASSIGNMENTS, partial, wraps
from typing import Any, ParamSpec, TypeVar, cast, overload

import mlx.core as mx

from .._call import Order, is_row_major
from .._ext import clock, lower_graph, node_ids
from .modules import fused_module
from .trees import arrays_in, with_arrays

__all__ = ["async_eval", "eval", "fuse", "jvp", "vjp"]

P = ParamSpec("P")
R = TypeVar("R")


def attributes_to_copy(fn: object) -> list[str]:
    """For a wrapper. An imported function's `__qualname__` is None, which may not be assigned."""
    return [name for name in WRAPPER_ASSIGNMENTS if getattr(fn, name, None) is not None]


@overload
def fuse(fn: Callable[P, R], *, order: Order = "K") -> Callable[P, R]: ...
@overload
def fuse(fn: None = None, *, order: Order = "K") -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def fuse(fn: Callable[..., Any] | None = None, *, order: Order = "K") -> Callable[..., Any]:
    """Makes a function or method that uses plain MLX run as few kernels as its data allows.

    `fn` is called every time, and the lazy graph that it built is then rewritten. Nothing is
    traced or cached, so side effects, changing shapes and changing weights need no care.

    Args:
        fn: Takes and returns arrays, or lists, tuples, dicts and dataclasses that hold them.
            An `nn.Module` keeps its parameters and methods. Without `fn`, the result is a
            decorator.
        order: "K" for the layouts that are cheapest, or "C" for row-major results.
    """
    row_major = is_row_major(order, fuse)
    if fn is None:
        return partial(fuse, order=order)
    if not callable(fn):
        raise TypeError(f"[fuse] fn must be callable, got {type(fn).__name__}.")
    if isinstance(fn, dict):
        return cast("Callable[..., Any]", fused_module(fn, fuse, order))

    @wraps(fn, attributes_to_copy(fn), updated=())
    def fused(*args: Any, **kwargs: Any) -> Any:
        # Arguments only end the walk early, so a module's weights are not worth listing.
        arguments = arrays_in((args, kwargs), into_objects=False)
        since, nodes = clock(), node_ids(arguments)
        result = fn(*args, **kwargs)
        if node_ids(arguments) != nodes:  # `x += 1` makes an argument name the function's own work
            arguments = []
        arrays = arrays_in(result)
        outputs = lower_graph(arrays, arguments, since, row_major)
        if not row_major or node_ids(outputs) == node_ids(arrays):
            return result
        return with_arrays(result, arrays, outputs)

    return fused


fuse.__module__ = "mlx_strided"  # a pickled module names it, and must open in later releases


def lower_pending(trees: tuple[Any, ...]) -> list[mx.array]:
    return lower_graph(arrays_in(trees), [], 0, False)


def eval(*args: Any) -> None:
    """`mx.eval`, after fusing all that these arrays, or trees of arrays, still wait for."""
    mx.eval(lower_pending(args))


def async_eval(*args: Any) -> None:
    """`mx.async_eval`, after fusing all that these arrays, or trees of arrays, still wait for."""
    mx.async_eval(lower_pending(args))  # type: ignore[no-untyped-call]


def vjp(
    fun: Callable[..., Any], primals: list[mx.array], cotangents: list[mx.array]
) -> tuple[list[mx.array], list[mx.array]]:
    """`mx.vjp`: the outputs of `fun` and the vector-Jacobian products, with both graphs fused."""
    return fuse(lambda *arrays: mx.vjp(fun, *arrays))(primals, cotangents)


def jvp(
    fun: Callable[..., Any], primals: list[mx.array], tangents: list[mx.array]
) -> tuple[list[mx.array], list[mx.array]]:
    """`mx.jvp`: the outputs of `fun` and the Jacobian-vector products, with both graphs fused."""
    return fuse(lambda *arrays: mx.jvp(fun, *arrays))(primals, tangents)
