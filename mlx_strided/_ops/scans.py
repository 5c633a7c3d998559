"""Running totals along an axis, each with MLX's signature.

With `axis=None` they run along the flattened array. `reverse` starts from the end, and without
`inclusive` each result leaves its own item out.
"""

import mlx.core as mx

from .._call import Order, Stream, call

__all__ = [
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "logcumsumexp",
]


def cumsum(
    a: mx.array,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: mx.Dtype | None = None,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The running sum. Half types are summed in float32."""
    return call(
        mx.cumsum, order, a, axis, reverse=reverse, inclusive=inclusive, dtype=dtype, stream=stream
    )


def cumprod(
    a: mx.array,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: mx.Dtype | None = None,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The running product. Half types are multiplied in float32."""
    return call(
        mx.cumprod, order, a, axis, reverse=reverse, inclusive=inclusive, dtype=dtype, stream=stream
    )


def cummax(
    a: mx.array,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The running maximum, which is NaN from the first NaN on."""
    return call(mx.cummax, order, a, axis, reverse=reverse, inclusive=inclusive, stream=stream)


def cummin(
    a: mx.array,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The running minimum, which is NaN from the first NaN on."""
    return call(mx.cummin, order, a, axis, reverse=reverse, inclusive=inclusive, stream=stream)


def logcumsumexp(
    a: mx.array,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The logarithm of the running sum of `exp(a)`, without overflow."""
    return call(
        mx.logcumsumexp, order, a, axis, reverse=reverse, inclusive=inclusive, stream=stream
    )


cumulative_sum = cumsum
cumulative_prod = cumprod
