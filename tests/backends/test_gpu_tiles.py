"""Loops large enough for a GPU tile kernel of their own, and the scalars that kernels are given."""

import math
import re

import mlx.core as mx
import numpy as np
import pytest
from support import (
    ONE_OF_EACH_SIZE,
    assert_equal,
    counted,
    distinct,
    gpu_only,
    ready,
    run_ours,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms

pytestmark = [gpu_only, pytest.mark.kernels]


def run_tiled(result):
    """Evaluates a result that starts with a tile kernel, and returns how it was planned."""
    detail = ms.explain(result).kernels[0].detail
    assert detail.startswith("tile")
    run_ours(result)
    return detail


def permuted(shape, axes, dtype):
    """A view of this shape, whose axes lie in memory in the order given."""
    return ready(
        distinct([shape[axis] for axis in axes], dtype).transpose(*np.argsort(axes).tolist())
    )


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize(("rows", "overlaps"), [(1021, True), (1024, False)])
def test_tiles_overlap_where_the_result_is_misaligned(rows, overlaps, dtype):
    x = ready(distinct((rows, 301), dtype).T)
    got = ms.negative(x, order="C")
    assert ("overlapping" in run_tiled(got)) == overlaps
    assert_equal(got, np.negative(to_numpy(x)))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    "index", [np.s_[::-1, ::-1], np.s_[1:, 3:], np.s_[:, ::2], np.s_[::-3, 5::-1]], ids=str
)
def test_runs_that_are_reversed_cropped_or_stepped(index, dtype):
    rows = 140_001 if index[0].step == -3 else 1023
    x = ready(distinct((rows, 2**21 // rows), dtype)[index].T)
    got = ms.negative(x, order="C")
    run_tiled(got)
    assert_equal(got, np.negative(to_numpy(x)))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_each_operand_in_its_own_order(dtype):
    shape = (37, 5, 41, 3, 43)
    a, b = permuted(shape, (4, 1, 3, 2, 0), dtype), permuted(shape, (0, 4, 3, 1, 2), dtype)
    got = ms.subtract(a, b, order="C")
    run_tiled(got)
    assert_equal(got, to_numpy(a) - to_numpy(b))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_operands_that_each_have_their_own_order(dtype):
    orders = [(1, 2, 3, 0), (2, 3, 0, 1), (3, 0, 1, 2)]
    views = [permuted((47, 43, 45, 49), order, dtype) for order in orders]
    got = ms.fuse(lambda a, b, c: mx.maximum(a - b, c), order="C")(*views)
    assert ms.explain(got).nodes[-1].bytes_moved == 4 * got.nbytes
    run_tiled(got)
    a, b, c = map(to_numpy, views)
    assert_equal(got, np.maximum(a - b, c))


def tile_items(result):
    return math.prod(map(int, re.match(r"tile ([\dx]+)", run_tiled(result))[1].split("x")))


def test_a_large_fold_takes_larger_tiles():
    x = ready(distinct((5_900, 6_000), "uint8"))
    got = ms.sum(x[:, 1:], 1)
    assert tile_items(got) > 2**14
    assert_equal(got, to_numpy(x)[:, 1:].sum(1))


@pytest.mark.parametrize(("name", "is_costly"), [("divide", True), ("multiply", False)])
def test_a_compute_bound_map_takes_larger_tiles_where_they_fit(name, is_costly):
    x = ready(distinct((3_072, 3_072), "uint8").T)
    got = getattr(ms, name)(x, 4.0, order="C")
    assert (tile_items(got) > 2**12) == (is_costly and mx.cuda.is_available())
    assert_equal(got, getattr(np, name)(to_numpy(x), 4.0))


def test_overlapping_tiles_in_place():
    x, y = distinct((301, 1021)), ready(distinct((1021, 301)).T)
    want = to_numpy(x) - to_numpy(y)
    got = ms.subtract(x, y, order="C")
    del x
    with counted() as counts:
        assert "overlapping" in run_tiled(got)
    assert counts["donations"] == 1
    assert_equal(got, want)


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((521, 7, 509), (1,)), ((13, 301, 11, 23), (1, 2)), ((3, 100_003, 5), (0, 1, 2))],
    ids=["whole rows", "lanes", "segments"],
)
def test_folds_of_operands_that_disagree(shape, axes, dtype):
    order = tuple(range(len(shape)))
    a, b = permuted(shape, order, dtype), permuted(shape, order[::-1], dtype)
    got = ms.fuse(lambda a, b: (a + b).sum(axes), order="C")(a, b)
    run_tiled(got)
    assert_equal(got, (to_numpy(a) + to_numpy(b)).sum(axes))


@pytest.mark.parametrize(
    ("length", "order", "dtype", "written_out"),
    [
        (3, (0, 2, 1), "float32", True),
        (3, (2, 1, 0), "uint8", True),
        (3, (2, 1, 0), "float32", False),
        (2, (2, 1, 0), "int64", False),
    ],
    ids=["far apart", "small gaps", "short runs", "wide items"],
)
def test_when_a_short_row_is_written_out(length, order, dtype, written_out):
    x = permuted((length, 521, 509), order, dtype)
    got = ms.sum(x, 0, order="C")
    assert ("written out" in run_tiled(got)) == written_out
    assert_equal(got, to_numpy(x).sum(0))


@pytest.mark.parametrize(("inner", "tiled"), [(2, True), (8, False)])
def test_folds_whose_order_turns_twice_inside_a_sector(inner, tiled):
    x = distinct((601, 128, 2, inner), "int32")
    got = ms.sum(x, (0, 2), order="C")
    assert ms.explain(got).kernels[0].detail.startswith("tile") == tiled
    assert_equal(got, to_numpy(x).sum((0, 2), dtype=np.int32))


@pytest.mark.parametrize(("inner", "tiled"), [(2, True), (16, False)])
def test_folds_that_start_with_a_short_reduced_run(inner, tiled):
    x = distinct((4001, 5, inner), "int32")
    got = ms.sum(x, (0, 2), order="C")
    assert ms.explain(got).kernels[0].detail.startswith("tile") == tiled
    assert_equal(got, to_numpy(x).sum((0, 2), dtype=np.int32))


@pytest.mark.parametrize(("length", "tiled"), [(20, True), (40, False)])
def test_a_transposed_result_counts_beside_short_rows(length, tiled):
    x = permuted((length, 96, 128), (0, 2, 1), "int32")
    got = ms.sum(x, 0, order="C")
    assert ms.explain(got).kernels[0].detail.startswith("tile") == tiled
    assert_equal(got, to_numpy(x).sum(0, dtype=np.int32))


def test_large_misaligned_rows_go_through_tiles():
    x = ready(distinct((1025, 4099), "uint8")[:, 1:-1])
    negated, sums = ms.negative(x), ms.sum(x, 1)
    run_tiled(negated)
    run_tiled(sums)
    assert_equal(negated, np.negative(to_numpy(x)))
    assert_equal(sums, to_numpy(x).sum(1))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_a_scalar_may_change_or_be_pending(dtype, index_bits):
    x = distinct((5, 7), dtype)
    wide = -(2**40) - 5 if dtype == "int64" else 5
    pair = to_mlx([3, wide], dtype)
    for scalar in (pair[0], ready(pair[1]), pair[0] + pair[1], ms.sum(pair), to_mlx(wide, dtype)):
        got = ms.subtract(x, scalar.astype(getattr(mx, dtype)))
        assert ms.explain(got).kernels[-1].kind == "rows"
        assert_equal(got, to_numpy(x) - to_numpy(scalar).astype(dtype))
