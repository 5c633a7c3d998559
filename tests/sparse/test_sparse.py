"""Sparse coordinates under another shape."""

import math
import re

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import INTEGERS, assert_equal, ready, run_ours, to_mlx

import mlx_strided as ms

RESHAPES = [
    ((6, 35, 4), (10, 84)),
    ((6, 35, 4), (6, 35, 4)),
    ((840,), (2, 1, 3, 4, 5, 7, 1)),
    ((100_003, 70_001, 900), (30, 100_003 * 30, 70_001)),
    ((2**31 - 1, 2**31 - 1, 2), (2, 2**31 - 1, 2**31 - 1)),
    (
        (7 * 7 * 73 * 127, 337 * 92_737, 649_657),
        (649_657 * 7, 92_737, 7 * 73 * 127 * 337),
    ),  # 2^63 - 1
    ((2**21,) * 3, (2**63,)),
]


def entries(shape, dtype="int64", count=1000):
    """Random coordinates, and the first and the last."""
    indices = np.random.default_rng(0).integers(0, shape, (count, len(shape)))
    indices[0], indices[1] = 0, np.array(shape) - 1
    return indices.astype(dtype)


def exact_coordinates(flat, shape):
    return [flat // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(len(shape))]


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(("shape", "new_shape"), RESHAPES)
def test_reshape(shape, new_shape, dtype):
    indices = entries(shape, dtype)
    flat = sum(indices[:, i].astype(object) * math.prod(shape[i + 1 :]) for i in range(len(shape)))
    want = np.stack(exact_coordinates(flat, new_shape), 1).astype(np.int64)
    for view in [to_mlx(indices), ready(to_mlx(indices.T).T), ready(to_mlx(indices[::-1])[::-1])]:
        got, solved = ms.sparse_reshape(view, shape, (-1, *new_shape[1:]))
        assert solved == new_shape
        assert got.dtype == (mx.int64 if max(new_shape) > 2**31 else view.dtype)
        assert run_ours(got)["kernels"] == 1
        assert_equal(got, want)


@pytest.mark.parametrize(("shape", "new_shape"), RESHAPES[:-1])
def test_reshape_agrees_with_scipy(shape, new_shape):
    indices = entries(shape)
    want = sparse.coo_array((np.ones(len(indices)), tuple(indices.T)), shape).reshape(new_shape)
    assert_equal(ms.sparse_reshape(to_mlx(indices, "int64"), shape, new_shape)[0].T, want.coords)


def test_an_unchanged_shape_only_checks_the_range():
    got, _ = ms.sparse_reshape(to_mlx(entries((5, 7), "int32")), (5, 7), (5, 7))
    (kernel,) = ms.explain(got).kernels
    assert not any("multiply" in step for step in kernel.steps)


@given(st.integers(1, 2**63), st.data())
def test_division_is_exact(divisor, data):
    shape = (2**63 // divisor, divisor)
    size = math.prod(shape)
    multiple = data.draw(st.integers(0, shape[0] - 1)) * divisor
    flat = [0, size - 1, size - divisor, max(0, size - divisor - 1), multiple, max(0, multiple - 1)]
    got = ms.unravel_index(mx.array(flat, mx.int64), shape)
    assert list(zip(*(column.tolist() for column in got), strict=True)) == [
        divmod(n, divisor) for n in flat
    ]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [old for old, _ in RESHAPES[1:-1]])
def test_ravel_and_unravel_agree_with_numpy(shape, order):
    columns = entries(shape, "int32").T.reshape(len(shape), 10, 100)
    want = np.ravel_multi_index(tuple(columns), shape, order=order)
    for multi_index in [to_mlx(columns), tuple(map(to_mlx, columns))]:
        flat = ms.ravel_multi_index(multi_index, shape, order=order)
        assert flat.dtype == mx.int64
        assert run_ours(flat)["kernels"] == 1
        assert_equal(flat, want)
    back = ms.unravel_index(flat, shape, order)
    assert run_ours(*back)["kernels"] == 1
    assert_equal(mx.stack(back), columns)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("mode", ["wrap", "clip", ("clip", "wrap", "wrap")])
def test_modes(mode, order):
    columns = np.arange(-20, 20)[:, None, None], np.arange(-9, 9)[:, None], np.arange(-2, 3)
    got = ms.ravel_multi_index([to_mlx(c, "int32") for c in columns], (7, 4, 1), mode, order)
    assert_equal(got, np.ravel_multi_index(columns, (7, 4, 1), mode, order))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("extent", [1, 2, 7, 1000, 2**32 + 1, 2**63 - 1, 2**63])
def test_the_extremes_of_every_dtype(dtype, extent):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, info.max // 2, info.max // 2 + 1, info.max - 1, info.max]
    column = to_mlx(np.array(values, dtype), dtype)
    for mode, want in {
        "wrap": [n % extent for n in values],
        "clip": [min(max(n, 0), extent - 1) for n in values],
        "raise": [n if 0 <= n < extent else -1 for n in values],
    }.items():
        got = ms.ravel_multi_index([column], extent, mode)
        assert run_ours(got)["kernels"] == 1
        assert got.tolist() == want


@pytest.mark.parametrize(("shape", "new_shape"), RESHAPES)
def test_disabled_builds_only_stock_nodes(shape, new_shape):
    def results(indices):
        flat = ms.ravel_multi_index(indices.T, shape, "wrap")
        moved, _ = ms.sparse_reshape(indices, shape, new_shape)
        return [flat, moved, *ms.unravel_index(flat, new_shape)]

    indices = to_mlx(entries(shape), "int64")
    with ms.disabled():
        stock = results(indices)
    assert not ms.explain(stock).regions
    assert [x.tolist() for x in stock] == [x.tolist() for x in results(indices)]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_entry_outside_its_shape_is_marked(dtype):
    info = np.iinfo(dtype)
    indices = to_mlx([[1, 2], [0, 6], [1, -1], [4, 0], [info.min, 0], [info.max, info.max]], dtype)
    assert ms.sparse_reshape(indices, (4, 6), (3, 8))[0].tolist() == [[1, 0]] + [[-1, -1]] * 5
    assert ms.sparse_reshape(indices, (4, 6), (4, 6))[0].tolist() == [[1, 2]] + [[-1, -1]] * 5
    assert ms.sparse_reshape(indices, (4, 0), (0, 0))[0].tolist() == [[-1, -1]] * 6
    assert ms.ravel_multi_index(indices.T, (4, 6)).tolist() == [8] + [-1] * 5
    assert ms.ravel_multi_index(indices.T, (4, 0), "wrap").tolist() == [-1] * 6
    rows, columns = ms.unravel_index(to_mlx([23, 24, -1], dtype), (4, 6))
    assert (rows.tolist(), columns.tolist()) == ([3, -1, -1], [5, -1, -1])


def test_coordinates_from_scipy_numpy_and_python():
    matrix = sparse.random_array((4, 6), density=0.5, rng=0).tocoo()
    moved, flat = matrix.reshape(3, 8).coords, np.ravel_multi_index(matrix.coords, (4, 6))
    table = np.stack(matrix.coords, 1)
    backwards = table[::-1].astype(">i8")[::-1]
    for indices in [
        matrix.coords,
        table,
        backwards,
        table.tolist(),
        tuple(table.T.tolist()),
    ]:
        assert_equal(ms.sparse_reshape(indices, matrix.shape, (3, 8))[0], np.stack(moved, 1))
    for indices in [matrix.coords, table.T, table.T.tolist(), (mx.array(matrix.row), matrix.col)]:
        assert_equal(ms.ravel_multi_index(indices, matrix.shape), flat)
    for indices in [flat, flat[::-1].copy()[::-1], flat.tolist()]:
        assert_equal(mx.stack(ms.unravel_index(indices, (3, 8))), moved)


def test_integers_beside_arrays():
    rows, huge = mx.array([1, 3]), 2**40
    assert ms.ravel_multi_index((rows, huge), (4, 2 * huge)).tolist() == [3 * huge, 7 * huge]
    assert ms.ravel_multi_index((np.int64(1), -1), (4, 6), "wrap").item() == 11
    assert ms.sparse_reshape((rows, 2), (4, 6), 24)[0].tolist() == [[8], [20]]
    assert [x.item() for x in ms.unravel_index(3 * huge, (4, huge))] == [3, 0]
    assert ms.ravel_multi_index(([], []), (4, 6)).shape == (0,)


def test_no_entries_and_rank_0():
    assert ms.sparse_reshape(mx.zeros((0, 2), mx.int32), (4, 6), -1)[0].shape == (0, 1)
    indices, shape = ms.sparse_reshape(mx.zeros((1, 0), mx.int32), (), (1, -1))
    assert (indices.tolist(), shape) == ([[0, 0]], (1, 1))
    assert ms.sparse_reshape(indices, (1, 1), ())[0].shape == (1, 0)
    assert ms.ravel_multi_index((), ()).item() == 0
    assert ms.unravel_index(mx.array(0), ()) == ()
    assert [c.item() for c in ms.unravel_index(mx.argmax(mx.eye(3, k=-2)), (3, 3))] == [2, 0]


def test_many_axes():
    shape = (2,) * 40
    indices = entries(shape, "int32")
    assert_equal(
        ms.sparse_reshape(
            ms.sparse_reshape(to_mlx(indices), shape, (4,) * 20)[0], (4,) * 20, shape
        )[0],
        indices,
    )


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda i: ms.sparse_reshape(i, (4, 6), (5, 5)), "got 24 for (4, 6) and 25 for (5, 5)"),
        (lambda i: ms.sparse_reshape(i, (4, 6), (-1, -1)), "one -1, got (-1, -1)"),
        (lambda i: ms.sparse_reshape(i, (4, 6), (5, -1)), "the -1 in (5, -1) for the size 24"),
        (lambda i: ms.sparse_reshape(i, (4, 0), (0, -1)), "cannot solve the -1 in (0, -1)"),
        (lambda i: ms.sparse_reshape(i, (4, 6), (-4, -6)), "negative, got (-4, -6)"),
        (lambda i: ms.sparse_reshape(i, (4, 6), (-2, -1)), "negative, got (-2, -1)"),
        (lambda i: ms.sparse_reshape(i, (2**32, 2**31 + 1), -1), "at most 2^63 elements"),
        (lambda i: ms.sparse_reshape(i * 1.0, (4, 6), 24), "integers, got mlx.core.float32"),
        (
            lambda i: ms.sparse_reshape(i, (4, 3, 2), 24),
            "(entries, 3) for the shape (4, 3, 2), got (5, 2)",
        ),
        (lambda i: ms.sparse_reshape(i[0], (4, 6), 24), "got (2,)"),
        (lambda i: ms.sparse_reshape((i[0], i[:, 0]), (4, 6), 24), "got shapes [(2,), (5,)]"),
        (lambda i: ms.sparse_reshape([i[0], i[1]], (4, 6), 24), "which could be either"),
        (
            lambda i: ms.sparse_reshape([[1, 3], 2], (4, 6), 24),
            "must form an array, got [[1, 3], 2]",
        ),
        (lambda i: ms.unravel_index(np.ones(3), (4, 6)), "must be integers, got float64"),
        (
            lambda i: ms.ravel_multi_index(i, (4, 6)),
            "must hold 2 arrays for the shape (4, 6), got 5",
        ),
        (lambda i: ms.ravel_multi_index(i.T, (4, 6), "mirror"), "got 'mirror'"),
        (lambda i: ms.ravel_multi_index(i.T, (4, 6), None), "got None"),
        (lambda i: ms.ravel_multi_index(i[0, 0], 4), "got an array of rank 0"),
        (lambda i: ms.ravel_multi_index(i.T, (4, 6), ["wrap"]), "or 2 of them, got ['wrap']"),
        (lambda i: ms.ravel_multi_index(i.T * 1.0, (4, 6)), "must be integers"),
        (lambda i: ms.unravel_index(i, (4, 6), "K"), 'order must be "C" or "F"'),
        (lambda i: ms.unravel_index(i, (2**62, 3)), "at most 2^63 elements"),
    ],
)
def test_bad_input(misuse, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        misuse(mx.zeros((5, 2), mx.int32))
