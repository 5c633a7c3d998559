"""A half-type node has one value: its op's result, rounded to its dtype."""

import mlx.core as mx
import numpy as np
import pytest
from chains import examples
from hypothesis import given, note
from hypothesis import strategies as st
from support import HALVES, ON_GPU, any_size, random, ready, run_ours, to_mlx

import mlx_strided as ms

# Each is over two earlier values, which are square. The sign of max([0, -0]) is not specified.
EXACTLY_ROUNDED = [
    "a + b", "a - b", "a * b", "a / b", "a * b + b * b", "a * 1.7", "a + 0.001", "3 / a", "-a * b",
    "a // b", "a % b", "mx.square(a)", "mx.sqrt(abs(a))", "mx.round(a * 9)", "mx.floor(a)",
    "mx.ceil(a)", "mx.sign(a)", "mx.maximum(a, b)", "mx.minimum(a, 0.3)", "mx.where(a < b, a, b)",
    "(a == b) * a", "a.astype(mx.float32)", "a.astype(mx.float16)", "a.astype(mx.bfloat16)",
    "(a > 0).astype(mx.int32) * 2049 + b", "(a > 0).astype(mx.uint8) * 255 - b",
    "a / abs(b).max(-1, keepdims=True)", "a - (b + 0).min(0)", "a.T", "a[::-1]",
    "mx.concatenate([-a[:, 1:], b[:, :1]], 1)", "mx.pad(a[1:], [(1, 0), (0, 0)])",
]  # fmt: skip
# A sum's last bits follow its layout, so these add few terms.
OTHERS = [
    "mx.exp(a - (a + 0).max())", "mx.tanh(a)", "mx.sigmoid(a)", "mx.rsqrt(abs(a))", "mx.erf(a)",
    "mx.log1p(abs(a))", "mx.sin(a)", "mx.logaddexp(a, b)", "a - b[:2].sum(0)",
    "a * b[:, :2].mean(1, keepdims=True)", "a + b[:2].var(0)",
    "a + mx.softmax(b[:, :2], 1)[:, :1]", "a + mx.softmax(b[:2], 0)[:1]",
]  # fmt: skip


def recipes(sources):
    return st.lists(
        st.tuples(st.sampled_from(sources), st.integers(1, 3), st.integers(1, 6)),
        min_size=2,
        max_size=9,
    )


def values_of(recipe, *values):
    values = list(values)
    for source, *back in recipe:
        a, b = (values[-min(each, len(values))] for each in back)
        values.append(eval(source, {"mx": mx, "a": a, "b": b}))
    return values[2:]


def fused(recipe, kept, *inputs):
    def graph(*inputs):
        values = values_of(recipe, *inputs)
        return [values[i] for i in kept]

    return ms.fuse(graph)(*inputs)


def assert_same_bits(got, want):
    __tracebackhide__ = True
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = (np.array(x.astype(mx.float32)) for x in (got, want))
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got) & (got == got), np.signbit(want) & (got == got))


def inputs_for(dtype, side):
    return [random((side, side), dtype, seed) for seed in range(2)]


sides = st.sampled_from([3, 33, 70])


@examples(300)
@given(recipes(EXACTLY_ROUNDED), st.sampled_from(HALVES), sides)
def test_exactly_rounded_ops_match_eager_mlx(takes_all, recipe, dtype, side):
    inputs = inputs_for(dtype, side)
    with mx.stream(mx.cpu):
        want = values_of(recipe, *inputs)[-1]
    assert_same_bits(fused(recipe, [-1], *inputs)[0], want)


@examples(300)
@given(st.data(), st.sampled_from(HALVES), sides)
def test_no_value_depends_on_what_else_is_returned(takes_all, data, dtype, side):
    # A GPU leaves small regions to MLX, whose functions may differ in the last bit.
    has_our_functions = takes_all or not ON_GPU
    recipe = data.draw(recipes(EXACTLY_ROUNDED + OTHERS * 2 * has_our_functions))
    inputs, everything = inputs_for(dtype, side), range(len(recipe))
    want = fused(recipe, everything, *inputs)
    for kept in [[-1], [-1, *data.draw(st.sets(st.sampled_from(everything), max_size=3))]]:
        note(f"kept: {kept}")
        for i, got in zip(kept, fused(recipe, kept, *inputs), strict=True):
            assert_same_bits(got, want[i])


@any_size
@pytest.mark.parametrize("dtype", HALVES)
def test_rounding_of_every_kind_of_value(dtype):
    """Products that are subnormal, tie, overflow or are NaN, both stored and used again."""
    every = ready(mx.arange(2**16).astype(mx.uint16).view(getattr(mx, dtype)))
    if ON_GPU and dtype == "bfloat16":  # Apple GPUs flush subnormals
        every = ready(mx.where(abs(every) < 1e-30, 0, every))
    factors = ready(every[mx.array(np.random.default_rng(0).permutation(2**16))] % 4 + 0.25)
    for f in [lambda a, b: a * b - b * 1.5, lambda a, b: (a / b).astype(mx.float32)]:
        got = ms.fuse(f)(every, factors)
        assert run_ours(got)["kernels"] == 1
        with mx.stream(mx.cpu):
            assert_same_bits(got, f(every, factors))


def near_one():
    """bfloat16 factors whose product, 1.00388, rounds to 1."""
    return ready(*(mx.full((4, 1024), x, mx.bfloat16) for x in (1.0078125, 0.99609375)))


@any_size
def test_a_quantiser_stays_in_range():
    def quantize(a, b):
        y = a * b
        return mx.round(y / mx.abs(y).max(-1, keepdims=True) * 127).astype(mx.int8)

    got = ms.fuse(quantize)(*near_one())
    assert run_ours(got)["kernels"] == 1
    assert mx.all(got == 127)


@any_size
def test_a_guard_holds():
    guarded = ms.fuse(lambda a, b: mx.where(a * b <= 1, mx.arccos(a * b), 9))
    assert mx.all(guarded(*near_one()) == 0)
    x = to_mlx([40960, 0] * 99, "bfloat16")
    assert ms.fuse(lambda x: mx.exp(x * 1.7 - (x * 1.7).max()))(x).tolist() == [1, 0] * 99


@any_size
def test_a_compensated_sum_finds_its_error():
    total, term = to_mlx([1] * 99, "bfloat16"), to_mlx([0.001] * 99, "bfloat16")
    assert mx.array_equal(ms.fuse(lambda w, s: s - ((w + s) - w))(total, term), term)


@any_size
def test_a_cast_to_float32_keeps_more():
    big = to_mlx([300.0], "float16")
    assert ms.fuse(lambda x: x * x / x)(big).item() == np.inf  # 90,000 is past float16
    assert ms.fuse(lambda x: x.astype(mx.float32) * x / x)(big).item() == 300


@any_size
def test_an_op_that_is_exact_is_not_rounded():
    def f(a, b):
        return mx.where(a < b, mx.floor(-a), mx.maximum(abs(a), b).max(0) * (b > 0))

    (kernel,) = ms.explain(ms.fuse(f)(*inputs_for("bfloat16", 33))).kernels
    assert sum("cast.bf16" in step for step in kernel.steps) == 2  # the product, and the store
