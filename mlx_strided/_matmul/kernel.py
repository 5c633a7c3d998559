"""`matmul_reduce` by the GPU kernel that keeps tiles of the product in registers.

The last axis is reduced and kept. Operands are `a`, `b` and perhaps a bias, of one rank.
"""

import mlx.core as mx

from .._ext import backend, enabled, product_node

# The longest inner axis for the kernel on Metal, where it has no matrix instructions and MLX's
# matmul does. An estimate: it has not been measured.
LONGEST_INNER_ON_METAL = 64


def has_kernel(inner: int) -> bool:
    on_gpu = mx.default_device().type == mx.gpu or backend() == "emulator"
    return enabled() and on_gpu and (backend() == "cuda" or inner <= LONGEST_INNER_ON_METAL)


def transposed(a: mx.array, b: mx.array, *terms: mx.array) -> list[mx.array]:
    """The operands of the transposed product."""
    return [x.swapaxes(-1, -2) for x in (b, a, *terms)]


def reduce(op: str, *operands: mx.array) -> tuple[mx.array, ...]:
    result = product_node(op, operands)
    return (result[..., :1], result[..., 1:]) if op == "logsumexp" else (result[..., :1],)
