"""complex64 arithmetic, against NumPy's complex128."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from support import any_size, assert_close, assert_equal, random, ready, run_ours, to_mlx, to_numpy

import mlx_strided as ms

UNARY = {
    name: getattr(np, name)
    for name in """abs negative square sqrt exp log log2 log10 sin cos tan sinh cosh tanh arcsin
    arccos arctan arcsinh arccosh arctanh reciprocal real imag conjugate round""".split()
} | {
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "sign": lambda z: z / np.abs(z),
    # NumPy's log1p adds 1 first.
    "log1p": lambda z: np.where(np.abs(z) < 1e-5, z - z * z / 2, np.log(1 + z)),
}
BINARY = {
    name: getattr(np, name)
    for name in """add subtract multiply divide maximum minimum equal not_equal less less_equal
    greater greater_equal""".split()
}
# Of the size of the result, as docs/numerics.md says.
BOUND = 8 * 2.0**-23


def wide(array):
    return to_numpy(array).astype(complex)


def samples(seed=0, powers=(-12, 1.5)):
    rng = np.random.default_rng(seed)
    parts = rng.choice([-1, 1], (2, 40, 100)) * 10 ** rng.uniform(*powers, (2, 40, 100))
    parts[:, :20] = rng.standard_normal((2, 20, 100)) * 10 ** powers[1] / 16
    return ready(to_mlx(parts[0] + 1j * parts[1], "complex64").T)


def grid(reals, imaginaries):
    return to_mlx([complex(*pair) for pair in itertools.product(reals, imaginaries)], "complex64")


def assert_near(got, want, bound=BOUND):
    __tracebackhide__ = True
    assert got.shape == want.shape
    errors = np.abs(wide(got) - want) / np.maximum(np.abs(want), 1e-30)
    worst = np.unravel_index(np.nan_to_num(errors, nan=np.inf).argmax(), want.shape)
    assert errors[worst] <= bound, (worst, wide(got)[worst], want[worst])


def assert_same_parts(got, want):
    """Infinities, NaNs and the signs of zeros must agree, part by part."""
    __tracebackhide__ = True
    for part in (np.real, np.imag):
        mine, theirs = part(wide(got)), part(want.astype(np.complex64))
        np.testing.assert_allclose(mine, theirs, 1e-5)
        np.testing.assert_array_equal(
            np.signbit(mine) | np.isnan(mine), np.signbit(theirs) | np.isnan(theirs)
        )


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    z = samples()
    got = getattr(ms, name)(z)
    assert got.dtype == getattr(mx, name)(z).dtype
    assert run_ours(got)["kernels"] == 1
    assert_near(got, UNARY[name](wide(z)))


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    ties = grid([-1, 0, 2], [-1, 0, 2])
    for a, b in [(samples(), samples(1)), (ties[:, None], ties + 3 * (name == "divide"))]:
        mx.eval(a, b)
        got = getattr(ms, name)(a, b)
        assert run_ours(got)["kernels"] == 1
        assert_near(got, BINARY[name](wide(a), wide(b)).astype(complex))


def test_power_and_logaddexp():
    a, b = random((30, 50), "complex64"), random((30, 50), "complex64", 1)
    got = ms.power(a, b), ms.logaddexp(a, b)
    assert run_ours(*got)["kernels"] == 2
    assert_near(got[0], wide(a) ** wide(b), 1e-5)
    assert_close(mx.exp(got[1]), np.exp(wide(a)) + np.exp(wide(b)))
    assert ms.power(to_mlx([0j, 0j], "complex64"), to_mlx([0j, 2], "complex64")).tolist() == [1, 0]


@pytest.mark.parametrize("powers", [(30, 38), (-36, -25)], ids=["huge", "tiny"])
def test_nothing_overflows_early(powers):
    a, b = samples(0, powers), samples(1, powers)
    assert_near(ms.divide(a, b), wide(a) / wide(b))
    for name in ("abs", "sqrt", "log", "sign"):
        assert_near(getattr(ms, name)(a), UNARY[name](wide(a)))


@pytest.mark.parametrize(
    "name", ["sqrt", "log", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"]
)
def test_the_largest_values_and_those_near_a_pole(name):
    poles = [1 + 1e-30j, -1 - 1e-20j, 1e-30 + 1j]
    z = ready(
        mx.concatenate([grid([-3e38, 1, 2.5e38], [-3.4e38, 2, 3e38]), to_mlx(poles, "complex64")])
    )
    got = getattr(ms, name)(z)
    assert run_ours(got)["kernels"] == 1
    assert_near(got, UNARY[name](wide(z)))


def test_a_small_array_under_fuse_does_not_overflow():
    z = to_mlx([3e30 + 4e30j], "complex64")
    assert_near(ms.fuse(lambda z: z / (z * 2))(z), np.array([0.5]))


@pytest.mark.parametrize(
    "name",
    "sqrt log arcsin arccos arctan arcsinh arccosh arctanh exp sin cos sinh cosh tanh".split(),
)
def test_branch_cuts_and_signed_zeros(name):
    line = [-3, -0.5, -0.0, 0.0, 0.5, 3]
    z = mx.concatenate([grid(line, [-0.0, 0.0]), grid([-0.0, 0.0], line)])
    with np.errstate(all="ignore"):
        assert_same_parts(getattr(ms, name)(z), UNARY[name](wide(z)))


@pytest.mark.parametrize("name", ["abs", "sqrt", "log", "exp", "tanh"])
def test_infinities(name):
    z = grid([-np.inf, np.inf], [-2, -0.0, 0.0, 2])
    if name not in ("exp", "tanh"):
        z = mx.concatenate([z, grid([-np.inf, -2, 0, np.inf, np.nan], [-np.inf, np.inf])])
    with np.errstate(all="ignore"):
        assert_same_parts(getattr(ms, name)(z), UNARY[name](wide(z)))


def test_division_by_zero():
    a = grid([-1, 0, 1], [-1, 0, 1])
    with np.errstate(all="ignore"):
        assert_same_parts(ms.divide(a, a * 0), wide(a) / 0j)


@any_size
@pytest.mark.parametrize("dtype", [mx.bool_, mx.int16, mx.bfloat16, mx.float32], ids=str)
def test_casts(dtype):
    z = ready(grid([-2.5, 0, 3], [0, 1])[::-1])
    got = ms.fuse(lambda z: z.astype(dtype).astype(mx.complex64) * z)(z)
    assert run_ours(got)["kernels"] == 1
    real = wide(z) != 0 if dtype == mx.bool_ else wide(z).real
    assert_equal(got, (np.trunc(real) if dtype == mx.int16 else real) * wide(z))


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("name", "sum mean prod max min argmax argmin var any all".split())
def test_reductions(name, axis):
    values = wide(random((45, 70), "complex64"))
    values = (
        np.exp(1j * values.real)
        if name == "prod"
        else np.round(values.real) + 1j * np.maximum(values.imag, 0)
    )
    z = ready(to_mlx(values, "complex64").T)
    got = getattr(ms, name)(z, axis)
    assert got.dtype == getattr(mx, name)(z, axis).dtype
    run_ours(got)
    assert_close(got, getattr(np, name)(wide(z), axis) * 1, 1e-4)


def test_a_nan_in_either_part_wins():
    z = to_mlx([[1, complex(0, np.nan), 5], [1, 5, complex(np.nan, 0)]], "complex64")
    assert np.isnan(wide(ms.max(z, 1))).all()
    assert ms.argmin(z, 1).tolist() == [1, 2]
    assert ms.isnan(z).tolist() == np.isnan(wide(z)).tolist()


def test_empty_reductions():
    z = mx.zeros((2, 0), mx.complex64)
    assert (ms.sum(z, 1).tolist(), ms.prod(z, 1).tolist()) == ([0, 0], [1, 1])


def split_step(psi, potential):
    return psi * mx.exp(-0.01j * (potential + mx.square(mx.abs(psi))))


@any_size
@pytest.mark.parametrize("wrap", [ms.fuse, ms.compile], ids=["fuse", "compile"])
def test_a_chain_is_one_kernel(wrap):
    psi, potential = random((33, 64), "complex64"), random((33, 64))
    got = wrap(lambda psi, v: mx.where(v > 0, split_step(psi, v), mx.roll(psi, 1, 1).conj()))(
        psi, potential
    )
    assert run_ours(got)["kernels"] <= 2  # the roll may be in pieces
    z, v = wide(psi), to_numpy(potential)
    assert_close(
        got, np.where(v > 0, z * np.exp(-0.01j * (v + abs(z) ** 2)), np.roll(z, 1, 1).conj())
    )


@any_size
def test_gradients():
    psi, potential = random((8, 40), "complex64"), random((8, 40))

    def gradients(wrap):
        return mx.grad(
            lambda *args: wrap(lambda a, b: mx.imag(split_step(a, b)) + mx.real(a * a))(
                *args
            ).sum(),
            (0, 1),
        )(psi, potential)

    got = gradients(ms.fuse)
    assert ms.explain(got).regions
    with mx.stream(mx.cpu):
        assert_close(got, gradients(lambda f: f))
