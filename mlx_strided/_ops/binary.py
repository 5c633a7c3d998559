"""Elementwise functions of several operands, each with MLX's signature plus `order`."""

import mlx.core as mx

from .._call import Operand, Order, Stream, call, is_row_major
from .._ext import lower_call

__all__ = [
    "add", "arctan2", "atan2", "bitwise_and", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "clip", "divide", "divmod", "equal", "floor_divide",
    "greater", "greater_equal", "isclose", "left_shift", "less", "less_equal", "logaddexp",
    "logical_and", "logical_or", "logical_xor", "maximum", "minimum", "multiply", "not_equal",
    "pow", "power", "remainder", "right_shift", "subtract", "where",
]  # fmt: skip


def add(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The sum, `a + b`."""
    return call(mx.add, order, a, b, stream=stream)


def subtract(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The difference, `a - b`."""
    return call(mx.subtract, order, a, b, stream=stream)


def multiply(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The product, `a * b`."""
    return call(mx.multiply, order, a, b, stream=stream)


def divide(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The quotient, `a / b`, in a floating-point dtype."""
    return call(mx.divide, order, a, b, stream=stream)


def floor_divide(
    a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """The floor of the quotient. An integer divided by 0 gives 0, and nothing traps."""
    return call(mx.floor_divide, order, a, b, stream=stream)


def remainder(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The remainder, with the sign of `b`. An integer modulo 0 gives itself, and nothing traps."""
    return call(mx.remainder, order, a, b, stream=stream)


def power(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """`a` to the power of `b`."""
    return call(mx.power, order, a, b, stream=stream)


def arctan2(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The angle of the point (`b`, `a`), in radians."""
    return call(mx.arctan2, order, a, b, stream=stream)


def logaddexp(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """`log(exp(a) + exp(b))`, without overflow."""
    return call(mx.logaddexp, order, a, b, stream=stream)


def maximum(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The larger of each pair. NaN propagates."""
    return call(mx.maximum, order, a, b, stream=stream)


def minimum(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The smaller of each pair. NaN propagates."""
    return call(mx.minimum, order, a, b, stream=stream)


def equal(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where `a == b`."""
    return call(mx.equal, order, a, b, stream=stream)


def not_equal(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where `a != b`."""
    return call(mx.not_equal, order, a, b, stream=stream)


def less(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where `a < b`."""
    return call(mx.less, order, a, b, stream=stream)


def less_equal(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where `a <= b`."""
    return call(mx.less_equal, order, a, b, stream=stream)


def greater(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where `a > b`."""
    return call(mx.greater, order, a, b, stream=stream)


def greater_equal(
    a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """True where `a >= b`."""
    return call(mx.greater_equal, order, a, b, stream=stream)


def logical_and(
    a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """True where both are nonzero."""
    return call(mx.logical_and, order, a, b, stream=stream)


def logical_or(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where either is nonzero."""
    return call(mx.logical_or, order, a, b, stream=stream)


def logical_xor(
    a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """True where exactly one is nonzero."""
    return call(mx.logical_xor, order, a, b, stream=stream)


def bitwise_and(
    a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """The bitwise and, `a & b`."""
    return call(mx.bitwise_and, order, a, b, stream=stream)


def bitwise_or(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The bitwise or, `a | b`."""
    return call(mx.bitwise_or, order, a, b, stream=stream)


def bitwise_xor(
    a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """The bitwise exclusive or, `a ^ b`."""
    return call(mx.bitwise_xor, order, a, b, stream=stream)


def left_shift(a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """`a << b`. A count that is negative, or the width or more, shifts every bit out."""
    return call(mx.left_shift, order, a, b, stream=stream)


def right_shift(
    a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """`a >> b`. A count that is negative, or the width or more, shifts every bit out."""
    return call(mx.right_shift, order, a, b, stream=stream)


def divmod(
    a: Operand, b: Operand, /, *, order: Order = "K", stream: Stream = None
) -> list[mx.array]:
    """The floor of the quotient, and the remainder. Nothing traps."""
    mx.divmod(a, b, stream=stream)  # for its errors
    both = [mx.floor_divide(a, b, stream=stream), mx.remainder(a, b, stream=stream)]
    return lower_call(both, is_row_major(order, divmod))


def isclose(
    a: mx.array,
    b: mx.array,
    /,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    *,
    equal_nan: bool = False,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """True where `abs(a - b) <= atol + rtol * abs(b)`."""
    return call(mx.isclose, order, a, b, rtol, atol, equal_nan=equal_nan, stream=stream)


def where(
    condition: Operand, x: Operand, y: Operand, /, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """`x` where `condition` is nonzero, else `y`."""
    return call(mx.where, order, condition, x, y, stream=stream)


def clip(
    a: mx.array,
    /,
    a_min: Operand | None,
    a_max: Operand | None,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """Each element limited to [`a_min`, `a_max`]. One of the bounds may be None."""
    return call(mx.clip, order, a, a_min, a_max, stream=stream)


atan2 = arctan2
pow = power
bitwise_left_shift = left_shift
bitwise_right_shift = right_shift
