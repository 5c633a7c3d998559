"""Every op under MLX's transforms gives what stock MLX gives."""

import mlx.core as mx
import numpy as np
import pytest
import reference
from support import any_size, assert_close, counted, random, ready, stock_work, to_mlx

import mlx_strided as ms

SMOOTH_UNARY = """abs negative positive square sqrt rsqrt reciprocal exp expm1 log log2 log10 log1p
sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh degrees radians sigmoid erf erfinv
sign ceil floor round trunc""".split()
SMOOTH_BINARY = (
    "add subtract multiply divide arctan2 logaddexp maximum minimum remainder power".split()
)

# Each takes the module of ops and two (4, 5) arrays with values in (0, 1).
OPS = (
    {name: lambda xp, a, b, name=name: getattr(xp, name)(a.T) for name in SMOOTH_UNARY}
    | {name: lambda xp, a, b, name=name: getattr(xp, name)(a.T, b.T[:1]) for name in SMOOTH_BINARY}
    | {
        f"{name} {axis}": lambda xp, a, b, name=name, axis=axis: getattr(xp, name)(a.T, axis)
        for name in "sum prod max min mean var std logsumexp softmax".split()
        for axis in (0, -1, None)
    }
    | {
        "arccosh": lambda xp, a, b: xp.arccosh(a + 1),
        "where": lambda xp, a, b: xp.where(xp.less(a, b), a, b[::-1]),
        "clip": lambda xp, a, b: xp.clip(a, 0.3, b),
        "astype": lambda xp, a, b: xp.astype(xp.astype(a.T, mx.float16), mx.float32),
        "contiguous": lambda xp, a, b: xp.contiguous(a.T),
        "reshape": lambda xp, a, b: xp.reshape(a.T, (2, 10)),
        "flatten": lambda xp, a, b: xp.flatten(a.T),
        "concatenate": lambda xp, a, b: xp.concatenate([a.T, b.T, a.T], 1),
        "stack": lambda xp, a, b: xp.stack([a, b], -1),
        "repeat": lambda xp, a, b: xp.repeat(a, 2, 1),
        "tile": lambda xp, a, b: xp.tile(a, (2, 2)),
        "pad": lambda xp, a, b: xp.pad(a.T, [(1, 0), (2, 1)]),
        "roll": lambda xp, a, b: xp.roll(a, 2, 1),
        "argmax": lambda xp, a, b: xp.multiply(xp.argmax(mx.stop_gradient(a), 0), b),
        "any": lambda xp, a, b: xp.multiply(xp.any(a > 0.7, 0), b),
    }
)


def inputs(*batch):
    return ready(*(mx.random.uniform(0.1, 0.9, (*batch, 4, 5)) for _ in range(2)))


def scalar(f):
    return lambda *arrays: mx.sin(f(*arrays) / 64).sum() * 64


def first_and_second_derivatives(f, a, b):
    gradient = mx.grad(scalar(f), (0, 1))
    return [
        *gradient(a, b),
        *mx.jvp(f, [a, b], [b, a])[1],
        mx.grad(lambda a: (gradient(a, b)[0] * a).sum())(a),
    ]


def check_like_stock(transformed, tolerance=1e-4):
    """`transformed(xp)` is the same for `ms` as for `mx`, and runs our kernels."""
    want = transformed(mx)
    mx.eval(want)
    with counted() as counts:
        got = transformed(ms)
        mx.eval(got)
    assert counts["kernels"] + counts["views"] > 0
    assert_close(got, want, tolerance)


@pytest.mark.parametrize("name", OPS)
def test_derivatives(name):
    a, b = inputs()

    def derive(xp):
        f = lambda a, b: OPS[name](xp, a, b)  # noqa: E731
        return [f(a, b), *first_and_second_derivatives(f, a, b)]

    assert_close(derive(ms), derive(mx), 2e-3 if name == "astype" else 1e-4)


@pytest.mark.parametrize("name", OPS)
def test_derivatives_run_our_kernels(name):
    def f(a, b):
        return OPS[name](ms, a, b)

    a, b = inputs()
    derived = mx.vjp(f, [a, b], [random(f(a, b).shape)])[1] + mx.jvp(f, [a, b], [b, a])[1]
    left = set(stock_work(derived)) - {"CumProd", "GatherAxis"}  # ops that we do not run
    # MLX itself makes the zeros for an unused operand, and derives what is outside our nodes.
    outside = {"where": {"SliceUpdate", "Add"}, "roll": {"Concatenate"}, "any": {"Greater"}}
    outside |= {"arccosh": {"Add"}, "concatenate": {"Add"}}
    outside |= {name: {"SliceUpdate"} for name in SMOOTH_BINARY}
    assert left <= {"Full", *outside.get(name, ())}


@pytest.mark.parametrize("name", [name for name in OPS if name != "positive"])
def test_vmap(name):
    (a, b), (_, single) = inputs(3), inputs()

    def batched(xp):
        f = lambda a, b: OPS[name](xp, a, b)  # noqa: E731
        return [mx.vmap(f)(a, b), mx.vmap(f, (2, None), -1)(a.transpose(1, 2, 0), single)]

    check_like_stock(batched)


@pytest.mark.parametrize("name", ["floor_divide", "left_shift", "less", "bitwise_xor"])
def test_vmap_of_integer_ops(name):
    a, b = random((3, 4, 5), "uint8"), to_mlx([1, 2, 3], "uint8")
    got = mx.vmap(getattr(ms, name))(a, b)
    assert np.array_equal(got, reference.BINARY[name](np.array(a), np.array(b)[:, None, None]))


def block(xp):
    def by_ops(a, b):
        y = xp.multiply(xp.tanh(a.T), b.T[::-1])
        return xp.subtract(xp.reshape(y, (10, 2)), xp.logsumexp(xp.square(b)))

    return by_ops


def fused_block(xp):
    def plain(a, b):
        y = mx.concatenate([mx.tanh(a.T) * b.T[::-1], -a.T[:2]]).reshape(-1, 2)
        return mx.softmax(y, 0) * mx.var(a * b) + y

    return ms.fuse(plain) if xp is ms else plain


def with_custom_gradient(f):
    custom = mx.custom_function(f)
    custom.vjp(
        lambda primals, cotangent, _: tuple(2 * g for g in mx.vjp(f, primals, [cotangent])[1])
    )
    return custom


def nth_derivative(f, order):
    for _ in range(order):
        f = mx.grad(scalar(f))
    return f


def grad_of_jvp_over_a_closure(f):
    return lambda a, b: mx.grad(lambda b: mx.jvp(lambda a: f(a, b), [a], [a])[1][0].sum())(b)


def stacked(f):
    return lambda a, b: f(mx.stack([a, b, a * b]), mx.stack([b, a, b]))


def evaluating_inside(f):
    def g(a, b):
        y = f(a, b)
        mx.eval(y)
        return y * y

    return g


COMPOSITIONS = {
    "third derivative": lambda f: nth_derivative(f, 3),
    "jvp of grad": lambda f: lambda a, b: mx.jvp(nth_derivative(f, 1), [a, b], [b, a])[1],
    "grad of jvp": grad_of_jvp_over_a_closure,
    "vmap of grad": lambda f: stacked(mx.vmap(nth_derivative(f, 1))),
    "grad of vmap": lambda f: nth_derivative(stacked(mx.vmap(f)), 1),
    "nested vmap": lambda f: stacked(stacked(mx.vmap(mx.vmap(f)))),
    "compile": mx.compile,
    "compile of grad": lambda f: mx.compile(nth_derivative(f, 1)),
    "grad of compile": lambda f: nth_derivative(mx.compile(f), 1),
    "checkpoint": lambda f: nth_derivative(mx.checkpoint(f), 1),
    "custom_function": lambda f: nth_derivative(with_custom_gradient(f), 1),
    "eval inside grad": lambda f: nth_derivative(evaluating_inside(f), 1),
}


@pytest.mark.parametrize("make", [block, fused_block])
@pytest.mark.parametrize("name", COMPOSITIONS)
def test_compositions(name, make):
    a, b = inputs()

    def twice(xp):  # a second call meets whatever the first one cached
        f = COMPOSITIONS[name](make(xp))
        return [f(a, b), f(b, a)]

    check_like_stock(twice)


def test_compile_keeps_apart_regions_that_differ():
    a, b = inputs()

    def pairs(xp):
        return mx.compile(lambda a, b: [
            xp.add(a, b), xp.subtract(a, b), xp.sum(a[:4, :4], 0), xp.sum(a[:4, :4], 1),
            xp.roll(a, 1, 0), xp.roll(a, 2, 0), xp.pad(a, (0, 1)), xp.pad(a, (1, 0)),
        ])(a, b)  # fmt: skip

    check_like_stock(pairs)


@any_size
@pytest.mark.parametrize("name", ["vjp", "jvp"])
def test_our_vjp_and_jvp_lower_both_graphs(name):
    def f(a, b):
        return mx.tanh(a.T * b.T) + 1

    a, b = inputs()
    seeds = [a.T] if name == "vjp" else [b, a]
    outputs, derived = getattr(ms, name)(f, [a, b], seeds)
    pending = {node.name for node in ms.explain(outputs, derived).nodes}
    assert "Strided" in pending
    assert not pending & {"Tanh", "Multiply", "Add"}
    assert_close([outputs, derived], getattr(mx, name)(f, [a, b], seeds))


def test_gradients_at_kinks_are_those_of_mlx():
    x = to_mlx([[0.0, 1, 1], [-1, 0, 0]])

    def gradients(xp):
        kinks = [xp.abs, xp.max, xp.prod, lambda x: xp.maximum(x, 0), lambda x: xp.clip(x, 0, 1)]
        return [mx.grad(lambda x, f=f: f(x.T).sum())(x) for f in kinks]

    assert_close(gradients(ms), gradients(mx), 0)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
def test_gradient_reaches_initial(name):
    join = {"sum": mx.add, "prod": mx.multiply, "max": mx.maximum, "min": mx.minimum}[name]
    a, b = inputs()

    def derive(xp):
        if xp is ms:
            return mx.grad(scalar(lambda a, b: getattr(ms, name)(a, 0, initial=b[0])), (0, 1))(a, b)
        return mx.grad(scalar(lambda a, b: join(getattr(mx, name)(a, 0), b[0])), (0, 1))(a, b)

    check_like_stock(derive)


def test_an_imported_function_can_be_fused(tmp_path):
    path, x = str(tmp_path / "f.mlxfn"), random((3, 4))
    mx.export_function(path, lambda x: mx.abs(x).sum(0), x)
    assert_close(ms.fuse(mx.import_function(path))(x)[0], np.abs(np.array(x)).sum(0))


def test_export_needs_lowering_off(tmp_path):
    path, x = str(tmp_path / "f.mlxfn"), random((3, 4))
    with ms.disabled():
        mx.export_function(path, lambda x: ms.sum(ms.abs(x.T), 0, initial=1), x)
    assert_close(mx.import_function(path)(x)[0], np.abs(np.array(x)).sum(1) + 1)
    with pytest.raises(ValueError, match="Unable to serialize"):
        mx.export_function(path, lambda x: ms.abs(x.T), x)


@pytest.mark.parametrize("divide", [ms.divmod, ms.fuse(mx.divmod)])
def test_divmod_has_the_derivatives_of_a_remainder(divide):
    """Stock MLX 0.32.4 gives zeros."""
    operands = [to_mlx([5.0, -5.0, 7.5]), to_mlx([2.0, 2.0, -2.0])]
    weights = [to_mlx([1.0, 2.0, 3.0]), to_mlx([4.0, 5.0, 6.0])]
    assert [x.tolist() for x in mx.vjp(divide, operands, weights)[1]] == [[4, 5, 6], [-8, 15, 24]]
    assert [x.tolist() for x in mx.jvp(divide, operands, weights)[1]] == [[0, 0, 0], [-7, 17, 27]]


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_xor", "left_shift", "subtract"])
@pytest.mark.parametrize("axes", [(None, 0), (1, None), (1, 0)])
def test_vmap_with_an_unbatched_operand(name, axes):
    rows = np.arange(12, dtype=np.int32).reshape(4, 3)
    operands = [rows[1] if axis is None else rows for axis in axes]
    want = getattr(np, name)(*operands)
    given = [to_mlx(x.T if axis == 1 else x) for x, axis in zip(operands, axes, strict=True)]
    assert np.array_equal(mx.vmap(getattr(ms, name), axes)(*given), want)


def test_a_fused_vmap_broadcasts_what_mlx_forgets():
    rows, row = random((4, 3), "int32"), random((3,), "int32", seed=1)
    got = ms.fuse(mx.vmap(lambda a, b: a ^ (b + 1), (0, None)))(rows, row)
    assert np.array_equal(got, np.array(rows) ^ (np.array(row) + 1))


@pytest.mark.parametrize("divide", [ms.divmod, ms.fuse(mx.divmod)])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x: mx.grad(lambda x: f(x).sum())(x),
        lambda f, x: mx.jvp(f, [x], [x])[1][0],
        lambda f, x: mx.vmap(f)(x[None])[0],
        lambda f, x: mx.compile(f)(x),
    ],
    ids=["grad", "jvp", "vmap", "compile"],
)
def test_integer_divmod_of_constants_does_not_trap_in_a_transform(divide, transform):
    a, b = to_mlx([-(2**31), 5, -7], "int32"), to_mlx([-1, 0, 2], "int32")

    def f(x):
        quotient, remainder = divide(a, b)
        return x * (quotient + 10 * remainder)

    assert transform(f, mx.ones(3)).tolist() == [-(2**31), 50, 6]


def test_lowering_during_a_backward_pass_keeps_both_outputs_of_divmod():
    def gradient(xp):
        @mx.custom_function
        def square(x):
            return x * x

        square.vjp(lambda x, cotangent, _: xp.multiply(x, cotangent * 2))

        def loss(x):
            quotient, remainder = mx.divmod(x, 2.5)
            return (quotient + square(remainder)).sum()

        return mx.grad(loss)(to_mlx([1.0, 4.0, 7.0]))

    # This divmod is not fused, so it has MLX's own derivative.
    want = [0, 0, 0] if mx.__version__ == "0.32.4" else [2, 3, 4]
    assert gradient(ms).tolist() == gradient(mx).tolist() == want
