"""What `fuse` and `eval` take into a region, where they stop, and what they leave intact."""

import dataclasses
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import blocks
import mlx.core as mx
import numpy as np
import pytest
from mlx import nn
from support import (
    MIB,
    any_size,
    assert_close,
    assert_equal,
    counted,
    distinct,
    extra_bytes,
    is_row_major,
    output_of,
    random,
    ready,
    replaced,
    run_ours,
    stock_work,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms

pytestmark = any_size
each_block = pytest.mark.parametrize("block", blocks.SHAPES, ids=lambda block: block.__name__)


def arguments(block, batch, dtype="float32"):
    return [random(shape, dtype, seed) for seed, shape in enumerate(blocks.SHAPES[block](batch))]


@pytest.mark.kernels
@each_block
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("order", "KC")
def test_a_block_is_one_kernel(block, dtype, order):
    args = arguments(block, 2, dtype)
    got = ms.fuse(block, order=order)(*args)
    assert got.dtype == args[0].dtype
    assert run_ours(got)["kernels"] == 1
    assert order == "K" or is_row_major(got)
    want = block(*(arg.astype(mx.float32) for arg in args))
    assert_close(got, to_numpy(want), 1e-5 if dtype == "float32" else 2**-7)


@each_block
def test_a_block_has_no_temporary(block):
    args = ready([mx.ones(shape) for shape in blocks.SHAPES[block](400)])
    assert extra_bytes(lambda: ms.fuse(block, order="C")(*args)) < MIB


@each_block
def test_the_backward_graph_is_fused(block):
    args = arguments(block, 2)

    cotangent = random(block(*args).shape, seed=9)

    def gradients(f):
        return lambda *args: mx.vjp(f, list(args), [cotangent])[1]

    want = gradients(block)(*args)
    inside, outside = gradients(ms.fuse(block))(*args), ms.fuse(gradients(block))(*args)
    # The split of an argument is no part of a region, so MLX derives it after the lowering.
    assert stock_work(inside) == ["Concatenate"] * (block is blocks.gated_halves)
    assert stock_work(outside) == []
    assert_close([inside, outside], [want, want], 1e-4)


def test_eval_and_async_eval_lower_what_is_pending():
    x = distinct((6, 5))
    for evaluate in (ms.eval, ms.async_eval):
        tree = {"a": [mx.abs(x.T - 7) * 2, None], "b": (x + 1).sum(0)}
        with counted() as counts:
            assert evaluate(tree, 3, "text") is None
            mx.eval(tree)
        assert counts["kernels"] == 2
        assert_equal(tree["a"][0], np.abs(to_numpy(x).T - 7) * 2)
        assert_equal(tree["b"], (to_numpy(x) + 1).sum(0))


@dataclasses.dataclass(frozen=True)
class Output:
    logits: mx.array
    label: str


@pytest.mark.parametrize("order", "KC")
def test_trees_of_arguments_and_results(order):
    Pair = namedtuple("Pair", "first rest")

    @ms.fuse(order=order)
    def f(inputs, *, scale):
        x = inputs["x"][0]
        return Pair((x * scale + 1).T, {"same": x, "more": [Output(-mx.abs(x).T, "kept"), None]})

    x = distinct((4, 3))
    got = f({"x": (x,)}, scale=2)
    output = got.rest["more"][0]
    assert run_ours(got, output.logits)["kernels"] == 2
    assert (output.label, got.rest["more"][1]) == ("kept", None)
    assert_equal(got.first, to_numpy(x).T * 2 + 1)
    assert_equal(got.rest["same"], to_numpy(x))
    assert_equal(output.logits, -to_numpy(x).T)
    assert order == "K" or (is_row_major(got.first) and is_row_major(output.logits))


def test_order_c_leaves_a_returned_argument_as_it_was():
    view = ready(distinct((4, 3)).T)
    assert is_row_major(ms.fuse(lambda x: x, order="C")(view))
    assert not is_row_major(view)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 32), nn.Linear(16, 8)

    def __call__(self, x):
        gate, value = mx.split(self.up(x), 2, -1)
        return x + self.down(nn.silu(gate) * value) * 0.5


class FusedGated(Gated):
    __call__ = ms.fuse(Gated.__call__)


def test_a_method_sees_new_weights_and_shapes():
    model = FusedGated()
    for rows in (3, 7):
        model.up.weight = model.up.weight * 2
        x = ready(random((rows, 8)), model.parameters())[0]
        got = model(x)
        assert set(stock_work(got)) == {"AddMM"}
        assert_close(got, Gated.__call__(model, x))


@pytest.mark.parametrize("inner", [lambda f: f, mx.checkpoint], ids=["plain", "checkpoint"])
@pytest.mark.parametrize(
    "outer", [lambda f: f, mx.compile, ms.fuse], ids=["plain", "compile", "fuse"]
)
def test_training(outer, inner):
    model, x = FusedGated(), random((5, 8))

    def step(forward):
        def loss(parameters, x):
            model.update(parameters)
            return mx.square(forward(model, x)).mean()

        def run(parameters, x):
            value, gradients = mx.value_and_grad(inner(loss))(parameters, x)
            return [value, *(layer[name] for layer in gradients.values() for name in layer)]

        return run

    parameters = ready(model.parameters())
    with counted() as counts:
        got = ready(outer(step(FusedGated.__call__))(parameters, x))
    assert counts["kernels"] >= 3
    assert_close(got, step(Gated.__call__)(parameters, x))


def test_nn_value_and_grad():
    model, x = FusedGated(), random((5, 8))
    _, got = nn.value_and_grad(model, lambda x: model(x).sum())(x)
    _, want = nn.value_and_grad(model, lambda x: Gated.__call__(model, x).sum())(x)
    assert "Sigmoid" not in stock_work(got)
    assert_close(got["up"]["weight"], want["up"]["weight"])


@pytest.mark.parametrize("activation", [nn.silu, nn.gelu, nn.relu, nn.softplus, nn.log_softmax])
def test_compiled_callees_are_taken_in(activation):
    def f(x):
        return activation(x.T * 2) + 1

    for shape in [(5, 7), (3, 2, 9)]:  # these callees are shapeless, and keep their first shapes
        got = ms.fuse(f)(random(shape))
        assert run_ours(got)["kernels"] == 1
        assert_close(got, f(random(shape)))


def test_matmuls_and_unknown_nodes_are_boundaries():
    def f(a, b):
        return mx.sort(mx.tanh((a * 2 + 1) @ b) * 3, 0) * 2 - 1

    a, b = random((5, 6)), random((6, 7))
    got = ms.fuse(f)(a, b)
    assert stock_work(got) == ["Matmul", "Sort"]
    assert len(ms.explain(got).regions) == 3
    assert_close(got, f(a, b), 1e-3)


def test_a_held_array_keeps_its_value_and_is_computed_once():
    held = []

    @ms.fuse
    def f(x):
        held.append(mx.exp(x.T * 2))
        return held[0] * 3 + 1

    x = random((4, 5))
    got = f(x)
    assert (replaced(got, held) + stock_work(got, held)).count("Exp") == 1
    assert_close([got, held[0]], [np.exp(to_numpy(x).T * 2) * 3 + 1, np.exp(to_numpy(x).T * 2)])


def test_a_held_array_does_not_poison_a_gradient():
    held = []

    @ms.fuse
    def f(x):
        square = x * x
        held.append(mx.log(square))
        return (square + 1).sum()

    assert mx.grad(f)(to_mlx([0.0, 2.0])).tolist() == [0, 4]


def test_stop_gradient_inside_a_region():
    f = ms.fuse(lambda x: (x * mx.stop_gradient(x * 2) + 1).sum())
    assert run_ours(f(to_mlx([1.0, 3.0])))["kernels"] == 1
    assert mx.grad(f)(to_mlx([1.0, 3.0])).tolist() == [2, 6]
    assert mx.grad(lambda x: ms.fuse(lambda x: mx.stop_gradient(x * 2))(x).sum())(to_mlx(1.0)) == 0


def test_static_slice_updates():
    def f(x, patch):
        y = x.T * 2
        y[1:3, 2:5] = patch + 1
        y[4:5] = -1
        return y + 1

    x, patch = distinct((7, 6)), distinct((2, 3))
    got = ms.fuse(f)(x, patch)
    assert run_ours(got)["kernels"] >= 1
    assert_equal(got, f(to_numpy(x), to_numpy(patch)))


def test_a_cache_is_updated_in_place():
    cache = [ready(mx.zeros((8, 4096, 64)))]

    @ms.fuse
    def step(row, at):
        cache[0][:, at : at + 1] = row * 2 + 1
        return cache[0][:, : at + 1].sum((0, 2))

    row = ready(mx.ones((8, 1, 64)))
    assert extra_bytes(lambda: step(row, 0)) < MIB
    assert step(row, 2).tolist() == [1536, 0, 1536]


def test_a_costly_step_is_not_recomputed_under_a_broadcast():
    got = ms.fuse(lambda x, gain: x * mx.erf(mx.exp(gain)) + 1)(random((300, 200)), random((200,)))
    for region in ms.explain(got).regions:
        assert region.shape == (200,) or not {"Erf", "Exp"} & set(region.replaces)
    assert "Add" in replaced(got)


@pytest.mark.parametrize("axes", [(0, 1, 0, 1), (1, 0, 1, 0), (0, 1, 2, 0)])
def test_softmaxes_along_several_axes_are_a_kernel_each(axes):
    def f(x):
        for axis in axes:
            x = mx.softmax(x * 3, axis)
        return x

    x = random((6, 7, 8) if 2 in axes else (6, 7))
    got = ms.fuse(f)(x)
    assert run_ours(got)["kernels"] == len(axes)
    assert_close(got, f(x))


def test_a_region_is_split_at_the_limit_on_buffers():
    arrays = [random((9, 8), "int32", seed) for seed in range(100)]
    got = ms.fuse(lambda arrays: sum(array.T for array in arrays))(arrays)
    assert 4 <= run_ours(got)["kernels"] <= 10
    assert_equal(got, sum(to_numpy(array).T for array in arrays))


@pytest.mark.parametrize(
    "add", [lambda total, term: total + term, lambda total, term: term + total]
)
def test_a_long_sum_of_terms_is_a_few_large_kernels(add):
    def f(x):
        total = x
        for i in range(100):
            total = add(total, abs(x * i) * x)
        return total

    x = distinct((4, 5), "int32")
    got = ms.fuse(f)(x)
    assert run_ours(got)["kernels"] <= 10
    assert_equal(got, f(to_numpy(x)))


def test_nested_pads_are_split_into_regions():
    def f(x, pad):
        for _ in range(40):
            x = pad(x, 1)
        return x

    x = distinct((2, 3))
    got = ms.fuse(f)(x, mx.pad)
    assert not stock_work(got)
    assert len(ms.explain(got).regions) == 5
    assert_equal(got, f(to_numpy(x), np.pad))


def test_a_compiled_callee_may_broadcast_its_operands():
    f = mx.compile(lambda a, b: (a * 2 + b).astype(mx.float16), shapeless=True)
    for first, second in [((3, 1), (4,)), ((1, 5), (2, 1)), ((2, 6), (6,))]:
        a, b = distinct(first), distinct(second)
        got = ms.fuse(f)(a, b)
        assert not stock_work(got)
        assert_equal(got, to_numpy(a) * 2 + to_numpy(b))


def test_another_stream_is_a_boundary():
    other = mx.new_stream(mx.default_device())
    got = ms.fuse(lambda x: mx.abs(mx.subtract(x * 2, 9, stream=other)) + 1)(distinct((3, 4)))
    assert not any({"Subtract", "Add"} <= set(r.replaces) for r in ms.explain(got).regions)
    assert_equal(got, np.abs(np.arange(12).reshape(3, 4) * 2 - 9) + 1)


def test_an_exception_passes_through_and_leaves_arrays_usable():
    error, held = KeyError("mine"), []

    @ms.fuse
    def f(x):
        held.append(x.T * 2 + 1)
        raise error

    x = distinct((3, 4))
    with pytest.raises(KeyError) as raised:
        f(x)
    assert raised.value is error
    assert_equal(ms.fuse(lambda y: y - 1)(held[0]), to_numpy(x).T * 2)
    assert_equal(held[0], to_numpy(x).T * 2 + 1)


@pytest.mark.parametrize("step", [lambda x: x + 1, lambda x: x.T], ids=["maps", "views"])
def test_a_chain_of_100_000_ops(step):
    @ms.fuse
    def f(x):
        for _ in range(100_000):
            x = step(x)
        return -x

    got = f(distinct((2, 2), "int32"))
    assert not stock_work(got)
    assert_equal(got, -(np.arange(4).reshape(2, 2) + 100_000 * step(np.zeros(1))))


def test_a_ladder_of_shared_views_does_not_explode():
    def f(x):
        for _ in range(60):
            x = x[1:] - x[:-1]
        return x

    x = random((100,), "int32")
    got = ms.fuse(f)(x)
    assert run_ours(got)["kernels"] <= 60
    assert_equal(got, f(to_numpy(x)))


def test_lazy_state_is_walked_once():
    state = [distinct((4,), "int32")]

    @ms.fuse
    def step():
        state[0] = state[0] * 1 + 1
        return state[0]

    with counted() as counts:
        for _ in range(2000):
            step()
    assert counts["regions"] == 2000
    assert state[0].tolist() == [2000, 2001, 2002, 2003]


def test_threads_call_one_fused_function_at_once():
    f = ms.fuse(blocks.squared_distance)

    def work(seed):
        for size in range(200, 230):
            a, b = random((size, 300), "int32", seed), random((300, size), "int32")
            got = f(a, b)
            assert not stock_work(got)
            assert_equal(got, np.square(to_numpy(a) - to_numpy(b).T).sum(1, np.int32))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.parametrize("axis", [0, 1])
def test_gradient_of_a_bfloat16_maximum_lands_on_one(axis):
    a, b, c = (random((70, 90), "bfloat16", seed) for seed in range(3))
    f = ms.fuse(lambda c: mx.max(a * b + c, axis))
    assert run_ours(f(c))["kernels"] == 1
    gradient = to_numpy(mx.grad(lambda c: f(c).sum())(c))
    exact = to_numpy(a) * to_numpy(b) + to_numpy(c)
    largest = exact.max(axis, keepdims=True)
    np.testing.assert_allclose(gradient.sum(axis), 1, atol=2**-7)
    assert np.all((gradient == 0) | (exact >= largest * (1 - 2**-6)))


def test_disabled_lowers_nothing_in_this_thread():
    view = ready(distinct((3, 4)).T)
    with ThreadPoolExecutor(1) as pool, ms.disabled():
        with ms.disabled():
            pass
        results = ms.abs(view, order="C"), ms.fuse(lambda x: x + 1, order="C")(view)
        assert pool.submit(lambda: replaced(ms.abs(view))).result() == ["Abs"]
    assert not replaced(results)
    assert all(map(is_row_major, results))
    assert replaced(ms.abs(view)) == ["Abs"]


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x.T * 2, lambda x: x[:, ::2]])
@pytest.mark.parametrize("reshape", [lambda x: x[None], mx.flatten])
def test_contiguous_holds_through_a_reshape(view, reshape):
    x = distinct((4, 6))
    result = ms.fuse(lambda x: reshape(mx.contiguous(view(x))))(x)
    assert run_ours(result)["kernels"] == 1
    assert is_row_major(result)
    assert_equal(result, to_numpy(reshape(view(x))))


def test_work_done_in_place_on_arguments_is_fused():
    @ms.fuse
    def step(x, state):
        x += 1
        x *= 2
        state["total"] = state["total"] + x.sum(0)
        return x, state

    x, state = step(distinct((2, 3)), {"total": distinct((3,))})
    assert run_ours(x, state["total"])["kernels"] == 2
    assert x.tolist() == [[2, 4, 6], [8, 10, 12]]
    assert state["total"].tolist() == [10, 15, 20]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * mx.stop_gradient(mx.cumsum(mx.sqrt(x))),
        lambda x: mx.take(x, mx.stop_gradient(mx.argsort(x))[:2] + 1),
        lambda x: mx.take(x, mx.stop_gradient(mx.argmin(x, keepdims=True)) * 2),
    ],
)
@pytest.mark.parametrize("batch", [lambda f: f, lambda f: lambda x: mx.vmap(f)(x[None])])
def test_no_cotangent_at_all_passes_a_stop_gradient(function, batch):
    x = to_mlx([0.0, 1.0, 4.0])
    fused = batch(ms.fuse(function))
    assert ms.explain(fused(x)).regions
    want = mx.grad(lambda x: function(x).sum())(x)
    assert mx.isfinite(want).all()
    assert_close(mx.grad(lambda x: fused(x).sum())(x), want)


@pytest.mark.parametrize(
    "build",
    [
        "mx.concatenate([(x.T + i).reshape(4, 6) * x for i in range(100)])",
        "mx.concatenate([mx.exp(x[:1] * i) * x for i in range(100)])",
        "functools.reduce(lambda a, i: mx.concatenate([a, x * i]), range(600), x)",
    ],
)
def test_many_pieces_are_lowered_in_few_attempts(build):
    source = f"""
        import functools, mlx.core as mx, mlx_strided as ms
        x = mx.arange(24.0).reshape(4, 6) / -24
        result = ms.fuse(lambda: {build})()
        assert ms.explain(result).regions
        print(ms._ext.counters()["cached_programs"])
        assert mx.allclose(result, {build})
    """
    assert int(output_of(source, MLX_STRIDED_MIN_BYTES="0")) < 10
