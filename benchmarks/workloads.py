"""The suites of scoreboard.py: `layouts`, `blocks`, `permutes` and `primes`.

A case takes each library's functions as `ops`, so that one definition serves them all. A suite
takes a `scale` for the leading axis: 1 on a CPU, and 4 on a GPU.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Array = Any  # of MLX or of PyTorch
Ops = Any
Shape = tuple[int, ...]
Views = Callable[..., tuple[Array, ...]]

F32, BF16 = "float32", "bfloat16"


def unchanged(ops: Ops, *arrays: Array) -> tuple[Array, ...]:
    return arrays


def absolute(ops: Ops, x: Array) -> Array:
    return ops.abs(x)


class Case(NamedTuple):
    """`compute(ops, *views(ops, *arrays))`, for dense arrays of `shapes`. Views are not timed."""

    name: str
    label: str  # in a table or a chart
    dtype: str
    shapes: list[Shape]
    views: Views = unchanged
    compute: Callable[..., Array] = absolute
    kind: str = "map"  # map, reduce or fused
    neighbour: str | None = None  # the name of a case to compare its speed with


def permuted(*axes: int) -> Views:
    return lambda ops, x: (ops.permute(x, axes),)


def cropped(ops: Ops, x: Array) -> tuple[Array]:
    return (x[:, 1:4098],)


def halves(ops: Ops, x: Array) -> tuple[Array, Array]:
    return x[:, :8192], x[:, 8192:]


def second_transposed(ops: Ops, a: Array, b: Array) -> tuple[Array, Array]:
    return a, ops.permute(b, (1, 0))


def layouts(scale: int) -> list[Case]:
    """Views far larger than any cache."""
    cube, matrix, wide = [(256 * scale, 256, 256)], [(4096 * scale, 4096)], [(2048 * scale, 16384)]
    padded, crossed = [(4096 * scale, 4100)], [(4096 * scale, 4096), (4096, 4096 * scale)]
    transposed = permuted(1, 0)
    return [
        Case("cube_102", "float32 cube, axes (1, 0, 2)", F32, cube, permuted(1, 0, 2)),
        Case("cube_201", "float32 cube, axes (2, 0, 1)", F32, cube, permuted(2, 0, 1)),
        Case("cube_210", "float32 cube, axes (2, 1, 0)", F32, cube, permuted(2, 1, 0)),
        Case("transpose", "float32 transpose", F32, matrix, transposed),
        Case("transpose_bf16", "bfloat16 transpose", BF16, [(4096 * scale, 8192)], transposed),
        Case("transpose_prime", "float32 transpose, prime extents",
             F32, [(4099 if scale == 1 else 16381, 4093)], transposed),
        Case("heads_bf16", "bfloat16 head split",
             BF16, [(4 * scale, 2048, 32, 128)], permuted(0, 2, 1, 3)),
        Case("nchw_to_nhwc", "NCHW to NHWC",
             F32, [(16 * scale, 64, 128, 128)], permuted(0, 2, 3, 1)),
        Case("rgb_to_planar_u8", "uint8 RGB to planar",
             "uint8", [(16 * scale, 1080, 1280, 3)], permuted(0, 3, 1, 2)),
        Case("inner_4", "Transpose of 4-item pixels",
             F32, [(2048 * scale, 2048, 4)], permuted(1, 0, 2)),
        Case("six_axes", "Six axes of 16, shuffled",
             F32, [(16 * scale, 16, 16, 16, 16, 16)], permuted(5, 3, 1, 4, 0, 2)),
        Case("crop", "Misaligned crop", F32, padded, cropped),
        Case("add_transposed", "`a + b.T`",
             F32, crossed, second_transposed, lambda ops, a, b: ops.add(a, b)),
        Case("add_channel_bias", "bfloat16 channel bias",
             BF16, [(16 * scale, 128, 128, 128), (128, 1, 1)], unchanged,
             lambda ops, a, b: ops.add(a, b)),
        Case("mul_halves", "bfloat16 product of halves",
             BF16, wide, halves, lambda ops, a, b: ops.multiply(a, b)),
        Case("exp_transposed", "`exp` of a transpose",
             F32, matrix, transposed, lambda ops, x: ops.exp(x)),
        Case("sum_permuted_mid", "Sum over a permuted axis",
             F32, cube, permuted(2, 0, 1), lambda ops, x: ops.sum(x, 1), "reduce"),
        Case("sum_rows_cropped", "Row sums of a crop",
             F32, padded, cropped, lambda ops, x: ops.sum(x, 1), "reduce"),
        Case("max_columns_cropped", "Column maxima of a crop",
             F32, padded, cropped, lambda ops, x: ops.max(x, 0), "reduce"),
        Case("sum_inner_3", "Sums of 3",
             F32, [(4194304 * scale, 3)], unchanged, lambda ops, x: ops.sum(x, 1), "reduce"),
        Case("swiglu_halves", "bfloat16 SwiGLU of halves",
             BF16, wide, halves, lambda ops, a, b: a * ops.sigmoid(a) * b, "fused"),
        Case("symmetric_tanh", "`tanh(a / 2 + b.T / 2)`",
             F32, crossed, second_transposed,
             lambda ops, a, b: ops.tanh(a * 0.5 + b * 0.5), "fused"),
        Case("squared_distance", "Row sums of `(a - b.T)^2`",
             F32, crossed, second_transposed,
             lambda ops, a, b: ops.sum(ops.square(a - b), 1), "fused"),
    ]  # fmt: skip


def rope_halves(ops: Ops, x: Array, cos: Array, sin: Array) -> Array:
    x = ops.permute(x, (0, 2, 1, 3))
    return x * cos + ops.concatenate([-x[..., 64:], x[..., :64]], -1) * sin


def rope_pairs(ops: Ops, x: Array, cos: Array, sin: Array) -> Array:
    even, odd = x[..., 0::2], x[..., 1::2]
    return ops.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)


def snake(ops: Ops, x: Array, alpha: Array) -> Array:
    x = ops.permute(x, (0, 2, 1))
    return x + ops.square(ops.sin(alpha * x)) / (alpha * alpha + 1)


def expert_combine(ops: Ops, outputs: Array, weights: Array) -> Array:
    return ops.sum(outputs * weights[..., None], -2)


def channel_norm(ops: Ops, x: Array, gain: Array) -> Array:
    return x * ops.rsqrt(ops.mean(x * x, 1, keepdims=True) + 1e-6) * gain


def softmax_over_channels(ops: Ops, x: Array) -> Array:
    return ops.softmax(x * 0.5, 1)


def merge_heads_add(ops: Ops, x: Array, skip: Array) -> Array:
    return ops.permute(x, (0, 2, 1, 3)).reshape(skip.shape) + skip


def normalize_image(ops: Ops, x: Array) -> Array:
    return ops.permute(x / 255 - 0.5, (0, 3, 1, 2))


def blocks(scale: int) -> list[Case]:
    """Pieces of real models, written as their authors write them."""

    def block(compute: Callable[..., Array], label: str, dtype: str, *shapes: Shape) -> Case:
        return Case(compute.__name__, label, dtype, list(shapes), unchanged, compute, "fused")

    return [
        block(rope_halves, "RoPE by halves",
              BF16, (4 * scale, 2048, 32, 128), (2048, 128), (2048, 128)),
        block(rope_pairs, "RoPE by pairs",
              BF16, (2 * scale, 24, 4608, 128), (4608, 64), (4608, 64)),
        block(snake, "Snake, transposed", F32, (5 * scale, 24000, 128), (128, 1)),
        block(expert_combine, "Mixture-of-experts combine",
              BF16, (2048 * scale, 8, 2048), (2048 * scale, 8)),
        block(channel_norm, "Channels-first RMS norm", F32, (scale, 96, 512, 384), (96, 1, 1)),
        block(softmax_over_channels, "Softmax over 21 channels", F32, (4 * scale, 21, 512, 384)),
        block(merge_heads_add, "Merge heads and add",
              BF16, (4 * scale, 32, 2048, 128), (4 * scale, 2048, 4096)),
        block(normalize_image, "Normalise a uint8 image", "uint8", (8 * scale, 1080, 1280, 3)),
    ]  # fmt: skip


def permutes(scale: int) -> list[Case]:
    """The table of PyTorch pull request 185291, at its own sizes on every device."""
    shapes = [
        (1024, 1024, 4), (128, 128, 128), (256, 256, 256), (256, 256, 32), (256, 32, 256),
        (32, 256, 256), (4, 1024, 1024), (512, 512, 8), (64, 64, 64), (8, 512, 512),
    ]  # fmt: skip

    def case(shape: Shape, axes: Shape) -> Case:
        name = f"p{''.join(map(str, axes))}_{'x'.join(map(str, shape))}"
        return Case(name, f"{shape}, axes {axes}", F32, [shape], permuted(*axes))

    return [case(shape, axes) for axes in [(1, 0, 2), (2, 0, 1), (2, 1, 0)] for shape in shapes]


def primes(scale: int) -> list[Case]:
    """Prime extents beside round ones, after the table of intel/llvm pull request 9787."""

    def square(side: int) -> Case:
        label = f"Transpose of {side} x {side}"
        return Case(f"transpose_{side}", label, F32, [(side, side)], permuted(1, 0))

    cases = []
    for round_side, prime_side in [(3000, 3001), (5000, 5003), (7000, 7001), (10000, 10007)]:
        neighbour = square(round_side)
        cases += [neighbour, square(prime_side)._replace(neighbour=neighbour.name)]
    return cases
