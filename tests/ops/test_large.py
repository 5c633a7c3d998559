"""Arrays of more than 2^32 elements. Each test needs about 9 GiB."""

import numpy as np
import pytest
from support import distinct, ready, run_ours, to_numpy

import mlx_strided as ms

pytestmark = pytest.mark.slow

ROWS, COLUMNS = 65_539, 65_543
PROBED_ROWS = [0, 1, 32_767, 32_768, 65_529, 65_530, ROWS - 1]


@pytest.fixture(scope="module")
def large():
    """uint8 elements `(row * 3 + column) % 256` up to the period of `distinct`, and both terms."""
    rows, columns = ready(distinct((ROWS, 1), "uint8") * 3, distinct((COLUMNS,), "uint8"))
    x = ms.add(rows, columns, order="C")
    assert x.size > 2**32
    assert run_ours(x)["rows"] == 1
    return x, to_numpy(rows), to_numpy(columns)


def test_rows(large):
    x, rows, columns = large
    for row in PROBED_ROWS:
        assert np.array_equal(x[row : row + 1], rows[row : row + 1] + columns)


def test_tiles(large):
    x, rows, columns = large
    got = ms.negative(ready(x.T), order="C")
    assert run_ours(got)["tiles"] == 1
    for column in [*PROBED_ROWS, COLUMNS - 1]:
        assert np.array_equal(got[column : column + 1], -(rows.T + columns[column]))


def test_reductions(large):
    x, rows, columns = large
    row_sums = np.array([(np.uint8(v) + columns).sum() for v in range(256)])[rows.ravel()]
    column_sums = np.array([(np.uint8(v) + rows).sum() for v in range(256)])[columns]
    assert np.array_equal(ms.sum(x, 1), row_sums)
    assert np.array_equal(ms.sum(x, 0), column_sums)
    assert ms.sum(x).item() == row_sums.sum() % 2**32
