"""Under `compile`, many small and independent regions are one node, and share launches."""

import mlx.core as mx
import mlx.optimizers
import numpy as np
import pytest
from chains import examples
from hypothesis import given
from hypothesis import strategies as st
from support import (
    MIB,
    ON_GPU,
    active_bytes,
    assert_close,
    assert_equal,
    counted,
    distinct,
    gpu_only,
    random,
    ready,
    run_ours,
    to_numpy,
)

import mlx_strided as ms
from mlx_strided._settings import gpu_limits

METALS_SLOTS = 30


@pytest.fixture(autouse=True)
def exact_buffers():
    mx.clear_cache()  # a buffer from it may be too large to donate


def momentum(p, g, m, rate):
    m = 0.5 * m + g
    return p - rate * m, m


def update_all(states, rate):
    return [momentum(*state, rate) for state in states]


def states_of(shapes, dtype="float32"):
    return [[random(shape, dtype, 3 * i + j) for j in range(3)] for i, shape in enumerate(shapes)]


def doubled(arrays):
    return [array * 2 + 1 for array in arrays]


def pieces(count, shape=(64,)):
    return [random(shape, seed=seed) for seed in range(count)]


def names(*arrays):
    return [node.name for node in ms.explain(arrays).nodes]


def assert_same(got, want):
    for mine, eager in zip(got, want, strict=True):
        if isinstance(mine, mx.array):
            assert mine.dtype == eager.dtype
            assert_equal(mine, to_numpy(eager))
        else:
            assert_same(mine, eager)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_updates_share_launches_and_stay_in_place(dtype, index_bits):
    shapes = [(96, 8), (8, 96)] * 10
    rate = ready(mx.array(0.25, getattr(mx, dtype)))
    with gpu_limits(max_buffers=METALS_SLOTS):
        got = ms.compile(update_all)(states_of(shapes, dtype), rate)
        assert names(got) == ["Batch"]
        counts = run_ours(got)
    assert counts["donations"] == 40
    assert counts["dispatches"] == (2 if ON_GPU else 0)  # three buffers for each, and no scalar's
    assert_same(got, update_all(states_of(shapes, dtype), rate))


@gpu_only
@pytest.mark.parametrize(("buffers", "dispatches"), [(30, 1), (16, 2), (7, 4), (6, 8), (1, 8)])
def test_a_pending_scalar_is_bound_once(buffers, dispatches):
    rate = mx.sort(mx.array([0.25, 0.5]))[0]
    with gpu_limits(max_buffers=buffers):
        got = ms.compile(update_all)(states_of([(64,)] * 8), rate)
        with counted() as counts:
            mx.eval(got)
    assert counts["dispatches"] == dispatches
    assert_same(got, update_all(states_of([(64,)] * 8), rate))


def test_each_member_has_its_own_scalar():
    def scaled(arrays, scales):
        return [
            array * scale + i for i, (array, scale) in enumerate(zip(arrays, scales, strict=True))
        ]

    arguments = pieces(6), [ready(mx.array(float(i))) for i in range(6)]
    got = ms.compile(scaled)(*arguments)
    assert run_ours(got)["dispatches"] == ON_GPU
    assert_same(got, scaled(*arguments))


def test_an_optimizer_with_clipping():
    def run(wrap):
        weights = {f"w{i}": random((128, 8)[:: 1 - i % 2 * 2], seed=i) for i in range(40)}
        gradients = {name: ready(weight * 3 + 1) for name, weight in weights.items()}
        optimizer = mlx.optimizers.AdamW(1e-2)
        optimizer.init(weights)
        state = [weights, optimizer.state]
        mx.eval(state)

        def step(gradients):
            clipped, norm = mlx.optimizers.clip_grad_norm(gradients, 1.0)
            weights.update(optimizer.apply_gradients(clipped, weights))
            return norm

        step = wrap(step, state, state)
        for _ in range(2):
            with gpu_limits(max_buffers=METALS_SLOTS), counted() as counts:
                norm = step(gradients)
                mx.eval(norm, state)
        return [norm, *weights.values()], counts

    got, counts = run(ms.compile)
    assert counts["donations"] >= 120
    # 3 for the squares, 2 for their total, 6 for the updates, and 2 for the step and the decay.
    assert counts["dispatches"] <= 13
    assert_close(got, run(lambda f, *_: f)[0])


@gpu_only
@pytest.mark.parametrize("size", [512, 2**16], ids=["whole", "in-segments"])
def test_the_squares_of_a_norm_are_batched_by_size(size):
    def norm(arrays):
        return mx.sqrt(sum(mx.square(array).sum() for array in arrays))

    arrays = [
        array for pair in zip(pieces(10, (size,)), pieces(10, (96,)), strict=True) for array in pair
    ]
    got = ms.compile(norm)(arrays)
    assert names(got) == ["Batch", "Batch", "Strided"]
    assert run_ours(got)["dispatches"] == (3 if size == 512 else 4)
    assert_close(got, norm(arrays))


def test_members_with_other_strides_take_their_own_launches():
    arrays = [*pieces(4, (32, 32)), ready(random((32, 64))[:, ::2]), ready(random((32, 32))[::-1])]
    got = ms.compile(doubled)(arrays)
    (batch,) = ms.explain(got).nodes
    assert batch.bytes_moved >= 12 * arrays[0].nbytes
    if ON_GPU:
        assert batch.kernels[0].detail.endswith(" of 6 regions")
    assert run_ours(got)["dispatches"] == 3 * ON_GPU
    assert_same(got, doubled(arrays))


def test_each_dtype_and_size_has_its_own_batch():
    kinds = [((64,), "float32"), ((64,), "int16"), ((48,), "float32")]
    arrays = [random(shape, dtype, seed) for seed in range(4) for shape, dtype in kinds]
    got = ms.compile(doubled)(arrays)
    assert names(got) == ["Batch"] * 3
    assert run_ours(got)["dispatches"] == 3 * ON_GPU
    assert_same(got, doubled(arrays))


def test_an_input_that_is_held_or_read_again_keeps_its_values():
    def sums(a, b, c, d, e):
        return [a + b, b + c, c + b[::-1], d + e, e + a, a + d]

    held = distinct((64,))
    got = ms.compile(doubled)([held, *pieces(4)])
    assert run_ours(got)["donations"] == 4
    assert_equal(held, np.arange(64))
    assert_same(got, doubled([held, *pieces(4)]))
    assert_same(ms.compile(sums)(*pieces(5)), sums(*pieces(5)))


def test_views_of_one_buffer_are_not_overwritten():
    got = ms.compile(doubled)(list(ready(*distinct((6, 64)))))
    counts = run_ours(got)
    assert (counts["donations"], counts["dispatches"]) == (0, ON_GPU)
    assert_equal(mx.stack(got), to_numpy(distinct((6, 64))) * 2 + 1)


def test_results_are_donated_to_the_next_call():
    step = ms.compile(doubled)
    got = step(pieces(12))
    mx.eval(got)
    mx.synchronize()
    got = step(got)
    assert run_ours(got)["donations"] == 12
    assert_same(got, doubled(doubled(pieces(12))))


def test_empty_arrays_stay_out():
    arrays = [*pieces(4), *pieces(4, (0, 3))]
    got = ms.compile(doubled)(arrays)
    assert names(got).count("Batch") == 1
    assert_same(got, doubled(arrays))


def test_calls_that_are_pending_together_keep_their_own_results():
    step = ms.compile(doubled)
    first, second = step(pieces(20)), step(pieces(20)[::-1])
    third = step(first)
    mx.eval(second[19], first[0])
    mx.async_eval(first[10])
    assert_same(third, doubled(doubled(pieces(20))))
    assert_same(first, doubled(pieces(20)))
    assert_same(second, doubled(pieces(20)[::-1]))


@pytest.mark.parametrize("evaluates", [True, False])
def test_results_that_are_dropped_are_freed(evaluates):
    step, size = ms.compile(doubled), 2**14
    mx.eval(step(pieces(20, (size,))))
    before = active_bytes()
    got = step(pieces(20, (size,)))
    if evaluates:
        mx.eval(got[9])
    kept = got[9] if evaluates else None
    del got
    assert active_bytes() - before < 4 * size * (evaluates + 0.5)
    if evaluates:
        assert_same([kept], doubled([random((size,), seed=9)]))


def test_regions_that_need_each_other_stay_apart():
    def chain(x):
        results = []
        for _ in range(6):
            results.append(mx.sort(x, 0) * 2 + 1)
            x = results[-1]
        return results

    got = ms.compile(chain)(random((64,)))
    assert "Batch" not in names(got)
    assert_same(got, chain(random((64,))))


def test_batches_that_would_need_each_other():
    """Half of the sums come before a product, and half after."""

    def crossed(arrays):
        steps = [lambda x: mx.sort(x) + 1, lambda x: mx.sort(x) * 3]
        firsts = [steps[i % 2](array) for i, array in enumerate(arrays)]
        return firsts + [steps[1 - i % 2](first) for i, first in enumerate(firsts)]

    got = ms.compile(crossed)(pieces(8))
    assert names(got).count("Batch") == 3
    assert_same(got, crossed(pieces(8)))


def test_large_arrays_and_values_in_the_middle_stay_out():
    def sorted_after(arrays):
        return [mx.sort(array) for array in doubled(arrays)]

    assert "Batch" not in names(ms.compile(sorted_after)(pieces(8)))
    assert "Batch" not in names(ms.compile(doubled)([mx.zeros(MIB // 4 + 1) for _ in range(4)]))


def test_a_batch_waits_for_a_bounded_amount_of_memory():
    def peaks(x):
        results = []
        for _ in range(64):
            x = mx.sort(x, 1)
            results.append(x.max(0))
        return results

    x = ready(mx.zeros((MIB // 256, 64)))
    got = ms.compile(peaks)(x)
    assert [kernel.detail.rpartition(", ")[2] for kernel in ms.explain(got).kernels] == [
        "for 16 of 16 regions"
    ] * 4


def test_results_serve_another_stream():
    got = ms.compile(doubled)(pieces(12))
    total = mx.sum(mx.stack(got, stream=(other := mx.new_stream(mx.cpu))), stream=other)
    assert_close(total, mx.stack(doubled(pieces(12))).sum())


TRANSFORMS = {
    "grad": lambda f: mx.grad(lambda x: f(x).sum()),
    "vmap": mx.vmap,
    "compile": mx.compile,
    "shapeless": lambda f: mx.compile(f, shapeless=True),
    "ms.compile": ms.compile,
    "ms.fuse": ms.fuse,
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("has_run", [False, True], ids=["pending", "partly-evaluated"])
def test_a_pending_result_is_a_constant_under_a_transform(name, has_run):
    def with_constant(constant):
        function = TRANSFORMS[name](lambda x: x * constant)
        return [ready(function(random((3, 64), seed=seed))) for seed in range(3)]

    results = ms.compile(doubled)(pieces(12))
    if has_run:
        mx.eval(results[0])
    constant = results[11]
    del results
    assert_same(with_constant(constant), with_constant(doubled(pieces(12))[11]))


def test_evaluation_inside_a_gradient():
    results = ms.compile(doubled)(pieces(12))

    def loss(x):
        product = x * results[11]
        mx.eval(product)
        return (product * results[0]).sum()

    want = doubled(pieces(12))
    assert_close(mx.grad(loss)(random((64,))), want[11] * want[0])
    assert_same(results, want)


STEPS = ["a + b", "a * 0.5 - b", "xp.sort(a) - b", "a[::-1] + 1", "a - b.max()"]


@examples(40)
@given(st.data())
def test_random_graphs_of_repeated_steps(data):
    """Each value is returned, so any region may join a batch."""
    recipe = [
        (data.draw(st.sampled_from(STEPS)), *(data.draw(st.integers(0, 5 + i // 2)) for _ in "ab"))
        for i in range(data.draw(st.integers(12, 40)))
    ]

    def run(values):
        values = list(values)
        for source, a, b in recipe:
            values.append(eval(source, {"xp": mx, "a": mx.sort(values[a]), "b": values[b]}))
        return values[6:]

    assert_same(ms.compile(run)(pieces(6, (16,))), run(pieces(6, (16,))))
