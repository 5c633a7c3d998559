"""A node with a name that we know, but other operands or results, stays with MLX.

No supported release makes one, so each is made by editing the file of an exported function.
"""

import struct

import mlx.core as mx
import pytest
from support import any_size, counted, random, to_mlx

import mlx_strided as ms

pytestmark = any_size

# MLX's number for each dtype, and its size. The last is one that no release has.
DTYPES = {"bool_": (0, 1), "int32": (7, 4), "float16": (9, 2), "float32": (10, 4), "new": (14, 4)}


def name(text):
    return struct.pack("<Q", len(text)) + text.encode()


def array(shape, dtype):
    return struct.pack(f"<Q{len(shape)}iiB", len(shape), *shape, *DTYPES[dtype])


@pytest.fixture
def imported(tmp_path):
    """Exports `function`, puts `new` in place of the last `old`, and imports it."""

    def edit(function, operands, old, new):
        path = tmp_path / "function.mlxfn"
        mx.export_function(str(path), function, *operands)
        before, found, after = path.read_bytes().rpartition(old)
        assert found
        path.write_bytes(before + new + after)
        return mx.import_function(str(path))

    return edit


def is_lowered(function, operands):
    with counted() as counts:
        ms.fuse(function)(*operands)
    return counts["regions"] > 0


def test_an_integer_divide_is_not_the_identity(imported):
    """This is the node that MLX 0.32.3 makes of `a // b`."""
    operands = [to_mlx([7, 9, 100], "int32"), to_mlx([2, 3, 7], "int32")]
    divide = imported(mx.floor_divide, operands, name("FloorDivide"), name("Divide"))
    assert ms.fuse(lambda a, b: divide(a, b)[0] + 1)(*operands).tolist() == [4, 4, 15]


def renamed(function, dtypes, old, new):
    return pytest.param(function, dtypes, name(old), name(new), id=f"{new} for {old}")


def retyped(label, function, dtypes, old, new):
    return pytest.param(function, dtypes, array(*old), array(*new), id=label)


def row_sums(a):
    return a.sum(1, keepdims=True)


FULL, COLUMN = (2, 3), (2, 1)
ONE, TWO = ["float32"], ["float32"] * 2


@pytest.mark.parametrize(
    ("function", "dtypes", "old", "new"),
    [
        renamed(mx.negative, ["int32"], "Negative", "Exp"),
        renamed(mx.negative, ONE, "Negative", "LogicalNot"),
        renamed(mx.add, ["int32"] * 2, "Add", "LogicalAnd"),
        renamed(mx.logical_not, ["bool_"], "LogicalNot", "Negative"),
        renamed(mx.add, TWO, "Add", "Abs"),
        renamed(mx.abs, ONE, "Abs", "Subtract"),
        renamed(mx.add, TWO, "Add", "Full"),
        renamed(mx.add, TWO, "Add", "Less"),
        renamed(mx.less, TWO, "Less", "Add"),
        retyped("a wider map", mx.exp, ["float16"], (FULL, "float16"), (FULL, "float32")),
        retyped("a wider sum", row_sums, ["float16"], (COLUMN, "float16"), (COLUMN, "float32")),
        retyped("a dropped axis", row_sums, ONE, (COLUMN, "float32"), ((2,), "float32")),
        retyped("a new dtype", lambda a: a.astype(mx.int32), ONE, (FULL, "int32"), (FULL, "new")),
    ],
)
def test_another_signature_stays_with_mlx(imported, function, dtypes, old, new):
    operands = [random(FULL, dtype, seed) for seed, dtype in enumerate(dtypes)]
    assert is_lowered(imported(function, operands, old, old), operands)
    assert not is_lowered(imported(function, operands, old, new), operands)


def test_operands_of_two_dtypes_stay_with_mlx(imported):
    a, b = random(FULL), random(FULL, seed=1)
    less = imported(mx.less, [a, b], array(FULL, "float32"), array(FULL, "float16"))
    assert not is_lowered(less, [a, random(FULL, "float16")])
