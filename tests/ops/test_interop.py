"""Arrays that other libraries laid out give the same bits as dense ones."""

import mlx.core as mx
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_equal, random, ready, run_ours, to_mlx, to_numpy

import mlx_strided as ms

VALUES = np.array(random((6, 43, 10)))


def check_like_dense(imported, values):
    dense = to_mlx(values)
    for op in [
        lambda x: ms.exp(x),
        lambda x: ms.add(x, x, order="C"),
        lambda x: ms.max(x, 1),
        lambda x: ms.sum(ms.astype(ms.multiply(x, 100), mx.int32), (0, 1)),
    ]:
        got = op(ready(imported))
        assert run_ours(got)["kernels"] >= 1
        assert_equal(got, to_numpy(op(dense)))


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray(VALUES),
        VALUES.transpose(1, 2, 0)[::2, 1:],
        np.broadcast_to(VALUES[:, :1], VALUES.shape),
        sliding_window_view(VALUES, 3, axis=1)[:, ::2],
    ],
    ids=["fortran", "gaps", "broadcast", "windows"],
)
def test_numpy(view):
    check_like_dense(mx.array(view), view)
    check_like_dense(mx.from_dlpack(view), view)


def test_pytorch():
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(VALUES)
    for view in [tensor.permute(2, 0, 1)[1::2], tensor.unfold(1, 3, 2)]:
        check_like_dense(mx.from_dlpack(view), view.numpy())


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "bfloat16"])
def test_pytorch_dtypes(dtype):
    torch = pytest.importorskip("torch")
    view = torch.from_numpy(abs(VALUES) * 9).to(getattr(torch, dtype)).permute(2, 0, 1)[1::2, :, 3:]
    imported = ready(mx.from_dlpack(view))
    copy, largest = ms.contiguous(imported), ms.max(imported, 1)
    assert run_ours(copy, largest)["kernels"] == 2
    assert_equal(copy, view.double().numpy())
    assert_equal(largest, view.double().numpy().max(1))


def test_files(tmp_path):
    np.save(tmp_path / "fortran.npy", np.asfortranarray(VALUES))
    check_like_dense(mx.load(tmp_path / "fortran.npy"), VALUES)
    mx.save_safetensors(
        tmp_path / "x.safetensors", {"odd": mx.ones(3, mx.uint8), "x": to_mlx(VALUES)}
    )
    check_like_dense(mx.load(tmp_path / "x.safetensors")["x"], VALUES)
