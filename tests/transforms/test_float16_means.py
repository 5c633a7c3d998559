"""A float16 `mx.mean` or `mx.var` under `fuse` is right, or else is MLX's very value."""

import mlx.core as mx
import numpy as np
import pytest
from support import assert_close, assert_values, random, ready, run_ours, to_mlx, to_numpy

import mlx_strided as ms


def samples(shape, centre, spread):
    return to_mlx(to_numpy(random(shape)) * spread + centre, "float16")


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 2), 1), ((3, 1001), 1), ((70_001, 2), 0), ((5, 3, 20_000), (0, 2)), ((2**18,), None)],
)
@pytest.mark.parametrize(("centre", "spread"), [(0.001, 0.001), (1000, 1), (50_000, 100)])
def test_values(shape, axis, keepdims, centre, spread):
    x = samples(shape, centre, spread)
    for name, options in [("mean", {}), ("var", {}), ("var", {"ddof": 1})]:
        got = ms.fuse(getattr(mx, name))(x, axis, keepdims, **options)
        assert run_ours(got)["kernels"] == 1
        want = getattr(np, name)(to_numpy(x), axis, keepdims=keepdims, **options)
        assert_values(got, want, ulps=0.6)


@pytest.mark.parametrize("count", [3_000_000, 40_000_000])
@pytest.mark.parametrize("value", [1, 0.001])
def test_a_mean_whose_factor_is_lost_is_that_of_mlx(count, value):
    x = ready(mx.full(count, value, mx.float16))
    for fused in (ms.fuse(mx.mean), ms.fuse(ms.fuse(mx.mean))):
        assert mx.array_equal(fused(x), mx.mean(x), equal_nan=True)
    assert ms.mean(x).item() == x[0].item()


@pytest.mark.parametrize("ddof", [0, 1])
def test_compile_does_not_fold_a_means_constants_away(ddof):
    x = samples((100_000,), 0, 300)
    assert_values(ms.compile(lambda x: x.std(ddof=ddof))(x), to_numpy(x).std(ddof=ddof), ulps=1)


@pytest.mark.parametrize("ddof", [0, 1])
def test_a_variance_is_right_at_any_length(ddof):
    x = samples((3_000_000,), 5, 2)
    assert_values(ms.fuse(mx.std)(x, ddof=ddof), to_numpy(x).std(ddof=ddof), ulps=1)


def test_a_sum_times_another_number_is_no_mean():
    x = ready(mx.zeros(40_000_000, mx.float16).at[:1000].add(50))
    assert ms.fuse(lambda x: x.sum() * 0)(x).item() == 0
    assert ms.fuse(lambda x: x.sum() * 0.5)(x[:1000]).item() == 24_992
    assert ms.fuse(lambda x: (x * 2).sum() * 0.5)(x[:1000]).item() == np.inf


def test_a_variance_is_the_same_whoever_holds_its_steps():
    def steps(x):
        centred = x - x.mean(1, keepdims=True)
        return mx.square(centred).mean(1), centred

    x = samples((4, 1000), 300, 1)
    assert mx.array_equal(ms.fuse(steps)(x)[0], ms.fuse(lambda x: steps(x)[0])(x))


def standardized(x):
    return (x - x.mean(-1, keepdims=True)) * mx.rsqrt(x.var(-1, keepdims=True, ddof=1))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: ms.fuse(mx.compile(f)),
        lambda f: mx.compile(ms.fuse(f)),
        lambda f: ms.fuse(mx.vmap(f)),
        lambda f: lambda x: ms.fuse(mx.vmap(f, 1))(x.T),
        lambda f: mx.vmap(ms.fuse(f)),
        lambda f: lambda x: ms.vjp(f, [x], [x])[0][0],
        lambda f: lambda x: mx.vjp(ms.fuse(f), [x], [x])[0][0],
    ],
)
def test_under_transforms(wrap):
    x = samples((3, 4000), 64, 8)
    assert_close(wrap(standardized)(x), to_numpy(standardized(x.astype(mx.float32))), 4e-3)


@pytest.mark.parametrize(
    "compile", [lambda f: f, mx.compile, lambda f: mx.compile(f, shapeless=True)]
)
@pytest.mark.parametrize(("centre", "spread"), [(1000.25, 0.3), (0, 300), (0, 1e-4)])
@pytest.mark.parametrize("ddof", [0, 1])
def test_a_deviation_whose_steps_float16_cannot_hold(compile, centre, spread, ddof):
    x = samples((100_000,), centre, spread)
    got = ms.fuse(compile(lambda x: x.std(ddof=ddof)))(x)
    assert_values(got, to_numpy(x).std(ddof=ddof), ulps=0.6)


def test_a_gradient_whose_count_float16_cannot_hold():
    def loss(x):
        return x.var(ddof=1) * 1000

    x = samples((100_000,), 1, 1)
    assert mx.array_equal(ms.fuse(mx.grad(loss))(x), mx.grad(loss)(x), equal_nan=True)
    want = to_numpy(mx.grad(loss)(x.astype(mx.float32))) * 100
    assert_close(mx.grad(ms.fuse(loss))(x) * 100, want, 4e-3)


def test_gradients():
    x, weights = samples((3, 4000), 64, 8), random((3,))

    def gradient(f, x):
        return mx.grad(lambda x: (f(x) * weights * 4000).sum())(x)

    for f in (lambda x: x.mean(1), lambda x: x.var(1)):
        assert_close(gradient(ms.fuse(f), x), to_numpy(gradient(f, x.astype(mx.float32))), 4e-3)


def test_lowering_during_a_backward_pass_keeps_the_gradient():
    @mx.custom_function
    def same(x):
        return x

    @same.vjp
    def _(x, cotangent, output):
        ms.eval(x)
        return cotangent

    x = samples((8,), 0, 1)
    assert mx.grad(lambda x: same(x.mean()) * 8)(x).tolist() == [1] * 8
