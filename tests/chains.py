"""Random steps for property-based tests. A step is `step(xp, x)`, where `xp` is MLX or NumPy."""

import math
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from support import ON_GPU

MAX_ELEMENTS = 20_000

extents = st.sampled_from([2, 3, 1, 4, 6, 8, 17, 33])
shapes = st.lists(extents, min_size=1, max_size=4).filter(lambda s: math.prod(s) < 5000).map(tuple)


def examples(count):
    """On a GPU each new program costs a compile of about 0.1 s, so fewer are drawn."""
    return settings(max_examples=count // 6 if ON_GPU else count)


class Step(NamedTuple):
    """An expression over `xp` and `x`. As text, a failing chain prints as code that can be run."""

    source: str

    def __call__(self, xp, x):
        return eval(
            self.source, {"xp": xp, "x": x, "added": added, "windows": windows, "noise": noise}
        )


def _step(draw, source):
    return Step(draw(st.just(source)))


def _axis(draw, shape):
    return draw(st.integers(0, len(shape) - 1))


def _along(axis, index):
    return f"x[{':, ' * axis}{index}]"


def _transpose(draw, shape):
    return f"xp.transpose(x, {draw(st.permutations(range(len(shape))))})"


def _slice(draw, shape):
    axis = _axis(draw, shape)
    first = draw(st.integers(0, shape[axis] // 2))
    stop = draw(st.integers(first + 1, shape[axis]))
    step = draw(st.sampled_from([1, 2, 3, -1, -2]))
    return _along(axis, f"{first}:{stop}:{step}" if step > 0 else f"{stop - 1}::{step}")


def _broadcast(draw, shape):
    axis = draw(st.integers(0, len(shape)))
    return f"xp.broadcast_to(xp.expand_dims(x, {axis}), {(*shape[:axis], 3, *shape[axis:])})"


def _reshape(draw, shape):
    left, extents = math.prod(shape), []
    for _ in range(draw(st.integers(0, 3))):
        extents.append(draw(st.sampled_from([n for n in range(1, 100) if left % n == 0])))
        left //= extents[-1]
    return f"x.reshape({[*extents, left]})"


def _split_piece(draw, shape):
    axis = _axis(draw, shape)
    if shape[axis] < 2:
        return "x"
    cut = draw(st.integers(1, shape[axis] - 1))
    return f"xp.split(x, [{cut}], {axis})[{draw(st.integers(0, 1))}]"


def _map(draw, shape):
    mirror = _along(_axis(draw, shape), "::-1")
    return draw(st.sampled_from([
        "xp.tanh(x)", "x * 0.5 + 1", "xp.sin(x) * x", "-x", f"x - 0.25 * {mirror}",
        f"xp.tanh(x) * xp.cos({mirror})", "xp.maximum(x, 0.3)", "x / (1 + xp.square(x))",
    ]))  # fmt: skip


def _pieces(draw, shape):
    axis = _axis(draw, shape)
    widths = [
        (draw(st.integers(0, 2)), draw(st.integers(0, 2))) if i == axis else (0, 0)
        for i in range(len(shape))
    ]
    return draw(st.sampled_from([
        f"xp.concatenate([x, -{_along(axis, ':1')}], {axis})",
        f"xp.concatenate([xp.sin({_along(axis, '::2')}), x, x * 0.5], {axis})",
        f"xp.stack([x, x + 1], {draw(st.integers(0, len(shape)))})",
        f"xp.pad(x, {widths})",
        f"xp.pad(x, {widths}, 'edge')",
        f"xp.roll(x, {draw(st.integers(-3, 3))}, {axis})",
        f"xp.repeat(x, 2, {axis})",
    ]))  # fmt: skip


def _indexed(draw, shape):
    axis = _axis(draw, shape)
    n, unit = shape[axis], [1] * len(shape)
    at = draw(st.lists(st.integers(-n, n - 1), min_size=1, max_size=2 * n))
    each = draw(st.lists(st.integers(-n, n - 1), min_size=n, max_size=n))
    along = [*unit[:axis], -1, *unit[axis + 1 :]]
    width = draw(st.integers(1, n))
    hop = draw(st.integers(1, width + 1))
    return draw(st.sampled_from([
        f"xp.take(x, xp.array({at}), {axis})",
        f"xp.take(x, (xp.array({at}) * 3 + 1) % {n}, {axis})",
        f"xp.take_along_axis(x, xp.array({at}).reshape({along}), {axis})",
        f"x * (xp.arange({n}).reshape({along}) >= {width - 1})",
        f"xp.expand_dims({_along(axis, at[0])}, 0)",
        f"added(xp, x, {axis}, xp.array({each}), 0.25 * x)",
        f"added(xp, xp.zeros_like(x), {axis}, xp.array({each}), 0.5 * xp.tanh(x))",
        f"added(xp, x, {axis}, slice({n - width}, None), 0.5 * {_along(axis, f':{width}')})",
        f"windows(xp, x, {axis}, {width}, {hop}).mean(-1)",
    ]))  # fmt: skip


def _scanned(draw, shape):
    axis = _axis(draw, shape)
    return draw(st.sampled_from([
        f"xp.cumsum(x, {axis}) / {shape[axis]}",
        f"x - xp.cumsum(xp.tanh({_along(axis, '::-1')}), {axis}) / {shape[axis]}",
        f"xp.cumprod(1 + xp.sin(x) / {shape[axis]}, {axis})",
        f"xp.cumsum(x).reshape({shape}) / {math.prod(shape)}",
    ]))  # fmt: skip


def _complex_or_noisy(draw, shape):
    return draw(st.sampled_from([
        "xp.abs(x + 1j)", "xp.imag(xp.exp(1j * x) / (2 + 1j * x))",
        "xp.real(xp.conj(x * 1j + 1) * 0.5j)",
        f"x * noise(xp, {shape}, {draw(st.integers(0, 3))})",
    ]))  # fmt: skip


def noise(xp, shape, seed):
    values = mx.random.uniform(shape=shape, key=mx.random.key(seed))
    return np.array(values) if xp is np else values


def added(xp, x, axis, index, updates):
    index = (slice(None),) * axis + (index,)
    if xp is not np:
        return x.at[index].add(updates)
    x = x.copy()
    np.add.at(x, index, updates)
    return x


def windows(xp, x, axis, width, hop):
    shape = [*x.shape, width]
    shape[axis] = (x.shape[axis] - width) // hop + 1
    strides = [math.prod(x.shape[i + 1 :]) for i in [*range(x.ndim), axis]]
    strides[axis] *= hop
    if xp is not np:
        return xp.as_strided(x, shape, strides)
    return np.lib.stride_tricks.as_strided(x.copy(), shape, np.multiply(strides, x.itemsize))


def _reduce(draw, shape):
    axes = tuple(draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    name = draw(st.sampled_from(["mean", "max", "min", "sum"]))
    factor = 1 / math.prod(shape[axis] for axis in axes) if name == "sum" else 1
    keepdims = len(axes) == len(shape) or draw(st.booleans())
    reduced = f"xp.{name}(x, {axes}, keepdims={keepdims}) * {factor}"
    return f"x - 0.5 * {reduced}" if keepdims and draw(st.booleans()) else reduced


def _draw(draw, shape, keeping_size, growing):
    has_room = math.prod(shape) * 3 < MAX_ELEMENTS and len(shape) < 6
    return _step(draw, draw(st.sampled_from(keeping_size + growing * has_room))(draw, shape))


def draw_view(draw, shape):
    return _draw(draw, shape, [_transpose, _slice, _reshape, _split_piece], [_broadcast])


def draw_step(draw, shape):
    """A view, a map, pieces, an index, a reduction or a scan, of values that stay near 1."""
    steps = [
        _map,
        _transpose,
        _slice,
        _reshape,
        _reduce,
        _split_piece,
        _map,
        _scanned,
        _complex_or_noisy,
    ]
    return _draw(draw, shape, steps, [_pieces, _broadcast, _indexed, _pieces, _indexed])
