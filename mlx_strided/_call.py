"""What every op shares: MLX builds the lazy nodes, and the extension lowers them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeAlias

import mlx.core as mx

from ._ext import lower_call

Order: TypeAlias = Literal["K", "C"]
Operand: TypeAlias = mx.array | bool | int | float | complex
Axes: TypeAlias = int | Sequence[int] | None
Stream: TypeAlias = mx.Stream | mx.ThreadLocalStream | mx.Device | mx.DeviceType | None


def is_row_major(order: Order, op: Callable[..., object]) -> bool:
    if order == "K":
        return False
    if order == "C":
        return True
    raise ValueError(f'[{op.__name__}] order must be "K" or "C", got {order!r}.')


def call(op: Callable[..., mx.array], order: Order, /, *args: Any, **kwargs: Any) -> mx.array:
    """Lowers the nodes that `op` builds.

    A node that Python still holds is a boundary, so a composition is passed as a function: its
    locals are gone by the time that its result is lowered.
    """
    return lower_call(op(*args, **kwargs), is_row_major(order, op))


def on_stream(stream: Stream) -> AbstractContextManager[object]:
    """A context in which operators and methods, which take no `stream`, use this one."""
    return nullcontext() if stream is None else mx.stream(stream)
