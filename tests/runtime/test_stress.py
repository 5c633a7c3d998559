"""`compile` under hard use. benchmarks/tracing.py times large graphs."""

import gc
import resource
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fast_ops
import mlx.core as mx
import numpy as np
import pytest
from support import (
    MIB,
    active_bytes,
    assert_close,
    assert_equal,
    assert_still_usable,
    cpu_only,
    distinct,
    output_of,
    peak_resident_bytes,
    random,
    ready,
    to_numpy,
)

import mlx_strided as ms
from mlx_strided import _ext


@pytest.fixture(autouse=True)
def main_thread_has_the_first_stream():
    """`mx.import_function`, in other tests, takes that one whichever thread made it."""
    mx.default_stream(mx.default_device())


def sizes(quick, full):
    return pytest.mark.parametrize("count", [quick, pytest.param(full, marks=pytest.mark.slow)])


def mixed(x, index):
    """A gather, a scan, a scatter and results that share a kernel, all exact in int32."""
    picked = x[index]
    running = mx.cumsum(picked * 2, 1)
    return running.sum(0), running.max(0), mx.zeros_like(x).at[index].add(picked + 1)


def mixed_in_numpy(x, index):
    running, added = np.cumsum(x[index] * 2, 1), np.zeros_like(x)
    np.add.at(added, index, x[index] + 1)
    return running.sum(0), running.max(0), added


def check_mixed(function, rng, longest):
    rows, columns = rng.integers(1, longest + 1, 2)
    x = rng.integers(-99, 99, (rows, columns), np.int32)
    index = rng.integers(0, rows, 5, np.int32)
    got = function(mx.array(x), mx.array(index))
    for mine, want in zip(ready(got), mixed_in_numpy(x, index), strict=True):
        assert np.array_equal(np.array(mine), want)


def reduced(x):
    return (x * 2 + 1).sum(0), (x * x).max(1)


def check_reduced(function, rng, longest):
    x = rng.integers(-99, 99, rng.integers(1, longest + 1, 2), np.int32)
    for mine, want in zip(function(mx.array(x)), reduced(x), strict=True):
        assert np.array_equal(np.array(mine), want)


def in_a_new_process(call):
    """Runs a function of this file, where no other test has raised the peak memory."""
    folders = [str(folder) for folder in Path(__file__).parents[:2]]
    source = f"import sys; sys.path += {folders}; import test_stress; test_stress.{call}"
    return output_of(source, timeout=1200)


def print_memory_growth(count, shapeless):
    f = ms.compile(reduced if shapeless else mixed, shapeless=shapeless)
    rng, warming_calls = np.random.default_rng(0), 2_500  # enough to fill every cache

    def memory_after(calls):
        for _ in range(calls):
            (check_reduced if shapeless else check_mixed)(f, rng, 300)
        return np.array([peak_resident_bytes(), active_bytes()])

    mx.set_cache_limit(0)
    early = memory_after(warming_calls)
    print(*memory_after(count - warming_calls) - early)


@sizes(4_000, 100_000)
@pytest.mark.parametrize("shapeless", [False, True])
def test_changing_shapes_keep_memory_flat(count, shapeless):
    growth = in_a_new_process(f"print_memory_growth({count}, {shapeless})")
    resident, active = map(int, growth.split())
    assert resident < 16 * MIB
    assert active < MIB


@sizes(60, 3_000)
def test_threads_share_a_function_while_its_traces_come_and_go(count):
    f, barrier = ms.compile(mixed), threading.Barrier(4)

    def work(seed):
        rng = np.random.default_rng(seed)
        barrier.wait()
        for _ in range(count):
            check_mixed(f, rng, 30)
        mx.clear_streams()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_thread_runs_while_another_is_in_the_middle_of_a_trace():
    inside, done = threading.Event(), threading.Event()

    def function(x, waits):
        y = mx.exp(x.T * 0.5)
        if waits:
            inside.set()
            assert done.wait(60)
        return y.sum(0)

    f, x = ms.compile(function), random((40, 50))

    def work():
        got = np.array(f(x, True))
        mx.clear_streams()
        return got

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(work)
        assert inside.wait(60)
        try:
            got = f(x, False)
            regions = len(ms.explain(got).regions)
            mx.eval(got)
        finally:
            done.set()
        assert regions == 1
        assert_close(got, other.result())
    assert_close(got, np.exp(to_numpy(x).T * 0.5).sum(0))


def interrupt(x):
    raise KeyboardInterrupt


FAILURES = {
    "python": (lambda x: 1 / 0, ZeroDivisionError),
    "interrupt": (interrupt, KeyboardInterrupt),
    "bad shapes": (lambda x: x @ mx.ones((3, 3)), ValueError),
    "eval": (lambda x: x.sum().item(), ValueError),
    "in a gradient": (mx.grad(lambda x: ms.exp(x).sum() + 1 / 0), ZeroDivisionError),
    "in a nested compile": (ms.compile(lambda x: ms.exp(x) + 1 / 0), ZeroDivisionError),
    "in fuse": (ms.fuse(lambda x: mx.exp(x) + 1 / 0), ZeroDivisionError),
    "in lowering": (lambda x: x.sum() + mx.ones((2**30,) * 3), ValueError),
}


@sizes(20, 2_000)
@pytest.mark.parametrize("shapeless", [False, True])
@pytest.mark.parametrize("name", FAILURES)
def test_an_exception_in_a_trace_leaves_nothing_behind(name, shapeless, count):
    fail, error = FAILURES[name]
    state, temporaries = {"total": ready(mx.zeros((64, 64)))}, []

    def step(x, fails):
        y = ms.abs(x.T) + state["total"] + mx.array(np.ones((64, 64), np.float32))
        temporaries.append(weakref.ref(y))
        if fails:
            return fail(y)
        state["total"] = y
        return y

    f, x = ms.compile(step, state, state, shapeless), distinct((64, 64))
    before = active_bytes()
    for _ in range(count):
        with pytest.raises(error):
            f(x, True)
    gc.collect()
    assert not any(temporary() is not None for temporary in temporaries)
    assert active_bytes() <= before + 2 * x.nbytes
    assert not _ext.in_shapeless_trace()
    for calls in (1, 2):
        got = f(x, False)
        assert ms.explain(got).regions
        assert_equal(got, calls * (to_numpy(x).T + 1))
    assert_equal(state["total"], to_numpy(got))


HUGE = 2**23  # a square of this side takes 256 TiB
TOO_LARGE = {
    "several results": lambda column, row: (column + row, (column + row) * 2),
    "scan": lambda column, row: mx.cumsum((column + row)[..., None] * mx.arange(8), 2),
    "gather": lambda column, row: mx.concatenate([row, -row])[column.squeeze().astype(mx.int32)],
    "scatter": lambda column, row: (column + row).at[mx.array([0, 0])].add(1),
    "random": lambda column, row: mx.random.normal(column.shape, key=mx.random.key(0)) + row,
    "opened norm": lambda column, row: fast_ops.rms_norm(column + row, row[0]),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_failed_allocation_leaves_a_compiled_function_usable(name):
    def function(small, *large):
        return [x * 2 + 1 for x in small], TOO_LARGE[name](*large) if large else None

    operands = ready(mx.ones((HUGE, 1)), mx.ones((1, HUGE)))
    small = ready([distinct((64, 64)) + i for i in range(20)])  # a batch
    f, before = ms.compile(function), active_bytes()
    for _ in range(3):
        with pytest.raises((MemoryError, RuntimeError), match=r"(?i)alloc|memory"):
            mx.eval(f(small, *operands))
    for x, got in zip(small, f(small)[0], strict=True):
        assert_equal(got, to_numpy(x) * 2 + 1)
    assert_still_usable()
    assert active_bytes() < before + MIB


def update_under_a_cap():
    """Two results of one kernel, of which the first may take over its input's buffer."""

    def update(x, small):
        y = x + 1
        return y, (y * 3).astype(mx.int64), [each * 2 for each in small]

    f, small = ms.compile(update), [distinct((64,), "int32") for _ in range(20)]
    mx.set_cache_limit(0)
    mx.eval(f(mx.ones((2**12, 2**12), mx.int32), small))
    results = f(ready(mx.full((2**12, 2**12), 5)), small)
    mx.synchronize()
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 32 * MIB, limits[1]))
    with pytest.raises((MemoryError, RuntimeError), match=r"(?i)alloc|memory"):
        mx.eval(results)
    resource.setrlimit(resource.RLIMIT_AS, limits)
    mx.eval(results)
    y, tripled, doubled = results
    print(np.unique(y), np.unique(tripled), np.unique(np.array(doubled) - 2 * np.arange(64)))


@cpu_only
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_results_can_be_evaluated_again_once_there_is_memory():
    assert in_a_new_process("update_under_a_cap()") == "[6] [18] [0]"


def layers_loss(weights, x, norm=fast_ops.rms_norm):
    for weight in weights:
        x = x + 0.1 * mx.tanh(norm(x, weight[0], 1e-5) @ weight)
    return x.square().mean()


@sizes(60, 2_000)
def test_a_deep_training_step(count):
    weights, x = [random((16, 16), seed=i) * 0.05 for i in range(count)], random((8, 16))
    mx.eval(weights)
    got = ms.compile(mx.value_and_grad(layers_loss))(weights, x)
    assert_close(got, mx.value_and_grad(layers_loss)(weights, x, mx.fast.rms_norm), 1e-4)


@sizes(300, 20_000)
def test_a_long_chain_of_scans_gathers_and_random_bits(count):
    def chain(x, key):
        for i in range(count):
            key, own = mx.random.split(key)
            index = mx.random.randint(0, 8, (8,), key=own)
            x = (mx.cumsum(x[index], i % 2) + x.T) % 101
        return x

    x, key = distinct((8, 8), "int32"), ready(mx.random.key(1))
    assert_equal(ms.compile(chain)(x, key), to_numpy(chain(x, key)))


@sizes(600, 40_000)
def test_many_readers_of_one_array(count):
    x = distinct((count, 16))
    rows, doubled = ms.compile(
        lambda x: ([x[i] for i in range(count)], [x[i : i + 1] * 2 for i in range(count)])
    )(x)
    mx.eval(rows, doubled)
    assert np.array_equal([np.array(row) for row in rows], to_numpy(x))
    assert np.array_equal([np.array(row)[0] for row in doubled], to_numpy(x) * 2)
