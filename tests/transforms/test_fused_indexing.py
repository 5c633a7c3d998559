"""Ranges, gathers, scatters, windows and stencils inside a region."""

import mlx.core as mx
import numpy as np
import pytest
from mlx import nn
from support import (
    ON_GPU,
    any_size,
    assert_close,
    assert_equal,
    distinct,
    extra_bytes,
    random,
    ready,
    replaced,
    run_ours,
    stock_work,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms

pytestmark = any_size
WRAPS = pytest.mark.parametrize("wrap", [ms.fuse, ms.compile], ids=["fuse", "compile"])


def indices(shape, end, seed=0):
    return to_mlx(np.random.default_rng(seed).integers(0, end, shape), "int32")


def check(wrap, f, *args, kernels=None, tolerance=1e-5):
    __tracebackhide__ = True
    got = wrap(f)(*args)
    got = got if isinstance(got, tuple) else (got,)
    report = ms.explain(got)
    counts = run_ours(*got)
    assert kernels in (None, counts["kernels"]), report
    with mx.stream(mx.cpu):
        want = f(*args)
    assert_close(got, want if isinstance(want, tuple) else (want,), tolerance)
    return report


def walls(x):
    x = x * 2
    x[0], x[-1], x[:, 0], x[:, -1] = 0, 0, 1, 1
    return x


def assigned(x, at):
    x = x + 1
    x[at] = -x[at]
    return x


def cross_entropy(x, at):
    """Spelt out, since the graph of nn.losses differs between MLX's releases."""
    x = x - mx.stop_gradient(x.max(-1, keepdims=True))
    return (mx.logsumexp(x, -1) - mx.take_along_axis(x, at[:, None], -1).squeeze(-1)).sum()


# Each is of a 12 by 40 array, and 12 indices under 12.
ONE_KERNEL = {
    "causal mask": lambda x, at: mx.where(mx.arange(12)[:, None] >= mx.arange(40), x, 0),
    "stepped range": lambda x, at: x * mx.arange(100, -20, -3),
    "float range": lambda x, at: x + mx.arange(-5.0, 35.0),
    "eye": lambda x, at: x + mx.eye(12, 40, 3),
    "low eye": lambda x, at: x * mx.eye(12, 40, -2),
    "one-hot": lambda x, at: x - (at[:, None] == mx.arange(40)),
    "rows": lambda x, at: mx.tanh(x[at]) * x,
    "columns": lambda x, at: x[:, at] + 1,
    "two indices": lambda x, at: x[at, at * 3] * 2,
    "computed index": lambda x, at: x[11 - at] - x,
    "index of an index": lambda x, at: x[at[at]] * 2,
    "computed source": lambda x, at: (x * 2 + x[::-1])[at],
    "source in pieces": lambda x, at: mx.concatenate([x[6:], -x[:6]])[at],
    "sum of rows": lambda x, at: (x[at] * x).sum(-1),
    "sum down rows": lambda x, at: x[at].sum(0),
    "softmax of rows": lambda x, at: mx.softmax(x[at], -1),
    "loss": lambda x, at: (
        mx.logsumexp(x, -1, keepdims=True) - mx.take_along_axis(x, at[:, None], -1)
    ),
    "constant index": lambda x, at: x[3] * x[-1],
    "dynamic slice": lambda x, at: mx.slice(x, at[:2] >> 1, [0, 1], (4, 16)) + 1,
    "frames": lambda x, at: mx.as_strided(x, (12, 4, 16), (40, 8, 1)) * x[0, :16],
    "frames of a map": lambda x, at: mx.as_strided(x * x, (5, 9, 3), (80, 4, 40), 2).max(-1),
    "padded sum": lambda x, at: mx.pad(x, 2, constant_values=1).sum(-1),
    "loss gradient": mx.grad(cross_entropy),
    "picked gradient": lambda x, at: mx.grad(lambda x: x[mx.arange(12), at].sum())(x) + x,
}


@WRAPS
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(wrap, name):
    shares = wrap is ms.fuse and name == "loss gradient"  # its softmax has two readers
    x, at = random((12, 40)), indices((12,), 12)
    check(wrap, ONE_KERNEL[name], x, at, kernels=None if shares else 1)


OTHERS = {
    "gradient of nn's loss": mx.grad(lambda x, at: nn.losses.cross_entropy(x, at, reduction="sum")),
    "index from a reduction": lambda x, at: mx.take_along_axis(x * 2, x.argmax(-1, True), -1),
    "reduction as a source": lambda x, at: x.sum(-1)[at],
    "flat source": lambda x, at: x.T.reshape(-1)[at * 30],
    "scatter": lambda x, at: mx.maximum(mx.zeros_like(x).at[at].add(x * x), 1),
    "scatter of sums": lambda x, at: x[:, 0].at[at].add(x.sum(-1)),
    "scatter into one": lambda x, at: x[:1].at[at * 0].add(x),
    "two indices": lambda x, at: x.at[at, at].maximum(x[:, 5] + 1),
    "columns": lambda x, at: x.at[:, at].add(x[:, :12]),
    "assignment": assigned,
    "slice": lambda x, at: x.at[2:9:3, 1:].add(x[:3, :-1]),
    "slice of a map": lambda x, at: (x * 2).at[2:9, 1:].multiply(x[:7, :-1]) + 1,
    "rows": lambda x, at: x.at[3:5].add(x[7:9]),
    "slices in turn": lambda x, at: x.at[1:].add(x[:-1]).at[:, 3:].minimum(0).at[4:6].add(1),
    "walls": lambda x, at: walls(x),
    "rolls": lambda x, at: mx.roll(x, (1, -7), (0, 1)) - mx.roll(x, 3),
    "reflected": lambda x, at: mx.pad(x, 2, "reflect")[1:-1, 3:] * 2,
    "take gradient": lambda x, at: mx.grad(lambda x: (x[at] * x).sum())(x),
}


@WRAPS
@pytest.mark.parametrize("name", OTHERS)
def test_only_our_kernels(wrap, name):
    check(wrap, OTHERS[name], ready(random((40, 12)).T), indices((12,), 12))


@pytest.mark.parametrize("name", [*ONE_KERNEL, *(f"other {name}" for name in OTHERS)])
def test_gradients_and_batches(name):
    f = OTHERS[name[6:]] if name.startswith("other ") else ONE_KERNEL[name]
    xs, at = random((2, 12, 40)), indices((12,), 12)
    ours, stock = (lambda x, g=g: g(x, at) for g in (ms.fuse(f), f))
    assert_close(mx.vmap(ours)(xs), mx.stack([stock(x) for x in xs]))
    try:
        want = mx.grad(lambda x: mx.sin(stock(x)).sum())(xs[0])
    except (ValueError, RuntimeError):
        pytest.skip("MLX has no gradient for it")
    assert_close(mx.grad(lambda x: mx.sin(ours(x)).sum())(xs[0]), want, 1e-4)


@pytest.mark.parametrize(
    ("start", "stop", "step", "dtype"),
    [
        (0, 1000, 0.1, "float32"),
        (0, 5000, 1, "bfloat16"),
        (-0.0, 9, 1, "float32"),
        (2**24 - 3, 2**24 + 9, 1, "float32"),
        (2**40, 2**40 + 9, 1, "int64"),
        (100, 200, 1, "int8"),
        (0.5, 9, 1.5, "int32"),
    ],
)
def test_a_range_that_is_not_exact_keeps_mlxs_values(start, stop, step, dtype):
    def f():
        return 1 / mx.arange(start, stop, step, getattr(mx, dtype)).astype(mx.float32)

    got = ms.fuse(f)()
    assert stock_work(got) == ["Arange"]
    assert_equal(got, to_numpy(f()))


def test_a_mask_takes_no_memory():
    x = random((512, 512))
    masked = ms.fuse(lambda x: (mx.tril(x) + mx.eye(512)).sum(-1))
    assert extra_bytes(lambda: masked(x)) < x.nbytes / 64


def test_a_constant_index_is_a_view_unless_it_is_returned():
    qkv = random((3, 256, 256))
    product = ms.fuse(lambda x: x[0] @ x[2])(qkv)
    assert not ms.explain(product).kernels
    assert_close(product, qkv[0] @ qkv[2], 1e-3)
    row = ms.fuse(lambda x: x[-2])(qkv)
    assert run_ours(row)["kernels"] == 1
    assert_equal(row, to_numpy(qkv)[1])


@WRAPS
def test_messages_are_gathered_weighed_and_added_in_one_loop(wrap):
    def layer(x, source, target):
        weight = mx.sigmoid((x[source] * x[target]).sum(-1, keepdims=True))
        return mx.zeros_like(x).at[target].add(weight * x[source])

    x, source, target = random((300, 32)) * 0.2, indices((9000,), 300), indices((9000,), 300, 1)
    check(wrap, layer, ready(x), source, target, kernels=2)  # the first writes the zeros


@WRAPS
def test_a_bilinear_warp_stores_no_corner(wrap):
    def warp(image, flow):
        y = mx.clip(mx.arange(24)[:, None] + flow[..., 0], 0, 22.99)
        x = mx.clip(mx.arange(24) + flow[..., 1], 0, 22.99)
        b, i, j = mx.arange(2)[:, None, None], y.astype(mx.int32), x.astype(mx.int32)
        dy, dx = (y - i)[..., None], (x - j)[..., None]
        upper = image[b, i, j] * (1 - dx) + image[b, i, j + 1] * dx
        return upper * (1 - dy) + (image[b, i + 1, j] * (1 - dx) + image[b, i + 1, j + 1] * dx) * dy

    report = check(wrap, warp, random((2, 24, 24, 16)), random((2, 24, 24, 2)))
    assert [r.replaces.count("Gather") for r in report.regions if "Gather" in r.replaces] == [4]


def test_a_stencil_and_its_energy_are_one_kernel():
    def step(u, v):
        v = v + 0.1 * (sum(mx.roll(u, by, axis) for axis in range(3) for by in (-1, 1)) - 6 * u)
        return u + 0.1 * v, v, (v * v).mean()

    check(ms.compile, step, random((9, 10, 33)), random((9, 10, 33), seed=1), kernels=1)


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32"])
@pytest.mark.parametrize(
    "f",
    [lambda x: mx.pad(x, [(1, 1), (2, 1), (0, 0)]), lambda x: mx.roll(x, (1, 2, -3), (0, 1, 2))],
    ids=["pad", "roll"],
)
def test_small_edges_take_one_kernel_and_keep_the_bits(f, dtype):
    bits = random((5, 7, 16 * getattr(mx, dtype).size), "uint8")
    x = ready(bits.view(getattr(mx, dtype)))
    got = ms.fuse(f)(x)
    assert run_ours(got)["kernels"] == 1
    assert_equal(got.view(mx.uint8), np.array(f(x).view(mx.uint8)))


def test_a_large_transposed_array_is_padded_in_tiles():
    x = ready(random((2048, 2048)).T)
    got = ms.fuse(lambda x: mx.pad(x, [(1, 1), (0, 0)]), order="C")(x)
    assert "tiles" in [kernel.kind for kernel in ms.explain(got).kernels]


POOLS = {
    "3x3 by 2, padded": nn.MaxPool2d(3, 2, 1),
    "3x3 by 1": nn.MaxPool2d(3, 1),
    "2x3 by 3x2": nn.MaxPool2d((2, 3), (3, 2)),
    "mean": nn.AvgPool2d(3, 2, 1),
}


@WRAPS
@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("side", [12, 13])
def test_pooling_and_its_gradient(wrap, name, side):
    pool, x = POOLS[name], ready(mx.round(random((2, side, side, 8))))  # with many ties
    check(wrap, lambda x: pool(x), x, kernels=1)
    report = check(wrap, mx.grad(lambda x: mx.square(pool(x)).sum()), x)
    assert not any("scatter" in step for kernel in report.kernels for step in kernel.steps)


@WRAPS
@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [
        ((3, 9, 40), (200, 16, 1), 0),
        ((3, 9, 7), (200, 20, 3), 5),
        ((50, 4), (1, 1), 7),
        ((7, 5, 3), (50, 33, 9), 100),
        ((30, 40), (1, 1), 0),
        ((4, 5), (-7, 0), 30),
    ],
)
def test_the_gradient_of_any_windows(wrap, shape, strides, offset):
    def gradient(x, weights):
        return mx.grad(lambda x: (mx.as_strided(x, shape, strides, offset) * weights).sum())(x)

    report = check(wrap, gradient, random((3, 200)), random(shape))
    scatters = any("scatter" in step for kernel in report.kernels for step in kernel.steps)
    assert scatters == (shape in [(30, 40), (4, 5)])


def test_a_caches_write_is_one_kernel_in_place_at_any_start():
    @ms.fuse
    def write(cache, k, start):
        cache[:, :, start : start + 1] = (k * 2).reshape(1, 1, 4, 16).transpose(0, 2, 1, 3)
        return cache

    mx.clear_cache()  # a buffer from it may be too large to donate
    cache, want, new = random((1, 4, 64, 16)), to_numpy(random((1, 4, 64, 16))), []
    for start in range(5):
        k = random((64,), seed=start)
        cache = write(cache, k, start)
        assert "Multiply" in replaced(cache)
        counts = run_ours(cache)
        assert (counts["kernels"], counts["donations"]) == (1, 1)
        new.append(counts["cached_programs"] + counts["compiled"])
        want[0, :, start] = 2 * to_numpy(k).reshape(4, 16)
    assert new[1:] == [0] * 4
    assert_equal(cache, want)


@pytest.mark.parametrize(
    "update",
    [
        lambda x: x.at[1:].add(x[:-1]),
        lambda x: x.at[mx.arange(299, -1, -1)].add(x),
        lambda x: mx.slice_update(x, x[:200] * 2, mx.array([1]), [0]),
    ],
    ids=["slice", "scatter", "dynamic"],
)
def test_an_update_may_read_its_own_base(update):
    got = ms.compile(update)(distinct((300, 70)))
    assert run_ours(got)["donations"] == 0
    assert_equal(got, to_numpy(update(distinct((300, 70)))))


def test_rows_move_in_vectors():
    if not ON_GPU:
        pytest.skip("needs a GPU")
    got = ms.take(random((100, 64)), indices((500,), 100), 0)
    assert "runs of 4" in ms.explain(got).kernels[0].detail


def test_a_table_that_many_examples_share_is_gathered_once():
    x, table, at = random((2048, 49, 49)), random((169,)), indices((49, 49), 169)
    report = check(ms.compile, lambda x, table, at: x + table[at], x, table, at, kernels=2)
    assert "Gather" not in report.regions[-1].replaces


@WRAPS
@pytest.mark.parametrize(("shape", "strides"), [((8,), (9,)), ((8, 8), (1, 1)), ((5, 12), (10, 1))])
def test_windows_that_cross_rows(wrap, shape, strides):
    def f(x):
        return mx.as_strided(x, shape, strides) + 1

    x = random((8, 8))
    got = wrap(f)(x)
    assert ms.explain(got).regions
    assert_close(got, f(x))


def test_a_shapeless_gather_is_refused_a_smaller_source():
    f = ms.compile(lambda x: mx.take(x, mx.array([0, -1]), 0) * 2, shapeless=True)
    assert f(mx.ones((4, 8))).shape == f(mx.ones((3, 8))).shape == (2, 8)
    with pytest.raises(ValueError, match="slices of 8 items, got an axis of 5"):
        f(mx.ones((3, 5)))
    ours = ms.compile(lambda x: ms.take(x, mx.array([0, -1]), 0) * 2, shapeless=True)
    assert [ours(mx.ones((3, width))).shape for width in (8, 5)] == [(2, 8), (2, 5)]
