"""Reductions, each with MLX's signature plus `order`."""

import mlx.core as mx

from .._call import Axes, Operand, Order, Stream, call
from .accumulate import extremum_from, total_from, widened

__all__ = [
    "all", "any", "argmax", "argmin", "logsumexp", "max", "mean", "min", "prod", "softmax", "std",
    "sum", "var",
]  # fmt: skip

_mean, _var, _std = widened(mx.mean), widened(mx.var), widened(mx.std)
_logsumexp, _softmax = widened(mx.logsumexp), widened(mx.softmax)
_sum_from, _prod_from = total_from(mx.sum, mx.add), total_from(mx.prod, mx.multiply)
_max_from, _min_from = extremum_from(mx.max, mx.maximum), extremum_from(mx.min, mx.minimum)


def sum(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    initial: Operand | None = None,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The sum over `axis`, plus `initial`: a scalar, or an array that broadcasts to the result."""
    if initial is None:
        return call(mx.sum, order, a, axis, keepdims, stream=stream)
    return call(_sum_from, order, a, axis, keepdims, initial, stream)


def prod(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    initial: Operand | None = None,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The product over `axis`, times `initial`, which broadcasts to the result."""
    if initial is None:
        return call(mx.prod, order, a, axis, keepdims, stream=stream)
    return call(_prod_from, order, a, axis, keepdims, initial, stream)


def max(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    initial: Operand | None = None,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The largest of the elements over `axis` and `initial`; of no elements, `initial`."""
    if initial is None:
        return call(mx.max, order, a, axis, keepdims, stream=stream)
    return call(_max_from, order, a, axis, keepdims, initial, stream)


def min(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    initial: Operand | None = None,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The smallest of the elements over `axis` and `initial`; of no elements, `initial`."""
    if initial is None:
        return call(mx.min, order, a, axis, keepdims, stream=stream)
    return call(_min_from, order, a, axis, keepdims, initial, stream)


def any(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """True where any element over `axis` is nonzero."""
    return call(mx.any, order, a, axis, keepdims, stream=stream)


def all(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """True where every element over `axis` is nonzero."""
    return call(mx.all, order, a, axis, keepdims, stream=stream)


def argmax(
    a: mx.array,
    /,
    axis: int | None = None,
    keepdims: bool = False,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The uint32 index of the first NaN, else of the first largest element."""
    return call(mx.argmax, order, a, axis, keepdims, stream=stream)


def argmin(
    a: mx.array,
    /,
    axis: int | None = None,
    keepdims: bool = False,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The uint32 index of the first NaN, else of the first smallest element."""
    return call(mx.argmin, order, a, axis, keepdims, stream=stream)


def mean(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The mean over `axis`. Integers and half types are summed in float32."""
    return call(_mean, order, a, axis, keepdims, stream=stream)


def logsumexp(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """`log(sum(exp(a), axis))`, without overflow."""
    return call(_logsumexp, order, a, axis, keepdims, stream=stream)


def var(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    ddof: int = 0,
    *,
    correction: int | None = None,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The variance over `axis`. The divisor is the count less `ddof` or `correction`."""
    return call(_var, order, a, axis, keepdims, ddof, correction=correction, stream=stream)


def std(
    a: mx.array,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    ddof: int = 0,
    *,
    correction: int | None = None,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """The standard deviation over `axis`. The divisor is the count less `ddof` or `correction`."""
    return call(_std, order, a, axis, keepdims, ddof, correction=correction, stream=stream)


def softmax(
    a: mx.array,
    /,
    axis: Axes = None,
    *,
    precise: bool = False,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """`exp(a)` scaled to sum to 1 over `axis`. Half types always compute in float32."""
    return call(_softmax, order, a, axis, precise=precise, stream=stream)
