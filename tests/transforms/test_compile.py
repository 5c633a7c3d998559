"""`compile` means what `mx.compile` means."""

import gc
import inspect
import threading
import weakref
from collections import namedtuple
from functools import partial

import mlx.core as mx
import mlx.optimizers
import numpy as np
import pytest
from mlx import nn
from support import (
    active_bytes,
    assert_close,
    assert_equal,
    counted,
    distinct,
    gpu_only,
    random,
    ready,
    replaced,
    run_ours,
    to_numpy,
)

import mlx_strided as ms
from mlx_strided import _ext


@pytest.fixture(autouse=True)
def default_stream():
    """Until a thread has one, MLX keys a trace on having none."""
    mx.default_stream(mx.default_device())


def norm(x):
    return x * mx.rsqrt(mx.mean(x * x, axis=0, keepdims=True) + 1e-6)


def test_it_traces_once_for_each_signature():
    calls = []

    @ms.compile
    def f(tree, scale, *, name="a"):
        calls.append(scale)
        return {"y": norm(tree[name].T) * scale, "scale": scale}

    x, y = random((8, 5)), random((4, 5))
    for array, scale in [(x, 2), (x, 2), (y, 2), (x, 3.0), (y, 2)]:
        got = f({"a": array}, scale)
        assert (run_ours(got["y"])["kernels"], got["scale"]) == (1, scale)
        assert_close(got["y"], norm(array.T) * scale)
    assert calls == [2, 2, 3.0]
    assert str(inspect.signature(f)) == "(tree, scale, *, name='a')"


def test_captured_state_is_lowered_and_updated():
    state = {"total": ready(mx.zeros(5))}

    @partial(ms.compile, inputs=state, outputs=state)
    def add(x):
        state["total"] += x.sum(0)

    x = distinct((3, 5))
    for _ in range(3):
        add(x)
        assert run_ours(state["total"])["kernels"] == 1
    assert_equal(state["total"], 3 * to_numpy(x).sum(0))


def test_random_state_gives_the_eager_numbers():
    def noisy(x):
        return x + mx.random.uniform(shape=x.shape) - mx.random.uniform(shape=x.shape)

    x, runs = random((4, 4)), []
    for f in (noisy, ms.compile(noisy, mx.random.state, mx.random.state)):
        mx.random.seed(1)
        runs.append([f(x), f(x)])
    assert_close(runs[1], runs[0])
    assert not mx.array_equal(*runs[1])


def test_duplicates_are_merged_and_constants_folded():
    def f(x):
        return mx.exp(x * 2).sum(1) / mx.exp(x * 2).max(1) + mx.arange(6).astype(mx.float32) / 3

    x = random((6, 7))
    got = ms.compile(f)(x)
    assert (replaced(got).count("Exp"), replaced(got).count("Divide")) == (1, 1)
    assert run_ours(got)["kernels"] == 1
    assert_close(got, f(x))


def test_what_mlx_only_takes_for_a_duplicate_is_not_merged():
    one, other = mx.compile(lambda a: a * a - a), mx.compile(lambda a: a - a * a)
    got = ms.compile(lambda x: [x * f(mx.arange(3)) for f in (one, other)])(mx.ones(3))
    assert [array.tolist() for array in got] == [[0, 0, 2], [0, 0, -2]]

    def divide(x):
        return [x / mx.arange(start, 1.0) for start in (-0.0, 0.0)]

    x = mx.ones(1)
    assert [a.item() for a in ms.compile(divide)(x)] == [a.item() for a in divide(x)]


def test_a_thread_may_build_on_the_stream_of_another():
    stream, x, results = mx.default_stream(mx.default_device()), distinct((3,)), []

    def build():
        with mx.stream(stream):
            results.append(ms.compile(lambda x: x * (mx.arange(3) + 1))(x))

    thread = threading.Thread(target=build)
    thread.start()
    thread.join()
    assert_equal(results[0], [0, 2, 6])


def test_the_callers_lazy_arrays_stay_as_they_are():
    x = random((6, 6))
    lazy = mx.exp(x) + mx.sin(x)
    before = ms.explain(lazy)
    total, same = ms.compile(lambda y: (y * lazy, lazy))(random((6, 6)))
    assert ms.explain(lazy) == before
    assert_close([total, same], [x * (mx.exp(x) + mx.sin(x)), mx.exp(x) + mx.sin(x)])


@pytest.mark.parametrize("use", [lambda y: y, lambda y: y * 2], ids=["plain", "foldable"])
@pytest.mark.parametrize("shapeless", [False, True])
def test_an_argument_that_is_also_a_constant_is_refused(use, shapeless):
    y = mx.array(1.0)
    with pytest.raises(ValueError, match="uncaptured inputs"):
        ms.compile(lambda x: x + 1.0 + use(y), shapeless=shapeless)(y)


def test_an_exception_leaves_it_usable():
    fails = [True]

    @ms.compile
    def f(x):
        if fails.pop():
            raise KeyError("mine")
        return x * 2

    with pytest.raises(KeyError, match="mine"):
        f(distinct((3,)))
    fails.append(False)
    assert_equal(f(distinct((3,))), [0, 2, 4])


def two_results(x):
    shared = mx.exp(x) * 2
    return shared + 1, mx.log(shared * 0 + x * x)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: mx.grad(lambda x: f(x)[0].sum()),
        lambda f: lambda x: mx.vmap(f)(x)[1],
        lambda f: lambda x: mx.jvp(f, [x], [x])[1][0],
        lambda f: mx.grad(lambda x: mx.checkpoint(f)(x)[0].sum()),
        lambda f: lambda x: mx.compile(f)(x)[0],
        lambda f: lambda x: ms.compile(f)(x)[0],
        lambda f: lambda x: ms.fuse(f)(x)[0] * 2,
    ],
    ids=["grad", "vmap", "jvp", "checkpoint", "mx.compile", "ms.compile", "fuse"],
)
def test_transforms_outside_and_inside(transform):
    """The unused result has log(0), whose gradient would be NaN."""
    x = distinct((3, 4)) / 8
    want = transform(two_results)(x)
    compiled = ms.compile(two_results)
    mx.eval(compiled(x))
    assert_close(transform(compiled)(x), want)
    assert_close(ms.compile(transform(two_results))(x), want)


def test_a_pending_result_can_be_used_in_a_transform():
    x = random((3, 4))
    a, b = ms.compile(two_results)(x)
    assert_close(mx.grad(lambda y: (y * a + b).sum())(x), two_results(x)[0])
    a, b = ms.compile(two_results)(x)
    assert_close(mx.grad(lambda y: (y * y).sum())(a), 2 * two_results(x)[0])


def test_a_custom_gradient_is_kept():
    @mx.custom_function
    def rounded(x):
        return mx.round(x)

    rounded.vjp(lambda x, cotangent, _: cotangent * 3)
    assert_equal(ms.compile(mx.grad(lambda x: rounded(x).sum()))(random((4,))), [3] * 4)


def test_functions_that_mlx_compiled_are_taken_in():
    inner, x = mx.compile(two_results), random((3, 4))
    got = ms.compile(lambda x: sum(inner(x.T)).sum(0))(x)
    assert run_ours(got)["kernels"] == 1
    assert_close(got, sum(two_results(x.T)).sum(0))


def test_a_complex_abs():
    """`mx.compile` cannot build this for CUDA."""
    z = random((8, 8), "complex64")
    assert_close(ms.compile(lambda z: mx.abs(z * z) + 1)(z), np.abs(np.array(z)) ** 2 + 1)


def test_it_can_be_switched_off():
    calls, x = [], random((4, 4))
    f = ms.compile(lambda x: calls.append(1) or norm(x))
    assert ms.explain(f(x)).regions
    with ms.disabled():
        assert not ms.explain(f(x)).regions
    calls.clear()
    mx.disable_compile()
    try:
        assert_close([f(x), f(x)], [norm(x)] * 2)
    finally:
        mx.enable_compile()
    assert len(calls) == 2


def test_it_can_be_exported(tmp_path):
    f, x, path = ms.compile(norm), random((4, 4)), str(tmp_path / "f.mlxfn")
    mx.eval(f(x))
    mx.export_function(path, f, x)
    assert_close(mx.import_function(path)(x)[0], norm(x))


def test_threads_share_a_function():
    f, x, results = ms.compile(norm), random((16, 16)), {}

    def work(i):
        results[i] = [np.array(f(x + i)) for _ in range(20)][-1]
        mx.clear_streams()

    threads = [threading.Thread(target=work, args=(i,)) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i in range(3):
        assert_close(norm(x + i), results[i])


def test_work_stays_on_its_stream():
    other, x = mx.new_stream(mx.default_device()), random((4, 4))
    got = ms.compile(lambda x: (mx.exp(x), mx.exp(x, stream=other)))(x)
    assert run_ours(*got)["kernels"] == 2
    assert_close(list(got), [mx.exp(x)] * 2)


def test_shapeless_calls_the_function_once():
    calls = []
    f = ms.compile(lambda x: calls.append(1) or mx.exp(x * 2).sum(-1), shapeless=True)
    for shape in [(300, 70), (20, 900)]:
        x = random(shape)
        got = f(x)
        assert run_ours(got)["kernels"] == 1
        assert_close(got, mx.exp(x * 2).sum(-1))
    assert len(calls) == 1


def test_changing_signatures_do_not_grow_memory():
    f = ms.compile(lambda x, step: x + mx.array(np.full(256, step, np.float32)))
    x, before = distinct((256,)), active_bytes()
    for step in range(3 * _ext.max_traces):
        assert f(x, step)[0].item() == step
    assert active_bytes() - before < 1.5 * _ext.max_traces * 1024


def test_the_signature_that_was_used_longest_ago_is_dropped():
    traced, x = [], distinct((2,))
    f = ms.compile(lambda x, step: traced.append(step) or x + step)
    for step in range(_ext.max_traces + 1):
        f(x, step)
        f(x, 0)
    traced.clear()
    for step in [0, 2, _ext.max_traces, 1]:
        assert_equal(f(x, step), [step, step + 1])
    assert traced == [1]


def test_the_traces_of_another_thread_are_dropped_too():
    class Tag:
        pass

    f, x, tags = ms.compile(lambda x, _: (x, Tag())), distinct((2,)), []
    traced, done = threading.Event(), threading.Event()

    def work():
        tags.append(weakref.ref(f(x, -1)[1]))
        traced.set()
        done.wait()

    thread = threading.Thread(target=work)
    thread.start()
    traced.wait()
    held = [tags[0]() is not None]
    for step in range(_ext.max_traces):
        f(x, step)
    held.append(tags[0]() is not None)
    done.set()
    thread.join()
    assert held == [True, False]


def test_a_shapeless_trace_outlives_the_shapes_that_it_has_served():
    calls, x = [], distinct((2 * _ext.max_traces,))
    f = ms.compile(lambda x: calls.append(1) or x.sum(), shapeless=True)
    for length in range(_ext.max_traces + 9):
        got = f(x[:length])
    assert (got.item(), len(calls)) == (sum(range(length)), 1)


def test_shapeless_state_is_lowered_and_updated():
    state = {"total": ready(mx.zeros(5))}

    @partial(ms.compile, inputs=state, outputs=state, shapeless=True)
    def add(x):
        state["total"] += x.sum(0)

    for rows in [3, 2, 7]:
        add(ready(mx.ones((rows, 5))))
        assert run_ours(state["total"])["kernels"] == 1
    assert_equal(state["total"], [12] * 5)


def test_trees_come_and_go_as_in_mlx():
    Pair = namedtuple("Pair", "first second")

    def run(compile):
        state = [{"held": (mx.array(1), "text")}, None]

        def f(pair, *rest, self):
            state[0]["held"] = (state[0]["held"][0] + self, "text")
            return {1: Pair(pair.second, [pair.first * 2]), "rest": rest, "other": int}

        f = compile(f, state, state)
        calls = [(Pair(mx.array(i), 2.5), None, [mx.array(3), "a"]) for i in (1, 2)]
        return repr([f(*args, self=mx.array(4)) for args in calls]), repr(state)

    assert run(ms.compile) == run(mx.compile)


def test_arguments_that_differ_only_in_form_have_their_own_traces():
    f, x = ms.compile(lambda *args, **kwargs: (args, kwargs)), mx.array(1)
    for args in [([x], x), ([x, x],), (0,), (0.0,), (-0.0,), (None,), ({"a": x},), ({"b": x},)]:
        assert repr(f(*args)) == repr((args, {}))
    assert repr(f(a=x)) == repr(((), {"a": x}))


def test_one_array_may_be_two_arguments_of_the_first_call():
    f, x = ms.compile(lambda a, b: a - b), distinct((3,))
    assert_close([f(x, x), f(x, x * 2)], [x * 0, -x])


@pytest.mark.parametrize("argument", [object(), 2**70, np.ones(2)], ids=type)
def test_a_bad_argument_gets_the_error_of_mlx(argument):
    with pytest.raises((ValueError, RuntimeError, OverflowError)) as stock:
        mx.compile(lambda _: None)([argument])
    with pytest.raises(stock.type) as ours:
        ms.compile(lambda _: None)([argument])
    assert str(ours.value) == str(stock.value)


def test_an_argument_that_holds_itself_is_refused():
    tree = []
    tree.append(tree)
    with pytest.raises(RecursionError):
        ms.compile(lambda _: None)(tree)


def test_an_exception_leaves_the_captured_inputs_as_they_were():
    state = [distinct((3,))]
    with pytest.raises(ZeroDivisionError):
        ms.compile(lambda: 1 / 0, state)()
    assert_equal(state[0], [0, 1, 2])


def test_a_saved_random_key_stays_as_it_was():
    f = ms.compile(lambda: mx.random.uniform(), mx.random.state, mx.random.state)
    f()
    saved = mx.random.state[0]
    before = saved.tolist()
    f()
    assert saved.tolist() == before != mx.random.state[0].tolist()


def test_a_cycle_through_it_is_collected():
    class Owner:
        def __init__(self):
            self.step = ms.compile(lambda x: (x * 2, self), inputs=[self])

    owner = Owner()
    owner.step(distinct((3,)))
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_dropping_it_frees_the_function():
    def f(x):
        return x * 2

    compiled, alive = ms.compile(f), weakref.ref(f)
    mx.eval(compiled(random((3,))))
    del f, compiled
    gc.collect()
    assert alive() is None


def test_a_module_can_be_compiled():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.GELU()), random((4, 8))
    compiled = ms.compile(model, inputs=model.state)
    for _ in range(2):
        assert_close(compiled(x), model(x))
        model.layers[0].bias += 1


@pytest.mark.parametrize("name", ["AdamW", "SGD", "Lion"])
def test_fifty_training_steps_follow_eager_mlx(name):
    def train(wrap):
        mx.random.seed(0)
        model = nn.Sequential(
            nn.Linear(16, 32), nn.GELU(), nn.BatchNorm(32), nn.Dropout(0.1), nn.Linear(32, 4)
        )
        optimizer = getattr(mlx.optimizers, name)(1e-3)
        optimizer.init(model.trainable_parameters())
        state = [model.state, optimizer.state, mx.random.state]

        def step(x):
            loss, gradients = nn.value_and_grad(model, lambda x: model(x).square().mean())(x)
            optimizer.update(model, mlx.optimizers.clip_grad_norm(gradients, 0.5)[0])
            return loss

        step, losses = wrap(step, state, state), []
        for seed in range(50):
            losses.append(step(random((24, 16), seed=seed)))
            mx.eval(losses, state)
        return mx.stack(losses)

    with counted() as counts:
        got = train(ms.compile)
    assert counts["donations"] >= 50
    assert_close(got, train(lambda f, *_: f), 1e-3)


@gpu_only
def test_a_step_of_large_launches_starts_the_device_early():
    def step(x):
        for _ in range(4):
            x = mx.sort(x * 2 + 1, 1)
        return x

    def submissions(x):
        got = ms.compile(step)(x)
        with counted() as counts:
            mx.eval(got)
        assert_close(got, step(x))
        return counts["submissions"]

    assert submissions(random((64, 8))) == 0
    assert submissions(random((2**13 + 8, 256))) == 3  # MLX sorts under 2**16 rows on CUDA
