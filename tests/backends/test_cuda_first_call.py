"""On CUDA, a trace's kernels are built side by side, and kept on disk."""

import pytest
from support import ON_GPU, output_of

from mlx_strided import _ext

pytestmark = pytest.mark.skipif(not ON_GPU or _ext.backend() != "cuda", reason="needs CUDA")

PROGRAM = """
    import os, mlx.core as mx, mlx_strided as ms
    x = mx.ones((64, 64))
    mx.eval(x)
    results = ms.compile(lambda x: ((mx.sort(x) + 1).sum(), mx.sort(x * 3)[:2].max(0) - 1))(x)
    folder = os.environ["MLX_STRIDED_CACHE_DIR"]
    print(len(os.listdir(folder)) if os.path.isdir(folder) else 0, end=" ")
    print(results[0].item(), results[1][0].item())
"""


def files_in(folder):
    return {file.name: file.stat().st_ino for file in folder.iterdir()}


def test_kernels_are_built_at_the_call_and_serve_the_next_process(tmp_path):
    def run():
        return output_of(PROGRAM, MLX_STRIDED_CACHE_DIR=str(tmp_path))

    output, built = run(), files_in(tmp_path)
    assert len(built) >= 3
    assert output == f"{len(built)} 8192.0 2.0"
    assert (run(), files_in(tmp_path)) == (output, built)

    sizes = {file: file.stat().st_size for file in tmp_path.iterdir()}
    for file in sizes:
        file.write_bytes(file.read_bytes()[:-100])
    assert run() == output
    assert {file: file.stat().st_size for file in tmp_path.iterdir()} == sizes


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert output_of(PROGRAM, MLX_STRIDED_CACHE_DIR=str(tmp_path / "file/in")) == "0 8192.0 2.0"
