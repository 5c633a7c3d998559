"""Maps read every kind of view, through each kind of kernel."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from chains import draw_view, shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    ONE_OF_EACH_SIZE,
    assert_equal,
    counted,
    distinct,
    gpu_only,
    is_row_major,
    run_ours,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms

pytestmark = pytest.mark.kernels


def check_map(*views, order="C"):
    """Negates one view or subtracts two, in one kernel."""
    mx.eval(views)
    name = "negative" if len(views) == 1 else "subtract"
    got = getattr(ms, name)(*views, order=order)
    counts = run_ours(got)
    assert counts["kernels"] == (got.size > 0)
    assert order == "K" or is_row_major(got)
    assert_equal(got, getattr(np, name)(*map(to_numpy, views)))
    return counts


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("shape", [(37,), (19, 37), (5, 18, 33), (2, 3, 5, 33)])
def test_every_permutation(shape, dtype, map_kind):
    x = distinct(shape, dtype)
    for axes in itertools.permutations(range(x.ndim)):
        check_map(x.transpose(axes))
        check_map(x.transpose(axes), order="K")


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_every_pair_of_permutations(dtype, map_kind):
    shape = np.array([9, 17, 20])
    views = [
        distinct(shape[np.argsort(axes)].tolist(), dtype).transpose(axes)
        for axes in itertools.permutations(range(3))
    ]
    for a, b in itertools.product(views, views):
        check_map(a, b)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("side", [8, 16, 32, 64, 128])
def test_extents_around_a_tile(side, dtype, map_kind):
    for shape in itertools.product([side - 1, side, side + 1], repeat=2):
        assert check_map(distinct(shape, dtype).T)[map_kind] == 1


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_rows_around_a_vector_and_a_threadgroup(dtype, index_bits):
    x = distinct((3, 4128), dtype)
    for length in [1, 2, 3, 4, 5, 15, 16, 17, 255, 256, 257, 1023, 1024, 1025, 4095, 4096, 4097]:
        for start in [0, 1, 16]:
            check_map(x[:, start : start + length])


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("short", [2, 3, 4, 7])
def test_short_inner_axes(short, dtype, map_kind):
    check_map(distinct((2, 301, short), dtype).transpose(0, 2, 1))
    check_map(distinct((2, short, 301), dtype).transpose(0, 2, 1))
    check_map(distinct((35, 67, short), dtype).transpose(1, 0, 2))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_negative_zero_and_wide_strides(dtype, map_kind):
    x = distinct((40, 70), dtype)
    column, row = x[:, 3:4], x[2:3]
    for view in [x[::-1], x[:, ::-1], x[::-2, ::-3].T, x[:, ::2], mx.broadcast_to(row, x.shape)]:
        check_map(view)
        check_map(view, order="K")
    check_map(column, row)
    check_map(x.T, column.T)
    check_map(x[::-1, ::-1], x)


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
@pytest.mark.parametrize("offset_bytes", [1, 2, 4, 7])
def test_misaligned_items(offset_bytes, dtype, map_kind):
    raw = distinct((8 * 35 * 70 + 8,), "uint8")
    x = raw[offset_bytes : offset_bytes + 8 * 35 * 70].view(getattr(mx, dtype)).reshape(70, -1)
    check_map(x)
    check_map(x.T)


@pytest.mark.parametrize(
    ("shape", "strides"),
    [((2, 4), (3, 1)), ((3, 3), (2, 2)), ((40, 50), (1, 1)), ((9, 40), (1, 3))],
)
def test_overlapping_views(shape, strides, map_kind):
    view = mx.as_strided(distinct((200,)), shape, strides)
    check_map(view)
    check_map(view, order="K")


def test_a_view_may_reach_past_its_slice_within_the_buffer():
    check_map(mx.as_strided(distinct((100,))[:10], (5, 10), (20, 1)))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1), (0,), (3, 0, 2)])
def test_rank_0_and_empty(shape):
    x = distinct(shape)
    check_map(x.T)
    check_map(x, to_mlx(2.0))


@pytest.mark.parametrize("shape", [(2,) * 14, (3, 2, 2, 3, 2, 2, 3, 2, 2), (1, 1, 2, 1) * 8])
def test_high_ranks(shape, map_kind):
    x = distinct(shape)
    check_map(x.T)
    check_map(x.transpose(np.random.default_rng(0).permutation(x.ndim).tolist()))


def test_more_rows_than_a_grid_axis_holds(index_bits):
    check_map(distinct((70_000, 2, 3), "uint8").transpose(0, 2, 1))
    check_map(distinct((70_000, 3), "uint8")[:, :2])


def test_the_planner_tiles_only_when_operands_disagree():
    x = distinct((512, 512))
    assert check_map(x.T)["tiles"] == 1
    assert check_map(x.T, x, order="K")["tiles"] == 1
    assert check_map(x.T, order="K")["rows"] == 1
    assert check_map(x[:, 1:500])["rows"] == 1


def test_order_k_follows_the_inputs():
    view = distinct((4, 5, 6, 7)).transpose(2, 0, 3, 1)
    for got in [ms.abs(view), ms.add(view, view), ms.multiply(view, 2)]:
        assert memoryview(got).strides == memoryview(view).strides


@gpu_only
def test_new_extents_compile_no_kernel():
    def run(sides):
        for rows, columns in sides:
            check_map(distinct((rows, columns)).T)
            check_map(distinct((rows, columns + 2))[:, 1:-1])

    run([(301, 403)])
    with counted() as counts:
        run([(303, 407), (411, 353), (337, 499)])
    assert counts["kernels"] == 6
    assert counts["compiled"] == 0


@settings(max_examples=150)
@given(st.data(), shapes, st.sampled_from(ONE_OF_EACH_SIZE), st.sampled_from("KC"))
def test_chains_of_views(data, shape, dtype, order):
    view = distinct(shape, dtype)
    want = to_numpy(view)
    for _ in range(data.draw(st.integers(1, 5))):
        step = draw_view(data.draw, want.shape)
        view, want = step(mx, view), step(np, want)
    got = ms.negative(view, order=order)
    assert ms.explain(got).regions
    assert_equal(got, -want)
    assert order == "K" or is_row_major(got)
