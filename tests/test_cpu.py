"""The paths that the CPU takes only for arrays larger than its caches."""

import mlx.core as mx
import numpy as np
import pytest
from support import assert_equal, cpu_only, run_ours

import mlx_strided as ms

pytestmark = cpu_only

OPERAND_BYTES = 13 * 2**20


def permuted(rng, shape, dtype):
    """The same random view, in MLX and in NumPy."""
    axes = rng.permutation(len(shape))
    stored = rng.integers(0, 100, np.array(shape)[np.argsort(axes)], np.uint8).astype(dtype)
    return mx.array(stored).transpose(axes.tolist()), stored.transpose(axes)


def check(build, views, wanted):
    mx.eval(views)
    got = ms.fuse(build, order="C")(*views)
    (kernel,) = ms.explain(got).kernels
    assert "prefetching" in kernel.detail
    assert run_ours(got)["kernels"] == 1
    assert_equal(got, wanted)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("inner", [(1031,), (3, 13), (131, 2, 53), (5, 47, 9, 19)])
def test_operands_that_disagree_on_short_axes(inner, dtype):
    rng = np.random.default_rng(len(inner))
    shape = (OPERAND_BYTES // np.dtype(dtype).itemsize // int(np.prod(inner)), *inner)
    (a, a_values), (b, b_values) = (permuted(rng, shape, dtype) for _ in range(2))
    check(lambda x, y: x - y, [a, b], a_values - b_values)
    check(lambda x, y: (x - y).max(-1), [a, b], (a_values - b_values).max(-1))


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


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("count", [2, 3, 7])
def test_interleaved_loads_and_stores(count, dtype):
    rows = OPERAND_BYTES // np.dtype(dtype).itemsize // count
    values = np.random.default_rng(count).integers(0, 100, (rows, count), np.uint8).astype(dtype)

    def rotate(x, stack):
        return stack([x[:, i - 1] + x[:, i] for i in range(count)], -1)

    check(lambda x: rotate(x, mx.stack), [mx.array(values)], rotate(values, np.stack))
