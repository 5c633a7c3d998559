"""`python -m mlx_strided`."""

import json
import shlex
import sys

import pytest
from support import run_python

import mlx_strided as ms
from mlx_strided import _ext
from mlx_strided.__main__ import main
from mlx_strided._cli import check


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["mlx_strided", *shlex.split(line)])
        try:
            status = main()
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    yield run
    _ext.override(None, False)


def test_version_and_help(command):
    assert run_python("-m", "mlx_strided", "--version").stdout == f"mlx-strided {ms.__version__}\n"
    status, text = command("--help")
    assert status == 0
    assert "{run,bench,check}" in text


@pytest.mark.parametrize("kernel", ["rows", "tiles"])
def test_bench_times_a_given_case_with_a_given_kernel(command, kernel):
    status, text = command(
        f"bench --json --shape 8,100,90 --axes 0,2,1 --dtype int16 --kernel {kernel}"
    )
    (case,) = json.loads(text)["cases"]
    assert (status, case["kernel"], case["moved_bytes"]) == (0, kernel, 2 * 8 * 100 * 90 * 2)
    assert min(case["copy_seconds"], case["mlx_seconds"], case["strided_seconds"]) > 0


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("--shape 16x64 --axes -1,0 --dtype BF16", "(16, 64) as (1, 0), bfloat16"),
        ("--shape '(16, 64)' --axes 1,-2 --dtype bool", "(16, 64) as (1, 0), bool_"),
        ("--shape [16, 64] --axes -1 -2 --dtype fp16", "(16, 64) as (1, 0), float16"),
        ("--shape '16 x 64' --axes '(0, -1)' --dtype U8", "(16, 64) as (0, 1), uint8"),
        ("--shape '(16,)' --dtype mlx.core.int32", "(16,) as (0,), int32"),
        ("--shape 16 64 --dtype Float32", "(16, 64) as (1, 0), float32"),
    ],
)
def test_bench_reads_a_case_as_people_type_it(command, arguments, name):
    status, text = command(f"bench --json {arguments}")
    assert status == 0, text
    assert json.loads(text)["cases"][0]["name"] == f"abs, {name}"


def test_bench_plots(command, tmp_path):
    pytest.importorskip("matplotlib")
    status, text = command(f"bench --shape 64,64 --plot {tmp_path / 'chart.png'}")
    assert status == 0
    assert "of copy" in text
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "message"),
    [("chart.docx", "got .docx"), ("missing/chart.png", "folder that exists"), ("", "a file in")],
)
def test_a_chart_that_cannot_be_written_is_refused_first(command, tmp_path, name, message):
    pytest.importorskip("matplotlib")
    status, text = command(f"bench --shape 64,64 --plot {tmp_path / name}")
    assert status == 2
    assert message in text
    assert "of copy" not in text


@pytest.mark.parametrize("name", ["bench", "check"])
def test_commands_refuse_to_judge_stock_mlx(name):
    done = run_python("-m", "mlx_strided", name, MLX_STRIDED_DISABLE="1")
    assert done.returncode == 2
    assert "MLX_STRIDED_DISABLE must be unset or 0" in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: command"),
        ("bench --shape 4,x", "must be integers, as in 16,64 or 16x64, got '4,x'"),
        ("bench --shape 4,,4", "got '4,,4'"),
        ("bench --shape 4 --dtype f8", "must be one of bool_, uint8"),
        ("bench --shape 4,4 --axes -3,0", "got (-3, 0)"),
        ("bench --shape 4,0", "got (4, 0)"),
        ("bench --shape 99999,99999,99999", "under 2^31 elements"),
        ("bench --shape 4,4 --axes 0,0", "a permutation of 0 to 1, got (0, 0)"),
        ("bench --axes 1,0", "need --shape"),
    ],
)
def test_bad_arguments(command, line, message):
    status, text = command(line)
    assert status == 2
    assert message in text


def test_check_passes(command):
    status, text = command("check")
    assert status == 0, text
    assert "passed all" in text
    assert _ext.mlx_version in text


def test_check_fails_on_a_wrong_value(command, monkeypatch):
    wrong = check.Case("planted", "int8", "rows", lambda xp, x: x + 1 + (xp is check.np))
    monkeypatch.setattr(check, "all_cases", lambda: [wrong])
    status, text = command("check")
    assert status == 1
    assert "FAILED planted, int8, rows" in text
    assert "FAILED 1 of 1" in text
