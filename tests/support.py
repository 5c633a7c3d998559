"""Making arrays, judging values against float64 NumPy, and seeing which path ran."""

import gc
import math
import os
import resource
import subprocess
import sys
import textwrap
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import mlx_strided as ms
from mlx_strided import _ext

MIB = 2**20
DEFAULT_RULE = -1  # for _ext.set_min_bytes
ON_GPU = mx.default_device() == mx.gpu or _ext.backend() == "emulator"
FLUSHES_SUBNORMALS = ON_GPU and _ext.backend() != "cuda"  # as Apple GPUs do, float16 aside
cpu_only = pytest.mark.skipif(ON_GPU, reason="needs the CPU as the default device")
any_size = pytest.mark.usefixtures("any_size")
gpu_only = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")

PUBLIC_NAMES = [name for name in dir(ms) if not name.startswith("_")]

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
HALVES = ["float16", "bfloat16"]
FLOATS = [*HALVES, "float32"] + ["float64"] * (not ON_GPU)
DTYPES = ["bool_", *INTEGERS, *FLOATS]
ONE_OF_EACH_SIZE = ["uint8", "int16", "float32", "int64"]

# Bits after the point, and the least and greatest exponents.
FORMATS = {
    "float16": (10, -14, 15),
    "bfloat16": (7, -126, 127),
    "float32": (23, -126, 127),
    "float64": (52, -1022, 1023),
}
ULP_BOUNDS = {"float16": 0.51, "bfloat16": 0.51, "float32": 4, "float64": 8}

# Stock nodes that move no data.
VIEWS = {
    "Broadcast",
    "Copy",
    "ExpandDims",
    "Slice",
    "Squeeze",
    "Transpose",
    "AsStrided",
    "Split",
    "StopGradient",
}


def name_of(dtype):
    return "bool_" if dtype == mx.bool_ else str(dtype).rpartition(".")[2]


def to_mlx(values, dtype=None):
    """An evaluated row-major array. Floats default to float32."""
    values = np.array(values, order="C")
    if dtype in HALVES:
        array = mx.array(values.astype(np.float32)).astype(getattr(mx, dtype))
    else:
        array = mx.array(values.astype(dtype), getattr(mx, dtype)) if dtype else mx.array(values)
    mx.eval(array)
    return array


def to_numpy(array):
    """The array's values, with floats as float64. No stock kernel takes part."""
    if array.dtype == mx.bfloat16:
        values = (np.array(array.view(mx.uint16)).astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.array(array)
    with np.errstate(invalid="ignore"):  # the product makes a signalling NaN quiet
        return np.asarray(values.astype(np.float64) * 1 if values.dtype.kind == "f" else values)


def random(shape, dtype="float32", seed=0):
    """Normal floats, integers over their whole range, or fair bools."""
    rng = np.random.default_rng(seed)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        return to_mlx(rng.integers(info.min, info.max, shape, dtype, endpoint=True), dtype)
    values = rng.standard_normal(shape)
    if dtype == "complex64":
        values = values + 1j * rng.standard_normal(shape)
    return to_mlx(values > 0 if dtype == "bool_" else values, dtype)


def distinct(shape, dtype="float32"):
    """Counts up; in a narrow dtype, modulo a prime so that no tile repeats its neighbour."""
    period = {"uint8": 251, "int16": 32749, "float16": 2039, "bfloat16": 251}.get(dtype, 2**24)
    return to_mlx(np.arange(math.prod(shape)).reshape(shape) % period, dtype)


def ready(*views):
    """Evaluates views, so that their strides are known and no stock node is pending."""
    mx.eval(views)
    return views[0] if len(views) == 1 else views


def ulp_errors(got, want, dtype, scale=0):
    """Errors in units of the last place of `want`, or of `scale` where that is larger."""
    bits, least, greatest = FORMATS[dtype]
    beyond = min(2.0**greatest * 2, np.finfo(np.float64).max)  # where infinity sits on the scale
    if FLUSHES_SUBNORMALS and dtype != "float16":
        scale = np.maximum(scale, 2.0 ** (least + bits + 1))
    with np.errstate(all="ignore"):
        got, want = np.clip(got, -beyond, beyond), np.clip(want, -beyond, beyond)
        size = np.fmax(np.abs(want), np.where(np.isfinite(scale), scale, 0))
        exponent = np.clip(np.floor(np.log2(size)), least, greatest)
        errors = np.abs(got - want) / 2.0 ** (exponent - bits)
    return np.where(np.isnan(got) & np.isnan(want), 0, np.nan_to_num(errors, nan=np.inf))


def assert_values(array, want, *, ulps=None, scale=0):
    """Integers must be equal, and floats within the dtype's bound in ULP."""
    __tracebackhide__ = True
    got, dtype = to_numpy(array), name_of(array.dtype)
    assert got.shape == np.shape(want)
    if dtype not in FORMATS:
        np.testing.assert_array_equal(got, want)
    elif got.size:
        errors = ulp_errors(got, np.asarray(want, np.float64), dtype, scale)
        worst = np.unravel_index(errors.argmax(), got.shape)
        assert errors[worst] <= (ULP_BOUNDS[dtype] if ulps is None else ulps), (
            f"{errors[worst]:.3g} ULP at {tuple(map(int, worst))}: "
            f"got {got[worst]!r}, want {np.asarray(want)[worst]!r}"
        )


def assert_equal(array, want):
    __tracebackhide__ = True
    assert array.shape == np.shape(want)
    np.testing.assert_array_equal(to_numpy(array), want)


def assert_close(got, want, tolerance=1e-5):
    """For lists too. `want` is MLX's or NumPy's, and `tolerance` is of its largest value."""
    __tracebackhide__ = True
    if isinstance(got, (list, tuple)):
        for mine, theirs in zip(got, want, strict=True):
            assert_close(mine, theirs, tolerance)
        return
    if isinstance(want, mx.array):
        assert got.dtype == want.dtype
        want = to_numpy(want)
    assert got.shape == np.shape(want)
    largest = np.max(np.abs(want), initial=1, where=np.isfinite(want))
    np.testing.assert_allclose(to_numpy(got), want, rtol=0, atol=tolerance * largest)


@contextmanager
def counted():
    """Gives a Counter that, after the block, holds how much each of the counters grew."""
    mx.synchronize()
    before, grown = _ext.counters(), Counter()
    yield grown
    mx.synchronize()
    grown.update({name: total - before[name] for name, total in _ext.counters().items()})
    grown["kernels"] = grown["rows"] + grown["tiles"] + grown["reduce"]


def stock_work(*arrays):
    """The pending stock nodes that are more than views."""
    return [n.name for n in ms.explain(arrays).nodes if not n.lowered and n.name not in VIEWS]


def replaced(*arrays):
    """The stock nodes that our pending regions stand for."""
    return [name for region in ms.explain(arrays).regions for name in region.replaces]


def run_ours(*arrays):
    """Evaluates arrays for which only our kernels may run, and returns the counts."""
    __tracebackhide__ = True
    assert not stock_work(arrays), ms.explain(arrays)
    with counted() as counts:
        mx.eval(arrays)
    return counts


def assert_still_usable():
    assert ms.sum(ms.negative(distinct((3, 4)).T)).item() == -66


def is_row_major(array):
    return memoryview(array.view(mx.uint16) if array.dtype == mx.bfloat16 else array).c_contiguous


def active_bytes():
    gc.collect()
    mx.synchronize()
    return mx.get_active_memory()


def peak_resident_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def extra_bytes(build):
    """The peak memory of evaluating `build()`, beyond what was live and the results."""
    before = active_bytes()
    mx.reset_peak_memory()
    results = build()
    results = results if isinstance(results, (list, tuple)) else [results]
    mx.eval(results)
    return mx.get_peak_memory() - before - sum(result.nbytes for result in results)


def path_with_package():
    """A PYTHONPATH with this copy of the package, and whatever MLX is found through."""
    return os.pathsep.join(
        filter(None, [str(Path(ms.__file__).parents[1]), os.environ.get("PYTHONPATH")])
    )


def run_python(*arguments, timeout=120, **environment):
    """Runs a fresh interpreter, which imports the same copy of the package as this one."""
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(ms.__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def output_of(source, **options):
    __tracebackhide__ = True
    done = run_python("-c", textwrap.dedent(source), **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
