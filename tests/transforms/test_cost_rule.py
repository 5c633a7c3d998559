"""Which regions `fuse` takes under the rule that users have."""

import mlx.core as mx
import numpy as np
import pytest
from mlx import nn
from scipy import special
from support import (
    MIB,
    ON_GPU,
    assert_close,
    assert_values,
    distinct,
    random,
    ready,
    replaced,
    run_ours,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms

STOCK_RUNS_ON_CPU = mx.default_device() == mx.cpu


def test_a_result_whose_size_wraps_is_refused():
    huge = mx.broadcast_to(mx.array(1.0), (2**30,) * 3)
    for function in (ms.softmax, ms.fuse(lambda x: x + 1)):
        with pytest.raises(ValueError, match=r"under 2\^63 bytes"):
            function(huge)


def test_tiny_regions_are_left_to_mlx_unless_it_would_go_wrong():
    x = to_mlx([-(2**31), 4], "int32")
    assert not replaced(ms.fuse(lambda x: x + 1)(x))
    assert replaced(ms.add(x, 1))
    assert replaced(ms.fuse(mx.sum)(x))
    assert ms.fuse(lambda x: x // -1)(x).tolist() == [-(2**31), -4]


@pytest.mark.parametrize(
    ("function", "taken"),
    [
        (lambda x: mx.tanh(nn.silu(x * 2 + 1) * x), True),
        (lambda x: x * 2 + 1, not ON_GPU),
        (lambda x: mx.concatenate([x, -x]), not ON_GPU),
        (lambda x: mx.softmax(x, -1), not ON_GPU),
        (lambda x: (x * x).sum(-1), not ON_GPU),
        (lambda x: (x * x).sum(), True),
        (lambda x: x.sum(-1), True),
        (nn.silu, STOCK_RUNS_ON_CPU),
        (nn.relu, False),
        (lambda x: x.T.reshape(-1) + 1, False),
        (lambda x: mx.concatenate([x, x[:1]]), False),
        (lambda x: mx.pad(x, 1) + 1, not ON_GPU),
        (lambda x: mx.add(*mx.split((x @ x.T).reshape(-1), 2)), False),
    ],
)
def test_a_tiny_region_is_taken_if_that_saves_launches(function, taken):
    x = random((4, 5))
    got, want = ms.fuse(function)(x), function(x)
    names = [[node.name for node in ms.explain(each).nodes] for each in (got, want)]
    assert names[0] == (["Strided"] if taken else names[1])
    assert_close(got, want)


def test_a_large_lone_op_is_taken():
    assert replaced(ms.fuse(lambda x: x + 1)(ready(mx.ones((MIB,))))) == ["Broadcast", "Add"]


def test_a_tiny_compiled_integer_division_is_taken():
    f = ms.fuse(mx.compile(lambda x, y: x % y + 1))
    got = f(to_mlx([-(2**31), 7], "int32"), to_mlx([-1, 4], "int32"))
    assert run_ours(got)["kernels"] == 1
    assert got.tolist() == [1, 4]


def test_other_work_in_a_graph_changes_nothing_about_tiny_regions():
    """A graph that seems to hold nothing worth taking gets only the prescan."""
    steps = [mx.add, mx.multiply, mx.maximum, lambda a, _: -a, lambda a, _: a.T, mx.matmul]

    def build(x, seed):
        rng, values = np.random.default_rng(seed), [x]
        for _ in range(rng.integers(2, 9)):
            a, b = (values[-rng.integers(1, min(3, len(values)) + 1)] for _ in range(2))
            values.append(steps[rng.integers(len(steps))](a, b))
        return values[-1], values[rng.integers(len(values))]

    x, taken = random((3, 3)), 0
    for seed in range(300):
        alone = ms.fuse(build)(x, seed)
        beside, _ = ms.fuse(lambda x, seed: (build(x, seed), x.sum()))(x, seed)
        assert sorted(replaced(alone)) == sorted(replaced(beside))
        taken += bool(replaced(alone))
    assert 0 < taken < 300


def test_lazy_state_with_nothing_to_fuse_is_not_entered_again():
    state = [distinct((4,))]

    @ms.fuse
    def step():
        state[0] = state[0] + 1
        return state[0]

    for _ in range(20):
        step()
    assert not replaced(state)
    assert state[0].tolist() == [20, 21, 22, 23]


@pytest.mark.parametrize("compile", [lambda f: f, mx.compile], ids=["plain", "compiled"])
@pytest.mark.parametrize(
    ("function", "reference", "value"),
    [
        (mx.exp, np.exp, 88.5),
        (mx.erf, special.erf, 1e-10),
        (mx.sigmoid, special.expit, -80.3),
        (mx.sin, np.sin, 999_999),
        (mx.cos, np.cos, 9_999),
    ],
)
def test_a_tiny_function_is_accurate(function, reference, value, compile):
    x = to_mlx([value], "float32")
    assert_values(ms.fuse(compile(lambda x: -function(x)))(x), -reference(to_numpy(x)))


@pytest.mark.parametrize("evaluated", [False, True])
@pytest.mark.parametrize(
    ("function", "want"),
    [
        (mx.logical_not, [True, False, False, False]),
        (lambda x: x.astype(mx.int32), [0, 1, 1, 1]),
        (lambda x: x[::-1] == mx.array(True), [True, True, True, False]),
        (lambda x: mx.where(x, 5, 7), [7, 5, 5, 5]),
    ],
)
def test_a_tiny_bool_of_any_byte_is_true(function, want, evaluated):
    odd = to_mlx([0, 1, 2, 254], "uint8").view(mx.bool_)
    assert ms.fuse(function)(ready(odd) if evaluated else odd).tolist() == want


@pytest.mark.parametrize("evaluated", [False, True])
@pytest.mark.parametrize("function", [lambda x: x + 1, lambda x: -x.T, nn.relu])
def test_a_tiny_view_that_leaves_its_buffer_raises(function, evaluated):
    view = mx.as_strided(distinct((4,)), (2, 2), (2**28, 1))[None]
    with pytest.raises(RuntimeError, match="must stay inside its buffer"):
        mx.eval(ms.fuse(function)(ready(view) if evaluated else view))


@pytest.mark.parametrize(
    "name", "bitwise_and bitwise_or bitwise_xor left_shift right_shift".split()
)
@pytest.mark.parametrize("columns", [3, 3000])
def test_vmap_of_a_bitwise_op_is_right_at_every_size(name, columns):
    op, rows, row = (
        getattr(mx, name),
        distinct((2, columns), "int32") % 9,
        distinct((columns,), "int32") % 5,
    )
    mx.eval(rows, row)
    assert mx.array_equal(mx.vmap(ms.fuse(op), (0, None))(rows, row), op(rows, row))
    assert mx.array_equal(mx.vmap(ms.fuse(op), (None, 0))(row, rows), op(row, rows))
    assert mx.array_equal(ms.fuse(mx.vmap(op, (0, None)))(rows, row), op(rows, row))
    if mx.vmap(op, (None, 0))(row, rows).shape != rows.shape:  # MLX has lost the batch by then
        with pytest.raises(ValueError, match=r"Put ms\.fuse inside mx\.vmap"):
            ms.fuse(mx.vmap(op, (None, 0)))(row, rows)
