"""A grid that is too large or too slow for one dispatch takes several."""

import re

import mlx.core as mx
import numpy as np
import pytest
from scipy import special
from support import (
    any_size,
    assert_close,
    assert_equal,
    counted,
    distinct,
    extra_bytes,
    gpu_only,
    random,
    ready,
    run_ours,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms
from mlx_strided import _ext
from mlx_strided._settings import gpu_limits

pytestmark = [gpu_only, any_size]

MAPS_AND_FOLDS = {
    "rows": lambda xp, x: x[:, 1:] * 2,
    "long row": lambda xp, x: x.reshape(-1) * 2,
    "tiles": lambda xp, x: x + x.T,
    "sum of rows": lambda xp, x: x.sum(1),
    "sum of columns": lambda xp, x: x.sum(0),
    "tile folds": lambda xp, x: (x + x.T).max(1),
    "argmax": lambda xp, x: xp.argmax(x.reshape(3, -1), 1),
    "two passes": lambda xp, x: x - x.max(),
}


def distances(a, b):
    return mx.square(a[:, None] - b[None]).sum(-1)


def plan_on_metal(function, *shapes):
    arrays = ready([mx.zeros(shape) for shape in shapes])
    with gpu_limits(**_ext.metal_limits()):
        return ms.explain(ms.fuse(function)(*arrays)).kernels[0].detail


@pytest.mark.parametrize("name", MAPS_AND_FOLDS)
def test_each_kind_of_kernel_in_parts(name, index_bits):
    x = distinct((201, 201), "int16").astype(mx.float32) % 251
    with gpu_limits(command_buffer_work=2**17):
        got = ms.fuse(MAPS_AND_FOLDS[name], order="C")(mx, ready(x))
        assert run_ours(got)["dispatches"] >= 4
    assert_equal(got, MAPS_AND_FOLDS[name](np, to_numpy(x)))


@pytest.mark.parametrize("name", ["softmax", "var"])
def test_a_row_too_slow_for_one_threadgroup_is_split(name):
    x = random((4, 40_000))
    with gpu_limits(busy_groups=1, command_buffer_work=2**26):
        got = getattr(ms, name)(x, axis=1)
        assert "segments" in ms.explain(got).kernels[0].detail
        run_ours(got)
    assert_close(got, getattr(mx, name)(x, axis=1))


def test_a_product_and_its_gradient_in_parts():
    a, b = (to_mlx(np.round(to_numpy(random(s)) * 4) / 8) for s in [(2, 260, 8), (2, 8, 300)])
    with gpu_limits(command_buffer_work=2**20), counted() as counts:
        loss = mx.value_and_grad(lambda a: ms.matmul_reduce(a, b, "logsumexp", -1).sum())
        value, gradient = ready(loss(a))
    assert counts["dispatches"] >= 2 * 3 * 3 * 2
    product = to_numpy(a) @ to_numpy(b)
    assert_close(value, special.logsumexp(product, -1).sum())
    assert_close(gradient, special.softmax(product, -1) @ to_numpy(b).swapaxes(1, 2), 2e-3)


def test_pairwise_distances_of_8192_points_fit_metal():
    detail = plan_on_metal(distances, (8192, 512), (8192, 512))
    groups, threads, dispatches = re.search(
        r"grid (\d+)x1 of (\d+)x1 .* (\d+) disp", detail
    ).groups()
    assert int(groups) * int(threads) / int(dispatches) < 2**32
    assert int(dispatches) >= 8192 * 8192 * 512 * 8 / _ext.metal_limits()["command_buffer_work"]


def test_many_slow_rows_need_no_partial_results():
    detail = plan_on_metal(lambda a, b: distances(a.T, b[:, None]), (30_000, 2048), (2048,))
    assert "dispatches" in detail
    assert "segments" not in detail


def test_two_passes_over_a_broadcast_need_no_partial_results():
    detail = plan_on_metal(lambda a, b: mx.logsumexp(a[:, None] * b, 1), (2**20,), (2**18,))
    assert "segments" not in detail


@pytest.mark.parametrize("op", ["argmax", "max", "logsumexp"])
def test_long_rows_of_a_product_share_their_partial_results(op):
    a, b = (to_mlx(np.round(to_numpy(random(s)) * 4) / 8) for s in [(200, 8), (8, 5000)])
    with gpu_limits(busy_groups=2, command_buffer_work=2**28), counted() as counts:
        assert extra_bytes(lambda: ms.matmul_reduce(a, b, op, -1)) < 200 * 20 * 8
        got = ready(ms.matmul_reduce(a, b, op, -1))
    assert counts["dispatches"] >= 2 * 20
    reduce = special.logsumexp if op == "logsumexp" else getattr(np, op)
    assert_close(got, reduce(to_numpy(a) @ to_numpy(b), -1))
