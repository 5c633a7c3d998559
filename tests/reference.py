"""Each elementwise function in NumPy. Floats arrive as float64, integers in their own dtype."""

import numpy as np
from scipy import special
from support import HALVES, to_mlx, to_numpy


def _whole(rounding):
    return lambda a: rounding(a) if a.dtype.kind == "f" else a


def _floor_divide(a, b, dtype="float32"):
    # For floats MLX takes the floor of the rounded quotient: 1 // 0.1 is 10.
    if a.dtype.kind != "f":
        return a // b
    quotient = a / b if dtype == "float64" else (a / b).astype(np.float32)
    return np.floor(to_numpy(to_mlx(quotient, dtype)) if dtype in HALVES else quotient)


def _remainder(a, b):
    return a % b if a.dtype.kind == "f" else np.where(b == 0, a, a % b)


def _power(a, b):
    return a**b if a.dtype.kind == "f" else np.where(b < 0, 0, a ** np.maximum(b, 0))


UNARY = {
    name: getattr(np, name)
    for name in """abs negative positive square sqrt exp expm1 log log2 log10 log1p sin cos tan sinh
    cosh tanh arcsin arccos arctan arcsinh arccosh arctanh degrees radians logical_not
    bitwise_invert isnan isinf isfinite isposinf isneginf real imag conjugate""".split()
} | {
    "sign": lambda a: np.where(a == a, np.sign(a), 0),
    "reciprocal": lambda a: 1 / a,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ceil": _whole(np.ceil),
    "floor": _whole(np.floor),
    "trunc": _whole(np.trunc),
    "round": _whole(np.rint),
    "sigmoid": special.expit,
    "erf": special.erf,
    "erfinv": special.erfinv,
}

BINARY = {
    name: getattr(np, name)
    for name in """add subtract multiply divide arctan2 logaddexp maximum minimum equal not_equal
    less less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or
    bitwise_xor left_shift right_shift""".split()
} | {"floor_divide": _floor_divide, "remainder": _remainder, "power": _power}


def evaluate(name, operands, operand_dtype, result_dtype):
    """The exact result of `name`, given the dtype that MLX chose for it."""
    if name == "bitwise_invert":
        return ~operands[0]
    if "float" in result_dtype and "float" not in operand_dtype:
        operands = [a.astype(np.float32).astype(np.float64) for a in operands]
    operands = [a.astype(np.uint8) if a.dtype == bool else a for a in operands]
    with np.errstate(all="ignore"):
        if name == "floor_divide" and "float" in operand_dtype:
            return _floor_divide(*operands, operand_dtype).astype(np.float64)
        result = (UNARY | BINARY)[name](*operands)
    return result.astype(np.float64 if "float" in result_dtype else result_dtype)
