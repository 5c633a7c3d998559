"""Reads the MLX_STRIDED_ variables, so that a bad one fails the import and not a later op."""

import os
from typing import NoReturn

from . import _ext

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def _text(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _refuse(name: str, rule: str) -> NoReturn:
    raise ImportError(f"[mlx_strided] {name} must be {rule}, got {os.environ[name]!r}.")


def _choice(name: str, choices: tuple[str, ...]) -> str:
    if (text := _text(name)) and text not in choices:
        _refuse(name, f"one of {', '.join(choices)}")
    return text


def _integer(name: str, lowest: int, highest: int) -> int | None:
    if not (text := _text(name)):
        return None
    try:
        if lowest <= int(text) <= highest:
            return int(text)
    except ValueError:
        pass
    _refuse(name, f"an integer from {lowest} to {highest}")


def _cache_folder() -> str:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "mlx-strided")
    return os.path.abspath(os.path.expanduser(os.environ.get("MLX_STRIDED_CACHE_DIR") or default))


_ext.set_cache_folder(os.fsencode(_cache_folder()))
_ext.set_enabled_by_default(_choice("MLX_STRIDED_DISABLE", _YES + _NO) not in _YES)
if (_count := _integer("MLX_STRIDED_MIN_BYTES", 0, 2**63 - 1)) is not None:
    _ext.set_min_bytes(_count)
if (_count := _integer("MLX_STRIDED_NUM_THREADS", 1, _ext.max_threads)) is not None:
    _ext.set_thread_count(_count)
if _name := _choice("MLX_STRIDED_ISA", tuple(_ext.instruction_sets())):
    _ext.set_instruction_set(_name)
# Private: it lets a CUDA GPU measure and test the kernels that a Mac gets.
if _choice("_MLX_STRIDED_LIKE_METAL", _YES + _NO) in _YES:
    _ext.override_limits(_ext.metal_limits())
