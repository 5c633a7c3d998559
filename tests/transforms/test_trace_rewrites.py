"""What `compile` changes around MLX's own kernels, and in the arithmetic, for the same values."""

import mlx.core as mx
import pytest
from support import (
    any_size,
    assert_close,
    assert_equal,
    random,
    replaced,
    stock_work,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    ("divisor", "is_exact"), [(2, True), (-0.125, True), (3, False), (0, False), (2.0**-130, False)]
)
def test_a_division_by_a_power_of_two_is_a_product(divisor, is_exact, dtype):
    x = to_mlx([1.3, -0.0, 6.2e-5, 6e4, float("inf"), float("nan")], dtype)
    got = ms.compile(lambda x: x / divisor)(x)
    assert ("Divide" not in replaced(got)) == is_exact
    assert_equal(got, to_numpy(ms.divide(x, divisor)))


def heads(x):
    return x.reshape(2, 24, 4, 16).transpose(0, 2, 1, 3)


CONSUMERS = {
    "matmul": lambda x, w: (
        mx.tanh(x.reshape(2, 24, 4, 16).transpose(0, 3, 1, 2)) @ w[:4, :8].reshape(-1).reshape(4, 8)
    ),
    "convolution": lambda x, w: mx.conv1d(
        mx.tanh(x.swapaxes(1, 2)), w[:, :24, None].swapaxes(1, 2) + 0
    ),
    "fft": lambda x, w: mx.fft.rfft(mx.tanh(x.swapaxes(1, 2))),
}


@any_size
@pytest.mark.parametrize("name", CONSUMERS)
def test_a_region_writes_what_its_consumer_wants(name):
    x, w = random((2, 24, 64)), random((8, 64), seed=1)
    got = ms.compile(CONSUMERS[name])(x, w)
    (region,) = [each for each in ms.explain(got).regions if "Tanh" in each.replaces]
    assert region.replaces[-1] in ("Contiguous", "Reshape")
    assert len(region.kernels) == 1
    assert_close(got, CONSUMERS[name](x, w), 1e-3)


@any_size
@pytest.mark.skipif(mx.metal.is_available(), reason="on Metal a product takes matrices with gaps")
def test_the_copy_of_a_view_keeps_its_inner_axis():
    def scores(q, k):
        return q @ heads(k).swapaxes(-1, -2)

    q, k = random((2, 4, 24, 16)), random((2, 24, 64), seed=1)
    got = ms.compile(scores)(q, k)
    assert [region.shape for region in ms.explain(got).regions] == [q.shape]
    assert stock_work(got) == ["Matmul"]
    assert_close(got, scores(q, k), 1e-3)


@any_size
def test_a_layout_that_suits_is_left_alone():
    got = ms.compile(lambda a, b: mx.tanh(a.T) @ b)(random((24, 32)), random((24, 8)))
    assert "Contiguous" not in replaced(got)
