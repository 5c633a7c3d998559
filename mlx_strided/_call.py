"""What every op shares: MLX builds the lazy nodes, and the extension lowers them.

`call(op, order, *args, **kwargs)` lowers the nodes that `op` builds. A node that Python still holds
is a boundary, so a composition is passed as a function: its locals are gone by the time that its
result is lowered. In a shapeless trace, `op` is called again for each new shape, so every array
that it reads must be among its arguments.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, TypeAlias

import mlx.core as mx

from ._ext import call as call
from ._ext import is_row_major as is_row_major

Order: TypeAlias = Literal["K", "C"]
Operand: TypeAlias = mx.array | bool | int | float | complex
Axes: TypeAlias = int | Sequence[int] | None
Stream: TypeAlias = mx.Stream | mx.ThreadLocalStream | mx.Device | mx.DeviceType | None


def on_stream(stream: Stream) -> AbstractContextManager[object]:
    """A context in which operators and methods, which take no `stream`, use this one."""
    return nullcontext() if stream is None else mx.stream(stream)
