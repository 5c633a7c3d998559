"""Noise that is made inside a kernel has MLX's bits, and takes no memory."""

import mlx.core as mx
import pytest
from mlx import nn
from support import (
    MIB,
    any_size,
    assert_close,
    assert_equal,
    extra_bytes,
    random,
    ready,
    replaced,
    run_ours,
    stock_work,
    to_numpy,
)

import mlx_strided as ms

WRAPS = pytest.mark.parametrize("wrap", [ms.fuse, ms.compile], ids=["fuse", "compile"])
KEY = ready(mx.random.key(2**40 + 7))


@any_size
@pytest.mark.parametrize(
    "shape", [(), (2,), (3,), (1001,), (4, 64), (7, 9), (5, 6, 8), (33, 1, 3)], ids=str
)
def test_the_bits_are_those_of_mlx(shape):
    def draw(key):
        return mx.random.randint(0, 2**24, shape, key=key), mx.random.uniform(shape=shape, key=key)

    got = ms.fuse(draw)(KEY)
    assert "RandomBits" in replaced(got)
    run_ours(*got)
    for mine, theirs in zip(got, draw(KEY), strict=True):
        assert_equal(mine, to_numpy(theirs))


USES = {
    "transposed": lambda noise: noise.T * 2,
    "a slice": lambda noise: noise[3::2, ::-1] * 2,
    "row maxima": lambda noise: noise.max(1),
    "column maxima": lambda noise: noise.max(0),
    "a scan": lambda noise: mx.cummax(noise, 1).min(1),
    "gathered": lambda noise: noise[mx.array([8, 0, 5])] * 2,
    "reshaped": lambda noise: noise.reshape(5, -1).T * 2,
}


@any_size
@pytest.mark.parametrize("rows", [9, 10])
@pytest.mark.parametrize("name", USES)
def test_any_view_of_the_noise(name, rows):
    def f(key):
        return USES[name](mx.random.uniform(shape=(rows, 40), key=key))

    got = ms.fuse(f)(KEY)
    run_ours(got)
    assert_equal(got, to_numpy(f(KEY)))


DRAWS = {
    "dropout": lambda x, key: x * mx.random.bernoulli(0.9, x.shape, key=key) / 0.9,
    "uniform": lambda x, key: x + mx.random.uniform(-1, 1, x.shape, key=key),
    "normal": lambda x, key: x + mx.random.normal(x.shape, key=key),
    "categorical": lambda x, key: mx.random.categorical(x, key=key),
    "paths": lambda x, key: mx.cumsum(x * mx.random.normal(x.shape, key=key), 1).mean(1),
}


@WRAPS
@pytest.mark.parametrize("name", DRAWS)
def test_no_array_of_noise_is_written(name, wrap):
    x, f = random((1024, 512)), wrap(DRAWS[name])
    got = f(x, KEY)
    run_ours(got)
    assert_close(got, DRAWS[name](x, KEY))
    assert extra_bytes(lambda: f(x, KEY)) < MIB / 4


@any_size
def test_one_hash_serves_two_words():
    got = ms.fuse(DRAWS["normal"])(random((256, 512)), KEY)
    (kernel,) = ms.explain(got).regions[-1].kernels
    assert sum("threefry" in step for step in kernel.steps) == 1
    assert sum("erfinv" in step for step in kernel.steps) == 2


def test_dropout_draws_as_mlx_does_from_step_to_step():
    x, layer = random((64, 96), "bfloat16"), nn.Dropout(0.25)
    step = mx.value_and_grad(lambda x: layer(layer(x) + 1).astype(mx.float32).sum())

    def three_steps(f):
        mx.random.seed(3)
        return [f(x)[1] for _ in range(3)]

    got = three_steps(ms.compile(step, mx.random.state, mx.random.state))
    assert "RandomBits" in replaced(got)
    for mine, theirs in zip(got, three_steps(step), strict=True):
        assert_equal(mine, to_numpy(theirs))


@any_size
def test_vmap_over_keys():
    keys, x = ready(mx.random.split(KEY, 3)), random((6, 40))
    got = mx.vmap(ms.fuse(DRAWS["uniform"]), (None, 0))(x, keys)
    assert "Add" not in stock_work(got)
    assert_close(got, mx.stack([DRAWS["uniform"](x, key) for key in keys]))
