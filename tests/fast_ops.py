"""`mx.fast`'s ops as the nodes that a GPU has. Elsewhere MLX spells them out, so these stand in."""

import mlx.core as mx
from mlx import nn

from mlx_strided import _ext

IS_REAL = mx.default_device() == mx.gpu


def rms_norm(x, weight, eps=1e-5):
    if IS_REAL:
        return mx.fast.rms_norm(x, weight, eps)
    return _ext.stand_in_for_fast_op(
        "RMSNorm", [x, mx.array(1, x.dtype) if weight is None else weight], eps
    )


def layer_norm(x, weight, bias, eps=1e-5):
    if IS_REAL:
        return mx.fast.layer_norm(x, weight, bias, eps)
    given = [
        mx.array(1 - i, x.dtype) if each is None else each for i, each in enumerate([weight, bias])
    ]
    return _ext.stand_in_for_fast_op("LayerNorm", [x, *given], eps)


def rope(x, dims, *, traditional=False, base=10000.0, scale=1.0, offset=0, freqs=None):
    if IS_REAL:
        return mx.fast.rope(
            x, dims, traditional=traditional, base=base, scale=scale, offset=offset, freqs=freqs
        )
    inputs = [
        x,
        offset if isinstance(offset, mx.array) else mx.array(offset),
        *([] if freqs is None else [freqs]),
    ]
    return _ext.stand_in_for_fast_op("RoPE", inputs, 0, dims, traditional, base or 1, scale)


def cross_entropy(logits, targets):
    if IS_REAL:
        return nn.losses.cross_entropy(logits, targets)
    return _ext.stand_in_for_fast_op("CrossEntropy", [logits, targets])
