"""Norms, RoPE and the cross-entropy, opened so that they share kernels with their neighbours."""

from types import SimpleNamespace

import fast_ops
import mlx.core as mx
import numpy as np
import pytest
from mlx import nn
from scipy import special
from support import (
    MIB,
    any_size,
    assert_close,
    assert_values,
    extra_bytes,
    random,
    ready,
    run_ours,
    stock_work,
    to_mlx,
    to_numpy,
)

import mlx_strided as ms

WRAPS = pytest.mark.parametrize("wrap", [ms.fuse, ms.compile], ids=["fuse", "compile"])
# MLX's own, which on the CPU are plain ops.
STOCK = SimpleNamespace(
    rms_norm=lambda x, weight: mx.fast.rms_norm(x, weight, 1e-5),
    layer_norm=lambda x, weight, bias: mx.fast.layer_norm(x, weight, bias, 1e-5),
    rope=lambda x, dims, **given: mx.fast.rope(
        x, dims, **{"traditional": False, "base": 1e4, "scale": 1.0, "offset": 0} | given
    ),
    cross_entropy=nn.losses.cross_entropy,
)
SHAPE = (2, 3, 10, 48)
TARGETS = to_mlx(abs(to_numpy(random(SHAPE[:-1], "int32"))) % 48, "int32")
OFFSETS = to_mlx([3, 40], "int32")
PERIODS = to_mlx(range(1, 25), "float32")

OPS = {
    "rms_norm": lambda ops, x, w, b: ops.rms_norm(x, w),
    "bare rms_norm": lambda ops, x, w, b: ops.rms_norm(x, None),
    "layer_norm": lambda ops, x, w, b: ops.layer_norm(x, w, b),
    "bare layer_norm": lambda ops, x, w, b: ops.layer_norm(x, None, None),
    "layer_norm of a view": lambda ops, x, w, b: ops.layer_norm(x.swapaxes(0, 2)[::-1], None, b),
    "rope": lambda ops, x, w, b: ops.rope(x, 48, offset=7),
    "traditional rope": lambda ops, x, w, b: ops.rope(x, 48, traditional=True, scale=0.5),
    "partial rope": lambda ops, x, w, b: ops.rope(x[0], 16),
    "partial traditional rope": lambda ops, x, w, b: ops.rope(x, 16, traditional=True),
    "rope at offsets": lambda ops, x, w, b: ops.rope(x, 48, offset=OFFSETS),
    "rope with periods": lambda ops, x, w, b: ops.rope(x, 48, base=None, freqs=PERIODS),
    "cross_entropy": lambda ops, x, w, b: ops.cross_entropy(x, TARGETS),
}


def operands(dtype="float32"):
    return [random(shape, dtype, seed) for seed, shape in enumerate([SHAPE, (48,), (48,)])]


def with_gradients(ops, op):
    def both(*args):
        def loss(*args):
            y = op(ops, *args)
            return mx.sin(y).sum(), y

        (_, y), gradients = mx.value_and_grad(loss, (0, 1, 2))(*args)
        return [y, *gradients]

    return both


@any_size
@WRAPS
@pytest.mark.parametrize("name", OPS)
def test_values_and_gradients(name, wrap):
    args = operands()
    got = wrap(with_gradients(fast_ops, OPS[name]))(*args)
    assert not {*stock_work(got)} - {"Full", "Arange", "Reshape"}
    with mx.stream(mx.cpu):
        assert_close(got, with_gradients(STOCK, OPS[name])(*args), 2e-5)


@pytest.mark.parametrize("name", ["bare rms_norm", "bare layer_norm", "rope"])
def test_a_half_type_is_rounded_once(name):
    args = operands("bfloat16")
    got = ms.compile(lambda *args: OPS[name](fast_ops, *args))(*args)
    with mx.stream(mx.cpu):
        want = OPS[name](STOCK, *(each.astype(mx.float32) for each in args))
        assert_values(got, to_numpy(want), scale=2**-6)


def test_the_weight_comes_after_the_rounding_as_in_mlx():
    x, weight, bias = operands("bfloat16")
    got = ms.compile(fast_ops.layer_norm)(x, weight, bias)
    bare = ready(ms.compile(fast_ops.layer_norm)(x, None, None))
    assert_values(got, to_numpy(ready(bare * weight) + bias), ulps=0)


def test_the_gradient_of_a_compiled_function():
    args = operands()
    compiled = ms.compile(lambda *args: fast_ops.layer_norm(*args))
    got = ms.compile(mx.grad(lambda *args: mx.sin(compiled(*args)).sum(), (0, 1, 2)))(*args)
    with mx.stream(mx.cpu):
        assert_close(
            got, mx.grad(lambda *args: mx.sin(STOCK.layer_norm(*args)).sum(), (0, 1, 2))(*args)
        )


def test_fuse_leaves_a_small_one_to_mlx():
    assert stock_work(ms.fuse(fast_ops.rms_norm)(*operands()[:2])) == ["RMSNorm"]


def test_residual_norm_and_modulation_are_one_kernel():
    def block(ops, x, update, scale, shift):
        x = x + update
        return x, ops.layer_norm(x, None, None) * (1 + scale) + shift

    shapes = [(4, 64, 192)] * 2 + [(4, 1, 192)] * 2
    args = [random(shape, "bfloat16", seed) for seed, shape in enumerate(shapes)]
    got = ms.compile(lambda *args: block(fast_ops, *args))(*args)
    assert run_ours(*got)["kernels"] == 1
    assert_close(got, block(STOCK, *args), 2e-2)


def test_a_heads_norm_rope_and_cache_write_are_one_kernel():
    def write(ops, cache, keys, weight, at):
        keys = ops.rms_norm(keys.reshape(1, 1, 8, 64), weight).transpose(0, 2, 1, 3)
        return mx.slice_update(cache, ops.rope(keys, 64, offset=at), at, (2,))

    args = [
        random((1, 8, 32, 64)),
        random((1, 1, 512), seed=1),
        random((64,)),
        to_mlx([5], "int32"),
    ]
    got = ms.compile(lambda *args: write(fast_ops, *args))(*args)
    # The other makes the angles, which all layers share.
    writer, _ = sorted(
        ms.explain(got).regions, key=lambda region: "DynamicSliceUpdate" not in region.replaces
    )
    assert {"Sum", "Rsqrt", "DynamicSliceUpdate"} <= {*writer.replaces}
    run_ours(got)
    assert_close(got, write(STOCK, *args))


@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_gradients_of_parameters_need_no_array_of_the_inputs_size(norm):
    x, cotangent = (random((2048, 512), "bfloat16", seed) for seed in range(2))
    parameters = [random((512,), "bfloat16")] * (2 if norm == "layer_norm" else 1)
    f = ms.compile(lambda g, *args: mx.vjp(getattr(fast_ops, norm), args, [g])[1])
    run_ours(*f(cotangent, x, *parameters))
    assert extra_bytes(lambda: f(cotangent, x, *parameters)) < x.nbytes / 4


def test_a_loss_holds_no_float32_copy_of_its_logits():
    logits, targets = random((256, 4096), "bfloat16"), ready(mx.arange(256) * 5)

    def loss(ops):
        return mx.value_and_grad(lambda x, t: ops.cross_entropy(x.astype(mx.float32), t).sum())

    f = ms.compile(loss(fast_ops))
    got = f(logits, targets)
    run_ours(*got)
    assert extra_bytes(lambda: f(logits, targets)) < MIB / 4
    assert_close(got, loss(STOCK)(logits, targets), 2**-8)


def norm_of_groups(x, weight, bias):
    """As nn.GroupNorm has it."""
    rows = x.reshape(len(x), -1, 8, x.shape[-1] // 8).transpose(0, 2, 1, 3)
    normed = fast_ops.layer_norm(rows.reshape(len(x), 8, -1), None, None).reshape(rows.shape)
    return normed.transpose(0, 2, 1, 3).reshape(x.shape) * weight + bias


@pytest.mark.parametrize("name", ["groups", "instances"])
def test_a_norm_of_images_stores_nothing_of_their_size(name):
    layer = (
        nn.GroupNorm(8, 32, pytorch_compatible=True)
        if name == "groups"
        else nn.InstanceNorm(32, affine=True)
    )
    x = random((2, 96, 96, 32), "float16")
    layer.update({"weight": random((32,), "float16"), "bias": random((32,), "float16", 1)})
    norm = (lambda x: norm_of_groups(x, layer.weight, layer.bias)) if name == "groups" else layer
    f = ms.compile(lambda x: nn.silu(norm(x)))
    got = f(x)
    run_ours(got)
    assert extra_bytes(lambda: f(x)) < x.nbytes / 4
    with mx.stream(mx.cpu):
        assert_close(got, to_numpy(nn.silu(layer(x.astype(mx.float32)))), 3e-3)


@pytest.mark.parametrize("offset", [0, 1e5, 1e7])
@pytest.mark.parametrize("target", [2, -1])
def test_a_loss_of_large_logits_and_a_negative_target(target, offset):
    f = ms.compile(mx.value_and_grad(lambda x, t: fast_ops.cross_entropy(x, t).sum()))
    got = f(to_mlx([[1.0 + offset, 2 + offset, 3 + offset]]), to_mlx([target], "int32"))
    chances = special.softmax([1.0, 2, 3])
    assert_close(got, [-np.log(chances[2]), (chances - [0, 0, 1])[None]], 1e-6)
