"""On Metal, `bench` also times the settings that were guessed."""

import json
import sys

import pytest

from mlx_strided import __main__ as command
from mlx_strided import _ext
from mlx_strided._cli import bench, guesses


@pytest.fixture(autouse=True)
def small_cases(monkeypatch):
    case = bench.Case("small", (8, 8), "float32", lambda x: x.T)
    monkeypatch.setattr(bench, "_standard_cases", lambda scale: [case])
    monkeypatch.setattr(guesses, "SIDE", 64)
    monkeypatch.setattr(guesses, "_BUDGET_SECONDS", 0)
    monkeypatch.setattr(bench.machine, "reuse_freed_buffers", lambda: None)


def output(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["mlx_strided", "bench", *arguments])
    assert command.main() == 0
    return capsys.readouterr().out


def test_each_case_is_timed_with_the_value_in_use_and_others(monkeypatch, capsys):
    timings = json.loads(output(monkeypatch, capsys, "--json"))["guesses"]
    assert {timing["setting"] for timing in timings} == {
        "threadgroup_bytes",
        "held_bytes",
        "max_threads",
        "busy_groups",
        "command_buffer_work",
        "longest_inner",
    }
    for key in {(timing["setting"], timing["case"]) for timing in timings}:
        in_use = [t["is_default"] for t in timings if (t["setting"], t["case"]) == key]
        assert in_use.count(True) == 1 < len(in_use)
    assert _ext.override_limits({}) == {}


def test_the_table_marks_the_value_in_use(monkeypatch, capsys):
    assert "16384*: " in output(monkeypatch, capsys)
    assert "guessed" not in output(monkeypatch, capsys, "--shape", "8,8")
