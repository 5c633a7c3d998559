"""Reductions over every choice of axes, dtype and length."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from scipy import special
from support import (
    DTYPES,
    FLOATS,
    HALVES,
    INTEGERS,
    any_size,
    assert_equal,
    assert_values,
    cpu_only,
    distinct,
    is_row_major,
    name_of,
    random,
    ready,
    run_ours,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms

LENGTHS = [1, 8, 16, 24, 31, 32, 33, 64, 97, 1025]
FOLDS = ["sum", "prod", "max", "min"]
MOMENTS = ["mean", "var", "std", "logsumexp", "softmax"]
NAMES = [*FOLDS, *MOMENTS, "any", "all", "argmax", "argmin"]


def sample(name, shape, dtype="float32"):
    """Values for which `name` is neither trivial nor out of range."""
    if name in ("any", "all"):
        rare = np.random.default_rng(0).random(shape) < 0.05
        return to_mlx(rare if name == "any" else ~rare, dtype)
    if dtype in INTEGERS and name in MOMENTS:
        return to_mlx(to_numpy(random(shape, dtype)) % 20, dtype)
    values = to_numpy(random(shape, dtype))
    if name == "prod" and dtype != "bool_":
        values = values | 1 if dtype in INTEGERS else np.copysign(1 + values / 64, values)
    return to_mlx(values, dtype)


def check(name, view, axis, **options):
    """Holds `name` to the bounds of docs/numerics.md, and returns the counts of what ran."""
    x = to_numpy(ready(view))
    got = getattr(ms, name)(view, axis, **options)
    counts = run_ours(got)
    result_dtype = name_of(got.dtype)
    stock_dtype = getattr(mx, name)(view, -1 if name == "softmax" else axis).dtype
    assert got.dtype == stock_dtype
    if options.pop("order", "K") == "C":
        assert is_row_major(got)

    if name in MOMENTS:
        x = x.astype(np.float64)
    elif name in ("sum", "prod") and result_dtype in INTEGERS:
        options["dtype"] = result_dtype
    want = getattr(special if name in ("logsumexp", "softmax") else np, name)(x, axis, **options)
    if result_dtype not in FLOATS:
        assert_equal(got, want)
        return counts

    keepdims = options.get("keepdims", False)
    scale, ulps = 0, 8
    if name in ("sum", "mean"):
        scale = getattr(np, name)(np.abs(x), axis, keepdims=keepdims) + abs(
            options.get("initial", 0)
        )
    elif name == "logsumexp":
        scale = np.maximum(np.abs(np.max(x, axis, keepdims=keepdims)), 1)
    elif name == "softmax":
        ulps += np.ptp(x[np.isfinite(x)])
    elif name == "prod":
        ulps += x.size / max(1, got.size)
    elif name in ("max", "min"):
        ulps = 0
    if result_dtype in HALVES:  # one rounding, on top of float32's error
        scale, ulps = scale / 2**8, min(ulps, 0.6)
    assert_values(got, want, ulps=ulps, scale=scale)
    return counts


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_every_dtype(name, dtype):
    view = sample(name, (21, 3, 19), dtype).transpose(2, 0, 1)
    for axis in (0, 1):
        assert check(name, view, axis)["reduce"] == 1


@pytest.mark.kernels
@pytest.mark.parametrize("permutation", list(itertools.permutations(range(3))), ids=str)
@pytest.mark.parametrize("name", ["sum", "max", "var", "softmax"])
def test_every_choice_of_axes(name, permutation):
    view = sample(name, (5, 18, 35)).transpose(permutation)
    for count in (1, 2, 3):
        for axes in itertools.combinations(range(3), count):
            assert check(name, view, axes, order="C")["reduce"] >= 1


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_arg_reductions_of_every_permutation(name):
    x = sample(name, (5, 18, 35))
    for permutation in itertools.permutations(range(3)):
        for axis in (0, 1, -1, None):
            assert check(name, x.transpose(permutation), axis)["reduce"] >= 1


@pytest.mark.kernels
@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", NAMES)
def test_lengths(name, length):
    for view, axis in [(sample(name, (37, length)), 1), (sample(name, (length, 37)), 0)]:
        counts = check(name, view, axis)
        assert counts["reduce"] >= (length > 1)
        if name in FOLDS:
            assert check(name, view, axis, initial=0.75)["kernels"] <= max(1, counts["kernels"])


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "int64"])
def test_unusual_views(dtype, index_bits):
    x = sample("sum", (70, 131), dtype)
    for view in [x[::-1, ::-1], x[1:, 3:-1], x[::2, ::3].T, mx.broadcast_to(x[:1], (40, 131))]:
        for axis in (0, 1, None):
            assert check("sum", view, axis)["reduce"] >= 1
            assert check("argmax", view, axis)["reduce"] >= 1


@pytest.mark.kernels
@pytest.mark.parametrize("offset_bytes", [1, 2])
def test_misaligned_items(offset_bytes):
    raw = distinct((4 * 35 * 70 + 4,), "uint8")
    view = raw[offset_bytes : offset_bytes - 4].view(mx.int32).reshape(70, 35)
    for axis in (0, 1, None):
        assert check("sum", view, axis)["reduce"] >= 1


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("shape", "strides"),
    [
        ((2, 4), (3, 1)),
        ((2, 10, 3), (100, 2, 1)),
        ((3, 3), (2, 2)),
        ((2, 21, 3), (43, 2, 1)),
        ((100, 64), (1, 1)),
    ],
)
def test_sliding_windows(shape, strides):
    view = mx.as_strided(distinct((200,)), shape, strides)
    for axis in [*range(len(shape)), None]:
        assert check("sum", view, axis)["reduce"] >= 1


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("shape", "axis"), [((300_007,), 0), ((3, 100_003), 1), ((100_003, 3), 0)])
def test_long_reductions_with_few_outputs(name, shape, axis):
    dtype = "int32" if name == "prod" else "float32"
    assert check(name, sample(name, shape, dtype), axis)["reduce"] >= 1


@pytest.mark.parametrize(("shape", "axis"), [((3, 70_001), 1), ((5000, 70), 0), ((200_003,), 0)])
class TestTwoPassesOverLongRows:
    """Each segment of a row folds around its own mean or maximum, and they are then joined."""

    @pytest.mark.parametrize("name", ["var", "std", "logsumexp", "softmax"])
    def test_far_from_zero(self, name, shape, axis):
        assert check(name, to_mlx(to_numpy(random(shape)) + 100), axis)["reduce"] >= 1

    @pytest.mark.parametrize("name", ["var", "logsumexp", "softmax"])
    def test_shares_that_differ(self, name, shape, axis):
        ramp = np.linspace(-20, 20, shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))
        assert check(name, to_mlx(to_numpy(random(shape)) + ramp), axis)["reduce"] >= 1

    @pytest.mark.parametrize("masked", [0.2, 0.999])
    def test_shares_that_hold_only_minus_infinity(self, masked, shape, axis):
        x = to_numpy(random(shape))
        np.moveaxis(x, axis, 0)[: int(shape[axis] * masked)] = -np.inf
        assert check("logsumexp", to_mlx(x), axis)["reduce"] >= 1
        assert check("softmax", to_mlx(x), axis)["reduce"] >= 1

    def test_infinite_rows(self, shape, axis):
        x = np.full(shape, -np.inf)
        assert np.all(to_numpy(ms.logsumexp(to_mlx(x), axis)) == -np.inf)
        np.moveaxis(x, axis, 0)[[0, -7]] = np.reshape([0, np.inf], (2, *[1] * (len(shape) - 1)))
        assert np.all(to_numpy(ms.logsumexp(to_mlx(x), axis)) == np.inf)
        assert np.all(np.isnan(to_numpy(ms.var(to_mlx(x), axis))))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "softmax"])
def test_keepdims(name):
    view = sample(name, (4, 5, 6)).transpose(1, 2, 0)
    for axis in (1, -1, None):
        check(name, view, axis, keepdims=True, order="C")


@pytest.mark.parametrize("name", ["var", "std"])
def test_degrees_of_freedom(name):
    view = sample(name, (9, 20)).T
    check(name, view, 0, ddof=1)
    check(name, view, 1, correction=2)


def test_variance_does_not_cancel():
    got = ms.var(to_mlx(10_000 + np.arange(4096) % 2))
    assert_values(got, 0.25)


def test_no_axes_and_rank_0():
    x = random((3, 4), "int8")
    assert ms.sum(x, ()).dtype == mx.int8
    assert_equal(ms.sum(x, ()), to_numpy(x))
    assert_equal(ms.mean(x, ()), to_numpy(x))
    assert [op(to_mlx(3.0)).item() for op in (ms.sum, ms.max, ms.var, ms.softmax)] == [3, 3, 0, 1]


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_softmax_is_one_kernel(axis):
    x = random((37, 41))
    got = ms.softmax(x, axis)
    (kernel,) = ms.explain(got).kernels
    # Off the last axis MLX spells a softmax out, and its division is a node with its own value.
    assert ("multiply" if axis == 1 else "divide") in kernel.steps[-1]
    weights = np.exp(to_numpy(x))
    assert_values(got, weights / weights.sum(axis, keepdims=True), ulps=16)


def test_empty_axes():
    empty = distinct((3, 0))
    for name, value in {"sum": 0, "prod": 1, "mean": np.nan, "all": True, "any": False}.items():
        assert_equal(getattr(ms, name)(empty, 1), np.full(3, value))
        assert getattr(ms, name)(empty, 0).shape == (0,)
    for name in FOLDS:
        assert_equal(getattr(ms, name)(empty, 1, initial=5), np.full(3, 5))
        assert_equal(getattr(ms, name)(empty, 1, True, initial=distinct((3, 1))), [[0], [1], [2]])
    assert ms.max(distinct((0,), "uint8"), initial=5).dtype == mx.uint8


@pytest.mark.parametrize(
    ("name", "join"),
    [("sum", np.add), ("prod", np.multiply), ("max", np.maximum), ("min", np.minimum)],
)
def test_initial_is_a_running_accumulator(name, join):
    x = random((6, 5, 7), "int32")
    for initial in [
        random((5, 7), "int32", 1),
        random((7,), "int32", 2),
        random((5, 1), "int32", 3),
    ]:
        got = getattr(ms, name)(x, 0, initial=initial)
        assert run_ours(got)["kernels"] == 1
        assert_equal(got, join(join.reduce(to_numpy(x), 0, np.int32), to_numpy(initial)))


@pytest.mark.parametrize(
    ("name", "values", "dtype", "initial", "initial_dtype", "want"),
    [
        ("sum", [2**30] * 4, "int32", 1, "int64", 2**32 + 1),
        ("sum", [2**31] * 4, "uint32", -1, "int32", 2**33 - 1),
        ("sum", [2**30] * 4, "int32", 0.0, None, 2**32),
        ("sum", [2**30] * 4, "int32", 0.0, "bfloat16", 2**32),
        ("sum", [2**30] * 4, "int32", 1j, None, 2**32 + 1j),
        ("prod", [128] * 5, "uint8", 3, "uint64", 3 * 2**35),
        ("prod", [-1024] * 5, "int16", 0.5, None, -(2**49)),
        pytest.param("sum", [1e8, 1, 1], "float32", 1, "float64", 10**8 + 3, marks=cpu_only),
    ],
)
def test_a_wider_initial_widens_the_whole_total(name, values, dtype, initial, initial_dtype, want):
    initial = to_mlx(initial, initial_dtype) if initial_dtype else initial
    got = getattr(ms, name)(to_mlx(values, dtype), initial=initial)
    assert [kernel.kind for kernel in ms.explain(got).kernels] == ["reduce"]
    assert got.item() == want


@pytest.mark.parametrize("shape", [(100, 2), (100, 40), (2**21, 2)], ids=["2", "40", "large"])
def test_a_sum_of_negative_zeros_is_positive(shape):
    total = ms.sum(mx.array(np.full(shape, -0.0, np.float32)), 1)
    assert run_ours(total)["kernels"] == 1
    assert not np.array(total).view(np.uint32).any()


def test_half_totals_are_rounded_once():
    ones = to_mlx(np.ones(100_001), "float16")
    assert ms.sum(ones, initial=to_mlx(1.0)).item() == 100_002  # a float32 accumulator
    got = ms.sum(ones, initial=-100_000)
    assert (got.dtype, got.item()) == (mx.float16, 1)


@pytest.mark.parametrize(
    ("shape", "axis"), [((10**8,), 0), ((2 * 10**7, 5), 0), ((5, 2 * 10**7), 1)]
)
def test_long_sums_do_not_stall(shape, axis):
    ones = ready(mx.ones(shape))
    assert np.all(to_numpy(ms.sum(ones, axis)) == shape[axis])


@pytest.mark.parametrize(
    ("shape", "axis"), [((2**23,), 0), ((2**21, 4), 0), ((2**17, 64), 0), ((4, 2**21), 1)]
)
@pytest.mark.parametrize("low", [0, 0.1])
def test_error_of_long_sums(shape, axis, low):
    x = ready(mx.random.uniform(low, 0.1, shape))  # equal values round the same way each time
    want = np.array(x, copy=False).sum(axis, np.float64)
    assert np.all(np.abs(to_numpy(ms.sum(x, axis)) - want) < 1e-6 * want)


@pytest.mark.parametrize("dtype", HALVES)
def test_moments_of_many_halves(dtype):
    ones = to_mlx(np.ones(100_000), dtype)
    signs = to_mlx(np.arange(100_000) % 2 * 2 - 1, dtype)
    assert ms.mean(ones).item() == ms.var(signs).item() == ms.std(signs).item() == 1
    for view, axis in [(ones, 0), (ones.reshape(-1, 1), 0)]:
        check("logsumexp", view, axis)
        check("softmax", view, axis)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_moments_of_large_integers_do_not_wrap(dtype):
    largest = to_mlx([np.iinfo(dtype).max] * 2, dtype)
    assert_values(ms.mean(largest), float(np.iinfo(dtype).max))
    assert ms.var(largest).item() == ms.std(largest).item() == 0


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [5, 97, 200_003])
@pytest.mark.parametrize("transposed", [False, True])
def test_nan_propagates_and_the_first_candidate_wins(transposed, length, dtype):
    x = np.zeros((4, length))
    first, last = length // 2, length - 1
    x[0, [first, last]], x[0, 0] = np.nan, np.inf
    x[1, [first, last]] = 1
    x[2, [first, last]] = -1
    x[3, 1] = -0.0
    view = to_mlx(x.T, dtype).T if transposed else to_mlx(x, dtype)
    assert ms.argmax(view, 1).tolist() == [first, first, 0, 0]
    assert ms.argmin(view, 1).tolist() == [first, 0, first, 0]
    for op in (ms.sum, ms.prod, ms.max, ms.min, ms.mean, ms.var, ms.logsumexp):
        assert np.isnan(to_numpy(op(view, 1))).tolist() == [True, False, False, False]


@pytest.mark.parametrize("axis", [0, 1])
def test_logsumexp_and_softmax_at_the_extremes(axis):
    rows = np.array([[-np.inf, -np.inf], [np.inf, 0], [-np.inf, 2], [1e4, 1e4]])
    x = to_mlx(rows if axis else rows.T)
    assert_values(ms.logsumexp(x, axis), [-np.inf, np.inf, 2, 1e4 + np.log(2)])
    weights = to_numpy(ms.softmax(x, axis))
    assert (weights if axis else weights.T)[2:].tolist() == [[0, 1], [0.5, 0.5]]


def test_complex_reductions_stay_with_mlx():
    view = random((5, 7), "complex64").T
    for name in ["sum", "prod", "mean", "var", "max"]:
        assert mx.allclose(getattr(ms, name)(view, 0), getattr(mx, name)(view, 0))


@cpu_only
@pytest.mark.parametrize("name", ["sum", "var", "logsumexp"])
def test_bits_do_not_depend_on_the_thread_count(name):
    x = random((2**20,))
    cases = [
        (x, 0),
        *itertools.product([x.reshape(-1, 4), x.reshape(1024, -1), x.reshape(4, -1)], (0, 1)),
    ]
    before, results = ms.get_num_threads(), set()
    try:
        for count in (1, 2, 3, 7):
            ms.set_num_threads(count)
            assert ms.get_num_threads() == count
            results.add(b"".join(np.array(getattr(ms, name)(*case)).tobytes() for case in cases))
    finally:
        ms.set_num_threads(before)
    assert len(results) == 1


@any_size
def test_a_spelled_out_argmax_keeps_its_own_meaning_for_nan():
    """A GPU runs the two passes of an argmax as one. These two differ, since NaN equals nothing."""
    x = to_mlx([[1.0, 5.0, 5.0, 2.0] * 50, [1.0, np.nan, 3.0, 2.0] * 50], "float32")
    places, none = ready(mx.arange(200, dtype=mx.uint32)), mx.array(2**32 - 1, mx.uint32)
    first = ms.fuse(lambda x: mx.where(x == x.max(1, keepdims=True), places, none).min(1))(x)
    assert run_ours(first)["reduce"] == 1
    assert first.tolist() == [1, 2**32 - 1]


@any_size
@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_a_peak_is_not_sought_twice(name):
    def f(x):
        return getattr(mx, name)(x - x.max(-1, keepdims=True), -1)

    x = to_mlx([[1, 2, 90, 3, 4], [-np.inf, 0, 1, 1, 1], [-np.inf] * 5, [np.inf, 0, 1, 2, 3]])
    got = ms.fuse(f)(x)
    (kernel,) = ms.explain(got).kernels
    assert sum("reduce_maximum" in step for step in kernel.steps) == 1
    with np.errstate(invalid="ignore"):
        weights = np.exp(to_numpy(x) - to_numpy(x).max(-1, keepdims=True))
    total = weights.sum(-1, keepdims=True)
    assert_values(got, weights / total if name == "softmax" else np.log(total[:, 0]), scale=1)
