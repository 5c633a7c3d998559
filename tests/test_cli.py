"""`python -m mlx_strided`."""

import json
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
        monkeypatch.setattr(sys, "argv", ["mlx_strided", *line.split()])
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
    assert "{bench,check}" in text


@pytest.mark.parametrize("kernel", ["rows", "tiles"])
def test_bench_times_a_given_case_with_a_given_kernel(command, kernel):
    status, text = command(
        f"bench --json --shape 8,100,90 --axes 0,2,1 --dtype int16 --kernel {kernel}"
    )
    (case,) = json.loads(text)["cases"]
    assert (status, case["kernel"], case["moved_bytes"]) == (0, kernel, 2 * 8 * 100 * 90 * 2)
    assert min(case["copy_seconds"], case["mlx_seconds"], case["strided_seconds"]) > 0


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
        ("bench --shape 4,x", "invalid integers value: '4,x'"),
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
    monkeypatch.setattr(check, "_cases", lambda: [wrong])
    status, text = command("check")
    assert status == 1
    assert "FAILED planted, int8, rows" in text
    assert "FAILED 1 of 1" in text
