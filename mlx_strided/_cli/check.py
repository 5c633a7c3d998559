"""Run every kind of kernel and every dtype against NumPy, and print a report."""

import argparse
from typing import Any

import mlx.core as mx
import numpy as np
from tqdm import tqdm

import mlx_strided as ms

from .. import _ext
from .._settings import gpu_limits
from . import machine
from .check_cases import INTEGERS, Case, all_cases

# Loose enough for the least exact functions that Metal allows, and far below any indexing error.
_TOLERANCES = {
    mx.float16: 2e-3,
    mx.bfloat16: 2e-2,
    mx.float32: 1e-5,
    mx.complex64: 1e-5,
    mx.float64: 1e-12,
}


def _to_numpy(array: mx.array) -> Any:
    if mx.issubdtype(array.dtype, mx.floating):
        return np.array(array.astype(mx.float64, stream=mx.cpu))
    return np.array(array)


def _input(case: Case) -> mx.array:
    dtype = case.dtype
    values: Any = np.random.default_rng(0).uniform(0.05, 0.95, case.shape)
    if case.is_product:
        values = np.round(values * 4) / 4  # exact in any precision that a product may use
    elif dtype in INTEGERS:
        values = values * 30
    elif dtype == "bool_":
        values = values > 0.8
    elif dtype == "complex64":
        values = values + 1j * values[::-1]
    return mx.array(values, getattr(mx, dtype))


def _mismatch(case: Case) -> str | None:
    """What went wrong, if anything."""
    x = _input(case)
    mx.eval(x)
    _ext.override(None if case.kernel == "reduce" else case.kernel, case.wide_indices)
    before = _ext.counters()[case.kernel]
    with gpu_limits(**dict(case.limits)):
        result = ms.fuse(case.fn, order="C")(mx, x)
        got = _to_numpy(result)
    want = case.fn(np, _to_numpy(x))
    if _ext.counters()[case.kernel] == before:
        return f"no {case.kernel} kernel ran"
    if got.shape != np.shape(want):
        return f"shape {got.shape}, want {np.shape(want)}"
    tolerance = _TOLERANCES.get(result.dtype, 0)
    if case.is_product and tolerance:
        tolerance = max(
            tolerance, _TOLERANCES[mx.float16]
        )  # CUDA rounds a gradient's weights to TF32
    wrong = np.argwhere(~np.isclose(got, want, tolerance, tolerance / 10))
    if not len(wrong):
        return None
    at = tuple(wrong[0].tolist())
    return f"{len(wrong)} of {got.size} wrong; at {at} got {got[at]}, want {want[at]}"


def run(options: argparse.Namespace) -> int:
    print(machine.header(), flush=True)  # first, so that even a crash leaves a report
    _ext.set_min_bytes(0)
    cases, failures = all_cases(), 0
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
