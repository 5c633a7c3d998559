"""The one clock of `bench` and benchmarks/, and the dense copy that work is measured against."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from .._ops.copies import tile
from .._ops.unary import negative
from .machine import on_gpu

# One evaluation costs a GPU about 40 us, so builds that take less than this share one.
_SHARED_EVAL_SECONDS = 200e-6
BUILDS_PER_SHARED_EVAL = 16
_ROUNDS = 5
# A CPU compiles nothing, so a run this long needs no warming.
_LONG_SECONDS = 2


def time_rounds(
    ways: Sequence[Callable[[], object]],
    rounds: int,
    *,
    calls: int = 1,
    least_seconds: float = 0,
    untimed_calls: int = 0,
    wait: Callable[[], object] = lambda: None,
) -> list[list[float]]:
    """For each way, the mean seconds of a call in each round.

    The ways take turns, so that a slow spell of the host hits none alone. After its untimed calls,
    a turn lasts for `calls` calls and `least_seconds`, and then until `wait` returns.
    """
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(rounds):
        for way, its_times in zip(ways, times, strict=True):
            for _ in range(untimed_calls):
                way()
            start, count = time.perf_counter(), 0
            while count < calls or time.perf_counter() - start < least_seconds:
                way()
                count += 1
            wait()
            its_times.append((time.perf_counter() - start) / count)
    return times


def seconds_once(call: Callable[[], object], wait: Callable[[], object] = lambda: None) -> float:
    """How long one call takes, warm or not."""
    return time_rounds([call], 1, wait=wait)[0][0]


def typical(times: Sequence[float]) -> float:
    """The median on a GPU. On a CPU the best, since other programs only add time."""
    return statistics.median(times) if on_gpu() else min(times)


def seconds(build: Callable[[], Any], budget_seconds: float = 0.15) -> float:
    """How long `build()` and the evaluation of its result take, once warm."""
    evaluate: Callable[..., None] = mx.async_eval if on_gpu() else mx.eval

    def times(rounds: int, evals: int = 1, builds: int = 1) -> list[float]:
        def run() -> None:
            evaluate([build() for _ in range(builds)])

        (each,) = time_rounds([run], rounds, calls=evals, wait=mx.synchronize)
        return [taken / builds for taken in each]

    (once,) = times(1)
    if on_gpu():  # an early call may still allocate, or build a graph for the device
        once = min(times(3))
    elif once <= _LONG_SECONDS:  # the second call of a large loop tunes it
        once = min(times(2))
    if once > budget_seconds:
        return once
    builds = BUILDS_PER_SHARED_EVAL if on_gpu() and once < _SHARED_EVAL_SECONDS else 1
    if builds > 1:
        times(1, builds=builds)
    evals = max(1, int(budget_seconds / (_ROUNDS * once * builds)))
    return typical(times(_ROUNDS, evals, builds))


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
