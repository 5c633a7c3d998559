"""Running totals: as functions, and with the steps around them."""

import re

import mlx.core as mx
import numpy as np
import pytest
from support import (
    DTYPES,
    HALVES,
    ON_GPU,
    any_size,
    assert_close,
    assert_equal,
    assert_values,
    cpu_only,
    gpu_only,
    name_of,
    random,
    ready,
    replaced,
    run_ours,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms

UFUNCS = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummax": np.maximum,
    "cummin": np.minimum,
    "logcumsumexp": np.logaddexp,
}
FIRST = {"cumsum": 0, "cumprod": 1, "cummax": -np.inf, "cummin": np.inf, "logcumsumexp": -np.inf}
WAYS = [(False, True), (True, True), (False, False), (True, False)]
WAY_NAMES = ["plain", "reverse", "exclusive", "reverse-exclusive"]


def scanned(name, values, axis, reverse=False, inclusive=True):
    rows = np.moveaxis(values, axis, -1)[..., :: -1 if reverse else 1]
    with np.errstate(all="ignore"):
        totals = UFUNCS[name].accumulate(rows, -1)
    if not inclusive:
        totals = np.concatenate([np.full_like(rows[..., :1], FIRST[name]), totals[..., :-1]], -1)
    return np.moveaxis(totals[..., :: -1 if reverse else 1], -1, axis)


def near_one(shape, dtype="float32"):
    return to_mlx(1 + to_numpy(random(shape)) / 64, dtype)


@pytest.mark.parametrize(("reverse", "inclusive"), WAYS, ids=WAY_NAMES)
@pytest.mark.parametrize("name", UFUNCS)
def test_each_axis_of_a_view(name, reverse, inclusive):
    x = ready(near_one((7, 70, 132))[::-1, 1:].swapaxes(0, 1))
    for axis in range(3):
        got = getattr(ms, name)(x, axis, reverse=reverse, inclusive=inclusive)
        assert run_ours(got)["kernels"] == 1
        assert_close(got, scanned(name, to_numpy(x), axis, reverse, inclusive))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin"])
def test_dtypes_follow_mlx(name, dtype):
    """With the first result of an exclusive scan, and integers that wrap."""
    x = random((5, 3), dtype)
    got = getattr(ms, name)(x, 1, inclusive=False)
    assert run_ours(got)["kernels"] == 1
    want = getattr(mx, name)(x, 1, inclusive=False, stream=mx.cpu)
    if "float" in dtype:
        assert_close(got, want, 1e-2 if dtype in HALVES else 1e-6)
    else:
        assert got.dtype == want.dtype
        assert_equal(got, to_numpy(want))


@pytest.mark.parametrize("length", [1, 2, 31, 32, 33, 252, 1024, 1025, 5000])
def test_lengths(length, index_bits):
    x = random((37, length), "int32")
    for view, axis in [(x, 1), (ready(mx.contiguous(x.T)), 0)]:
        for reverse in (False, True):
            got = ms.cumsum(view, axis, reverse=reverse)
            run_ours(got)
            assert_equal(got, scanned("cumsum", to_numpy(view), axis, reverse).astype(np.int32))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(2048, 256), (300, 2052)])
def test_kernels_for_large_arrays(shape, axis):
    x = random(shape)
    for reverse, inclusive in WAYS[::3]:
        got = ms.cumsum(x, axis, reverse=reverse, inclusive=inclusive)
        assert run_ours(got)["kernels"] == 1
        assert_close(got, scanned("cumsum", to_numpy(x), axis, reverse, inclusive))


@pytest.mark.parametrize(("reverse", "inclusive"), WAYS[::3], ids=WAY_NAMES[::3])
@pytest.mark.parametrize("name", UFUNCS)
def test_a_long_row_is_cut_into_pieces(name, reverse, inclusive):
    x = to_mlx(np.where(to_numpy(random((2**20 + 77,))) > 3, -1, 1), "float32")
    x = x if name == "cumprod" else random(x.shape)
    got = getattr(ms, name)(x, reverse=reverse, inclusive=inclusive)
    assert run_ours(got)["kernels"] > 2
    assert_close(got, scanned(name, to_numpy(x), 0, reverse, inclusive))


@pytest.mark.parametrize("dtype", ["bool_", "int8", "uint64", "bfloat16", "complex64"])
def test_long_rows_of_other_dtypes(dtype):
    x = random((2**20, 2), dtype)
    got = ms.cumsum(x, 0)
    assert run_ours(got)["kernels"] > 2
    want = np.cumsum(to_numpy(x).astype(complex) if dtype == "complex64" else to_numpy(x), 0)
    if dtype in ("bfloat16", "complex64"):
        assert_close(got, want, 2**-8 if dtype == "bfloat16" else 1e-5)
    else:
        assert_equal(got, want.astype(name_of(got.dtype)))


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
@pytest.mark.parametrize("shape", [(8, 8000), (8000, 8), (2**21, 1)])
def test_a_sum_does_not_drift(shape, dtype):
    """The bound of docs/numerics.md. MLX's own float16 total stops growing at 256."""
    axis = int(np.argmax(shape))
    x = to_mlx(np.full(shape, 0.1 if shape[1] > 1 else 0.01), dtype)
    got = ms.cumsum(x, axis)
    assert_values(got, np.cumsum(to_numpy(x), axis), ulps=32 if dtype == "float32" else 0.51)


@cpu_only
@pytest.mark.parametrize(("reverse", "inclusive"), WAYS, ids=WAY_NAMES)
@pytest.mark.parametrize("length", [4096, 2**20 + 8])
def test_float64_is_scanned_in_order(length, reverse, inclusive):
    draws = np.random.default_rng(0).random(length)
    for name, values in [
        ("cumsum", draws * (draws < 0.5)),
        ("cumsum", np.resize([-1e308, 1e308, 1e308, -1e308], length)),
        ("cumprod", np.resize([2.0**-999, 2.0**999, 2.0**999, 2.0**-999], length)),
    ]:
        got = getattr(ms, name)(to_mlx(values, "float64"), reverse=reverse, inclusive=inclusive)
        assert run_ours(got)["kernels"] == 1
        assert_equal(got, scanned(name, values, 0, reverse, inclusive))


@cpu_only
def test_a_long_float64_maximum_is_scanned_in_pieces():
    x = random((2**20 + 8,), "float64")
    got = ms.cummax(x)
    assert run_ours(got)["kernels"] > 1
    assert_equal(got, np.maximum.accumulate(to_numpy(x)))


@gpu_only
@pytest.mark.parametrize("columns", [1024, 1001])
def test_few_columns_are_spread_over_many_threadgroups(columns):
    x = random((1100, columns), "int32")
    got = ms.cumsum(x, 0)
    groups = int(re.search(r"grid (\d+)x1", ms.explain(got).kernels[0].detail)[1])
    assert groups >= columns // 8
    assert_equal(got, np.cumsum(to_numpy(x), 0, np.int32))


def test_special_values():
    x = to_mlx([[-np.inf, -np.inf, 1, np.inf, 2, np.nan, 3], [1e30, 0, -1e30, 100, -np.inf, 1, 1]])
    for name in ("cummax", "cummin", "logcumsumexp"):
        assert_values(getattr(ms, name)(x, 1), scanned(name, to_numpy(x), 1))
    assert_values(ms.cumsum(x[0, 2:]), np.cumsum(to_numpy(x)[0, 2:]))


def test_no_axis_a_scalar_and_nothing():
    x = ready(random((5, 7), "int16").T)
    assert_equal(ms.cummax(x), np.maximum.accumulate(to_numpy(x).ravel()))
    assert ms.cumsum(mx.array(3)).tolist() == [3]
    assert ms.cumprod(mx.zeros((4, 0)), 1).shape == (4, 0)
    assert ms.cumsum(x, 0, dtype=mx.float32).dtype == mx.float32


def test_a_broadcast_is_summed_item_by_item():
    x = ready(mx.broadcast_to(to_mlx([[1.0], [2.0]]), (3, 2, 40)))
    for axis in range(3):
        assert_equal(ms.cumsum(x, axis), np.cumsum(to_numpy(x), axis))


def test_complex_products():
    x = to_mlx(np.exp(1j * to_numpy(random((9, 70)))), "complex64")
    for axis in (0, 1):
        got = ms.cumprod(x, axis)
        assert run_ours(got)["kernels"] == 1
        assert_close(got, np.cumprod(to_numpy(x).astype(complex), axis))


def share_so_far(x):
    weights = mx.exp(x)
    return mx.cumsum(weights, 1) / weights.sum(1, keepdims=True)


ONE_KERNEL = {
    "steps on both sides": lambda x: mx.exp(mx.cumsum(x * 0.1, 1)) + x,
    "then a mean": lambda x: mx.exp(mx.cumsum(x * 0.1, 0)).mean(0),
    "after a softmax": lambda x: mx.cumsum(mx.softmax(x, -1), -1, inclusive=False) < 0.9,
    "over its total": share_so_far,
    "of a scan": lambda x: mx.cummax(mx.cumsum(x, 1), 1) - x,
    "of a gather": lambda x: mx.cumsum(x[mx.arange(11, -1, -1)], 1, reverse=True),
    "of a range": lambda x: mx.cumsum(x * mx.arange(90), 1, reverse=True),
}
SEVERAL = {
    "both ways": lambda x: mx.cumsum(x, 1) + mx.cumsum(x, 1, reverse=True),
    "both axes": lambda x: mx.cumsum(mx.cumsum(x, 0), 1),
    "its last item": lambda x: x / mx.cumsum(mx.abs(x), 1)[:, -1:],
    "flipped": lambda x: mx.cumsum(x, 1)[:, ::-1] * 2,
    "reshaped": lambda x: mx.cumsum(x.T.reshape(-1)).reshape(9, -1).T + 1,
    "differences": lambda x: (total := mx.cumsum(x, 1))[:, :, None] - total[:, None],
    "summed across": lambda x: mx.cumsum(x, 1).sum(0),
    "of pieces": lambda x: mx.cumsum(mx.concatenate([x, -x[:, :7]], 1), 1),
    "padded": lambda x: mx.pad(mx.cumsum(x, 1), [(0, 0), (1, 0)]),
}


@any_size
@pytest.mark.parametrize("wrap", [ms.fuse, ms.compile], ids=["fuse", "compile"])
@pytest.mark.parametrize("name", [*ONE_KERNEL, *SEVERAL])
def test_in_a_region(name, wrap):
    f, x = (ONE_KERNEL | SEVERAL)[name], random((12, 90))
    got = wrap(f)(x)
    assert any(step.startswith("Cum") for step in replaced(got))
    assert run_ours(got)["kernels"] == 1 or name in SEVERAL
    with mx.stream(mx.cpu):
        assert_close(got, f(x))


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logcumsumexp"])
def test_gradients_and_vmap(name):
    x, weights = near_one((3, 5, 40)), random((5, 40), seed=1)

    def batch_of_gradients(xp):
        return mx.vmap(mx.grad(lambda x: (getattr(xp, name)(x, 1, reverse=True) * weights).sum()))(
            x
        )

    got = batch_of_gradients(ms)
    assert replaced(got)
    with mx.stream(mx.cpu):
        assert_close(got, batch_of_gradients(mx), 1e-4)


def test_the_gradient_of_a_long_row():
    x = random((2**20,))
    assert_equal(mx.grad(lambda x: ms.cumsum(x).sum())(x), np.arange(2**20, 0, -1))


@pytest.mark.parametrize("compile_", [mx.compile, ms.compile], ids=["mx", "ms"])
def test_shapeless(compile_):
    f = compile_(lambda x: ms.cumsum(x * 2, 1), shapeless=True)
    for shape in [(3, 5), (2, 1), (1, 2**15 if ON_GPU else 2**20), (0, 4)]:
        x = random(shape, "int32")
        assert_equal(f(x), np.cumsum(to_numpy(x) * 2, 1, np.int32))


@any_size
def test_a_scan_that_no_result_needs_is_dropped():
    x = random((4, 157))
    got = ms.fuse(lambda: mx.imag(mx.cumsum(x, 0).astype(mx.complex64)) + x)()
    (kernel,) = ms.explain(got).kernels
    assert not any("scan" in step for step in kernel.steps)
    assert_equal(got, to_numpy(x))
