"""The versions and hardware that a report needs."""

import platform

import mlx.core as mx

from .. import __version__, _ext


def on_gpu() -> bool:
    return mx.default_device() == mx.gpu


def on_metal() -> bool:
    return _ext.backend() == "emulator" or (on_gpu() and _ext.backend() == "metal")


def reuse_freed_buffers() -> None:
    """MLX's CPU build keeps only 32 MiB of them, so a larger op would be timed on page faults."""
    mx.set_cache_limit(max(mx.set_cache_limit(0), 4 * 2**30))


def describe() -> dict[str, str]:
    name = mx.device_info().get("device_name", platform.machine())
    cpu = f"{_ext.instruction_set()}, {_ext.thread_count()} threads"
    return {
        "mlx-strided": __version__,
        "mlx": _ext.mlx_version,
        "python": platform.python_version(),
        "system": platform.platform(),
        "device": f"{name} ({_ext.backend() if on_gpu() else cpu})",
    }


def header() -> str:
    return "\n".join(f"{key + ':':13}{value}" for key, value in describe().items())
