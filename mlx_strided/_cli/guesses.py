"""Times the settings that were guessed for Metal beside other values, for a report."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple
from unittest import mock

import mlx.core as mx

import mlx_strided as ms

from .. import _ext
from .._matmul import kernel
from .._settings import gpu_limits
from .timing import sample, seconds

SIDE = 4096  # of the arrays: past the cache of any Apple GPU
_BUDGET_SECONDS = 0.05
_INNER = "longest_inner"


class Timing(NamedTuple):
    setting: str
    case: str
    value: int
    is_default: bool
    seconds: float
    dispatches: int


def _with(setting: str, value: int) -> AbstractContextManager[object]:
    if setting == _INNER:
        return mock.patch.object(kernel, "LONGEST_INNER_ON_METAL", value)
    return gpu_limits(**{setting: value})


def _trials() -> Iterator[tuple[str, tuple[int, ...], str, Callable[[], mx.array]]]:
    """A setting, its values, and the name and the work of a case that depends on it."""
    x, odd = sample((SIDE, SIDE)), sample((SIDE + 3, SIDE - 3), mx.bfloat16)
    tiled = {
        "transpose": lambda: ms.abs(x.T, order="C"),
        "odd transpose, bfloat16": lambda: ms.abs(odd.T, order="C"),
        "x + x.T": lambda: ms.add(x, x.T, order="C"),
    }
    for setting, values in [
        ("threadgroup_bytes", (8192, 16384, 32768)),
        ("held_bytes", (16, 32, 64, 128)),
        ("max_threads", (128, 256)),
    ]:
        for name, work in tiled.items():
            yield setting, values, name, work
    busy = (128, 1024, 4096)
    yield "busy_groups", busy, "sum of 64 rows", lambda: ms.sum(x.reshape(64, -1), 1)
    yield "busy_groups", busy, "sum of columns", lambda: ms.sum(x, 0)

    points = sample((SIDE // 2, SIDE // 8))
    distances = ms.fuse(lambda a: mx.square(a[:, None] - a).sum(-1))
    yield "command_buffer_work", (2**33, 2**35, 2**37), "distances", lambda: distances(points)
    for inner in (32, 64, 128):
        a = sample((SIDE, inner))
        # The shorter limit leaves the product to MLX's matmul, and the longer one takes it.
        limits = sorted({inner // 2, inner, kernel.LONGEST_INNER_ON_METAL})
        yield _INNER, tuple(limits), f"max of a product, inner {inner}", _max_of_product(a)


def _max_of_product(a: mx.array) -> Callable[[], mx.array]:
    return lambda: ms.matmul_reduce(a, a.T, "max", -1)


def measure() -> list[Timing]:
    defaults = _ext.metal_limits() | {_INNER: kernel.LONGEST_INNER_ON_METAL}
    timings = []
    for setting, values, case, work in _trials():
        for value in values:
            with _with(setting, value):
                before = _ext.counters()["dispatches"]
                mx.eval(work())
                dispatches = _ext.counters()["dispatches"] - before
                taken = seconds(work, _BUDGET_SECONDS)
            timings.append(
                Timing(setting, case, value, value == defaults[setting], taken, dispatches)
            )
    return timings


def table(timings: list[Timing]) -> str:
    rows: dict[tuple[str, str], list[str]] = {}
    for setting, case, value, is_default, taken, dispatches in timings:
        cell = f"{value}{'*' * is_default}: {taken * 1e3:.3f} ({dispatches})"
        rows.setdefault((setting, case), []).append(cell)
    title = "Settings that were guessed for Metal, as value: ms (dispatches). * is in use."
    return "\n".join(
        [
            title,
            *(f"{setting:21}{case:30}{'  '.join(row)}" for (setting, case), row in rows.items()),
        ]
    )
