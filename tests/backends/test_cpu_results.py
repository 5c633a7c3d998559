"""Where the CPU puts a result, and what its plans keep when an input moves."""

import mlx.core as mx
import numpy as np
import pytest
from support import assert_equal, cpu_only

import mlx_strided as ms

pytestmark = cpu_only


def address(x):
    return np.array(x, copy=False).ctypes.data


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("order", ["C", "K"])
def test_a_large_result_starts_on_a_cache_line(order, dtype):
    for rows in range(300, 308):
        values = np.random.default_rng(rows).integers(0, 100, (rows, 256)).astype(dtype)
        x = mx.array(values)
        got = ms.negative(x.T, order=order)
        assert address(got) % 64 == 0
        assert_equal(got, -values.T)


def test_an_aligned_result_serves_mlx_as_any_array(tmp_path):
    values = np.arange(300 * 256, dtype=np.float32).reshape(300, 256)

    def fresh():
        result = ms.negative(mx.array(values).T, order="C")
        mx.eval(result)
        return result

    wanted = -values.T
    for negative in (mx.negative, ms.negative):
        x = fresh()
        before, y = address(x), negative(x)
        del x
        assert address(y) == before
        assert_equal(y, -wanted)
    assert_equal(fresh() @ mx.eye(300), wanted)
    assert_equal(fresh().view(mx.uint8), np.ascontiguousarray(wanted).view(np.uint8))
    assert_equal(mx.as_strided(fresh(), (5,), (2,), 1), wanted.ravel()[1:10:2])
    np.testing.assert_array_equal(np.from_dlpack(fresh()), wanted)
    mx.save_safetensors(tmp_path / "x.safetensors", {"x": fresh()})
    assert_equal(mx.load(tmp_path / "x.safetensors")["x"], wanted)


@pytest.mark.parametrize("step", [1, -1])
def test_windows_of_one_buffer_at_changing_offsets(step):
    values = np.random.default_rng(0).integers(0, 100, (40, 50)).astype(np.int32)
    x = mx.array(values)
    for first, second in [(0, 3), (5, 8), (8, 5), (3, 0), (7, 7), (9, 2)]:
        a, b = (x[at : at + 30, ::step] for at in (first, second))
        mx.eval(a, b)
        a_values, b_values = (values[at : at + 30, ::step] for at in (first, second))
        assert_equal(ms.subtract(a, b), a_values - b_values)
        assert_equal(ms.reshape(b, (30, 5, 10)), b_values.reshape(30, 5, 10))
