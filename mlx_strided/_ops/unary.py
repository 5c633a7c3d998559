"""Elementwise functions of one array, each with MLX's signature plus `order`."""

import mlx.core as mx

from .._call import Operand, Order, Stream, call

__all__ = [
    "abs", "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh",
    "asin", "asinh", "astype", "atan", "atanh", "bitwise_invert", "ceil", "conj", "conjugate",
    "cos", "cosh", "degrees", "erf", "erfinv", "exp", "expm1", "floor", "imag", "isfinite",
    "isinf", "isnan", "isneginf", "isposinf", "log", "log1p", "log2", "log10", "logical_not",
    "nan_to_num", "negative", "positive", "radians", "real", "reciprocal", "round", "rsqrt",
    "sigmoid", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh", "trunc",
]  # fmt: skip


def abs(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The absolute value."""
    return call(mx.abs, order, a, stream=stream)


def negative(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The negation, `-a`."""
    return call(mx.negative, order, a, stream=stream)


def positive(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The array's own values, `+a`."""
    return call(mx.positive, order, a, stream=stream)


def sign(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """-1, 0 or 1 by the sign; 0 for NaN."""
    return call(mx.sign, order, a, stream=stream)


def square(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The square, `a * a`."""
    return call(mx.square, order, a, stream=stream)


def reciprocal(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The reciprocal, `1 / a`."""
    return call(mx.reciprocal, order, a, stream=stream)


def sqrt(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The square root."""
    return call(mx.sqrt, order, a, stream=stream)


def rsqrt(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The reciprocal of the square root."""
    return call(mx.rsqrt, order, a, stream=stream)


def ceil(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The smallest whole number not below each element."""
    return call(mx.ceil, order, a, stream=stream)


def floor(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The largest whole number not above each element."""
    return call(mx.floor, order, a, stream=stream)


def trunc(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """Each element rounded towards zero."""
    return call(mx.trunc, order, a, stream=stream)


def exp(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The exponential."""
    return call(mx.exp, order, a, stream=stream)


def expm1(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """`exp(a) - 1`, accurate near zero."""
    return call(mx.expm1, order, a, stream=stream)


def log(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The natural logarithm."""
    return call(mx.log, order, a, stream=stream)


def log2(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The base-2 logarithm."""
    return call(mx.log2, order, a, stream=stream)


def log10(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The base-10 logarithm."""
    return call(mx.log10, order, a, stream=stream)


def log1p(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """`log(1 + a)`, accurate near zero."""
    return call(mx.log1p, order, a, stream=stream)


def sigmoid(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The logistic function, `1 / (1 + exp(-a))`."""
    return call(mx.sigmoid, order, a, stream=stream)


def erf(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The error function."""
    return call(mx.erf, order, a, stream=stream)


def erfinv(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The inverse of the error function."""
    return call(mx.erfinv, order, a, stream=stream)


def sin(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The sine of angles in radians."""
    return call(mx.sin, order, a, stream=stream)


def cos(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The cosine of angles in radians."""
    return call(mx.cos, order, a, stream=stream)


def tan(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The tangent of angles in radians."""
    return call(mx.tan, order, a, stream=stream)


def sinh(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The hyperbolic sine."""
    return call(mx.sinh, order, a, stream=stream)


def cosh(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The hyperbolic cosine."""
    return call(mx.cosh, order, a, stream=stream)


def tanh(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The hyperbolic tangent."""
    return call(mx.tanh, order, a, stream=stream)


def arcsin(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The inverse sine, in radians."""
    return call(mx.arcsin, order, a, stream=stream)


def arccos(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The inverse cosine, in radians."""
    return call(mx.arccos, order, a, stream=stream)


def arctan(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The inverse tangent, in radians."""
    return call(mx.arctan, order, a, stream=stream)


def arcsinh(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The inverse hyperbolic sine."""
    return call(mx.arcsinh, order, a, stream=stream)


def arccosh(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The inverse hyperbolic cosine."""
    return call(mx.arccosh, order, a, stream=stream)


def arctanh(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The inverse hyperbolic tangent."""
    return call(mx.arctanh, order, a, stream=stream)


def degrees(a: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """Radians converted to degrees."""
    return call(mx.degrees, order, a, stream=stream)


def radians(a: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """Degrees converted to radians."""
    return call(mx.radians, order, a, stream=stream)


def logical_not(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where an element is zero."""
    return call(mx.logical_not, order, a, stream=stream)


def bitwise_invert(a: Operand, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The bitwise complement, `~a`."""
    return call(mx.bitwise_invert, order, a, stream=stream)


def isnan(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where an element is NaN."""
    return call(mx.isnan, order, a, stream=stream)


def isinf(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where an element is infinite."""
    return call(mx.isinf, order, a, stream=stream)


def isfinite(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where an element is neither infinite nor NaN."""
    return call(mx.isfinite, order, a, stream=stream)


def isposinf(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where an element is positive infinity."""
    return call(mx.isposinf, order, a, stream=stream)


def isneginf(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """True where an element is negative infinity."""
    return call(mx.isneginf, order, a, stream=stream)


def real(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The real part."""
    return call(mx.real, order, a, stream=stream)


def imag(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The imaginary part; zeros for a real array."""
    return call(mx.imag, order, a, stream=stream)


def conjugate(a: mx.array, /, *, order: Order = "K", stream: Stream = None) -> mx.array:
    """The complex conjugate."""
    return call(mx.conjugate, order, a, stream=stream)


def round(
    a: mx.array, /, decimals: int = 0, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """Each element rounded to `decimals` places; halves go to the even neighbour."""
    return call(mx.round, order, a, decimals, stream=stream)


def nan_to_num(
    a: Operand,
    /,
    nan: float = 0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    order: Order = "K",
    stream: Stream = None,
) -> mx.array:
    """Replaces NaN and the infinities; the latter by the dtype's extremes unless given."""
    return call(mx.nan_to_num, order, a, nan, posinf, neginf, stream=stream)


def astype(
    a: mx.array, /, dtype: mx.Dtype, *, order: Order = "K", stream: Stream = None
) -> mx.array:
    """The array cast to `dtype`."""
    return call(mx.astype, order, a, dtype, stream=stream)


acos = arccos
acosh = arccosh
asin = arcsin
asinh = arcsinh
atan = arctan
atanh = arctanh
conj = conjugate
