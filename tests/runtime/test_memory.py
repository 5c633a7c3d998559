"""No temporaries, reuse of inputs, and release of parents."""

import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
from mlx import nn
from support import (
    MIB,
    ON_GPU,
    active_bytes,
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
    run_ours,
    stock_work,
    to_numpy,
)

import mlx_strided as ms


@pytest.fixture(scope="module")
def cube():
    return ready(mx.ones((200, 200, 200)))


def test_maps_need_no_temporary(cube):
    a, b, cropped = ready(cube.transpose(2, 0, 1), cube.transpose(1, 2, 0), cube[:, 1:, ::2])
    for build in [
        lambda: ms.abs(a, order="C"),
        lambda: ms.add(a, b),
        lambda: ms.clip(a, b, 3),
        lambda: ms.divide(cropped, 2),
        lambda: ms.astype(a, mx.bfloat16, order="C"),
        lambda: ms.reshape(a, (-1,)),
        lambda: ms.concatenate([a, b], 1),
        lambda: ms.repeat(a, 2, 1),
        lambda: ms.pad(a, 1),
        lambda: ms.roll(a, 3, 1),
    ]:
        assert extra_bytes(build) < MIB


@pytest.mark.parametrize("name", "sum max mean var std argmax logsumexp softmax".split())
@pytest.mark.parametrize("axis", [0, 1, 2, None])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_reductions_do_not_copy_their_input(cube, name, axis, dtype):
    view = ready(cube.astype(dtype).transpose(2, 0, 1)[:, 1:])
    assert extra_bytes(lambda: getattr(ms, name)(view, axis)) < MIB


@pytest.mark.parametrize("transposed", [False, True])
def test_a_chain_reuses_one_buffer(transposed):
    x = ready(mx.ones((1024, 1024)))

    def chain():
        y = x.T if transposed else x
        for _ in range(60):
            y = ms.add(y, 1)
        return y

    with counted() as counts:
        assert extra_bytes(chain) < MIB
    assert counts["donations"] == 59
    assert np.all(to_numpy(chain()) == 61)
    assert np.all(to_numpy(x) == 1)


@any_size
def test_a_buffer_is_not_reused_while_it_is_still_read():
    x = to_numpy(distinct((300, 300)))
    fresh = lambda: ms.add(distinct((300, 300)), 0)  # noqa: E731
    assert_equal(ms.negative(fresh().T, order="C"), -x.T)
    assert_equal(ms.negative(fresh()[::-1]), -x[::-1])
    assert_equal(ms.fuse(lambda y: y - y.T)(fresh()), x - x.T)
    assert_equal(ms.fuse(lambda y: y - y[:1])(fresh()), x - x[:1])
    assert_equal(ms.roll(fresh(), 1, 0), np.roll(x, 1, 0))
    assert_equal(ms.astype(fresh(), mx.int64), x)
    assert_equal(ms.negative(mx.as_strided(fresh(), (300, 300), (0, 1))), -x[[0] * 300])


@pytest.mark.parametrize("allow_col_major", [False, True])
def test_contiguous_frees_the_parent_of_a_small_slice(allow_col_major):
    before = active_bytes()
    small = ready(ms.contiguous(mx.ones((4096, 1024))[5:7], allow_col_major))
    assert active_bytes() - before < MIB
    assert small.shape == (2, 1024)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: mx.broadcast_to(x * mx.ones(x.shape), (99, *x.shape)).astype(mx.float16),
        lambda x: mx.broadcast_to(mx.tril(mx.ones(x.shape)), (99, *x.shape)) * 2,
        lambda x: -mx.broadcast_to(mx.concatenate([x[1:], -x[:1]]), (99, *x.shape)),
        lambda x: -mx.broadcast_to(mx.pad(x[1:-1, 1:-1], 1)[:, None], (512, 99, 512)),
        lambda x: mx.broadcast_to(x.sum(1, keepdims=True), x.shape) * 2,
        lambda x: mx.broadcast_to(mx.softmax(x, 1), (99, *x.shape)) + 1,
        lambda x: (mx.broadcast_to(x, (99, *x.shape)) + 1).reshape(9, 11, -1),
        lambda x: mx.broadcast_to(x + 1, (99, *x.shape))[None],
        lambda x: mx.broadcast_to(mx.repeat(x[:256], 2, 0), (99, *x.shape))[None],
        lambda x: mx.full((99, *x.shape), x * 2),
    ],
)
def test_a_broadcast_is_not_written_out(function, takes_all):
    x = random((512, 512))
    before = active_bytes()
    want = ready(function(x))
    stock = active_bytes() - before
    got = ms.fuse(function)(x)
    assert ms.explain(got).regions
    mx.eval(got)
    assert active_bytes() - before - stock <= stock + 2**14
    assert mx.allclose(got, want, 1e-4, 1e-4)


@any_size
def test_what_mlx_fills_is_written_out():
    got = ms.fuse(lambda x: mx.ones((4, 3)) * x)(distinct((3,)))
    assert run_ours(got)["kernels"] == 1
    assert is_row_major(got)


@pytest.mark.parametrize(
    ("shared", "name"),
    [
        (lambda x: x.sum(), "reduce_add"),
        (lambda x: x.max(1) * 2, "reduce_maximum"),
        (lambda x: mx.softmax(x, 1), "reduce_add"),
        (lambda x: mx.exp(x[:9]), "exp"),
    ],
)
@pytest.mark.parametrize(
    "uses",
    [
        lambda y: mx.stack([y * k for k in range(40)]),
        lambda y: mx.concatenate([y.reshape(1, -1)] * 40),
        lambda y: sum(y.flatten()[k:][: y.size - 5] for k in range(6)) if y.ndim else y,
    ],
    ids=["stack", "concatenate", "shifts"],
)
@any_size
def test_costly_work_is_done_once(shared, name, uses):
    def f(x):
        return uses(shared(x))

    x = random((64, 100))
    got = ms.fuse(f)(x)
    steps = [step for kernel in ms.explain(got).kernels for step in kernel.steps]
    assert sum(f"= {name}." in step for step in steps) == 1
    assert_close(got, f(x), 1e-4)


@any_size
def test_a_softmax_is_not_done_again_for_each_of_its_columns():
    def f(x):
        weights = mx.softmax(x, -1)
        return mx.concatenate([weights[:, k : k + 1] for k in range(50)], 1)

    x = random((64, 100))
    got = ms.fuse(f)(x)
    assert sum(region.bytes_moved for region in ms.explain(got).regions) <= 3 * x.nbytes
    assert_close(got, f(x))


@pytest.mark.skipif(ON_GPU or sys.platform != "linux", reason="needs a cap on the address space")
@pytest.mark.parametrize("rows", [2**9, 2**14, 2**17])
def test_a_failed_allocation_is_not_counted(rows):
    source = f"""
        import resource, mlx.core as mx, mlx_strided as ms
        row, column = mx.ones((1, 2**13)), mx.ones(({rows}, 1))
        mx.eval(ms.add(row, column[:64]), column)
        mx.synchronize()
        before = mx.get_active_memory()
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**22,) * 2)
        try:
            mx.eval(ms.add(row, column))
        except RuntimeError:
            print(mx.get_active_memory() - before, mx.get_peak_memory() < 2**23)
    """
    assert output_of(source, MALLOC_ARENA_MAX="1") == "0 True"


def peak_bytes(build):
    before = active_bytes()
    mx.reset_peak_memory()
    mx.eval(build())
    return mx.get_peak_memory() - before


def peaks(workload, way):
    function, x = globals()[workload]()
    ours = getattr(ms, way)(function)
    return peak_bytes(lambda: ours(x)), peak_bytes(lambda: function(x))


def peaks_in_step(workload, way):
    """Ours and MLX's. The host may be a thousand nodes ahead of a GPU, and holds the arrays of all
    of them. So there a child waits for each node, and its peak is what the graph's order needs."""
    if not ON_GPU:
        return peaks(workload.__name__, way)
    source = f"""
        import sys
        sys.path[:0] = {[str(folder) for folder in Path(__file__).parents][:2]}
        import mlx.core as mx, test_memory
        mx.set_memory_limit(1)
        print(*test_memory.peaks({workload.__name__!r}, {way!r}))
    """
    return map(int, output_of(source, MLX_MAX_OPS_PER_BUFFER="1").split())


def running_total():
    def total(u):
        result = u
        for _ in range(300):
            u = mx.sort(u, 1) * 0.5
            result = result + u
        return result

    return total, random((2**15, 8))


@pytest.mark.parametrize("way", ["fuse", "compile"])
def test_a_running_total_does_not_keep_every_term(way):
    total, u = running_total()
    got = getattr(ms, way)(total)(u)
    assert "Depends" in stock_work(got)
    assert_close(got, total(u))
    ours, stock = peaks_in_step(running_total, way)
    assert ours < min(stock, 150 * u.nbytes)


def test_a_kernel_holds_few_large_inputs_that_are_yet_to_be_made():
    x = random((2**18,))
    got = ms.fuse(lambda x: sum(mx.sort(x + i) for i in range(24)))(x)
    assert max(len(region.boundaries) for region in ms.explain(got).regions) <= 10
    assert_close(got, sum(mx.sort(x + i) for i in range(24)))


def batch_norm_gradient():
    layers = [
        (nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm(8, track_running_stats=False), nn.ReLU())
        for _ in range(6)
    ]
    model, x = nn.Sequential(*sum(layers, ())), random((16, 32, 32, 8))
    mx.eval(model.state)

    def gradient(x):
        return mx.grad(lambda weights: model.update(weights)(x).square().mean())(weights)

    weights = model.trainable_parameters()
    return gradient, x


@pytest.mark.parametrize("way", ["fuse", "compile"])
def test_training_with_batch_norms_peaks_no_higher_than_mlx(way):
    ours, stock = peaks_in_step(batch_norm_gradient, way)
    assert ours < 1.05 * stock


def test_no_wait_is_added_inside_a_transform():
    def total(u):
        result = u
        for _ in range(40):
            u = mx.sqrt(mx.sort(u, 1))
            result = result + u
        assert "Depends" not in stock_work(ms.fuse(lambda: result * 2)())
        return result.sum()

    assert mx.isfinite(mx.grad(total)(mx.abs(random((2**15, 8))) + 1)).all()
