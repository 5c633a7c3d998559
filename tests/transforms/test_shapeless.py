"""One shapeless trace serves every later shape, under MLX's `compile` and under ours."""

import threading
from functools import partial

import mlx.core as mx
import numpy as np
import pytest
from support import (
    active_bytes,
    assert_close,
    assert_values,
    counted,
    extra_bytes,
    is_row_major,
    output_of,
    random,
    replaced,
    run_ours,
    to_numpy,
)

import mlx_strided as ms

REDUCTIONS = "sum prod max min any all mean var std logsumexp softmax".split()
FIRST_SHAPES = [(5, 4), (1, 3), (3, 1), (1, 1)]


@pytest.fixture(params=[mx, ms], ids=["mx", "ms"])
def shapeless(request):
    mx.default_stream(mx.default_device())  # else MLX traces again, once the thread has one
    return partial(request.param.compile, shapeless=True)


@pytest.fixture
def check_every_shape(shapeless):
    def check(f, shapes, dtype="float32", tolerance=1e-5):
        compiled = shapeless(f)
        for shape in shapes:
            x = random(shape, dtype)
            assert_close(compiled(x), f(x), tolerance)

    return check


def test_a_shapeless_trace_serves_new_shapes(shapeless):
    def f(x):
        y = ms.fuse(lambda x: x.T * 2, order="C")(x)
        return y, ms.abs(x.T, order="C"), ms.mean(x, 0), ms.sum(x, 1, initial=1), ms.var(x, 1)

    compiled = shapeless(f)
    for shape in [(3, 4), (7, 2)]:
        x = random(shape, "float16")
        got = compiled(x)
        assert_close(got, f(x), 1e-3)
        assert is_row_major(got[0])
        assert is_row_major(got[1])


@pytest.mark.parametrize("op", ["sum", "max", "min", "argmax", "argmin", "logsumexp"])
@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("bias_axis", [0, 1])
def test_a_shapeless_matmul_reduce_serves_new_shapes(shapeless, op, axis, bias_axis):
    def f(a, b, bias):
        return ms.matmul_reduce(a, b, op, axis, bias=bias, initial=None if "arg" in op else 1)

    compiled = shapeless(f)
    for rows, inner, columns in [(5, 4, 6), (9, 3, 70)]:
        shapes = [(2, rows, inner), (inner, columns), [(rows, 1), (columns,)][bias_axis]]
        operands = [mx.round(3 * random(shape)) for shape in shapes]  # exact in TF32
        assert_close(compiled(*operands), f(*operands), 1e-5)


@pytest.mark.parametrize("mode", ["wrap", "clip"])
def test_a_shapeless_ravel_serves_new_shapes(shapeless, mode):
    compiled = shapeless(lambda *at: ms.ravel_multi_index(at, (3, 5), mode))
    for count in [4, 19]:
        at = np.arange(count) - 2, 7 - np.arange(count)
        wanted = np.ravel_multi_index(at, (3, 5), mode)
        assert compiled(*map(mx.array, at)).tolist() == wanted.tolist()


def test_a_shapeless_function_may_capture_a_lazy_result(shapeless):
    captured = ms.negative(random((4, 3)).T)
    compiled = shapeless(lambda x: x + captured)
    for shape in [(3, 4), (2, 3, 4)]:
        x = random(shape)
        assert_close(compiled(x), np.array(x) - np.array(random((4, 3))).T)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axis", [0, -1, None, (0, 1)])
@pytest.mark.parametrize("first", FIRST_SHAPES)
def test_a_reduced_axis_may_have_one_item_in_any_call(check_every_shape, name, axis, first):
    check_every_shape(lambda x: getattr(ms, name)(x, axis), [first, (2, 6), *FIRST_SHAPES])


@pytest.mark.parametrize("name", ["sum", "max", "any"])
@pytest.mark.parametrize("dtype", ["bool_", "int8", "float16"])
def test_rows_of_one_item_in_a_view_take_the_dtype_of_the_result(check_every_shape, name, dtype):
    check_every_shape(lambda x: getattr(ms, name)(x.T, 0), FIRST_SHAPES[::-1], dtype, 1e-3)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
@pytest.mark.parametrize("axis", [0, 1, None, ()])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_an_empty_first_call_does_not_fix_the_result_at_initial(
    check_every_shape, name, axis, keepdims, dtype
):
    def f(x):
        return getattr(ms, name)(x, axis, keepdims, initial=1)

    check_every_shape(f, [(0, 3), (5, 4), (3, 0), (1, 1)], dtype)


@pytest.mark.parametrize("name", ["sum", "max", "logsumexp"])
def test_derivatives_and_batches_of_rows_of_one_item(check_every_shape, name):
    def reduced(x):
        return getattr(ms, name)(x, 0, keepdims=True)

    def f(x):
        _, (gradient,) = mx.vjp(reduced, [x], [reduced(x)])
        return gradient, mx.vmap(reduced)(x)

    check_every_shape(f, [(5, 4), (1, 3), (3, 1)])


@pytest.mark.parametrize("op", ["sum", "max", "min", "logsumexp"])
@pytest.mark.parametrize("first", [(3, 4, 0), (3, 4, 1), (0, 4, 3), (3, 0, 2)])
def test_a_shapeless_matmul_reduce_may_start_with_short_axes(shapeless, op, first):
    def f(a, b, bias):
        return ms.matmul_reduce(a, b, op, -1, bias=bias, initial=1)

    compiled = shapeless(f)
    for rows, inner, columns in [first, (5, 3, 6), (2, 3, 1)]:
        shapes = [(rows, inner), (inner, columns), (rows, 1)]
        operands = [mx.round(3 * random(shape)) for shape in shapes]
        assert_close(compiled(*operands), f(*operands), 1e-5)


@pytest.mark.parametrize("op", ["sum", "max", "logsumexp"])
@pytest.mark.parametrize("axis", [-1, -2])
def test_a_bias_does_not_fill_a_product_that_is_empty_in_a_later_call(shapeless, op, axis):
    def f(a, b, bias):
        return ms.matmul_reduce(a, b, op, axis, bias=bias, initial=1)

    compiled = shapeless(f)
    for rows, columns in [(5, 6), (3, 0), (0, 2)]:
        operands = [mx.round(3 * random(shape)) for shape in [(rows, 4), (4, columns), (rows, 1)]]
        assert_close(compiled(*operands), f(*operands), 1e-5)


def test_a_shapeless_export_saves_reductions(tmp_path):
    path = str(tmp_path / "sums.mlxfn")
    with ms.disabled():
        mx.export_function(path, lambda x: ms.sum(x, 0), random((3, 4)), shapeless=True)
    x = random((5, 2))
    assert_close(mx.import_function(path)(x), [x.sum(0)])


def norm(x):
    return x * mx.rsqrt(mx.mean(x * x, axis=0, keepdims=True) + 1e-6)


def test_a_fused_function_is_one_kernel_at_each_shape(shapeless):
    calls = []
    compiled = shapeless(ms.fuse(lambda x: calls.append(1) or norm(x.T)))
    for shape in [(300, 70), (20, 900), (5, 1), (300, 70)]:
        x = random(shape)
        got = compiled(x)
        assert "Rsqrt" in replaced(got)
        assert run_ours(got)["kernels"] == 1
        assert_close(got, norm(x.T))
    assert len(calls) == 1


def test_a_shape_is_lowered_once(shapeless):
    compiled, x, y = shapeless(ms.fuse(norm)), random((6, 7)), random((3, 9))
    mx.eval(compiled(x), compiled(y))
    with counted() as counts:
        mx.eval(compiled(x), compiled(y))
    assert (counts["regions"], counts["kernels"]) == (0, 2)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("first", [(5, 4), (1, 1)])
def test_a_fused_reduction_may_have_one_item(check_every_shape, name, first):
    check_every_shape(ms.fuse(lambda x: getattr(mx, name)(x, 0)), [first, *FIRST_SHAPES])


@pytest.mark.parametrize("name", ["sum", "prod", "any", "all", "mean", "var", "softmax"])
@pytest.mark.parametrize("axis", [0, -1, None])
@pytest.mark.parametrize("wrap", [ms, mx], ids=["op", "fused"])
def test_any_axis_may_be_empty(check_every_shape, name, axis, wrap):
    f = partial(getattr(wrap, name), axis=axis)
    check_every_shape(f if wrap is ms else ms.fuse(f), [(4, 3), (4, 0), (0, 3), (0, 0), (1, 2)])


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("dtype", ["bool_", "int8", "uint16", "int64", "uint64", "float16"])
def test_an_extremum_of_nothing_is_initial(check_every_shape, name, dtype):
    initial = random((), dtype)
    check_every_shape(partial(getattr(ms, name), axis=0, initial=initial), [(2, 3), (0, 3)], dtype)


def test_an_extent_of_one_broadcasts_to_none(shapeless):
    compiled = shapeless(ms.fuse(lambda x, y: mx.exp(x) * y + 1))
    for rows in [3, 0]:
        got = compiled(random((rows, 2)), random((1, 2)))
        mx.eval(got)
        assert got.shape == (rows, 2)


OPS_THAT_READ_SHAPES = {
    "argmax": ms.argmax,
    "argmin": lambda x: ms.argmin(x, 0),
    "isnan": lambda x: ms.isnan(ms.greater(x, 0)),
    "pad": lambda x: ms.pad(x, 1),
    "pad-edge": lambda x: ms.pad(x, 2, "edge"),
    "repeat": lambda x: ms.repeat(x, 2, 1),
    "reshape": lambda x: ms.reshape(x, (1, -1)),
    "roll": lambda x: ms.roll(x, 2, 1),
    "stack": lambda x: ms.stack([x, x], 1),
    "tile": lambda x: ms.tile(x, (2, 3)),
}


@pytest.mark.parametrize("name", OPS_THAT_READ_SHAPES)
def test_ops_whose_nodes_depend_on_shapes(shapeless, name):
    op = OPS_THAT_READ_SHAPES[name]
    compiled = shapeless(op)
    for shape in [(1, 6), (6, 1), (2, 3), (3, 2), (512, 520)]:
        x = random(shape)
        got = compiled(x)
        if shape == (512, 520) and name not in ("reshape", "isnan"):  # a view, and a constant
            assert ms.explain(got).regions
        assert_close(got, op(x), 0)


def test_a_softmax_may_start_empty(check_every_shape):
    check_every_shape(lambda x: ms.softmax(x, -1), [(4, 0), (4, 3)])


def test_a_later_shape_that_an_op_refuses_raises_at_the_call(shapeless):
    joined = shapeless(ms.fuse(lambda x, y: mx.concatenate([x, y])))
    first = shapeless(lambda x, _: ms.argmax(x))
    for compiled, message in [(joined, "concatenate"), (first, "zero size")]:
        mx.eval(compiled(random((2, 3)), random((1, 3))))
        with pytest.raises(ValueError, match=message):
            compiled(random((0, 3)), random((1, 4)))


@pytest.mark.parametrize("name", ["sum", "prod", "max", "any", "all"])
def test_complex_rows_of_one_item(shapeless, name):
    compiled = shapeless(lambda x: getattr(ms, name)(x, 1))
    for shape in [(3, 4), (3, 1), (0, 1), *[(3, 0)] * (name != "max")]:
        x = random(shape, "complex64")
        assert_close(compiled(x), getattr(np, name)(np.array(x), 1))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_power_broadcasts_in_a_later_call(shapeless, dtype):
    compiled = shapeless(ms.fuse(mx.power))
    for rows in [1, 3]:
        x, y = random((rows, 4), dtype), random((1, 4), dtype, seed=1)
        assert_close(compiled(x * x, y), mx.power(x * x, y))


def test_a_complex_logsumexp(check_every_shape):
    check_every_shape(lambda x: ms.logsumexp(x, 0), FIRST_SHAPES, "complex64")


def weighted(f):
    return lambda x: ms.fuse(lambda y: (y * mx.sin(y)).sum())(f(x))


TRANSFORMS = {
    "grad": lambda f: mx.grad(weighted(f)),
    "jvp": lambda f: lambda x: mx.jvp(f, [x], [ms.cos(x)])[1][0],
    "vmap": lambda f: lambda x: mx.vmap(f, 1)(ms.stack([x, ms.cos(x)], 1)),
    "second": lambda f: mx.grad(weighted(mx.grad(weighted(f)))),
}
DIFFERENTIABLE = {
    "var": lambda x: ms.var(x, 0),
    "softmax": lambda x: ms.softmax(x, 0),
    "prod": ms.prod,
    "max": lambda x: ms.max(x, 0, initial=0.1),
    "roll": lambda x: ms.roll(x, 1, 0),
    "fused": ms.fuse(lambda x: mx.concatenate([norm(x), mx.where(x > 0, x, x.max(0))]).flatten()),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_transforms_do_not_keep_the_first_shape(check_every_shape, transform, name):
    f = TRANSFORMS[transform](DIFFERENTIABLE[name])
    check_every_shape(f, [(1, 3), (5, 4), (3, 1), (1, 1)], tolerance=1e-4)


def test_an_operand_that_gives_only_its_shape_gets_no_gradient(check_every_shape):
    spread = ms.fuse(lambda x, y: mx.broadcast_arrays(x, y)[0].sum())
    check_every_shape(mx.grad(lambda x: spread(x, mx.sqrt(x * 0))), [(2, 3), (4, 1)])


def test_a_fused_float16_deviation_is_worked_out_in_float32(shapeless):
    compiled = shapeless(ms.fuse(lambda x: x.std(ddof=1)))
    for count in [10, 100_000]:
        x = (random((count,)) * 300).astype(mx.float16)
        assert_values(compiled(x), to_numpy(x).std(ddof=1), ulps=0.6)


def test_what_mlx_has_compiled_is_taken_in(shapeless):
    inner = mx.compile(lambda x, y: mx.exp(x) * y + 1, shapeless=True)

    def f(x, y):
        (x, y), _ = mx.vjp(lambda x, y: (-x, -y), [x, y], [x, y])  # which are no longer tracers
        return inner(x, y).sum(1)

    compiled = shapeless(ms.fuse(f))
    for rows in [3, 0, 5]:
        x, y = random((rows, 2)), random((1, 2))
        assert_close(compiled(x, y), (mx.exp(-x) * -y + 1).sum(1))


def test_sparse_coordinates_of_any_count(shapeless):
    reshaped = shapeless(lambda at: ms.sparse_reshape(at, (6, 10), (4, 3, 5))[0])
    from_columns = shapeless(lambda *at: ms.sparse_reshape(at, (6, 10), (4, 3, 5))[0])
    unravelled = shapeless(lambda flat: ms.unravel_index(flat, (4, 3, 5)))
    ravelled = shapeless(lambda at: ms.ravel_multi_index(at, (6, 10)))
    for count in [1, 60, 0, 7]:
        flat = np.arange(count)
        at = mx.array(np.stack(np.unravel_index(flat, (6, 10)), 1))
        want = np.stack(np.unravel_index(flat, (4, 3, 5)), 1)
        assert run_ours(reshaped(at))["kernels"] == min(count, 1)
        assert_close([reshaped(at), from_columns(*at.T)], [want, want], 0)
        assert_close(unravelled(mx.array(flat)), want.T, 0)
        assert_close(ravelled(at.T), flat, 0)


def test_a_node_of_several_kernels_frees_what_is_between_them():
    def f(x):
        y = mx.exp(x)
        return y / y.sum(0) - y.max(1, keepdims=True)

    compiled, x = mx.compile(ms.fuse(f), shapeless=True), random((200, 300))
    assert run_ours(compiled(x))["kernels"] > 1
    before = active_bytes()
    assert_close(compiled(x), f(x))
    assert active_bytes() == before


def test_a_node_does_not_write_into_what_another_of_its_kernels_reads():
    def f(y):
        return y / y.sum(0) - y.max(1, keepdims=True)

    compiled, x = mx.compile(ms.fuse(f), shapeless=True), random((200, 300))
    mx.eval(compiled(x))
    got = compiled(ms.exp(x))
    counts = run_ours(got)
    assert (counts["kernels"] > 2, counts["donations"]) == (True, 0)
    assert_close(got, f(mx.exp(x)))


def test_a_node_writes_into_an_input_that_nothing_else_holds():
    compiled, x = mx.compile(lambda x: ms.exp(ms.sin(x)), shapeless=True), random((256, 256))
    assert run_ours(compiled(x))["donations"] == 1
    assert extra_bytes(lambda: compiled(x)) < x.nbytes / 2
    assert_close(x, random((256, 256)), 0)


def test_many_shapes_may_wait_for_one_evaluation(shapeless):
    compiled = shapeless(lambda x: ms.softmax(ms.roll(x, 1), 0))
    inputs = [random((count,)) for count in range(1, 50)]
    results = [compiled(x) for x in inputs]
    mx.eval(results)
    assert_close(results, [mx.softmax(mx.roll(x, 1)) for x in inputs])


def test_an_op_stays_on_its_stream(shapeless):
    other = mx.new_stream(mx.default_device())

    def f(x):
        with mx.stream(other):
            moved = ms.exp(x)
        return moved, ms.exp(x)

    compiled = shapeless(f)
    for shape in [(3, 4), (5, 2)]:
        assert run_ours(*compiled(random(shape)))["kernels"] == 2


def test_threads_share_a_shapeless_function(shapeless):
    compiled, results = shapeless(lambda x: ms.var(x, 0)), {}
    inputs = [random((rows, 3)) for rows in range(1, 30)]

    def work(i):
        results[i] = [np.array(compiled(x)) for x in inputs]
        mx.clear_streams()

    threads = [threading.Thread(target=work, args=(i,)) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i in range(3):
        assert_close([x.var(0) for x in inputs], results[i])


def test_a_trace_may_outlive_the_interpreter():
    source = """
        import mlx.core as mx, mlx_strided as ms
        compiled = [m.compile(lambda x: ms.exp(x), shapeless=True) for m in (mx, ms)]
        pending = [f(mx.zeros(2)) for f in compiled]
        print([f(mx.zeros(1)).item() for f in compiled])
    """
    assert output_of(source) == "[1.0, 1.0]"
