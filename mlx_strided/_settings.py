"""Switches that change how ops run, never what they mean."""

from collections.abc import Iterator
from contextlib import contextmanager

from . import _ext

__all__ = ["disabled", "get_num_threads", "set_num_threads"]


@contextmanager
def disabled() -> Iterator[None]:
    """A context in which this thread lowers nothing, as `mx.export_function` needs.

    Ops build stock MLX nodes, which still honour `order` and `initial`.
    """
    was_enabled = _ext.enabled()
    _ext.set_enabled(False)
    try:
        yield
    finally:
        _ext.set_enabled(was_enabled)


def get_num_threads() -> int:
    """How many threads a CPU kernel may use."""
    return _ext.thread_count()


def set_num_threads(count: int) -> None:
    """Sets how many threads a CPU kernel may use, for the whole process. No value depends on it.

    `count` is from 1 to 1024. The default is `MLX_STRIDED_NUM_THREADS`, or else the CPUs that the
    process may run on.
    """
    _ext.set_thread_count(count)


@contextmanager
def gpu_limits(**limits: int) -> Iterator[None]:
    """Plans GPU kernels with these of src/gpu/plan/device_limits.h in place of the device's."""
    outer = _ext.override_limits(limits)
    try:
        _ext.override_limits(outer | limits)
        yield
    finally:
        _ext.override_limits(outer)
