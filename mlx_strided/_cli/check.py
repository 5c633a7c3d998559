"""Run every kind of kernel and every dtype against NumPy, and print a report."""

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from tqdm import tqdm

import mlx_strided as ms

from .. import _ext
from . import machine

_INTEGERS = ("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
# Loose enough for the least exact functions that Metal allows, and far below any indexing error.
_TOLERANCES = {mx.float16: 2e-3, mx.bfloat16: 2e-2, mx.float32: 1e-5, mx.float64: 1e-12}
# Each side is more than the largest tile, and a multiple of nothing.
_SHAPE = (3, 131, 149)

_NOT_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda a: a**-0.5,
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "erf": np.vectorize(math.erf),
    "erfinv": np.vectorize(lambda a: statistics.NormalDist(0, 0.5**0.5).inv_cdf((a + 1) / 2)),
}


class Case(NamedTuple):
    """`fn(xp, x)` is plain MLX when `xp` is `mx`, and the reference when it is `np`."""

    name: str
    dtype: str
    kernel: str
    fn: Callable[[Any, Any], Any]
    wide_indices: bool = False


def _function(xp: Any, name: str) -> Any:
    return _NOT_IN_NUMPY[name] if xp is np and name in _NOT_IN_NUMPY else getattr(xp, name)


def _apply_op(name: str, arity: int) -> Callable[[Any, Any], Any]:
    def fn(xp: Any, x: Any) -> Any:
        operands = [x[0] + 1 if name == "arccosh" else x[0], x[1]][:arity]
        return _function(xp, name)(*operands)

    return fn


def _softmax(xp: Any, x: Any) -> Any:
    return mx.softmax(x, 1) if xp is mx else np.exp(x) / np.exp(x).sum(1, keepdims=True)


def _cases() -> Iterator[Case]:
    def crop(xp: Any, x: Any) -> Any:
        return xp.maximum(x[:, 1:, 3:], x[::-1, :-1, :-3])

    def transpose(xp: Any, x: Any) -> Any:
        return xp.maximum(x[:, :, :131], x[:, :, -131:].swapaxes(1, 2))

    float64 = () if machine.on_gpu() else ("float64",)
    for dtype in ("bool_", *_INTEGERS, "float16", "bfloat16", "float32", *float64):
        yield Case("crop", dtype, "rows", crop)
        yield Case("transpose", dtype, "tiles", transpose)
        yield Case("sum of rows", dtype, "reduce", lambda xp, x: x[..., 1:].sum(2))
        yield Case("max of columns", dtype, "reduce", lambda xp, x: x[:, :5].max(1))
    yield Case("copy", "complex64", "tiles", lambda xp, x: x.swapaxes(1, 2))

    f32 = "float32"
    yield Case("64-bit crop", f32, "rows", crop, True)
    yield Case("64-bit transpose", f32, "tiles", transpose, True)
    yield Case("64-bit sum", f32, "reduce", lambda xp, x: x.sum(1), True)
    yield Case("short axis", "uint8", "tiles", lambda xp, x: x.transpose(1, 2, 0) + 1)
    yield Case("sum of all", f32, "reduce", lambda xp, x: (x[:, None] * x).sum())
    yield Case("sum of short rows", f32, "reduce", lambda xp, x: x[..., :3].sum(2))
    yield Case("argmax", f32, "reduce", lambda xp, x: xp.argmax(x, 1))
    yield Case("variance", f32, "reduce", lambda xp, x: xp.var(x, 2))
    yield Case("softmax", f32, "reduce", _softmax)
    yield Case("concatenate", f32, "rows", lambda xp, x: xp.concatenate([-x, x[..., 7:]], 2))
    yield Case("stack", f32, "rows", lambda xp, x: xp.stack([-x[0], x[1]], -1))
    yield Case("pad", f32, "rows", lambda xp, x: xp.pad(x * 2, [(0, 0), (0, 0), (1, 2)]))

    for name, arity in _ext.op_table():
        integral = name.startswith(("bitwise", "logical")) or name.endswith(("shift", "_divide"))
        if arity < 3 and hasattr(mx, name):
            yield Case(name, "int32" if integral else f32, "rows", _apply_op(name, arity))


def _to_numpy(array: mx.array) -> Any:
    if mx.issubdtype(array.dtype, mx.floating):
        return np.array(array.astype(mx.float64, stream=mx.cpu))
    return np.array(array)


def _input(dtype: str) -> mx.array:
    values: Any = np.random.default_rng(0).uniform(0.05, 0.95, _SHAPE)
    if dtype in _INTEGERS:
        values = values * 30
    elif dtype == "bool_":
        values = values > 0.8
    elif dtype == "complex64":
        values = values + 1j * values[::-1]
    return mx.array(values, getattr(mx, dtype))


def _mismatch(case: Case) -> str | None:
    """What went wrong, if anything."""
    x = _input(case.dtype)
    mx.eval(x)
    _ext.override(None if case.kernel == "reduce" else case.kernel, case.wide_indices)
    before = _ext.counters()[case.kernel]
    result = ms.fuse(case.fn, order="C")(mx, x)
    got, want = _to_numpy(result), case.fn(np, _to_numpy(x))
    if _ext.counters()[case.kernel] == before:
        return f"no {case.kernel} kernel ran"
    if got.shape != np.shape(want):
        return f"shape {got.shape}, want {np.shape(want)}"
    tolerance = _TOLERANCES.get(result.dtype, 0)
    wrong = np.argwhere(~np.isclose(got, want, tolerance, tolerance / 10))
    if not len(wrong):
        return None
    at = tuple(wrong[0].tolist())
    return f"{len(wrong)} of {got.size} wrong; at {at} got {got[at]}, want {want[at]}"


def run(options: argparse.Namespace) -> int:
    print(machine.header(), flush=True)  # first, so that even a crash leaves a report
    _ext.set_min_bytes(0)
    cases, failures = list(_cases()), 0
    for case in tqdm(cases, unit="case", leave=False, disable=None):
        try:
            problem = _mismatch(case)
        except (RuntimeError, ValueError) as error:
            problem = f"{type(error).__name__}: {error}"
        if problem:
            failures += 1
            tqdm.write(f"FAILED {case.name}, {case.dtype}, {case.kernel}: {problem}")
    verdict = f"FAILED {failures} of" if failures else "passed all"
    print(f"{'verdict:':13}{verdict} {len(cases)} cases")
    return 1 if failures else 0
