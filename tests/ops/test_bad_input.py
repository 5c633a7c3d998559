"""Bad input raises a clear error, and the process goes on."""

import inspect
import re

import mlx.core as mx
import pytest
from support import PUBLIC_NAMES, assert_still_usable, distinct

import mlx_strided as ms

TAKE_ORDER = [
    name
    for name in PUBLIC_NAMES
    if hasattr(mx, name) and "order" in inspect.signature(getattr(ms, name)).parameters
]
OTHER_ARGUMENTS = {
    "astype": [mx.int8], "reshape": [(-1,)], "repeat": [2], "tile": [2], "pad": [1], "roll": [1],
    "put_along_axis": [mx.array([0]), mx.array([1])],
    "slice_update": [mx.array([[1]]), mx.array([0]), [0]],
}  # fmt: skip


@pytest.mark.parametrize("name", TAKE_ORDER)
def test_a_bad_order(name):
    op, x = getattr(ms, name), distinct((2, 2), "int32")
    required = [p for p in inspect.signature(op).parameters.values() if p.default is p.empty]
    first = [x] if required[0].name == "arrays" else x
    others = OTHER_ARGUMENTS.get(name, [x] * (len(required) - 1))
    for order in ["F", "c", None, ["C"]]:
        message = f'[{op.__name__}] order must be "K" or "C", got {order!r}.'
        with pytest.raises(ValueError, match=re.escape(message)):
            op(first, *others, order=order)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, x: xp.add(x, x.T),
        lambda xp, x: xp.add(x.astype(mx.int8), 300),
        lambda xp, x: xp.add(x, "text"),
        lambda xp, x: xp.bitwise_and(x, x),
        lambda xp, x: xp.clip(x, None, None),
        lambda xp, x: xp.abs(x, stream="gpu"),
        lambda xp, x: xp.reshape(x, (5, -1)),
        lambda xp, x: xp.concatenate([]),
        lambda xp, x: xp.stack([x, x.T]),
        lambda xp, x: xp.pad(x, -1),
        lambda xp, x: xp.pad(x, 1, "wrap"),
        lambda xp, x: xp.repeat(x, -1),
        lambda xp, x: xp.roll(x, 1, 2),
        lambda xp, x: xp.take(x, x),
        lambda xp, x: xp.take(x, mx.array([0]), 2),
        lambda xp, x: xp.take(x[:0], mx.array([0]), 0),
        lambda xp, x: xp.take_along_axis(x, mx.array([0]), 0),
        lambda xp, x: xp.slice_update(x, x, mx.array([0, 0]), [0]),
        lambda xp, x: xp.tril(x[0]),
        lambda xp, x: xp.sum(x, 2),
        lambda xp, x: xp.sum(x, (0, -2)),
        lambda xp, x: xp.mean(x.astype(mx.float16), 2),
        lambda xp, x: xp.mean([1, 2]),
        lambda xp, x: xp.var(x, (1, 1)),
        lambda xp, x: xp.softmax(x, -3),
        lambda xp, x: xp.max(x[:0], 0),
        lambda xp, x: xp.argmax(x[:0], 1),
        lambda xp, x: xp.logsumexp(x[:0]),
    ],
)
def test_errors_are_those_of_mlx(misuse):
    x = distinct((3, 4))
    with pytest.raises((ValueError, TypeError, IndexError, RuntimeError)) as stock:
        misuse(mx, x)
    with pytest.raises(stock.type) as ours:
        misuse(ms, x)
    assert str(ours.value).splitlines()[0] == str(stock.value).splitlines()[0]


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
@pytest.mark.parametrize("shape", [(3,), (2, 4), (1, 4)])
def test_an_initial_that_does_not_broadcast(name, shape):
    message = f"[{name}] initial must broadcast to the result's shape (4,), got {shape}."
    for x in (distinct((3, 4)), distinct((0, 4))):
        with pytest.raises(ValueError, match=re.escape(message)):
            getattr(ms, name)(x, 0, initial=distinct(shape))


@pytest.mark.parametrize("op", [ms.abs, ms.sum, ms.contiguous, lambda x: ms.pad(x, 1)])
@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [
        ((4, 4), (2**28, 1), 0),
        ((2**20,), (1,), 0),
        ((4,), (-(2**20),), 0),
        ((4,), (1,), 2**30),
        ((4, 4), (2**62, 1), 0),
    ],
)
def test_a_view_that_leaves_its_buffer(op, shape, strides, offset):
    result = op(mx.as_strided(distinct((16,)), shape, strides, offset))
    with pytest.raises((ValueError, IndexError, RuntimeError), match="must stay inside its buffer"):
        mx.eval(result)
    assert_still_usable()


def test_fuse_checks_its_arguments():
    with pytest.raises(ValueError, match=r"\[fuse\] order must be"):
        ms.fuse(order="F")
    with pytest.raises(TypeError, match=r"\[fuse\] fn must be callable, got str"):
        ms.fuse("C")


@pytest.mark.parametrize("count", [-1, 0, 1025])
def test_a_bad_thread_count(count):
    before = ms.get_num_threads()
    with pytest.raises(ValueError, match=f"from 1 to 1024, got {count}"):
        ms.set_num_threads(count)
    assert ms.get_num_threads() == before
