"""Ops that only move elements."""

import mlx.core as mx
import numpy as np
import pytest
from support import (
    DTYPES,
    ONE_OF_EACH_SIZE,
    assert_equal,
    distinct,
    is_row_major,
    random,
    ready,
    run_ours,
    to_numpy,
)

import mlx_strided as ms

# Each takes a (6, 5, 35) view, and is spelled alike in NumPy.
COPIES = {
    "reshape": lambda xp, x, **k: xp.reshape(x, (30, 35), **k),
    "reshape across axes": lambda xp, x, **k: xp.reshape(x, (7, -1, 2), **k),
    "concatenate": lambda xp, x, **k: xp.concatenate([x, x[:2], x[::-1]], **k),
    "concatenate inner": lambda xp, x, **k: xp.concatenate([x[..., 3:], x[..., :0], x], -1, **k),
    "stack": lambda xp, x, **k: xp.stack([x, x[::-1]], 1, **k),
    "stack inner": lambda xp, x, **k: xp.stack([x, x[::-1], x[:, ::-1]], -1, **k),
    "repeat": lambda xp, x, **k: xp.repeat(x, 3, 1, **k),
    "repeat inner": lambda xp, x, **k: xp.repeat(x, 2, -1, **k),
    "repeat flat": lambda xp, x, **k: xp.repeat(x, 2, **k),
    "tile": lambda xp, x, **k: xp.tile(x, (2, 1, 3, 2), **k),
    "pad": lambda xp, x, **k: xp.pad(x, [(1, 2), (0, 0), (3, 1)], constant_values=7, **k),
    "pad every axis": lambda xp, x, **k: xp.pad(x, 2, **k),
    "pad edge": lambda xp, x, **k: xp.pad(x, [(0, 0), (1, 2), (3, 1)], "edge", **k),
    "pad reflect": lambda xp, x, **k: xp.pad(x, [(0, 0), (1, 2), (3, 1)], "reflect", **k),
    "pad symmetric": lambda xp, x, **k: xp.pad(x, [(2, 0), (0, 0), (0, 3)], "symmetric", **k),
    "roll": lambda xp, x, **k: xp.roll(x, -4, 2, **k),
    "roll two axes": lambda xp, x, **k: xp.roll(x, (1, 2), (0, 1), **k),
    "roll flat": lambda xp, x, **k: xp.roll(x, 11, **k),
}


@pytest.mark.kernels
@pytest.mark.parametrize("order", "KC")
@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("name", COPIES)
def test_copy_of_a_permuted_view(name, dtype, order):
    view = ready(distinct((35, 6, 5), dtype).transpose(1, 2, 0)[::-1])
    got = COPIES[name](ms, view, order=order)
    assert run_ours(got)["kernels"] >= 1
    assert_equal(got, COPIES[name](np, to_numpy(view)))
    assert order == "K" or is_row_major(got)


@pytest.mark.parametrize("name", COPIES)
def test_gradient_of_a_copy(name):
    def gradient(xp):
        def loss(x):
            y = COPIES[name](xp, x.transpose(1, 2, 0))
            return (y * distinct(y.shape)).sum()

        return mx.grad(loss)(random((35, 6, 5)))

    assert mx.array_equal(gradient(ms), gradient(mx))


@pytest.mark.parametrize("dtype", [*DTYPES, "complex64"])
def test_contiguous(dtype):
    view = ready(random((9, 4, 33), dtype).transpose(2, 0, 1))
    got = ms.contiguous(view)
    assert run_ours(got)["kernels"] == 1
    assert got.dtype == view.dtype
    assert is_row_major(got)
    assert_equal(got, to_numpy(view))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_copy_keeps_every_bit_of_a_nan(dtype):
    bits = random((64, 1024), "uint32" if dtype == "float32" else "uint16")
    got = ms.contiguous(ready(bits.view(getattr(mx, dtype)).T))
    assert_equal(got.view(bits.dtype), to_numpy(bits).T)


def test_what_is_a_view_in_mlx_launches_nothing():
    x = distinct((6, 8, 10))
    column_major, cropped = ready(x.T, x[:, :, :4])
    for got, want in [
        (ms.contiguous(x), to_numpy(x)),
        (ms.contiguous(column_major, allow_col_major=True), to_numpy(x).T),
        (ms.reshape(x, (48, 10)), to_numpy(x).reshape(48, 10)),
        (ms.reshape(x, (48, 10), order="C"), to_numpy(x).reshape(48, 10)),
        (ms.reshape(column_major, (5, 2, 8, 6)), to_numpy(x).T.reshape(5, 2, 8, 6)),
        (ms.flatten(cropped, 0, 1), to_numpy(cropped).reshape(48, 4)),
    ]:
        assert run_ours(got)["kernels"] == 0
        assert np.shares_memory(np.array(got, copy=False), np.array(x, copy=False))
        assert_equal(got, want)


def test_order_c_copies_a_view():
    column_major = ready(distinct((6, 8, 10)).T)
    for got in [
        ms.reshape(column_major, (5, 2, 8, 6), order="C"),
        ms.reshape(column_major, column_major.shape, order="C"),
        ms.flatten(column_major, order="C"),
    ]:
        assert run_ours(got)["kernels"] == 1
        assert is_row_major(got)
        assert_equal(got, to_numpy(column_major).reshape(got.shape))


def test_allow_col_major_still_copies_other_views():
    view = ready(distinct((6, 8, 10)).transpose(1, 0, 2))
    got = ms.contiguous(view, True)
    assert run_ours(got)["kernels"] == 1
    assert is_row_major(got)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_thousand_pieces(axis):
    x = distinct((3000, 5))
    pieces = [x[3 * i : 3 * i + 1 + i % 3] for i in range(1000)]
    pieces = ready(*(piece.T if axis else piece for piece in reversed(pieces)))
    got = ms.concatenate(pieces, axis)
    assert run_ours(got)["kernels"] >= 1
    assert_equal(got, np.concatenate([to_numpy(piece) for piece in pieces], axis))


def test_pieces_are_promoted():
    pieces = [distinct((3, 4), "uint8"), ready(distinct((4, 2), "float16").T)]
    got = ms.concatenate(pieces)
    assert got.dtype == mx.float16
    assert run_ours(got)["kernels"] >= 1
    assert_equal(got, np.concatenate([to_numpy(piece) for piece in pieces]))


def test_an_empty_view_before_others_of_its_buffer():
    values = np.arange(100, dtype=np.float32)
    x = mx.array(values)
    empty = mx.as_strided(x, (0,), (1,))
    mx.eval(empty)
    assert_equal(ms.concatenate([empty, x, x]), np.concatenate([values, values]))
    assert_equal(ms.add(ms.sum(empty), x), values)
    assert_equal(ms.fuse(lambda e, x: e.sum() + x)(empty, x), values)


def test_empty_pieces_and_results():
    empty = distinct((0, 3))
    assert_equal(ms.concatenate([empty, empty], 1), np.zeros((0, 6)))
    assert_equal(ms.pad(empty, 1, constant_values=2), np.full((2, 5), 2))
    assert_equal(ms.repeat(distinct((2, 3)), 0, 0), np.zeros((0, 3)))
    assert_equal(ms.stack([distinct(()), distinct(())]), np.zeros(2))
