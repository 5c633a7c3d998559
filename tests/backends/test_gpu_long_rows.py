"""Rows that two passes share: held in registers, or summed about a running centre."""

import mlx.core as mx
import numpy as np
import pytest
from scipy import special
from support import assert_close, assert_values, gpu_only, random, ready, run_ours, to_mlx, to_numpy

import mlx_strided as ms
from mlx_strided._settings import gpu_limits

pytestmark = gpu_only

# The shape, and the axes of a row.
LAYOUTS = {
    "along": ((8, 40_004), (1,)),
    "across": ((5003, 64), (0,)),
    "woven": ((2, 1100, 32, 4), (1, 3)),
}


@pytest.fixture(params=["whole", "in-segments"])
def is_split(request):
    with gpu_limits(busy_groups=1 if request.param == "whole" else 1024):
        yield request.param != "whole"


def evaluate(array, is_split):
    detail = ms.explain(array).kernels[-1].detail
    assert "sums shifted" in detail
    assert ("segments" in detail) == is_split
    run_ours(array)
    return array


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_variance_far_from_zero_and_after_a_spike(layout, is_split):
    shape, axes = LAYOUTS[layout]
    values = to_numpy(random(shape)) + 1000
    values.flat[:: shape[-1] + 1][:3] = 3e4
    x = to_mlx(values)
    got = evaluate(ms.var(x, axes), is_split)
    assert_values(got, to_numpy(x).var(axes), ulps=16)


@pytest.mark.parametrize("layout", ["along", "across"])
def test_exponentials_of_rising_masked_and_special_rows(layout, is_split):
    shape, (axis,) = LAYOUTS[layout]
    values = to_numpy(random(shape)) * 3
    rows = np.moveaxis(values, axis, -1)
    rows[0] += np.linspace(-3000, 200, shape[axis])
    rows[1, :-3], rows[2], rows[3, 77], rows[4, 4000] = -np.inf, -np.inf, np.inf, np.nan
    x = to_mlx(values)
    with np.errstate(all="ignore"):
        want = special.logsumexp(to_numpy(x), axis), special.softmax(to_numpy(x), axis)
    assert_values(evaluate(ms.logsumexp(x, axis), is_split), want[0])
    assert_close(evaluate(ms.softmax(x, axis), is_split), want[1], 1e-6)


def test_two_rows_in_one_kernel():
    def divergence(a, b):
        return (mx.softmax(a, -1) * (a - b + mx.logsumexp(b, -1, keepdims=True))).sum(-1)

    a, b = (random((16, 20_004), seed=seed) for seed in range(2))
    with gpu_limits(busy_groups=1):
        got = evaluate(ms.compile(divergence)(a, b), False)
    assert_close(got, divergence(a, b))


def test_strided_rows_stay_in_registers():
    x = ready(random((1024, 512)).T)
    got = ms.softmax(x, -1)
    assert ms.explain(got).kernels[0].detail.startswith("128 lanes for each of 512 rows")
    assert "shifted" not in ms.explain(got).kernels[0].detail
    assert_close(got, special.softmax(to_numpy(x), -1))
