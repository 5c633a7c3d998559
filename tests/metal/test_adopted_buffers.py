"""On a Mac, MLX adopts NumPy's memory without a copy, so a buffer can start at any address."""

import ctypes
import os

import mlx.core as mx
import numpy as np
import pytest
from support import any_size, assert_equal, distinct, run_ours, to_numpy

import mlx_strided as ms
from mlx_strided._settings import gpu_limits

pytestmark = any_size

PROGRAMS = {
    "rows": lambda xp, x: x + 1,
    "tiles": lambda xp, x: x.T + 1,
    "reduce": lambda xp, x: (x + 1).max(1),
    "tile folds": lambda xp, x: xp.maximum(x, x.T).max(1),
    "scalar": lambda xp, x: x[1:] + x[0, 0],
}


@pytest.fixture
def adopt():
    """Makes the emulated GPU see an array's buffer this far past an aligned address."""
    device = ctypes.CDLL(f"{os.environ['STRIDED_EMULATOR_BUILD']}/libstrided_device.so")
    starts = []

    def place(array, skew):
        starts.append(ctypes.c_void_p(np.array(array, copy=False).ctypes.data))
        device.emulated_adopt(starts[-1], ctypes.c_uint64(skew))
        return array

    yield place
    mx.synchronize()
    for start in starts:
        device.emulated_adopt(start, ctypes.c_uint64(0))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(("dtype", "skews"), [("uint8", [0, 1, 16]), ("float32", [0, 8, 2])])
def test_each_kind_of_kernel(name, dtype, skews, adopt):
    """The aligned buffer comes first, so that its plan is there to be used by mistake."""
    x = distinct((96, 96), dtype)
    want = PROGRAMS[name](np, np.array(x))
    for skew in skews:
        with gpu_limits(min_items_for_own_kernel=0):
            got = ms.fuse(PROGRAMS[name], order="C")(mx, adopt(x, skew))
            assert run_ours(got)["kernels"] == 1
        assert_equal(got, want)


def test_a_plan_is_for_one_alignment(adopt):
    x = distinct((4096,), "int16")
    for skew in (0, 2, 0):
        got = ms.negative(adopt(x, skew))
        run_ours(got)
        assert_equal(got, -to_numpy(x))


def test_a_result_does_not_take_over_the_buffer(adopt):
    got = ms.negative(adopt(distinct((4096,)), 4))
    assert run_ours(got)["donations"] == 0
    assert_equal(got, -np.arange(4096))


def test_a_view_of_it_starts_where_it_did(adopt):
    got = ms.contiguous(adopt(distinct((4096,)), 4)[1:])
    assert run_ours(got)["views"] == 1
    assert_equal(got, np.arange(1, 4096))


@pytest.mark.parametrize("skew", [4, 1])
def test_a_matrix_product(skew, adopt):
    a = distinct((40, 16))
    got = ms.matmul_reduce(adopt(a, skew), a.T, "max", -1)
    mx.eval(got)
    assert_equal(got, (to_numpy(a) @ to_numpy(a).T).max(-1))
