"""Timing of lazy MLX work, and of the dense copy that it is measured against."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from .._copies import tile
from .._unary import negative
from .machine import on_gpu

# One evaluation costs a GPU about 40 us, so builds that take less than this share one.
_SHARED_EVAL_SECONDS = 200e-6
_BUILDS_PER_SHARED_EVAL = 16
_ROUNDS = 5
# A CPU compiles nothing, so a run this long needs no warming.
_LONG_SECONDS = 2


def seconds(build: Callable[[], Any], budget_seconds: float = 0.15) -> float:
    """How long `build()` and the evaluation of its result take, once warm."""

    def mean_time(evals: int, builds: int = 1) -> float:
        evaluate: Callable[..., None] = mx.async_eval if on_gpu() else mx.eval
        start = time.perf_counter()
        for _ in range(evals):
            evaluate([build() for _ in range(builds)])
        mx.synchronize()
        return (time.perf_counter() - start) / (evals * builds)

    cold = mean_time(1)
    once = cold if cold > _LONG_SECONDS and not on_gpu() else mean_time(1)
    if on_gpu():  # an early call may still allocate, or build a graph for the device
        once = min(once, mean_time(1), mean_time(1))
    if once > budget_seconds:
        return once
    builds = _BUILDS_PER_SHARED_EVAL if on_gpu() and once < _SHARED_EVAL_SECONDS else 1
    if builds > 1:
        mean_time(1, builds)
    evals = max(1, int(budget_seconds / (_ROUNDS * once * builds)))
    times = [mean_time(evals, builds) for _ in range(_ROUNDS)]
    return statistics.median(times) if on_gpu() else min(times)  # a shared CPU only adds time


def copy_seconds(moved_bytes: int, budget_seconds: float = 0.15) -> float:
    """The best time in which MLX or this package reads and writes as many bytes, densely."""
    x = mx.ones((max(1, moved_bytes // 8),))
    mx.eval(x)
    return min(
        seconds(lambda: mx.negative(x), budget_seconds / 2),
        seconds(lambda: negative(x), budget_seconds / 2),
    )


def peak_bytes(build: Callable[[], Any]) -> int:
    """The most memory that evaluating `build()` holds at once, its result included."""
    mx.synchronize()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(build())
    return max(0, mx.get_peak_memory() - before)


def sample(shape: tuple[int, ...], dtype: mx.Dtype = mx.float32) -> mx.array:
    """An evaluated array of moderate values. It repeats, since MLX draws slowly on a CPU."""
    size = math.prod(shape)
    period = mx.random.uniform(0, 3, (8191,))
    period = (period if mx.issubdtype(dtype, mx.inexact) else period * 40).astype(dtype)
    x = tile(period, size // period.size + 1)[:size].reshape(shape)
    mx.eval(x)
    return x
