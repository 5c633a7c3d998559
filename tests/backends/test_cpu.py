"""The paths that the CPU takes only for large arrays."""

import re
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest
from mlx import nn
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_equal, cpu_only, run_ours

import mlx_strided as ms

pytestmark = cpu_only

OPERAND_BYTES = 13 * 2**20
LATER_RUNS = 3  # the first of them tries every candidate plan


def permuted(rng, shape, dtype):
    """The same random view, in MLX and in NumPy."""
    axes = rng.permutation(len(shape))
    stored = rng.integers(0, 100, np.array(shape)[np.argsort(axes)], np.uint8).astype(dtype)
    return mx.array(stored).transpose(axes.tolist()), stored.transpose(axes)


def check(build, views, wanted):
    mx.eval(views)
    fused = ms.fuse(build, order="C")
    got = fused(*views)
    (kernel,) = ms.explain(got).kernels
    assert "autotuned" in kernel.detail
    assert run_ours(got)["kernels"] == 1
    assert_equal(got, wanted)
    first = np.array(got, copy=False)
    for _ in range(LATER_RUNS):
        again = np.array(fused(*views), copy=False)
        assert np.array_equal(again.view(np.uint8), first.view(np.uint8))
        again.fill(1)  # the next run may be given this buffer


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("inner", [(1031,), (3, 13), (131, 2, 53), (5, 47, 9, 19)])
def test_operands_that_disagree_on_short_axes(inner, dtype):
    rng = np.random.default_rng(len(inner))
    shape = (OPERAND_BYTES // np.dtype(dtype).itemsize // int(np.prod(inner)), *inner)
    (a, a_values), (b, b_values) = (permuted(rng, shape, dtype) for _ in range(2))
    check(lambda x, y: x - y, [a, b], a_values - b_values)
    check(lambda x, y: (x - y).max(-1), [a, b], (a_values - b_values).max(-1))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("inner", [(1024,), (64, 4), (16, 2, 64)])
def test_results_made_of_whole_cache_lines(inner, dtype):
    rng = np.random.default_rng(len(inner))
    shape = (OPERAND_BYTES // np.dtype(dtype).itemsize // int(np.prod(inner)), *inner)
    for _ in range(2):
        x, values = permuted(rng, shape, dtype)
        check(lambda x: x + x, [x], values + values)


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("axis", [0, 1])
def test_very_short_rows_run_as_a_map(axis, count):
    shape = (OPERAND_BYTES // 4 // count, count)[:: 1 if axis else -1]
    values = np.random.default_rng(count).integers(-99, 99, shape, np.int8).astype(np.float32)
    x = mx.array(values)
    assert ms.explain(ms.sum(x, axis)).kernels[0].kind != "reduce"
    check(lambda x: x.sum(axis), [x], values.sum(axis))
    check(lambda x: x.argmax(axis), [x], values.argmax(axis).astype(np.uint32))
    check(lambda x: x - x.max(axis, keepdims=True), [x], values - values.max(axis, keepdims=True))


def test_threads_that_share_a_loop_while_it_is_tuned():
    x, values = permuted(np.random.default_rng(3), (2048, 2048), np.int32)
    mx.eval(x)

    def work(_):
        with mx.stream(mx.new_stream(mx.cpu)):
            return all(
                np.array_equal(ms.negative(x, order="C"), -values) for _ in range(LATER_RUNS)
            )

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, range(3)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("width", [1031, 4099, 70001])
@pytest.mark.parametrize("axis", [0, 1])
def test_folds_of_long_cropped_rows(axis, width, dtype):
    rows = 2 * OPERAND_BYTES // np.dtype(dtype).itemsize // width
    values = (
        np.random.default_rng(width).integers(0, 100, (rows, width + 3), np.uint8).astype(dtype)
    )
    view, cropped = mx.array(values)[:, 1:-2], values[:, 1:-2]
    check(lambda x: x.max(axis), [view], cropped.max(axis))
    total = np.uint32 if dtype is np.uint8 else dtype
    check(lambda x: x.sum(axis), [view], cropped.sum(axis, np.float64).astype(total))


@pytest.mark.parametrize("width", [2048, 2049])
def test_weighted_sums_of_bfloat16_lines(width):
    rng = np.random.default_rng(width)
    values = rng.integers(-5, 6, (OPERAND_BYTES // (16 * width), 8, width), np.int8)
    weights = rng.integers(-5, 6, (len(values), 8, 1), np.int8)
    views = [mx.array(each).astype(mx.bfloat16) for each in (values, weights)]
    wanted = (values * weights).sum(1).astype(np.float32)  # exact in bfloat16
    check(lambda x, w: (x * w).sum(1).astype(mx.float32), views, wanted)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("count", [2, 3, 7])
def test_interleaved_loads_and_stores(count, dtype):
    rows = OPERAND_BYTES // np.dtype(dtype).itemsize // count
    values = np.random.default_rng(count).integers(0, 100, (rows, count), np.uint8).astype(dtype)

    def rotate(x, stack):
        return stack([x[:, i - 1] + x[:, i] for i in range(count)], -1)

    check(lambda x: rotate(x, mx.stack), [mx.array(values)], rotate(values, np.stack))


@pytest.mark.parametrize(
    ("dtype", "inner"), [(mx.bfloat16, 64), (mx.float16, 100), (mx.float32, 32), (mx.float32, 48)]
)
@pytest.mark.parametrize("axes", [(3,), (1, 3)])
def test_dense_rows_of_a_few_vectors_are_folded_in_place(dtype, inner, axes):
    shape = (2 * OPERAND_BYTES // (dtype.size * 64 * 64 * inner) + 1, 64, 64, inner)
    values = np.random.default_rng(inner).integers(-1, 2, shape, np.int8)
    x = ms.astype(mx.array(values), dtype)
    mx.eval(x)
    got = ms.sum(x, axes)
    (kernel,) = ms.explain(got).kernels
    assert "lanes along rows" in kernel.detail
    assert mx.array_equal(got, mx.array(values.sum(axes, np.float32)).astype(dtype))


@pytest.mark.parametrize(
    ("name", "items", "tiles"), [("abs", 2**17, 32), ("abs", 2**20, 64), ("exp", 2**20, 256)]
)
def test_a_map_in_cache_leaves_tiles_for_many_threads(name, items, tiles):
    values = np.linspace(-3, 3, items, dtype=np.float32)
    x = mx.array(values)
    got = getattr(ms, name)(x)
    assert f" {tiles} tiles " in ms.explain(got).kernels[0].detail
    np.testing.assert_allclose(got, getattr(np, name)(values), rtol=1e-6)


@pytest.mark.parametrize(
    ("runs", "groups", "parts"), [(40, 32, 2), (999, 7, 3), (4001, 50, 10), (130, 1000, 23)]
)
def test_rows_of_short_runs_are_folded_in_parts(runs, groups, parts):
    values = np.random.default_rng(parts).integers(-9, 9, (2, runs, groups, parts)).astype("f4")
    x, axes = mx.array(values), (1, 3)
    gain = values[0, 0]

    def centred(x, gain):
        return (x - x.max(axes, keepdims=True)) * gain + x.sum(axes, keepdims=True)

    for got, want in [
        (ms.sum(x, axes), values.sum(axes)),
        (ms.min(x.astype(mx.int8), axes), values.min(axes).astype(np.int8)),
        (ms.fuse(centred)(x, mx.array(gain)), centred(values, gain)),
    ]:
        (kernel,) = ms.explain(got).kernels
        assert f"in {parts} parts each" in kernel.detail
        assert_equal(got, want)


@pytest.mark.parametrize("channels", [3, 40, 256])
@pytest.mark.parametrize("window", [(3, 1, 1), (3, 2, 1), (5, 2, 2)], ids=str)
def test_a_padded_pool_gathers_only_at_its_edges(channels, window):
    shape = (OPERAND_BYTES // (4 * 45 * 45 * channels) + 1, 45, 45, channels)
    x = mx.array(np.random.default_rng(channels).integers(-99, 99, shape, np.int8).astype("f4"))
    pool = nn.MaxPool2d(*window)
    assert "edges apart" in ms.explain(ms.fuse(pool)(x)).kernels[0].detail
    check(pool, [x], np.array(pool(x)))


def check_random_windows(rng):
    """Returns whether the edges ran apart."""
    rank = rng.integers(1, 4)
    dtype = rng.choice(["int8", "int32", "float32", "int64"])
    x, values = permuted(rng, rng.integers(1, [3000, 90, 24][rank - 1], rank) + 5, dtype)
    steps = tuple(slice(None, None, int(step)) for step in rng.choice([1, 1, -1], rank))
    pads = rng.integers(0, 5, (rank, 2)).tolist()
    window, hops = rng.integers(1, 5, rank), rng.integers(1, 4, rank)
    padded = np.pad(values[steps], pads, constant_values=7)
    views = sliding_window_view(padded, window)[tuple(slice(None, None, hop) for hop in hops)]
    strides = np.cumprod([1, *padded.shape[:0:-1]])[::-1]
    layout = views.shape, np.concatenate([strides * hops, strides]).tolist()
    axes = tuple(range(rank, 2 * rank))
    fold = rng.choice(
        [lambda w: w.max(axes), lambda w: w + w, lambda w: (w == w.min(axes, keepdims=True)) * w]
    )
    got = ms.fuse(lambda x: fold(mx.as_strided(mx.pad(x[steps], pads, "constant", 7), *layout)))(x)
    kernels = ms.explain(got).kernels
    with np.errstate(over="ignore"):
        assert_equal(got, fold(views))
    return any("edges apart" in kernel.detail for kernel in kernels)


@pytest.mark.parametrize("seed", range(8))
def test_random_windows_of_padded_views(seed, any_size):
    rng = np.random.default_rng(seed)
    assert sum(check_random_windows(rng) for _ in range(25)) >= 5


@pytest.mark.parametrize("dtype", [mx.float16, mx.float32], ids=str)
def test_a_tile_of_long_rows_uses_whole_cache_lines_of_a_transposed_operand(dtype):
    values = np.random.default_rng(0).integers(-99, 99, (2**17, 64), np.int8)
    x = mx.array(values).astype(dtype)
    mx.eval(x)
    got = ms.fuse(lambda x: x.T - x.T.max(-1, keepdims=True), order="C")(x)
    rows = re.search(r"tiles of (\d+)x", ms.explain(got).kernels[0].detail)[1]
    assert int(rows) * dtype.size >= 64
    assert_equal(got, values.T - values.T.max(-1, keepdims=True).astype(np.float32))
