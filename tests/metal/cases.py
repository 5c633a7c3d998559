"""A few small kernels of each kind, compared with NumPy. `python cases.py [NAME...]` runs them in
a process of their own, because the emulator's settings and built kernels last for a process."""

import os
import subprocess
import sys

import mlx.core as mx
import numpy as np

import mlx_strided as ms
from mlx_strided import _ext
from mlx_strided._settings import gpu_limits


def numbers(*shape):
    return np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)


def expect(kind, got, want):
    assert {kernel.kind for kernel in ms.explain(got).kernels} == {kind}
    mx.eval(got)
    np.testing.assert_array_equal(np.array(got), want, "wrong values")


def viewed(values, view):
    array = view(mx.array(values))
    mx.eval(array)
    return array, view(values)


def rows():
    a, x = viewed(numbers(38, 302), lambda a: a[1:, 1:])
    b, y = viewed(numbers(37, 301), lambda a: a[::-1])
    expect("rows", ms.subtract(a, b), x - y)


def rows_in_place():
    x = numbers(1001)
    donations = _ext.counters()["donations"]
    result = ms.negative(mx.array(x))
    expect("rows", result, -x)
    assert _ext.counters()["donations"] == donations + 1


def tiles():
    a, x = viewed(numbers(3, 131, 150), lambda a: a.transpose(0, 2, 1))
    expect("tiles", ms.negative(a, order="C"), -x)
    a, x = viewed(numbers(515, 511).astype(np.int16), lambda a: a.T)
    result = ms.negative(a, order="C")
    assert "overlapping" in ms.explain(result).kernels[0].detail
    expect("tiles", result, -x)


def reduce():
    for shape, axis in [((5, 3001), 1), ((3001, 5), 0), ((70_001,), 0)]:
        a, x = viewed(numbers(*shape), lambda a: a)
        expect("reduce", ms.sum(a, axis), x.sum(axis))


def reduce_twice():
    a, x = viewed(numbers(5, 3001), lambda a: a)

    def scale(a):
        return (a - a.max(1, keepdims=True)) * a.sum(1, keepdims=True)

    _ext.set_min_bytes(0)
    expect("reduce", ms.fuse(scale)(a), scale(x))


def tile_folds():
    for shape, axis in [((301, 333), 1), ((301, 333), None)]:
        a, x = viewed(numbers(*shape), lambda a: a)
        b, y = viewed(numbers(*shape[::-1]), lambda a: a.T)
        _ext.set_min_bytes(0)
        got = ms.fuse(lambda a, b, axis: (a + b).sum(axis))(a, b, axis)
        assert "tile" in ms.explain(got).kernels[0].detail
        expect("reduce", got, (x + y).sum(axis))


def long_work():
    """Each of these has over 1,000 threadgroups, and one command buffer takes at most 512."""
    a, x = viewed(numbers(96, 1, 512), lambda a: a)
    b, y = viewed(numbers(1, 96, 512) % 7, lambda a: a)
    with mx.stream(mx.new_stream(mx.cpu)):
        a = ms.negative(mx.array(-x))
        mx.eval(a)
    with gpu_limits(command_buffer_work=2**23):
        _ext.set_min_bytes(0)
        expect("reduce", ms.fuse(lambda a, b: (a * b).sum(-1))(a, b), (x * y).sum(-1))
        expect("reduce", ms.fuse(lambda a, b: (a - b).max())(a, b), (x - y).max())


def long_batch():
    """Each member has over 50 threadgroups, so one command buffer cannot take all twelve."""
    values = [numbers(2**17) + i for i in range(12)]
    with gpu_limits(command_buffer_work=2**24):
        got = ms.compile(lambda arrays: [-a for a in arrays])([mx.array(x) for x in values])
        assert [node.name for node in ms.explain(got).nodes] == ["Batch"]
        for mine, x in zip(got, values, strict=True):
            np.testing.assert_array_equal(np.array(mine), -x, "wrong values")


CASES = {f.__name__: f for f in (rows, rows_in_place, tiles, reduce, reduce_twice, tile_folds)}


def run_apart(*names, **settings):
    """Returns the output of the cases if one fails, and else None."""
    command = [sys.executable, __file__, *names]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    return done.stderr if done.returncode != 0 else None


if __name__ == "__main__":
    for wide_indices in (False, True):
        _ext.override(None, wide_indices)
        for name in sys.argv[1:] or CASES:
            globals()[name]()
