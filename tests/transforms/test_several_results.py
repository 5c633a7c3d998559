"""Under `compile`, one kernel may give several results."""

import mlx.core as mx
import numpy as np
import pytest
from chains import draw_step, examples, shapes
from hypothesis import given, note
from hypothesis import strategies as st
from support import assert_close, assert_equal, distinct, random, ready, run_ours, to_numpy

import mlx_strided as ms


def adam(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    return p - 0.1 * m / (mx.sqrt(mx.abs(v)) + 1e-3), m, v


@pytest.mark.parametrize("shape", [(7,), (33, 65), (512, 600)], ids=["7", "33x65", "512x600"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("turns", [False, True], ids=["dense", "transposed-gradient"])
def test_adam_is_one_kernel_in_place(shape, dtype, turns):
    def state():
        g = ready(random(shape[::-1], dtype).T) if turns else random(shape, dtype)
        return random(shape, dtype, 1), g, random(shape, dtype, 2), random(shape, dtype, 3)

    mx.clear_cache()  # a buffer from it may be too large to donate
    got = ms.compile(adam)(*state())
    assert len(ms.explain(got).regions) == 1
    counts = run_ours(*got)
    assert (counts["kernels"], counts["donations"]) == (1, 3)
    for mine, eager in zip(got, adam(*state()), strict=True):
        assert_equal(mine, to_numpy(eager))


@pytest.mark.parametrize("holders", [1, 2, 3])
def test_an_input_that_is_held_keeps_its_values(holders):
    arrays = [distinct((100,)) for _ in range(4)]
    views = [[array.reshape(10, 10) for _ in range(holders - 1)] for array in arrays]
    assert run_ours(*ms.compile(adam)(*arrays))["donations"] == 0
    for array in arrays + [view.reshape(-1) for of_one in views for view in of_one]:
        assert_equal(array, np.arange(100))


@pytest.mark.parametrize("size", [5, 5000, 300_001])
def test_each_result_reads_what_another_overwrites(size):
    def exchange(a, b):
        return mx.maximum(b, a - 2**20), a - b, (a * b).astype(mx.int16), a > b

    mx.clear_cache()  # a buffer from it may be too large to donate
    x, y = np.arange(size) % 97, np.arange(size) % 13
    got = ms.compile(exchange)(*ready(mx.array(x, mx.int32), mx.array(y, mx.int32)))
    counts = run_ours(*got)
    assert (counts["kernels"], counts["donations"]) == (1, 2)
    for mine, want in zip(got, [y, x - y, x * y, x > y], strict=True):
        assert_equal(mine, want)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_sums_over_one_input_share_a_pass(axis):
    def moments(x):
        return x.sum(axis), (x * x).sum(axis), x.max(axis)

    x = random((300, 500))
    got = ms.compile(moments)(x)
    assert run_ours(*got)["kernels"] == 1
    assert_close(list(got), list(moments(to_numpy(x))))


def test_a_residual_and_its_norm_are_one_kernel():
    def block(x, residual):
        x = x + residual
        return x, x * mx.rsqrt((x * x).mean(-1, keepdims=True))

    x, residual = random((64, 300)), random((64, 300), seed=1)
    got = ms.compile(block)(x, residual)
    assert run_ours(*got)["kernels"] == 1
    assert_close(list(got), list(block(x, residual)))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((64, 300), 1),
        ((3, 70_000), 1),
        ((9000, 64), 0),
        ((33, 65), 0),
        ((700, 300), None),
        ((5000, 3), 1),
    ],
    ids=["rows", "long-rows", "columns", "odd-columns", "all", "short-rows"],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_loop_stores_its_items_and_its_rows(shape, axis, dtype):
    def step(v, force):
        v = v + 0.5 * force
        return v, (v * v).sum(axis), v.max(axis)

    mx.clear_cache()  # a buffer from it may be too large to donate
    compiled = ms.compile(step)
    for _ in range(3):  # the CPU tunes the second run
        force = random(shape, dtype, 1)
        got = compiled(random(shape, dtype), force)
        counts = run_ours(*got)
        assert (counts["kernels"], counts["donations"]) == (1, shape != (5000, 3))
        v = random(shape, dtype) + 0.5 * force
        assert_equal(got[0], to_numpy(v))
        assert_close(got[1], to_numpy(v * v).sum(axis), 1e-5 if dtype == "float32" else 2**-8)
        assert_equal(got[2], to_numpy(v).max(axis))


@pytest.mark.parametrize("shape", [(40, 300), (2, 90_000)], ids=["short", "long"])
def test_a_softmax_keeps_its_total(shape):
    def f(x):
        weights = mx.exp(x - x.max(-1, keepdims=True))
        total = weights.sum(-1, keepdims=True)
        return weights / total, mx.log(total).squeeze(-1)

    got = ms.compile(f)(random(shape))
    assert run_ours(*got)["kernels"] == 1
    assert_close(list(got), list(f(random(shape))))


def test_results_may_differ_by_a_reshape():
    def f(x, y):
        z = x * y.T.reshape(8, 1, 30)
        return (z * 2).reshape(-1, 30), z > 0, z.reshape(48, 30).sum(0)

    x, y = random((8, 6, 30)), random((30, 8))
    got = ms.compile(f)(x, y)
    assert run_ours(*got)["kernels"] == 1
    assert_close(list(got), list(f(x, y)))


def test_a_cheap_shared_value_is_computed_again_and_a_costly_one_is_stored():
    def moved(share):
        def f(x):
            shared = share(x)
            return mx.sort(shared * 2), mx.sort(mx.sort(x) + shared), shared.sum(0), shared.max(1)

        x = random((512, 1024))
        got = ms.compile(f)(x)
        names = [region.replaces for region in ms.explain(got).regions]
        assert_close(list(got), list(f(x)))
        return sum("Subtract" in each for each in names)

    assert moved(lambda x: x - 1) > 1
    assert moved(lambda x: mx.erf(mx.tanh(mx.sin(mx.cos(mx.erf(mx.sin(x - 1))))))) == 1


def test_a_value_that_only_the_results_share_is_not_stored():
    def f(x):
        shared = mx.exp(x)
        return shared + 1, shared * 2

    x = random((64, 64))
    assert [r.bytes_moved // x.nbytes for r in ms.explain(ms.compile(f)(x)).regions] == [3]


def test_a_shared_view_or_widening_is_not_stored():
    def f(x):
        wide = x.T.astype(mx.float32)
        return wide.sum(0), wide.max(1)

    x = random((64, 48), "bfloat16")
    got = ms.compile(f)(x)
    assert [r.bytes_moved // x.nbytes for r in ms.explain(got).regions] == [1, 1]
    assert_close(list(got), list(f(x)))


def test_a_widening_that_mlx_reads_twice_is_stored_once():
    def f(x):
        wide = x.astype(mx.float32)
        return mx.sort(wide), mx.sort(wide, 0)

    x = random((64, 48), "bfloat16")
    got = ms.compile(f)(x)
    assert [r.bytes_moved for r in ms.explain(got).regions] == [3 * x.nbytes]
    assert_close(list(got), list(f(x)))


def test_results_with_other_work_between_them_stay_apart():
    def f(x):
        first = mx.exp(x)
        return first * mx.sort(first, 0) + x

    x = random((16, 16))
    got = ms.compile(f)(x)
    assert len(ms.explain(got).regions) == 2
    assert_close(got, f(x))


def test_a_broadcast_result_is_not_written_out():
    def f(x, row):
        return mx.broadcast_to(row, x.shape) * 2, x * mx.broadcast_to(row, x.shape)

    x, row = random((64, 64)), random((64,))
    got = ms.compile(f)(x, row)
    assert min(r.bytes_moved for r in ms.explain(got).regions) <= 3 * row.nbytes
    assert_close(list(got), list(f(x, row)))


ON_TWO = [
    "a * 0.5 + b",
    "xp.maximum(a, b)",
    "xp.tanh(a) - b",
    "a - b.max(-1, keepdims=True)",
    "a * 0.5 + b.mean(0, keepdims=True)",
    "a[::-1] - b",
    "xp.sort(a, 0) + b",
    "xp.where(a > 0, b, 1)",
]
LAST = ["x", "x", "x", "x.sum(-1)", "x.max(0)", "x.mean()"]


@examples(150)
@given(st.data(), shapes.filter(len), st.booleans())
def test_random_graphs_with_state(data, shape, turns):
    """Values have one shape, so that many share kernels. The state's old arrays are donated."""
    recipe = [
        (data.draw(st.sampled_from(ON_TWO)), *(data.draw(st.integers(0, 2 + i)) for _ in "ab"))
        for i in range(data.draw(st.integers(2, 9)))
    ]
    any_value = st.integers(0, 2 + len(recipe))
    returned = data.draw(st.lists(st.tuples(st.sampled_from(LAST), any_value), max_size=4))
    kept = [data.draw(any_value), 2 + len(recipe)]
    view = draw_step(data.draw, shape)
    note(f"{recipe=} {returned=} {kept=} {view=}")

    def run(wrap):
        state = [random(shape, seed=1), random(shape, seed=2)]

        def step(x):
            values = [x, *state]
            for source, a, b in recipe:
                values.append(eval(source, {"xp": mx, "a": values[a], "b": values[b]}))
            state[:] = [values[i] for i in kept]
            return [view(mx, values[-1]), *(eval(last, {"x": values[i]}) for last, i in returned)]

        step, results = wrap(step, state, state), []
        for seed in range(2):
            fresh = step(ready(random(shape[::-1], seed=seed).T) if turns else random(shape))
            mx.eval(fresh, state)
            results += [to_numpy(array) for array in fresh + state]
            del fresh
        return results

    with mx.stream(mx.cpu):
        want = run(lambda f, *_: f)
    for mine, eager in zip(run(ms.compile), want, strict=True):
        np.testing.assert_allclose(mine, eager, 0, 1e-4 * np.abs(eager).max(initial=1))
