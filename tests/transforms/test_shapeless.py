"""One trace of `mx.compile(shapeless=True)` serves every later shape."""

import mlx.core as mx
import numpy as np
import pytest
from support import assert_close, is_row_major, random

import mlx_strided as ms

REDUCTIONS = "sum prod max min any all mean var std logsumexp softmax".split()
FIRST_SHAPES = [(5, 4), (1, 3), (3, 1), (1, 1)]


def check_every_shape(f, shapes, dtype="float32", tolerance=1e-5):
    compiled = mx.compile(f, shapeless=True)
    for shape in shapes:
        x = random(shape, dtype)
        assert_close(compiled(x), f(x), tolerance)


def test_a_shapeless_trace_serves_new_shapes():
    def f(x):
        y = ms.fuse(lambda x: x.T * 2, order="C")(x)
        return y, ms.abs(x.T, order="C"), ms.mean(x, 0), ms.sum(x, 1, initial=1), ms.var(x, 1)

    compiled = mx.compile(f, shapeless=True)
    for shape in [(3, 4), (7, 2)]:
        x = random(shape, "float16")
        got = compiled(x)
        assert_close(got, f(x), 1e-3)
        assert is_row_major(got[0])
        assert is_row_major(got[1])


@pytest.mark.parametrize("op", ["sum", "max", "min", "argmax", "argmin", "logsumexp"])
@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("bias_axis", [0, 1])
def test_a_shapeless_matmul_reduce_serves_new_shapes(op, axis, bias_axis):
    def f(a, b, bias):
        return ms.matmul_reduce(a, b, op, axis, bias=bias, initial=None if "arg" in op else 1)

    compiled = mx.compile(f, shapeless=True)
    for rows, inner, columns in [(5, 4, 6), (9, 3, 70)]:
        shapes = [(2, rows, inner), (inner, columns), [(rows, 1), (columns,)][bias_axis]]
        operands = [mx.round(3 * random(shape)) for shape in shapes]  # exact in TF32
        assert_close(compiled(*operands), f(*operands), 1e-5)


@pytest.mark.parametrize("mode", ["wrap", "clip"])
def test_a_shapeless_ravel_serves_new_shapes(mode):
    compiled = mx.compile(lambda *at: ms.ravel_multi_index(at, (3, 5), mode), shapeless=True)
    for count in [4, 19]:
        at = np.arange(count) - 2, 7 - np.arange(count)
        wanted = np.ravel_multi_index(at, (3, 5), mode)
        assert compiled(*map(mx.array, at)).tolist() == wanted.tolist()


def test_a_shapeless_function_may_capture_a_lazy_result():
    captured = ms.negative(random((4, 3)).T)
    compiled = mx.compile(lambda x: x + captured, shapeless=True)
    for shape in [(3, 4), (2, 3, 4)]:
        x = random(shape)
        assert_close(compiled(x), np.array(x) - np.array(random((4, 3))).T)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axis", [0, -1, None, (0, 1)])
@pytest.mark.parametrize("first", FIRST_SHAPES)
def test_a_reduced_axis_may_have_one_item_in_any_call(name, axis, first):
    check_every_shape(lambda x: getattr(ms, name)(x, axis), [first, (2, 6), *FIRST_SHAPES])


@pytest.mark.parametrize("name", ["sum", "max", "any"])
@pytest.mark.parametrize("dtype", ["bool_", "int8", "float16"])
def test_rows_of_one_item_in_a_view_take_the_dtype_of_the_result(name, dtype):
    check_every_shape(lambda x: getattr(ms, name)(x.T, 0), FIRST_SHAPES[::-1], dtype, 1e-3)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
@pytest.mark.parametrize("axis", [0, 1, None, ()])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_an_empty_first_call_does_not_fix_the_result_at_initial(name, axis, keepdims, dtype):
    def f(x):
        return getattr(ms, name)(x, axis, keepdims, initial=1)

    check_every_shape(f, [(0, 3), (5, 4), (3, 0), (1, 1)], dtype)


@pytest.mark.parametrize("name", ["sum", "max", "logsumexp"])
def test_derivatives_and_batches_of_rows_of_one_item(name):
    def reduced(x):
        return getattr(ms, name)(x, 0, keepdims=True)

    def f(x):
        _, (gradient,) = mx.vjp(reduced, [x], [reduced(x)])
        return gradient, mx.vmap(reduced)(x)

    check_every_shape(f, [(5, 4), (1, 3), (3, 1)])


@pytest.mark.parametrize("op", ["sum", "max", "min", "logsumexp"])
@pytest.mark.parametrize("first", [(3, 4, 0), (3, 4, 1), (0, 4, 3), (3, 0, 2)])
def test_a_shapeless_matmul_reduce_may_start_with_short_axes(op, first):
    def f(a, b, bias):
        return ms.matmul_reduce(a, b, op, -1, bias=bias, initial=1)

    compiled = mx.compile(f, shapeless=True)
    for rows, inner, columns in [first, (5, 3, 6), (2, 3, 1)]:
        shapes = [(rows, inner), (inner, columns), (rows, 1)]
        operands = [mx.round(3 * random(shape)) for shape in shapes]
        assert_close(compiled(*operands), f(*operands), 1e-5)


@pytest.mark.parametrize("op", ["sum", "max", "logsumexp"])
@pytest.mark.parametrize("axis", [-1, -2])
def test_a_bias_does_not_fill_a_product_that_is_empty_in_a_later_call(op, axis):
    def f(a, b, bias):
        return ms.matmul_reduce(a, b, op, axis, bias=bias, initial=1)

    compiled = mx.compile(f, shapeless=True)
    for rows, columns in [(5, 6), (3, 0), (0, 2)]:
        operands = [mx.round(3 * random(shape)) for shape in [(rows, 4), (4, columns), (rows, 1)]]
        assert_close(compiled(*operands), f(*operands), 1e-5)


def test_a_shapeless_export_saves_reductions(tmp_path):
    path = str(tmp_path / "sums.mlxfn")
    mx.export_function(path, lambda x: ms.sum(x, 0), random((3, 4)), shapeless=True)
    x = random((5, 2))
    assert_close(mx.import_function(path)(x), [x.sum(0)])
