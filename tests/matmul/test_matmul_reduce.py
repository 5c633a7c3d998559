"""Reductions of a matrix product."""

import re

import mlx.core as mx
import numpy as np
import pytest
from scipy import special
from support import (
    ON_GPU,
    assert_close,
    assert_equal,
    counted,
    cpu_only,
    extra_bytes,
    gpu_only,
    random,
    ready,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms
from mlx_strided import _ext
from mlx_strided._matmul import kernel, panels

DIFFERENTIABLE = ["sum", "max", "min", "logsumexp"]
OPS = [*DIFFERENTIABLE, "argmax", "argmin"]
SHAPES = [
    [(37, 20), (20, 45), (45,)],
    [(37, 3), (3, 45), (37, 1)],
    [(3, 1, 9, 20), (4, 20, 11), (3, 1, 9, 11)],
    [(1, 20), (2, 20, 300), ()],
]


@pytest.fixture
def small_panels(monkeypatch):
    monkeypatch.setitem(panels.PANEL_ITEMS, mx.default_device().type, 256)


def operands(shapes, dtype="float32"):
    """Eighths: their products are exact in any precision that a matmul may use, and often tie."""
    values = [np.round(to_numpy(random(s[::-1], seed=i)) * 4) / 8 for i, s in enumerate(shapes)]
    return ready([to_mlx(v, dtype).T for v in values])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("op", OPS)
def test_values(op, shapes, dtype, small_panels):
    a, b, bias = operands(shapes, dtype)
    product = to_numpy(a) @ to_numpy(b)
    for axis, term in [(-1, bias), (-2, bias), (product.ndim - 2, None)]:
        with counted() as counts:
            got = ready(ms.matmul_reduce(a, b, op, axis, bias=term))
        assert counts["kernels"] >= 1
        reduce = special.logsumexp if op == "logsumexp" else getattr(np, op)
        want = reduce(product if term is None else product + to_numpy(term), axis)
        assert got.dtype == (mx.uint32 if "arg" in op else a.dtype)
        assert_close(got, want, 1e-6 if dtype == "float32" or "arg" in op else 2**-8)


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_gradients(op, shapes, axis, small_panels):
    def gradients(f, *arrays):
        return mx.grad(lambda *xs: mx.sin(f(*xs)).sum(), list(range(len(arrays))))(*arrays)

    for arrays in (operands(shapes), operands(shapes[:2])):
        got = gradients(lambda a, b, c=None: ms.matmul_reduce(a, b, op, axis, bias=c), *arrays)
        with mx.stream(mx.cpu):
            want = gradients(lambda a, b, c=0: getattr(mx, op)(a @ b + c, axis), *arrays)
        assert_close(got, want, 2e-3)  # CUDA multiplies in TF32


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_gradient_of_an_inexact_maximum_finds_it(dtype, small_panels):
    a, b, bias = random((40, 33), dtype), random((33, 50), dtype, 1), random((40, 50), dtype, 2)
    gradient = mx.grad(lambda bias: ms.matmul_reduce(a, b, "max", -1, bias=bias).sum())(bias)
    assert gradient.dtype == bias.dtype
    assert_equal(gradient, np.eye(50)[np.array(ms.matmul_reduce(a, b, "argmax", -1, bias=bias))])


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: mx.compile(mx.grad(lambda a, b: f(a, b).sum())),
        lambda f: ms.fuse(mx.grad(lambda a, b: f(a, b).sum())),
        lambda f: lambda a, b: mx.vmap(f, (0, None))(mx.stack([a, -a]), b),
        lambda f: lambda a, b: mx.jvp(f, [a, b], [a, b])[1],
        lambda f: mx.grad(lambda a, b: mx.square(mx.grad(lambda a: f(a, b).sum())(a)).sum()),
    ],
    ids=["compile", "fuse", "vmap", "jvp", "second derivative"],
)
def test_transforms(transform, small_panels):
    a, b = operands(SHAPES[0][:2])
    got = transform(lambda a, b: ms.matmul_reduce(a, b, "logsumexp", -1))(a, b)
    assert_close(got, transform(lambda a, b: mx.logsumexp(a @ b, -1))(a, b), 2e-3)


def test_a_gradient_stays_on_the_stream_of_the_call():
    a, b = operands(SHAPES[0][:2])
    gradient = mx.grad(lambda a, s: ms.matmul_reduce(a, b, "logsumexp", -1, stream=s).sum())
    stream = mx.default_stream(mx.default_device())
    with mx.stream(mx.new_stream(mx.cpu)):
        got = gradient(a, stream)
    assert_equal(got, gradient(a, None))


@pytest.mark.parametrize("op", ["max", "logsumexp"])
def test_derivatives_of_a_vmap_and_of_a_gradient(op):
    def derivatives(f):
        each = mx.vmap(mx.grad(lambda a, b: mx.square(f(a, b)).sum()), (None, 0))
        both = mx.grad(lambda a, b: mx.vmap(f, (None, 0))(a, b).sum(), (0, 1))
        second = mx.grad(lambda a, b: mx.square(each(a, b)).sum(), (0, 1))
        return [each(a, b), *both(a, b), *second(a, b)]

    a, b = operands([(9, 20), (2, 20, 11)])
    got = derivatives(lambda a, b: ms.matmul_reduce(a, b, op, -1))
    assert_close(got, derivatives(lambda a, b: getattr(mx, op)(a @ b, -1)), 2e-3)


@pytest.mark.parametrize("op", ["logsumexp", "argmax"])
def test_panels_from_mlx_give_the_same(op, small_panels):
    a, b, bias = operands(SHAPES[2])
    with ms.disabled():
        stock = ms.matmul_reduce(a, b, op, -1, bias=bias)
    assert "Matmul" in [node.name for node in ms.explain(stock).nodes]
    assert_close(ms.matmul_reduce(a, b, op, -1, bias=bias), stock)


@pytest.mark.parametrize(
    ("op", "join"),
    [("sum", mx.add), ("max", mx.maximum), ("min", mx.minimum), ("logsumexp", mx.logaddexp)],
)
def test_initial(op, join):
    a, b, initial = operands([(7, 5), (5, 9), (7,)])
    for start in (initial, 0.5):
        assert_close(
            ms.matmul_reduce(a, b, op, -1, initial=start), join(getattr(mx, op)(a @ b, -1), start)
        )
    assert_close(ms.matmul_reduce(a, b[:, :0], op, -1, initial=initial), initial)
    halves = a.astype(mx.float16), b.astype(mx.float16)
    assert ms.matmul_reduce(*halves, op, -1, initial=initial).dtype == mx.float32
    assert ms.matmul_reduce(*halves, op, -1, initial=1).dtype == mx.float16


@pytest.mark.parametrize("initial", [None, 0.0, -1e9, 1e6, -np.inf])
@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("way", ["plain", "vmap", "shapeless"])
def test_the_logsumexp_gradient_of_large_and_masked_logits(way, axis, initial, small_panels):
    a, b = operands([(6, 4), (4, 300)])
    bias = np.repeat([[0], [-1e9], [1e6], [-np.inf], [3e38], [0]], 300, 1).astype(np.float32)
    bias[-1, :200] = -np.inf
    logits = (np.array(a) @ np.array(b) + bias).astype(np.float64)
    start = np.full((6, 1), -np.inf if initial is None else initial)
    with np.errstate(invalid="ignore"):
        shares = np.nan_to_num(special.softmax(np.hstack([logits, start]), 1))

    def reduced(a, b, bias):
        a, b, bias = (a, b, bias) if axis == -1 else (b.T, a.T, bias.T)
        return ms.matmul_reduce(a, b, "logsumexp", axis, bias=bias, initial=initial)

    def loss(a, b, bias):
        return (
            mx.vmap(reduced, (0, None, None))(a[None], b, bias)
            if way == "vmap"
            else reduced(a, b, bias)
        ).sum()

    gradient = mx.grad(loss, (0, 1, 2))
    got = (mx.compile(gradient, shapeless=True) if way == "shapeless" else gradient)(
        a, b, to_mlx(bias)
    )
    shares = shares[:, :-1]
    assert_close(got[:2], [shares @ to_numpy(b).T, to_numpy(a).T @ shares], 2e-3)
    np.testing.assert_allclose(to_numpy(got[2]), shares, 1e-4, 1e-30)
    want = special.logsumexp(np.hstack([logits, start]), 1)
    np.testing.assert_allclose(to_numpy(reduced(a, b, to_mlx(bias))), want, 1e-6)
    (tangent,) = mx.jvp(lambda x: reduced(a, b, x), [to_mlx(bias)], [mx.ones(bias.shape)])[1]
    assert_close(tangent, shares.sum(1), 1e-4)


@pytest.mark.parametrize("op", ["max", "min"])
def test_ties_share_the_gradient_even_where_they_are_infinite(op, small_panels):
    sign = 1 if op == "max" else -1
    bias = np.zeros((4, 301))
    bias[0, [0, 150, 300]], bias[1], bias[2, [7, 299]] = 1, -np.inf, np.inf
    a, b = mx.zeros((4, 20)), mx.zeros((20, 301))
    gradient = mx.grad(lambda bias: ms.matmul_reduce(a, b, op, -1, bias=bias).sum())
    ties = bias == bias.max(-1, keepdims=True)
    assert_close(gradient(to_mlx(sign * bias)), ties / ties.sum(-1, keepdims=True))


def test_the_first_nan_or_tie_wins_across_panels(small_panels):
    bias = np.zeros((3, 1000))
    bias[0, [500, 900]], bias[1, [300, 800]], bias[2, :700] = np.nan, 1, -np.inf
    a, b, bias = mx.zeros((3, 20)), mx.zeros((20, 1000)), to_mlx(bias)
    assert ms.matmul_reduce(a, b, "argmax", -1, bias=bias).tolist() == [500, 300, 700]
    assert_close(ms.matmul_reduce(a, b, "logsumexp", -1, bias=bias), mx.logsumexp(bias, -1))


@pytest.mark.parametrize("op", OPS)
def test_empty_axes(op):
    a, b, bias = operands([(4, 3), (3, 5), (5,)])
    assert ms.matmul_reduce(a[:0], b, op, -1).shape == (0,)
    want = getattr(mx, op)(mx.broadcast_to(bias, (4, 5)), -1)
    assert_close(ms.matmul_reduce(a[:, :0], b[:0], op, -1, bias=bias), want)


@gpu_only
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", ["min", "logsumexp"])
@pytest.mark.parametrize(
    "shapes",
    [[(700, 36), (36, 1100), (1100,)], [(2, 1, 130, 7), (3, 7, 261), (2, 3, 130, 261)]],
    ids=["panels", "batched"],
)
def test_the_kernel_across_tiles_and_panels(shapes, op, dtype):
    def results(f, *arrays):
        value, gradients = mx.vjp(f, arrays, [mx.ones(f(*arrays).shape, arrays[0].dtype)])
        return [*value, *gradients]

    a, b, bias = operands(shapes, dtype)
    for left in (a, ready(mx.contiguous(a))):
        got = results(lambda a, b, c: ms.matmul_reduce(a, b, op, -1, bias=c), left, b, bias)
        assert "Matmul" not in [node.name for node in ms.explain(got).nodes]
        with mx.stream(mx.cpu):
            exact = (x.astype(mx.float32) for x in (a, b, bias))
            want = results(lambda a, b, c: getattr(mx, op)(a @ b + c, -1), *exact)
        assert_close(got, [to_numpy(x) for x in want], 2e-3 if dtype == "float32" else 2**-7)


def softmax_gradients(a, b):
    weights = special.softmax(to_numpy(a) @ to_numpy(b), -1)
    wide = [weights @ to_numpy(b).swapaxes(-1, -2), to_numpy(a).swapaxes(-1, -2) @ weights]
    return [
        x.sum(tuple(i for i, n in enumerate(operand.shape) if n == 1), keepdims=True)
        for x, operand in zip(wide, (a, b), strict=True)
    ]


@gpu_only
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    "shapes",
    [
        [(650, 7), (7, 901)],
        [(900, 68), (68, 530)],
        [(5, 150, 8), (1, 8, 600)],
        [(1, 600, 8), (5, 8, 150)],
        [(40, 1, 8), (1, 8, 600)],
        [(3, 300, 8), (3, 8, 400)],
        [(4, 1, 20, 8), (1, 5, 8, 300)],
    ],
    ids=["shares", "wide", "shared b", "shared a", "single rows", "batch", "crossed batches"],
)
def test_each_gradient_alone_and_both_from_one_node(shapes, dense, dtype, monkeypatch):
    monkeypatch.setattr(kernel, "LONGEST_INNER_ON_METAL", 68)
    a, b = (ready(mx.contiguous(x)) if dense else x for x in operands(shapes, dtype))
    want = softmax_gradients(a, b)
    for wanted in [(0, 1), (0,), (1,)]:
        gradients = mx.grad(lambda a, b: ms.matmul_reduce(a, b, "logsumexp", -1).sum(), wanted)
        got = gradients(a, b) if len(wanted) == 2 else [gradients(a, b)]
        assert [node.name for node in ms.explain(got).nodes].count("StridedProduct") == 2
        assert_close(got, [want[i] for i in wanted], 2e-3 if dtype == "float32" else 2**-7)


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_gradient_is_summed_over_a_batch_of_views(transposed, rows, axis):
    def gradients(f, a, b):
        def loss(a, b):
            return (f(b.swapaxes(1, 2), a.T) if transposed else f(a, b)).sum()

        return [*mx.grad(loss, (0, 1))(a, b), mx.grad(loss)(a, b)]

    a, b = operands([(rows, 8), (8, 20)])
    b = ready(mx.broadcast_to(b, (3, 8, 20)))
    got = gradients(lambda a, b: ms.matmul_reduce(a, b, "logsumexp", axis), a, b)
    assert_close(got, gradients(lambda a, b: mx.logsumexp(a @ b, axis), a, b), 2e-3)


@gpu_only
@pytest.mark.parametrize("mapped", [(0, 0), (0, None), (None, 0)], ids=str)
def test_a_vmap_of_nothing(mapped):
    shapes = [(4, 8), (8, 5)]
    arrays = [mx.ones(s if m is None else (0, *s)) for s, m in zip(shapes, mapped, strict=True)]
    each = mx.vmap(lambda a, b: ms.matmul_reduce(a, b, "max", -1), mapped)
    assert ready(each(*arrays)).shape == (0, 4)
    for got, x in zip(mx.grad(lambda *xs: each(*xs).sum(), (0, 1))(*arrays), arrays, strict=True):
        assert_equal(got, np.zeros(x.shape))


@gpu_only
def test_both_gradients_share_each_panel():
    a, b = operands([(120, 8), (8, 100)])

    def dispatches(*wanted):
        with counted() as counts:
            mx.eval(mx.grad(lambda a, b: ms.matmul_reduce(a, b, "max", -1).sum(), wanted)(a, b))
        return counts["dispatches"]

    assert dispatches(0, 1) == dispatches(0) + 1 == dispatches(1) + 1


@pytest.mark.skipif(_ext.backend() == "emulator", reason="too large for the emulator")
def test_a_frozen_operand_gets_no_gradient():
    a, b = random((16, 512)), ready(mx.zeros((512, 40_000)))
    gradient = mx.grad(lambda a: ms.matmul_reduce(a, b, "logsumexp", -1).sum())
    assert extra_bytes(lambda: gradient(a)) < b.nbytes / 3


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_misaligned_operands(dtype):
    def misaligned(x):
        raw = np.frombuffer(b"." + to_numpy(x).astype(dtype).tobytes(), np.uint8)
        return ready(to_mlx(raw)[1:].view(x.dtype).reshape(x.shape))

    arrays = operands(SHAPES[0], dtype)
    a, b, bias = map(misaligned, arrays)
    want = (to_numpy(arrays[0]) @ to_numpy(arrays[1]) + to_numpy(arrays[2])).max(-1)
    assert_close(ms.matmul_reduce(a, b, "max", -1, bias=bias), want, 2**-8)


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_the_gradient_of_a_tangent(op):
    arrays = [random(shape, seed=i) for i, shape in enumerate([(7, 3), (3, 5), (5,)])]

    def gradients(f):
        def tangent(*xs):
            return mx.sin(mx.jvp(f, xs, [2 * x for x in xs])[1][0]).sum()

        return mx.grad(tangent, (0, 1, 2))(*arrays)

    def plain(a, b, c):
        x = a @ b + c
        if op in ("max", "min"):
            return (x * mx.stop_gradient(x == getattr(mx, op)(x, -1, True))).sum(-1)
        return x.sum(-1) if op == "sum" else mx.log(mx.exp(x).sum(-1))

    got = gradients(lambda a, b, c: ms.matmul_reduce(a, b, op, -1, bias=c))
    with mx.stream(mx.cpu):
        assert_close(got, gradients(plain), 5e-2 if ON_GPU else 1e-4)  # CUDA multiplies in TF32


def test_third_and_mixed_derivatives():
    a, b = operands(SHAPES[0][:2])

    def derivatives(f):
        def slope(g):
            return mx.grad(lambda a: mx.sin(g(a)).sum())

        def tangent(b):
            return mx.jvp(lambda a: f(a, b), [a], [a])[1][0].sum()

        return [slope(slope(slope(lambda a: f(a, b))))(a), mx.grad(tangent)(b)]

    got = derivatives(lambda a, b: ms.matmul_reduce(a, b, "logsumexp", -1))
    with mx.stream(mx.cpu):
        want = derivatives(lambda a, b: mx.log(mx.exp(a @ b).sum(-1)))
    assert_close(got, want, 2e-2)  # CUDA multiplies in TF32


@pytest.mark.skipif(_ext.backend() == "emulator", reason="too large for the emulator")
@pytest.mark.parametrize("op", ["sum", "max", "logsumexp"])
def test_the_product_is_not_held(op):
    a, b = random((4096, 16)), random((16, 16384))
    limit = 4096 * 16384 * 4 / 8
    assert extra_bytes(lambda: ms.matmul_reduce(a, b, op, -1)) < limit
    gradients = mx.grad(lambda a, b: ms.matmul_reduce(a, b, op, -1).sum(), (0, 1))
    assert extra_bytes(lambda: gradients(a, b)) < limit


@cpu_only
@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("op", ["max", "logsumexp"])
def test_the_gradient_of_a_large_operand_is_not_held_twice(op, axis):
    a, b = random((16, 512)), ready(mx.zeros((512, 40_000)))
    gradients = mx.grad(lambda a, b: ms.matmul_reduce(a, b, op, axis).sum(), (0, 1))
    assert extra_bytes(lambda: gradients(a, b)) < b.nbytes / 3


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda a, b: ms.matmul_reduce(a, b, "mean", -1), "argmin, got 'mean'"),
        (
            lambda a, b: ms.matmul_reduce(a, a, "max", -1),
            "must be equal, got shapes (2, 4, 3) and (2, 4, 3)",
        ),
        (lambda a, b: ms.matmul_reduce(a, b[:, 0], "max", -1), "at least 2 axes"),
        (
            lambda a, b: ms.matmul_reduce(a, mx.stack([b] * 3), "max", -1),
            "batch axes must broadcast",
        ),
        (lambda a, b: ms.matmul_reduce(a, b, "max", 0), "last two of the product (2, 4, 5), got 0"),
        (lambda a, b: ms.matmul_reduce(a, b > 0, "max", -1), "b must be float32"),
        (
            lambda a, b: ms.matmul_reduce(a, b, "max", -1, bias=b),
            "product's shape (2, 4, 5), got (3, 5)",
        ),
        (
            lambda a, b: ms.matmul_reduce(a, b, "max", -1, initial=b),
            "result's shape (2, 4), got (3, 5)",
        ),
        (lambda a, b: ms.matmul_reduce(a, b, "argmax", -1, initial=0), "argmax takes no initial"),
        (lambda a, b: ms.matmul_reduce(a, b[:, :0], "max", -1), "empty axis"),
    ],
)
def test_bad_input(misuse, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        misuse(mx.zeros((2, 4, 3)), mx.zeros((3, 5)))
