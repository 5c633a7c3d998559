"""Share of copy speed for norms, losses, noise, scans and complex numbers, under `compile`."""

from collections.abc import Iterator
from functools import partial

import mlx.core as mx
from indexing import SCALE, Case, print_shares
from mlx import nn

from mlx_strided._cli import machine
from mlx_strided._cli.timing import sample

ITEMS = SCALE * 2**24
DTYPES = {"float32": mx.float32, "bfloat16": mx.bfloat16}


def transposed_norm(x: mx.array) -> mx.array:
    rows = x.T.astype(mx.float32)
    centred = rows - rows.mean(-1, keepdims=True)
    scale = mx.rsqrt(mx.square(centred).mean(-1, keepdims=True) + 1e-5)
    return (centred * scale).astype(x.dtype)


def add_and_norm(x: mx.array, update: mx.array, gain: mx.array) -> list[mx.array]:
    x = x + update
    return [x, mx.fast.layer_norm(x, gain, gain, 1e-5)]


def norm_gradients(x: mx.array, cotangent: mx.array, gain: mx.array) -> list[mx.array]:
    return mx.vjp(partial(mx.fast.layer_norm, eps=1e-5), [x, gain, gain], [cotangent])[1]


def norm_cases() -> Iterator[Case]:
    for name, dtype in DTYPES.items():
        for length in (256, 1024, 4096):
            label = f"Layer norm of a transposed view, rows of {length}, {name}"
            yield Case(label, transposed_norm, [sample((length, ITEMS // length), dtype)])
    x, other = (sample((ITEMS // 1024, 1024), mx.bfloat16) for _ in range(2))
    gain = sample((1024,), mx.bfloat16)
    yield Case("Residual add and layer norm, bfloat16", add_and_norm, [x, other, gain])
    yield Case("Gradients of a layer norm, bfloat16", norm_gradients, [x, other, gain])
    rope = partial(mx.fast.rope, dims=64, traditional=False, base=1e4, scale=1.0, offset=0)
    yield Case("RoPE, bfloat16", lambda x: rope(x.reshape(-1, 2048, 16, 64).swapaxes(1, 2)), [x])
    images = sample((SCALE, 256, 512, 128), mx.float16)
    for norm in (nn.GroupNorm(32, 128, pytorch_compatible=True), nn.InstanceNorm(128, affine=True)):
        norm.set_dtype(mx.float16)
        mx.eval(norm.parameters())
        label = f"`nn.{type(norm).__name__}` and SiLU, float16"
        yield Case(label, lambda x, norm=norm: nn.silu(norm(x)), [images])


def loss_and_gradient(logits: mx.array, targets: mx.array) -> tuple[mx.array, mx.array]:
    return mx.value_and_grad(
        lambda x: nn.losses.cross_entropy(x.astype(mx.float32), targets).sum()
    )(logits)


def scan_cases() -> Iterator[Case]:
    square = sample((4096 * SCALE, 4096))
    for axis, name in [(1, "rows"), (0, "columns")]:
        yield Case(f"`cumsum` along {name}", partial(mx.cumsum, axis=axis), [square])
        yield Case(
            f"Reversed `cummax` along {name}", partial(mx.cummax, axis=axis, reverse=True), [square]
        )
    wide = sample((2048, ITEMS // 2048))
    yield Case("`cumsum` along columns of 2,048", partial(mx.cumsum, axis=0), [wide])
    yield Case(
        "`cumsum` along rows of 252", partial(mx.cumsum, axis=1), [sample((ITEMS // 252, 252))]
    )
    yield Case("`cumsum` of one row", mx.cumsum, [sample((ITEMS,))])


def cases() -> Iterator[Case]:
    yield from norm_cases()
    logits = sample((1024 * SCALE, 32000), mx.bfloat16)
    yield Case(
        "Cross-entropy and its gradient, bfloat16",
        loss_and_gradient,
        [logits, mx.arange(len(logits))],
    )
    yield from scan_cases()
    x, key = sample((ITEMS,)), mx.random.key(0)
    yield Case(
        "Dropout", lambda x, key: x * mx.random.bernoulli(0.9, x.shape, key=key) / 0.9, [x, key]
    )
    yield Case(
        "Normal noise, added", lambda x, key: x + mx.random.normal(x.shape, key=key), [x, key]
    )
    z = sample((ITEMS // 2,)) * (1 + 0.5j)
    yield Case("`z * exp(1j * z)`, complex64", lambda z: z * mx.exp(1j * z), [z])
    yield Case("`1 / z`, complex64", lambda z: 1 / z, [z])


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    print_shares(cases())
