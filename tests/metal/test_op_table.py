"""Every row of the op table and every cast, in every dtype. Many share each kernel, because
building a kernel costs far more than running it."""

import mlx.core as mx
import numpy as np
import pytest
import reference
from ops.test_elementwise import operands
from support import DTYPES, any_size, assert_values, name_of, run_ours, to_mlx, to_numpy

import mlx_strided as ms
from mlx_strided import _ext

pytestmark = any_size

# `where` is in every kernel here, and multiply_high is not one of MLX's functions.
ROWS = {name: arity for name, arity in _ext.op_table() if name not in ("where", "multiply_high")}
FUNCTIONS_IN_A_KERNEL = 12  # more would pass the limit on a region's size


def stacked(view, count):
    return to_mlx(np.stack([to_numpy(view)] * count), name_of(view.dtype))


@ms.fuse
def pick(functions, layer, *inputs):
    result = functions[0](*inputs)
    for i in range(1, len(functions)):
        result = mx.where(layer == i, functions[i](*inputs), result)
    return result


def share_kernels(functions, views):
    """Each function's result on `views`, as one layer of a result that one kernel computes."""
    results = []
    for start in range(0, len(functions), FUNCTIONS_IN_A_KERNEL):
        batch = functions[start : start + FUNCTIONS_IN_A_KERNEL]
        layer = to_mlx(np.arange(len(batch)).reshape(-1, 1, 1), "uint8")
        results.append(pick(batch, layer, *(stacked(view, len(batch)) for view in views)))
    return results


def layers_of(results):
    assert run_ours(*results)["kernels"] >= len(results)
    return [layer for result in results for layer in result]


def rows_for(views):
    """The rows that work in the views' own dtype, and not in one that they are promoted to."""
    for name, arity in ROWS.items():
        try:
            dtype = getattr(mx, name)(*views[:arity]).dtype
        except (ValueError, RuntimeError):
            continue
        if dtype in (views[0].dtype, mx.bool_):
            yield name, name_of(dtype)


def all_rows(views):
    def row(name):
        return lambda *inputs: getattr(mx, name)(*inputs[: ROWS[name]]).astype(views[0].dtype)

    return share_kernels([row(name) for name, _ in rows_for(views)], views)


def test_the_cases_reach_every_row():
    kernels = ms.explain([all_rows(operands(dtype, 2)) for dtype in DTYPES]).kernels
    steps = {step.split()[2].partition(".")[0] for kernel in kernels for step in kernel.steps}
    assert steps >= {*ROWS, "where"}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_row(dtype):
    views = operands(dtype, 2)
    got = layers_of(all_rows(views))
    values = [to_numpy(view) for view in views]
    for layer, (name, result_dtype) in zip(got, rows_for(views), strict=True):
        print("checking", name)
        want = reference.evaluate(name, values[: ROWS[name]], dtype, result_dtype)
        scale = np.abs(np.maximum(*values)) if name == "logaddexp" else 0
        assert_values(layer, want, scale=scale)


@pytest.mark.parametrize("target", DTYPES)
def test_every_cast(target):
    """Stock MLX casts as x86 does, and so do the kernels, for floats that int32 can hold."""
    views = [operands(source, 1)[0] for source in DTYPES]
    dtype = getattr(mx, target)
    casts = [lambda *inputs, i=i: inputs[i].astype(dtype) for i in range(len(views))]
    got = layers_of(share_kernels(casts, views))
    for layer, view in zip(map(to_numpy, got), views, strict=True):
        defined = np.isfinite(to_numpy(view)) | ("int" not in target)
        want = to_numpy(view.astype(dtype))
        np.testing.assert_array_equal(layer[defined], want[defined], f"from {view.dtype}")
