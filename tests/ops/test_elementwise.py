"""The values and dtypes of every elementwise function."""

import re

import mlx.core as mx
import numpy as np
import pytest
import reference
from support import (
    DTYPES,
    FLOATS,
    HALVES,
    INTEGERS,
    SIGNED,
    assert_equal,
    assert_values,
    is_row_major,
    name_of,
    random,
    ready,
    run_ours,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms
from mlx_strided import _ext

SPECIAL_FLOATS = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2, 3, 1e-3, 100, np.inf, -np.inf, np.nan]


def special(dtype):
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        small = [0, 1, 2, 3, 7, info.bits - 1, info.bits] + [-1, -2, -7] * (info.min < 0)
        return np.array([*small, info.min, info.min + 1, info.max], dtype)
    return np.array([False, True] if dtype == "bool_" else SPECIAL_FLOATS)


def operands(dtype, count):
    """Transposed views that hold every combination of special values, and random ones."""
    views = []
    for seed, grid in enumerate(np.meshgrid(*[special(dtype)] * count)):
        values = to_numpy(random((37 * 19,), dtype, seed))
        values = values * 3 if dtype in FLOATS else values
        values[: grid.size] = grid.ravel()
        views.append(ready(to_mlx(values.reshape(37, 19), dtype).T))
    return views


def check_against_numpy(name, views):
    dtype = name_of(views[0].dtype)
    try:
        stock = getattr(mx, name)(*views)
    except (ValueError, RuntimeError) as refusal:
        with pytest.raises(type(refusal), match=re.escape(str(refusal))):
            getattr(ms, name)(*views)
        return
    got = getattr(ms, name)(*views, order="C")
    assert got.dtype == stock.dtype
    assert run_ours(got)["kernels"] == 1
    assert is_row_major(got)
    values = [to_numpy(view) for view in views]
    want = reference.evaluate(name, values, dtype, name_of(got.dtype))
    # logaddexp can cancel. MLX rounds the factor of the other two to the half type.
    scale = np.abs(np.maximum(*values).astype(float)) if name == "logaddexp" else 0
    ulps = 1.5 if name in ("degrees", "radians") and dtype in HALVES else None
    assert_values(got, want, scale=scale, ulps=ulps)


def test_every_row_of_the_op_table_has_a_reference():
    arity = dict.fromkeys(reference.UNARY, 1) | dict.fromkeys(reference.BINARY, 2)
    assert set(_ext.op_table()) - set(arity.items()) == {("where", 3)}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", reference.UNARY)
def test_unary(name, dtype):
    check_against_numpy(name, operands(dtype, 1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", reference.BINARY)
def test_binary(name, dtype):
    check_against_numpy(name, operands(dtype, 2))


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_divmod(dtype):
    a, b = operands(dtype, 2)
    quotient, remainder = ms.divmod(a, b)
    assert run_ours(quotient, remainder)["kernels"] >= 1
    for name, got in [("floor_divide", quotient), ("remainder", remainder)]:
        assert_values(got, reference.evaluate(name, [to_numpy(a), to_numpy(b)], dtype, dtype))


@pytest.mark.parametrize("dtype", SIGNED)
def test_dividing_the_least_integer_by_minus_one_wraps(dtype):
    least = np.iinfo(dtype).min
    a, b = to_mlx([least], dtype), to_mlx([-1], dtype)
    assert ms.floor_divide(a, b).item() == ms.floor_divide(a, -1).item() == least
    assert ms.remainder(a, b).item() == 0
    assert [part.item() for part in ms.divmod(a, b)] == [least, 0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_where_and_clip(dtype):
    a, b = operands(dtype, 2)
    c, mask = random(a.shape, dtype, 2), random(a.shape[1:], "bool_")
    chosen, clipped = ms.where(mask, a, b), ms.clip(a, b, c)
    assert run_ours(chosen, clipped)["kernels"] == 2
    a, b, c, mask = map(to_numpy, (a, b, c, mask))
    assert_equal(chosen, np.where(mask, a, b))
    assert_equal(clipped, np.minimum(np.maximum(a, b), c))


def test_functions_with_options():
    a, b = operands("float32", 2)
    x, y = to_numpy(a), to_numpy(b)
    cases = [
        (ms.clip(a, None, 1), np.minimum(x, 1)),
        (ms.where(a, 1, b), np.where(x != 0, 1, y)),
        (ms.nan_to_num(a, 7, 8, -9), np.nan_to_num(x, nan=7, posinf=8, neginf=-9)),
        (ms.isclose(a, b, 0.25, 0.5, equal_nan=True), np.isclose(x, y, 0.25, 0.5, True)),
        (ms.round(a, 1), np.rint(x.astype(np.float32) * 10).astype(float) / 10),
    ]
    for got, want in cases:
        assert run_ours(got)["kernels"] == 1
        assert_values(got, want)


@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", DTYPES)
def test_astype(source, target):
    (view,) = operands(source, 1)
    got = ms.astype(view, getattr(mx, target), order="C")
    assert got.dtype == getattr(mx, target)
    assert run_ours(got)["kernels"] == 1
    values = to_numpy(view)
    if target in FLOATS:
        assert_values(got, values.astype(np.float64), ulps=0.501)
    elif source in FLOATS and target in INTEGERS:
        # A float that the integer type cannot hold has no defined result.
        holds = (np.trunc(values) >= np.iinfo(target).min) & (values <= np.iinfo(target).max)
        np.testing.assert_array_equal(to_numpy(got)[holds], values[holds].astype(target))
    else:
        assert_equal(got, values.astype(target))


@pytest.mark.parametrize("other", [True, 3, 0.5, "bool_", "uint8", "int64", "bfloat16", "float32"])
@pytest.mark.parametrize("dtype", ["bool_", "int8", "uint64", "float16"])
def test_promotion_is_that_of_mlx(dtype, other):
    a = ready(to_mlx([[0, 1, 1], [1, 0, 1]], dtype).T)
    b = to_mlx([1, 0], other) if isinstance(other, str) else other
    got, want = ms.subtract(b, a), mx.subtract(b, a)
    assert got.dtype == want.dtype
    assert run_ours(got)["kernels"] == 1
    assert_equal(got, to_numpy(want))


def test_two_scalars():
    assert ms.add(1, 2.5).item() == 3.5


def test_signed_zeros():
    zeros = to_mlx([0.0, -0.0])
    for got, negative in [
        (ms.abs(zeros), [False, False]),
        (ms.negative(zeros), [True, False]),
        (ms.maximum(zeros, zeros[::-1]), [True, False]),
        *((op(zeros), [False, True]) for op in (ms.sqrt, ms.sin, ms.tanh, ms.expm1, ms.erf)),
    ]:
        assert np.signbit(to_numpy(got)).tolist() == negative


def test_any_nonzero_byte_is_true():
    flags = ready(to_mlx([0, 1, 2, 255], "uint8").view(mx.bool_))
    assert np.array(ms.logical_not(flags).view(mx.uint8)).tolist() == [1, 0, 0, 0]
    assert ms.astype(flags, mx.int32).tolist() == [0, 1, 1, 1]
    assert ms.sum(flags).item() == 3


def test_complex_is_copied_by_us_and_computed_by_mlx():
    view = ready(random((5, 7), "complex64").T)
    copy = ms.contiguous(view)
    assert run_ours(copy)["kernels"] == 1
    assert_equal(copy, to_numpy(view))
    for name in ["abs", "exp", "real", "imag", "conjugate", "square"]:
        got = getattr(ms, name)(view, order="C")
        assert is_row_major(got)
        assert mx.allclose(got, getattr(mx, name)(view))


def test_multiply_high():
    a, b = operands("uint64", 2)
    got = _ext.lower_call(_ext.multiply_high(a, b, a), False)
    assert run_ours(got)["kernels"] == 1
    assert got.tolist() == (to_numpy(a).astype(object) * to_numpy(b).astype(object) >> 64).tolist()
