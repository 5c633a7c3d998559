"""The bound in ULP over whole ranges, and the same bits for every layout."""

import mlx.core as mx
import numpy as np
import pytest
import reference
from support import (
    FLUSHES_SUBNORMALS,
    HALVES,
    ON_GPU,
    any_size,
    assert_values,
    name_of,
    ready,
    run_ours,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms
from mlx_strided import _ext

UNARY = """sqrt rsqrt reciprocal exp expm1 log log2 log10 log1p sigmoid erf erfinv sin cos tan sinh
cosh tanh arcsin arccos arctan arcsinh arccosh arctanh""".split()
BINARY = ["divide", "remainder", "power", "arctan2", "logaddexp"]

# Where the Metal Shading Language's specification allows a function that we call more than 4 ULP.
ULPS_ON_METAL = {"tan": 6, "tanh": 5, "arctan": 5, "arctanh": 5, "arctan2": 6, "power": 16}
ON_METAL = ON_GPU and _ext.backend() == "metal"


def readable(array):
    """The array without the subnormals that this device reads as zero."""
    if not FLUSHES_SUBNORMALS or array.dtype == mx.float16:
        return array
    values = to_numpy(array)
    return to_mlx(np.where(np.abs(values) < 2.0**-126, 0, values), name_of(array.dtype))


def samples(seed):
    """float32 values of every magnitude, and more where the functions are delicate."""
    rng, count = np.random.default_rng(seed), 8192
    any_bits = rng.integers(0, 2**32, 2 * count, np.uint32).view(np.float32)
    signs = rng.choice([-1, 1], (2, count))
    with np.errstate(invalid="ignore"):
        values = np.concatenate([
            any_bits,
            *(rng.uniform(-bound, bound, count) for bound in (1, 10, 105, 1e4, 1e6)),
            signs[0] * 10 ** rng.uniform(-12, 0, count),
            signs[1] * (1 + signs[0] * 10 ** rng.uniform(-7, 0, count)),
            np.arange(count) * (np.pi / 2),
        ])  # fmt: skip
    return readable(to_mlx(rng.permutation(values).reshape(256, -1)))


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_float32_is_within_4_ulp(name):
    arrays = [samples(seed) for seed in range(1 if name in UNARY else 2)]
    got = getattr(ms, name)(*arrays)
    assert run_ours(got)["kernels"] == 1
    values = [to_numpy(array) for array in arrays]
    scale = np.abs(np.maximum(*values)) if name == "logaddexp" else 0
    want = reference.evaluate(name, values, "float32", "float32")
    assert_values(got, want, ulps=ULPS_ON_METAL.get(name, 4) if ON_METAL else 4, scale=scale)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", UNARY)
def test_every_half_value_is_rounded_once(name, dtype):
    every = readable(ready(to_mlx(np.arange(2**16), "uint16").view(getattr(mx, dtype))))
    got = getattr(ms, name)(every)
    assert run_ours(got)["kernels"] == 1
    assert_values(got, reference.evaluate(name, [to_numpy(every)], dtype, dtype))


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_every_bfloat16_value_in_arithmetic(name):
    """With NaNs whose payload is all ones, which rounding must not carry out of."""
    every = readable(ready(to_mlx(np.arange(2**16), "uint16").view(mx.bfloat16)))
    others = to_mlx(np.array([[0], [1], [-1.0078125], [3], [np.inf], [np.nan]]), "bfloat16")
    a, b = (ready(mx.contiguous(each)) for each in mx.broadcast_arrays(every, others))
    got = getattr(ms, name)(a, b)
    assert run_ours(got)["kernels"] == 1
    want = reference.evaluate(name, [to_numpy(a), to_numpy(b)], "bfloat16", "bfloat16")
    assert_values(got, want)


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_bits_do_not_depend_on_the_layout(name):
    op = getattr(ms, name)
    arrays = [samples(seed)[:70, :131] for seed in range(1 if name in UNARY else 2)]
    dense = to_numpy(op(*map(mx.contiguous, arrays)))
    for view in [lambda a: a, lambda a: a.T, lambda a: a[::-1, ::-3], lambda a: a[5:6, 7:10]]:
        got = op(*map(view, arrays), order="C")
        np.testing.assert_array_equal(to_numpy(got), view(dense))


@pytest.mark.skipif(FLUSHES_SUBNORMALS, reason="Metal does not promise IEEE division")
def test_division_is_correctly_rounded():
    powers = 2.0 ** np.array([-149, -127, -126, -101, -100, -99, -24, 0, 99, 125, 126, 127])
    edges = np.concatenate(
        [np.outer(powers, [1 - 2**-24, 1, 1 + 2**-23, 1.7]).ravel(), [0, np.inf]]
    )
    edges = to_mlx(np.concatenate([edges, -edges, [np.nan]]))
    for a, b in [
        (samples(0), samples(1)),
        (edges[:, None], edges),
        (to_mlx(np.arange(256.0)), to_mlx(255)),
    ]:
        got = ms.divide(a, b)
        assert run_ours(got)["kernels"] == 1
        with np.errstate(all="ignore"):
            want = (to_numpy(a) / to_numpy(b)).astype(np.float32)
        np.testing.assert_array_equal(to_numpy(got), want)
        assert np.all((np.signbit(to_numpy(got)) == np.signbit(want)) | np.isnan(want))


def floats_around(centre, count=2**13):
    bits = np.float32(centre).view(np.int32) + np.arange(-count, count, dtype=np.int32)
    return bits.view(np.float32)


@pytest.mark.parametrize(
    ("name", "lowest", "highest"),
    [
        *((name, -1, 1) for name in ["sin", "cos", "tanh", "erf"]),
        *((name, -np.pi / 2, np.pi / 2) for name in ["arcsin", "arctan"]),
        ("arccos", 0, np.pi),
        ("sigmoid", 0, 1),
        ("cosh", 1, np.inf),
        ("expm1", -1, np.inf),
    ],
)
def test_rounding_never_leaves_the_range(name, lowest, highest):
    peaks = [floats_around(k * np.pi / 2) for k in range(1, 5)]
    sizes = np.concatenate([*peaks, floats_around(1), np.geomspace(1e-8, 1e10, 2**15)])
    got = getattr(ms, name)(to_mlx(np.concatenate([sizes, -sizes])))
    assert run_ours(got)["kernels"] == 1
    assert np.float32(lowest) <= np.nanmin(to_numpy(got))
    assert np.nanmax(to_numpy(got)) <= np.float32(highest)


def test_sine_and_cosine_reach_their_peaks():
    assert ms.sin(to_mlx([np.pi / 2, -np.pi / 2])).tolist() == [1, -1]
    assert ms.cos(to_mlx([0, np.pi, -2 * np.pi])).tolist() == [1, -1, 1]


@any_size
def test_a_multiply_and_an_add_are_not_contracted():
    a = to_mlx([1 + 2.0**-12] * 100)
    rounded_square = to_mlx([1 + 2.0**-11] * 100)
    got = ms.fuse(lambda a, c: a * a - c)(a, rounded_square)
    assert run_ours(got)["kernels"] == 1
    assert got.tolist() == [0] * 100
