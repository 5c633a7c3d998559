"""An RMS norm over the channels of a channels-first image, as a module with a fused method."""

import mlx.core as mx
from compare import SCALE, compare
from mlx import nn

import mlx_strided as ms


class ChannelNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = mx.ones((channels, 1, 1))

    @ms.fuse
    def __call__(self, x: mx.array) -> mx.array:
        return x * mx.rsqrt(mx.mean(x * x, axis=1, keepdims=True) + 1e-6) * self.gain


norm = ChannelNorm(96)
compare(ms.disabled()(norm), norm, mx.random.normal((SCALE, 96, 256, 192)))
