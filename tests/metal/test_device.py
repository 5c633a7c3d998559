"""What the package does when a device is less willing than the usual one."""

import json
import re
from pathlib import Path

import pytest
from cases import run_apart
from support import output_of

from mlx_strided import _ext


def test_this_is_the_emulated_build():
    assert _ext.backend() == "emulator", "run these tests through tests/metal/run"


# Metal's limit is a multiple of 32, and need not be a power of two.
@pytest.mark.parametrize("max_threads", ["1024", "96", "32"])
def test_a_pipeline_that_allows_few_threads(max_threads):
    assert run_apart(STRIDED_EMULATOR_MAX_THREADS=max_threads) is None


def test_a_pipeline_that_allows_too_few_threads():
    assert "32 threads" in run_apart("rows", STRIDED_EMULATOR_MAX_THREADS="16")


@pytest.mark.parametrize("case", ["long_work", "long_batch"])
def test_long_work_is_spread_over_command_buffers(case):
    assert run_apart(case, STRIDED_EMULATOR_WATCHDOG="512") is None


def test_a_rejected_kernel_raises_and_mlx_stays_usable():
    source = """
        import mlx.core as mx, mlx_strided as ms
        x = mx.zeros((3, 4))
        for _ in range(2):
            try:
                mx.eval(ms.cosh(x) + 1)
            except RuntimeError as error:
                print(error)
        print(mx.cosh(x).sum().item(), ms.exp(x).sum().item())
    """
    edit = json.dumps(["precise::cosh(", "precise::cosin("])
    output = output_of(source, STRIDED_EMULATOR_EDIT=edit)
    assert output.count("no member named 'cosin'") == 2
    assert output.count("MLX_STRIDED_DISABLE") == 2
    assert output.endswith("12.0 12.0")
    disabled = output_of(source, STRIDED_EMULATOR_EDIT=edit, MLX_STRIDED_DISABLE="1")
    assert disabled == "12.0 12.0"


@pytest.mark.parametrize(
    ("expression", "plain", "own"),
    [
        ("(x + 1) / y.T", 0, 1),
        ("x * (1 / x.sum(1, keepdims=True))", 1, 0),
        ("x / x.sum(1, keepdims=True)", 0, 1),
    ],
)
def test_a_quotient_that_items_share_is_left_to_the_compiler(expression, plain, own, tmp_path):
    source = f"""
        import mlx.core as mx, mlx_strided as ms
        x, y = (mx.arange(1.0, 2**20 + 1).reshape(1024, 1024) + i for i in range(2))
        mx.eval(x, y)
        function = lambda x, y: {expression}
        print(mx.allclose(ms.fuse(function)(x, y), function(x, y)).item())
    """
    log = tmp_path / "kernels"
    assert output_of(source, STRIDED_EMULATOR_LOG=str(log)) == "True"
    text = "".join(Path(path).read_text() for path in log.read_text().splitlines())
    assert (text.count("f32(a / b)"), text.count("f32(divide(a, b))")) == (plain, own)


def test_a_kernel_is_named_for_its_loop_and_main_ops(tmp_path):
    source = """
        import mlx.core as mx, mlx_strided as ms
        x = mx.ones((64, 64))
        mx.eval(x)
        mx.eval(ms.abs(x), ms.contiguous(x.T), ms.logsumexp(x, 1))
        mx.eval(ms.matmul_reduce(x, x, "max", 1))
    """
    log = tmp_path / "kernels"
    output_of(source, STRIDED_EMULATOR_LOG=str(log))
    text = "".join(Path(path).read_text() for path in log.read_text().splitlines())
    assert set(re.findall(r"\[\[kernel]] void strided_(\w+)", text)) == {
        "rows_abs",
        "tiles_copy",
        "reduce_max_sum_exp",
        "product_max",
        "join_max",
    }


def test_a_batch_whose_kernel_is_rejected_has_updated_nothing():
    """The first member has a launch of its own, in place, which must not run twice."""
    source = """
        import mlx.core as mx, mlx_strided as ms
        from mlx_strided._settings import gpu_limits
        arrays = [mx.ones((8, 8)) * i for i in range(5)]
        pairs = [(array, mx.ones((8, 16))[:, :: 2 if i else -2]) for i, array in enumerate(arrays)]
        mx.eval(pairs)
        results = ms.compile(lambda pairs: [a + b for a, b in pairs])(pairs)
        del arrays, pairs
        try:
            mx.eval(results)
        except RuntimeError:
            with gpu_limits(max_buffers=1):
                print([result.max().item() for result in results])
    """
    edit = json.dumps(["group.z ==", "group.depth =="])
    assert output_of(source, STRIDED_EMULATOR_EDIT=edit) == "[1.0, 2.0, 3.0, 4.0, 5.0]"


LIVE_PIPELINES = """
    import ctypes, os, mlx.core as mx, mlx_strided as ms
    from mlx_strided import _ext
    device = ctypes.CDLL(os.environ["STRIDED_EMULATOR_BUILD"] + "/libstrided_device.so")
"""


def test_the_device_holds_only_the_pipelines_of_plans():
    source = """
    x = mx.ones(8)
    for _ in range(7):
        _ext.override_limits({"permanent_pipelines": 0, "cached_pipelines": 0})
        mx.eval(ms.abs(x))
    mx.synchronize()
    print(_ext.counters()["compiled"], device.emulated_live_pipelines())
    """
    assert output_of(LIVE_PIPELINES + source) == "7 4"


def test_a_rejected_kernel_frees_those_that_were_built_with_it():
    """A long row is folded by one kernel, and joined by another, which takes the root."""
    source = """
    x = mx.ones(2**17)
    mx.eval(x)
    try:
        mx.eval(ms.fuse(lambda x: mx.cosh(x.sum()))(x))
    except RuntimeError:
        print(_ext.counters()["freed"], device.emulated_live_pipelines())
    """
    edit = json.dumps(["precise::cosh(", "precise::cosin("])
    assert output_of(LIVE_PIPELINES + source, STRIDED_EMULATOR_EDIT=edit) == "1 0"
