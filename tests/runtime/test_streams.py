"""Streams and threads, briefly and as soaks."""

import time
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest
from support import (
    MIB,
    ON_GPU,
    active_bytes,
    assert_equal,
    counted,
    distinct,
    peak_resident_bytes,
    random,
    ready,
    to_numpy,
)

import mlx_strided as ms
from mlx_strided import _ext


@pytest.mark.parametrize("make", [lambda device: device, mx.new_stream, mx.new_thread_local_stream])
def test_every_kind_of_op_takes_a_stream(make):
    x, stream = distinct((3, 4), "float16"), make(mx.cpu)
    indices = mx.array([[1, 2]])
    got = [
        ms.negative(x, stream=stream),
        ms.mean(x, 1, stream=stream),
        ms.sum(x, 1, initial=1, stream=stream),
        ms.matmul_reduce(x, x.T, "max", -1, stream=stream),
        ms.sparse_reshape(indices, (3, 4), (2, 6), stream=stream)[0],
    ]
    want = [-to_numpy(x), [1.5, 5.5, 9.5], [7, 23, 39], [62, 214, 366], [[1, 0]]]
    for mine, theirs in zip(got, want, strict=True):
        assert_equal(mine, theirs)


def test_float64_runs_on_the_cpu_whatever_the_default_device():
    x = mx.array([1 + 2.0**-40], mx.float64)
    assert ms.subtract(x, 1, stream=mx.cpu).item() == 2.0**-40


def work_on_threads(pool, seconds):
    def work(seed):
        x = random((400 + seed, 700), "int32", seed)
        want = (to_numpy(x).T * 3 + 1).sum(1, np.int32)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            y = ms.multiply(x.T, 3, order="C")
            assert_equal(ms.fuse(lambda y: (y + 1).sum(1))(y), want)

    with counted() as counts:
        list(pool.map(work, range(8)))
    assert min(counts["reduce"], counts["tiles"]) >= 8


def test_eight_threads():
    with ThreadPoolExecutor(8) as pool:  # each thread has a default stream of its own
        work_on_threads(pool, 0.5)


@pytest.mark.slow
def test_eight_threads_for_a_minute():
    with ThreadPoolExecutor(8) as pool:
        work_on_threads(pool, 5)
        active, resident = active_bytes(), peak_resident_bytes()
        work_on_threads(pool, 55)
    assert active_bytes() <= active + 32 * MIB  # other threads' streams may still hold their last
    assert peak_resident_bytes() < resident + 32 * MIB


@pytest.mark.slow
def test_100_000_changing_shapes():
    x = distinct((400, 250), "int32")
    f = ms.fuse(lambda x: (x.T + 1).sum(0))

    def run(rows):
        for count in rows:
            ready([f(x[:count, :columns]) for columns in range(1, 251)])
        return _ext.counters()

    early = run(range(1, 401, 4))
    active, resident = active_bytes(), peak_resident_bytes()
    late = run(count for count in range(1, 401) if count % 4 != 1)
    assert late["regions"] - early["regions"] == 75_000
    assert active_bytes() <= active + MIB
    assert peak_resident_bytes() < resident + 32 * MIB
    assert late["cached_programs"] <= 2048
    if ON_GPU:  # a CPU compiles nothing
        assert 0 < early["compiled"] >= late["compiled"] - 10
