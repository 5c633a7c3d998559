"""Share of copy speed for gathers, scatters, windows and stencils, under `compile`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mlx.core as mx
from doc_tables import device_label, print_table
from mlx import nn
from mlx.utils import tree_flatten

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import copy_seconds, sample, seconds

SCALE = 4 if machine.on_gpu() else 1


class Case(NamedTuple):
    label: str
    function: Callable[..., Any]
    arrays: list[mx.array]
    read_bytes: int | None = None  # if not those of the arrays


def five_points(u: mx.array) -> mx.array:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def five_points_wrapped(u: mx.array) -> mx.array:
    return sum((mx.roll(u, by, axis) for axis in (0, 1) for by in (-1, 1)), -4 * u)


def five_points_padded(u: mx.array) -> mx.array:
    return five_points(mx.pad(u, 1))


def row_cases(width: int, dtype: mx.Dtype) -> Iterator[Case]:
    count = SCALE * 2**26 // (width * dtype.size)
    x, at = sample((count, width), dtype), mx.random.permutation(count)
    row = f"rows of {width * dtype.size} bytes"
    yield Case(f"Gather of {row}", lambda x, at: x[at], [x, at])
    # The zeros are written, and read again.
    yield Case(
        f"Scatter-add of {row} into zeros",
        lambda x, at: mx.zeros_like(x).at[at].add(x),
        [x, at],
        3 * x.nbytes,
    )


def cases() -> Iterator[Case]:
    for width, rows in [(4097, "odd length"), (4096, "even length")]:
        u = sample((4096 * SCALE, width))
        yield Case(f"Five-point stencil of slices, rows of {rows}", five_points, [u])
        yield Case(f"Five-point stencil of rolls, rows of {rows}", five_points_wrapped, [u])
        yield Case(f"Five-point stencil of a pad, rows of {rows}", five_points_padded, [u])
    yield from row_cases(64, mx.float32)
    yield from row_cases(1024, mx.bfloat16)
    pool = nn.MaxPool2d(3, 2, 1)
    for dtype in (mx.float32, mx.bfloat16):
        name = str(dtype).rpartition(".")[2]
        x = sample((32 * SCALE, 112, 112, 64), dtype)
        yield Case(f"3x3 max pool by 2, {name}", pool, [x])
        yield Case(f"3x3 max pool by 1, {name}", nn.MaxPool2d(3, 1, 1), [x])
        yield Case(
            f"Gradient of a 3x3 max pool by 2, {name}",
            lambda x, g: mx.vjp(pool, [x], [g])[1][0],
            [x, pool(x)],
        )
    yield Case("`tril`", mx.tril, [sample((4096 * SCALE, 4096))])


def shares(case: Case) -> list[float]:
    mx.eval(case.arrays)
    ways = [ms.compile(case.function), mx.compile(case.function)]
    read = case.read_bytes or sum(array.nbytes for array in case.arrays)
    written = sum(array.nbytes for _, array in tree_flatten(ways[0](*case.arrays)))
    copy = copy_seconds(read + written)
    return [copy / seconds(lambda way=way: way(*case.arrays), 0.08) for way in ways]  # type: ignore[misc]


def print_shares(each: Iterator[Case]) -> None:
    print(machine.header())
    rows = [[case.label, *(f"{share:.2f}" for share in shares(case))] for case in each]
    print_table(["Case", device_label(), "`mx.compile`"], rows)


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    print_shares(cases())
