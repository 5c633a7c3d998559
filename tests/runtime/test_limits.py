"""Past each limit of docs/limits.md, the work is split, or refused with the limit's name."""

import sys

import mlx.core as mx
import numpy as np
import pytest
from support import assert_still_usable, cpu_only, distinct, gpu_only, output_of, ready

import mlx_strided as ms
from mlx_strided import _ext

OVER_ANY_SHAPE = {
    "sum": ms.sum,
    "contiguous": ms.contiguous,
    "abs": lambda x: ms.abs(x, order="C"),
    "var": ms.var,
    "max from initial": lambda x: ms.max(x, initial=0),
    "stack": lambda x: ms.stack([x, x]),
    "fuse": ms.fuse(lambda x: (x + 1).sum(0)),
    "unravel_index": lambda x: ms.unravel_index(x.astype(mx.int32), (2, 2)),
}


@pytest.mark.parametrize("name", OVER_ANY_SHAPE)
@pytest.mark.parametrize("shape", [(2**30,) * 3, (2**31 - 1,) * 3, (2**21,) * 3])
def test_a_size_that_overflows_64_bits(name, shape):
    with pytest.raises(ValueError, match=r"under 2\^63 bytes"):
        OVER_ANY_SHAPE[name](mx.broadcast_to(distinct(()), shape))
    assert_still_usable()


def test_a_negative_extent():
    wrapped = mx.broadcast_to(distinct(()), (2**31 - 1,))[::2]  # MLX overflows in the slice
    with pytest.raises(ValueError, match="no negative extent"):
        ms.abs(wrapped)


def test_a_failed_allocation():
    result = ms.add(*ready(mx.ones((2**23, 1)), mx.ones((1, 2**23))))  # 256 TiB
    with pytest.raises((MemoryError, RuntimeError), match=r"(?i)alloc|memory"):
        mx.eval(result)
    assert_still_usable()


@cpu_only
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("ms.abs(spread(2**15, 2**15), order='C')", "must fit in memory, got 4294967296 bytes"),
        ("ms.pad(spread(3, 4), 2**29)", "must fit in memory"),
        ("ms.tile(spread(2, 2), (2**29,) * 4)", "under 2^63 bytes"),
        ("ms.sum(ms.abs(spread(2**16, 2**15)))", f"={2**31}."),
        ("ms.sum(ms.abs(spread(*[1] * 20_000, 3, 4).T, order='C'))", "=12."),
        ("ms.sum(ms.roll(mx.ones((2,) * 20), 1, range(20)))", f"={2**20}."),
        ("ms.sum(ms.pad(mx.ones((2,) * 10), 1, 'reflect'))", f"={4**10}."),
        ("ms.sum(ms.concatenate([spread(3, 4)] * 100_000))", "=1200000."),
        ("ms.fuse(sum)([spread(64, 64) * i for i in range(1000)]).max()", "=499500."),
    ],
)
def test_under_a_cap_on_memory_and_time(expression, want):
    source = f"""
        import resource
        import mlx.core as mx
        import mlx_strided as ms

        def spread(*shape):
            return mx.broadcast_to(mx.array(1.0), shape)

        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        try:
            print(f"={{({expression}).max().item()}}")
        except (RuntimeError, ValueError) as refusal:
            print(refusal)
    """
    assert want in output_of(source, timeout=60, MLX_STRIDED_NUM_THREADS="2")


@gpu_only
def test_more_strides_than_a_gpu_takes(any_size):
    x, rng = distinct((2,) * 19, "uint8"), np.random.default_rng(0)
    views = ready([x.transpose(rng.permutation(x.ndim).tolist()) for _ in range(27)])
    _ext.override(None, True)  # an array large enough for 64-bit indices would take gigabytes
    try:
        with pytest.raises(ValueError, match=r"4096 bytes of arguments, got 19 axes"):
            mx.eval(ms.fuse(lambda views: sum(views[1:], views[0]))(views))
    finally:
        _ext.override(None, False)
    assert_still_usable()
