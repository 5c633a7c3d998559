"""Gathers and scatters as functions: any view, any index type, and indices out of range."""

import mlx.core as mx
import numpy as np
import pytest
from support import (
    FLOATS,
    HALVES,
    INTEGERS,
    ON_GPU,
    ONE_OF_EACH_SIZE,
    any_size,
    assert_close,
    assert_equal,
    cpu_only,
    distinct,
    is_row_major,
    random,
    ready,
    run_ours,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms

VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::2],
    "broadcast": lambda x: mx.broadcast_to(x[:1], x.shape),
}


def indices(shape, end, seed=0):
    return to_mlx(np.random.default_rng(seed).integers(-end, end, shape), "int32")


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [*ONE_OF_EACH_SIZE, "complex64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_take_from_a_view(view, dtype, axis):
    x = ready(VIEWS[view](random((37, 48), dtype)))
    at = indices((5, 9), x.shape[axis])
    got = ms.take(x, at, axis)
    assert run_ours(got)["kernels"] == 1
    assert_equal(got, np.take(np.array(x), np.array(at), axis))


@pytest.mark.parametrize("width", [1, 3, 16, 33, 64, 300])
def test_take_rows(width):
    x, at = distinct((200, width)), indices((700,), 200)
    assert_equal(ms.take(x, at, 0), to_numpy(x)[np.array(at)])
    assert_equal(ms.take(x, at), to_numpy(x).ravel()[np.array(at)])


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("axis", "shape"), [(0, (7, 1)), (1, (1, 50)), (1, None), (0, None)])
def test_take_along_axis(view, axis, shape):
    x = ready(VIEWS[view](distinct((20, 40))))
    at = indices(shape or x.shape, x.shape[axis])
    got = ms.take_along_axis(x, at, axis, order="C")
    assert run_ours(got)["kernels"] == 1
    assert is_row_major(got)
    assert_equal(got, np.take_along_axis(to_numpy(x), np.array(at), axis))


def wild_indices(dtype, length):
    """With each, where a read goes, and whether a write lands."""
    info = np.iinfo(dtype)
    wanted = [info.min, -(2**32), -length - 1, -length, -1, 0, 2, length, 2**32 + 1, info.max]
    values = [i for i in wanted if info.min <= i <= info.max]
    wrapped = [i + length if i < 0 else i for i in values]
    reads = [min(max(i, 0), length - 1) for i in wrapped]
    return to_mlx(np.array(values, dtype), dtype), reads, [0 <= i < length for i in wrapped]


@any_size
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("width", [1, 8])
def test_a_read_clamps_and_a_write_is_dropped(dtype, width):
    x = distinct((5, width))
    at, reads, lands = wild_indices(dtype, 5)
    assert_equal(ms.take(x, at, 0), to_numpy(x)[reads])
    want = to_numpy(x)
    np.add.at(want, np.array(reads)[lands], 100)
    got = ms.fuse(lambda x: x.at[at].add(100))(x)
    run_ours(got)
    assert_equal(got, want)
    for index, read, is_inside in zip(at, reads, lands, strict=True):
        index = ready(index.reshape(1, 1))
        want = to_numpy(x)
        want[read] = -1 if is_inside else want[read]
        update = mx.full((1, width), -1.0)
        assert_equal(ms.put_along_axis(x, index, update, 0), want)
        assert_equal(
            ms.fuse(lambda x, at, u: mx.put_along_axis(x + 0, at, u, 0))(x, index, update), want
        )
        assert_equal(ms.slice_update(x, update, index[0], [0]), want)


@any_size
@pytest.mark.parametrize(
    ("start", "read", "lands"),
    [(-7, 0, False), (-4, 2, True), (3, 3, True), (4, 3, False), (-1, 3, False)],
)
def test_a_slice_moves_or_is_dropped_as_a_whole(start, read, lands):
    x, at = distinct((6, 4)), mx.array([start])
    got = ms.fuse(lambda x: mx.slice(x, at, [0], (3, 4)))(x)
    assert run_ours(got)["kernels"] == 1
    assert_equal(got, to_numpy(x)[read : read + 3])
    want = to_numpy(x)
    if lands:
        want[read : read + 3] = -1
    assert_equal(ms.slice_update(x, mx.full((3, 4), -1.0), at, [0]), want)


def test_empty_arrays():
    x, none = distinct((4, 3)), mx.zeros((0,), mx.int32)
    assert_equal(ms.take(x, none, 0), np.zeros((0, 3)))
    assert_equal(ms.take(x[:, :0], mx.array([1, 9]), 0), np.zeros((2, 0)))
    assert_equal(ms.take(x[:0], none, 0), np.zeros((0, 3)))
    assert_equal(ms.put_along_axis(x, none[:, None], x[:0], 0), to_numpy(x))
    assert_equal(ms.slice_update(x, x[:0], mx.array([9]), [0]), to_numpy(x))
    assert_equal(ms.tril(x[:0]), np.zeros((0, 3)))


UFUNCS = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


@any_size
@pytest.mark.parametrize("op", UFUNCS)
@pytest.mark.parametrize("dtype", ["bool_", "int8", "uint16", "int32", "int64", *FLOATS])
@pytest.mark.parametrize("width", [1, 40])
def test_duplicates_are_all_combined(op, dtype, width):
    if ON_GPU and dtype == "int64":
        pytest.skip("Metal has no atomic operation on 8 bytes, so this is left to MLX")
    rng = np.random.default_rng(0)
    base, updates = rng.integers(0, 3, (11, width)), rng.integers(0, 3, (40, width))
    x, at, u = to_mlx(base, dtype), indices((40,), 11), to_mlx(updates, dtype)
    got = ms.fuse(lambda x: getattr(x.at[at], op)(u))(x)
    run_ours(got)
    want = to_numpy(x)
    UFUNCS[op].at(want, np.array(at), to_numpy(u))
    assert_equal(got, want)
    assert_equal(x, to_numpy(to_mlx(base, dtype)))


@any_size
@pytest.mark.parametrize("dtype", HALVES)
def test_a_half_type_total_is_no_less_accurate_than_mlxs(dtype):
    u, at = random((4000, 8), dtype), indices((4000,), 5)

    def total(u):
        return mx.zeros((5, 8), u.dtype).at[at].add(u)

    want = np.zeros((5, 8))
    np.add.at(want, np.array(at), to_numpy(u))
    ours, stock = (np.abs(to_numpy(f(u)) - want).mean() for f in (ms.fuse(total), total))
    assert ours <= stock * (2 if ON_GPU else 1)  # a GPU adds in any order


@cpu_only
def test_the_bits_of_a_scatter_do_not_depend_on_the_threads():
    u, at, results = random((40_000, 24)), indices((40_000,), 50), []
    before = ms.get_num_threads()
    try:
        for threads in (1, 2, 5):
            ms.set_num_threads(threads)
            results += [
                to_numpy(ms.fuse(lambda u: mx.zeros((50, 24)).at[at].add(u))(u)) for _ in "ab"
            ]
    finally:
        ms.set_num_threads(before)
    assert all(np.array_equal(each, results[0]) for each in results)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("axis", [0, 1])
def test_put_along_axis(view, axis):
    x = ready(VIEWS[view](distinct((20, 40))))
    at = ready(mx.take(mx.argsort(random(x.shape), axis), mx.arange(3), axis))
    values, want = random(at.shape), to_numpy(x)
    np.put_along_axis(want, np.array(at), to_numpy(values), axis)
    got = ms.put_along_axis(x, at, values, axis)
    run_ours(got)
    assert_equal(got, want)


def test_an_update_is_in_place_and_a_new_start_needs_no_plan():
    mx.clear_cache()  # a buffer from it may be too large to donate
    cache, want, programs = (
        ready(mx.zeros((2, 50, 8)) + 0 * distinct((2, 50, 8))),
        np.zeros((2, 50, 8)),
        [],
    )
    for start in range(4):
        row = random((2, 1, 8), seed=start)
        cache = ms.slice_update(cache, row, mx.array([start]), [1])
        counts = run_ours(cache)
        assert (counts["kernels"], counts["donations"]) == (1, 1)
        programs.append(counts["cached_programs"] + counts["compiled"])
        want[:, start : start + 1] = to_numpy(row)
    assert programs[1:] == [0] * 3
    assert_equal(cache, want)


@pytest.mark.parametrize("name", ["tril", "triu"])
@pytest.mark.parametrize("k", [-2, 0, 3])
def test_triangles(name, k):
    x = ready(random((33, 20), "bfloat16").T)
    got = getattr(ms, name)(x, k)
    assert run_ours(got)["kernels"] == 1
    assert_equal(got, getattr(np, name)(to_numpy(x), k))


@pytest.mark.parametrize(
    "op",
    [
        lambda xp, x, at: xp.take(x, at, 0),
        lambda xp, x, at: xp.take_along_axis(x, at, 1),
        lambda xp, x, at: xp.put_along_axis(x, at[:, :1], x[:, 1:2] * 2, 1),
        lambda xp, x, at: xp.slice_update(x, x[:2] * 3, mx.array([1]), [0]),
        lambda xp, x, at: xp.tril(x),
    ],
    ids=["take", "take_along_axis", "put_along_axis", "slice_update", "tril"],
)
def test_gradients_and_batches(op):
    xs, at = random((3, 6, 5)), ready(mx.abs(indices((6, 4), 4)))
    ours, stock = (lambda x, xp=xp: op(xp, x, at) for xp in (ms, mx))
    gradients = [mx.grad(lambda x, f=f: mx.sin(f(x)).sum())(xs[0]) for f in (ours, stock)]
    assert_close(*gradients)
    assert_close(mx.vmap(ours)(xs), mx.stack([stock(x) for x in xs]))
    assert_close(mx.jvp(ours, [xs[0]], [xs[1]])[1][0], stock(xs[1]))


@any_size
@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_a_nan_wins_a_scatter_in_any_order(name):
    base, updates = to_mlx([np.nan, 0, 0, 0]), to_mlx([1, np.nan, 1, 1, np.nan])
    at = mx.array([0, 1, 1, 2, 2])
    got = ms.fuse(lambda: getattr(base.at[at], name)(updates * 2))()
    run_ours(got)
    assert_equal(got, np.array([np.nan, np.nan, np.nan, 0]))
