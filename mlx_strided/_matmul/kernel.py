"""`matmul_reduce` by the GPU kernel that keeps tiles of the product in registers.

The last axis is reduced and kept. Operands are `a`, `b` and perhaps a bias, of one rank.
"""

import mlx.core as mx

from .._ext import backend, enabled, product_node
from .._ops import reductions

# The longest inner axis for the kernel on Metal, where it has no matrix instructions and MLX's
# matmul does. An estimate: it has not been measured.
LONGEST_INNER_ON_METAL = 64


def has_kernel(inner: int) -> bool:
    on_gpu = mx.default_device().type == mx.gpu or backend() == "emulator"
    return enabled() and on_gpu and (backend() == "cuda" or inner <= LONGEST_INNER_ON_METAL)


def transposed(a: mx.array, b: mx.array, *terms: mx.array) -> list[mx.array]:
    """The operands of the transposed product."""
    return [x.swapaxes(-1, -2) for x in (b, a, *terms)]


def forward(op: str, *operands: mx.array) -> tuple[mx.array, ...]:
    result = product_node(op, "none", operands)
    return (result[..., :1], result[..., 1:]) if op == "logsumexp" else (result,)


def backward(
    op: str, operands: tuple[mx.array, ...], cotangent: mx.array, result: mx.array
) -> tuple[mx.array, ...]:
    weight = "exp" if op == "logsumexp" else "equal"
    if weight == "equal":  # as in MLX, ties share the gradient
        ties = product_node("sum", weight, [*operands, result, mx.ones_like(result)])
        cotangent = cotangent / ties
    by_row = [*operands, result, cotangent]
    by_column = transposed(*by_row)
    gradients = [
        product_node("gradient", weight, by_row),
        product_node("gradient", weight, by_column).swapaxes(-1, -2),
    ]
    for bias in operands[2:]:
        if bias.shape[-1] == 1:
            weights = product_node("sum", weight, by_row)
        elif bias.shape[-2] == 1:
            weights = product_node("sum", weight, by_column).swapaxes(-1, -2)
        else:
            weights = product_node("items", weight, by_row)
        axes = [axis for axis, extent in enumerate(bias.shape) if extent == 1]
        gradients.append(reductions.sum(weights, axes, keepdims=True).astype(bias.dtype))
    return tuple(gradients)
