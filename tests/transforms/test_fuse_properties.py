"""Random chains of views, maps, concatenations and reductions under `fuse`."""

import mlx.core as mx
import numpy as np
from chains import Step, draw_step, examples, shapes
from hypothesis import given, note
from hypothesis import strategies as st
from support import assert_close, counted, is_row_major, random, ready, to_numpy

import mlx_strided as ms


def draw_chain(data, x):
    """A function of MLX arrays, and its value at `x` by NumPy."""
    steps, want = [], to_numpy(x)
    for _ in range(data.draw(st.integers(2, 8))):
        steps.append(draw_step(data.draw, want.shape))
        want = steps[-1](np, want)
    steps.append(Step("x * 2"))  # so that even a chain of views has something to lower
    note(f"steps: {[step.source for step in steps]}")

    def chain(x):
        for step in steps:
            x = step(mx, x)
        return x

    return chain, want * 2


@examples(200)
@given(st.data(), shapes, st.sampled_from("KC"))
def test_values(takes_all, data, shape, order):
    x = random(shape[::-1]).T
    chain, want = draw_chain(data, x)
    with counted() as counts:
        got = ms.fuse(chain, order=order)(x)
        mx.eval(got)
    assert counts["kernels"] >= 1 or not takes_all
    assert_close(got, want)
    assert order == "K" or is_row_major(got)


@examples(100)
@given(st.data(), shapes, st.booleans())
def test_gradients(takes_all, data, shape, fuse_outside):
    x = random(shape)
    chain, value = draw_chain(data, x)
    weights = random(value.shape, seed=1)

    def gradient(f):
        return mx.value_and_grad(lambda x: (f(x) * weights).sum())

    with counted() as counts:
        got = ms.fuse(gradient(chain))(x) if fuse_outside else gradient(ms.fuse(chain))(x)
        mx.eval(got)
    assert counts["kernels"] >= 1 or not takes_all
    with mx.stream(mx.cpu):
        assert_close(got[1], gradient(chain)(x)[1], 1e-4)


@examples(50)
@given(st.data(), shapes)
def test_vmap(takes_all, data, shape):
    batch = random((3, *shape))
    chain, _ = draw_chain(data, batch[0])
    got = mx.vmap(ms.fuse(chain))(batch)
    assert ms.explain(got).regions or not takes_all
    assert_close(got, mx.stack([chain(x) for x in batch]), 1e-4)


@examples(150)
@given(st.data(), shapes, st.sampled_from("KC"))
def test_graphs_that_share_values(takes_all, data, shape, order):
    """Each value is a step on an earlier one, plus another of the same size if there is one."""
    x = random(shape)
    recipe, wants = [], [to_numpy(x)]

    def extend(xp, values, step, source, other):
        value = step(xp, values[source])
        values.append(
            value if other is None else 0.5 * (value + values[other].reshape(value.shape))
        )

    for _ in range(data.draw(st.integers(3, 9))):
        source = data.draw(st.integers(max(0, len(wants) - 3), len(wants) - 1))
        step = draw_step(data.draw, wants[source].shape)
        size = step(np, wants[source]).size
        other = data.draw(
            st.sampled_from([*(i for i, v in enumerate(wants) if v.size == size), None])
        )
        recipe.append((step, source, other))
        extend(np, wants, *recipe[-1])
    kept = [len(recipe), *data.draw(st.lists(st.integers(0, len(recipe)), max_size=2))]
    note(f"recipe: {recipe}")

    def graph(x):
        values = [x]
        for entry in recipe:
            extend(mx, values, *entry)
        return [values[kept[0]] * 2, *(values[i] for i in kept[1:])]

    got = ms.fuse(graph, order=order)(x)
    assert ms.explain(got).regions or not takes_all
    assert_close(got, [wants[kept[0]] * 2, *(wants[i] for i in kept[1:])])
    assert order == "K" or all(map(is_row_major, got))

    def gradient(f):
        return mx.grad(lambda x: sum((y * random(y.shape, seed=1)).sum() for y in f(x)))(x)

    got = gradient(ms.fuse(graph, order=order))
    with mx.stream(mx.cpu):
        assert_close(got, gradient(graph), 1e-4)


UPDATES = ["x[::-1]", "x[:]", "x[..., ::-1]", "x[:1]", "x[..., 1:]", "x[..., ::2]"]


@examples(150)
@given(st.data(), shapes, st.sampled_from([(0, 0), (0, None), (None, 0), (-1, None)]))
def test_vmap_keeps_its_axis(takes_all, data, shape, axes):
    """An update may cover all that is batched, or a slice may leave it out."""
    target = data.draw(st.sampled_from(UPDATES))
    source = data.draw(st.sampled_from(["1", target.replace("x", "y")]))
    last = data.draw(st.sampled_from(["x * 2", "xp.concatenate([x[:0], y]) * 2", "x.sum(0) + 1"]))

    def f(x, y):
        names = {"x": x * 2, "y": y + 1}
        exec(f"{target} = {source}", {}, names)
        return eval(last, {"xp": mx}, names)

    batches = [random((3, *shape), seed=seed) for seed in range(2)]
    given = [
        b[0] if axis is None else mx.moveaxis(b, 0, axis)
        for b, axis in zip(batches, axes, strict=True)
    ]
    want = [
        f(*(b[0 if axis is None else i] for b, axis in zip(batches, axes, strict=True)))
        for i in range(3)
    ]
    assert_close(mx.vmap(ms.fuse(f), axes)(*given), mx.stack(want))


@examples(150)
@given(st.data(), shapes)
def test_steps_on_a_broadcast(any_size, data, shape):
    """The result may stay a broadcast, through pieces, reductions and reshapes."""
    x = random(shape)
    axis = data.draw(st.integers(0, len(shape)))
    spread = (*shape[:axis], 4, *shape[axis:])
    view = ready(mx.broadcast_to(mx.expand_dims(x, axis), spread))
    chain, want = draw_chain(data, view)
    assert_close(ms.fuse(chain)(view), want)
    assert_close(
        ms.fuse(lambda x: chain(mx.broadcast_to(mx.expand_dims(x, axis), spread)))(x), want
    )
