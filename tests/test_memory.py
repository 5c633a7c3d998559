"""No temporaries, reuse of inputs, and release of parents."""

import mlx.core as mx
import numpy as np
import pytest
from support import (
    MIB,
    active_bytes,
    assert_equal,
    counted,
    distinct,
    extra_bytes,
    ready,
    to_numpy,
)

import mlx_strided as ms


@pytest.fixture(scope="module")
def cube():
    return ready(mx.ones((200, 200, 200)))


def test_maps_need_no_temporary(cube):
    a, b, cropped = ready(cube.transpose(2, 0, 1), cube.transpose(1, 2, 0), cube[:, 1:, ::2])
    for build in [
        lambda: ms.abs(a, order="C"),
        lambda: ms.add(a, b),
        lambda: ms.clip(a, b, 3),
        lambda: ms.divide(cropped, 2),
        lambda: ms.astype(a, mx.bfloat16, order="C"),
        lambda: ms.reshape(a, (-1,)),
        lambda: ms.concatenate([a, b], 1),
        lambda: ms.repeat(a, 2, 1),
        lambda: ms.pad(a, 1),
        lambda: ms.roll(a, 3, 1),
    ]:
        assert extra_bytes(build) < MIB


@pytest.mark.parametrize("name", "sum max mean var std argmax logsumexp softmax".split())
@pytest.mark.parametrize("axis", [0, 1, 2, None])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_reductions_do_not_copy_their_input(cube, name, axis, dtype):
    view = ready(cube.astype(dtype).transpose(2, 0, 1)[:, 1:])
    assert extra_bytes(lambda: getattr(ms, name)(view, axis)) < MIB


@pytest.mark.parametrize("transposed", [False, True])
def test_a_chain_reuses_one_buffer(transposed):
    x = ready(mx.ones((1024, 1024)))

    def chain():
        y = x.T if transposed else x
        for _ in range(60):
            y = ms.add(y, 1)
        return y

    with counted() as counts:
        assert extra_bytes(chain) < MIB
    assert counts["donations"] == 59
    assert np.all(to_numpy(chain()) == 61)
    assert np.all(to_numpy(x) == 1)


def test_a_buffer_is_not_reused_while_it_is_still_read():
    x = to_numpy(distinct((300, 300)))
    fresh = lambda: ms.add(distinct((300, 300)), 0)  # noqa: E731
    assert_equal(ms.negative(fresh().T, order="C"), -x.T)
    assert_equal(ms.negative(fresh()[::-1]), -x[::-1])
    assert_equal(ms.fuse(lambda y: y - y.T)(fresh()), x - x.T)
    assert_equal(ms.fuse(lambda y: y - y[:1])(fresh()), x - x[:1])
    assert_equal(ms.roll(fresh(), 1, 0), np.roll(x, 1, 0))
    assert_equal(ms.astype(fresh(), mx.int64), x)
    assert_equal(ms.negative(mx.as_strided(fresh(), (300, 300), (0, 1))), -x[[0] * 300])


@pytest.mark.parametrize("allow_col_major", [False, True])
def test_contiguous_frees_the_parent_of_a_small_slice(allow_col_major):
    before = active_bytes()
    small = ready(ms.contiguous(mx.ones((4096, 1024))[5:7], allow_col_major))
    assert active_bytes() - before < MIB
    assert small.shape == (2, 1024)
