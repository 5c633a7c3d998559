"""The benchmarks have their cases, and refuse a wrong result. No speed is judged."""

import importlib
import os
from collections import Counter
from pathlib import Path

import pytest
from support import ON_GPU, run_python

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SMALL_SUITES = """
import itertools

from workloads import Case, permuted

calls = itertools.count()


def drifting(ops, x):
    return ops.add(x, next(calls))


def wrong(scale):
    return [Case("drifting", "Drifting", "float32", [(8, 16)], permuted(1, 0), drifting)]


def steady(ops, big, amount=1):
    return lambda state, fixed: {"x": state["x"] + amount}, {"x": ops.normal((8,), "float32")}, {}


def unsteady(ops, big):
    return steady(ops, big, next(calls))


PROGRAMS = [steady, unsteady]
"""


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.fixture
def run(tmp_path):
    """Runs a script, with `small` to import and without PyTorch, which is slow to load."""
    (tmp_path / "small.py").write_text(SMALL_SUITES)
    (tmp_path / "torch.py").write_text("raise ImportError")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    def run_script(line):
        script, *arguments = line.split()
        return run_python(BENCHMARKS / script, *arguments, PYTHONPATH=path, PYTHONSAFEPATH="")

    return run_script


@pytest.mark.parametrize("scale", [1, 4])
@pytest.mark.parametrize(
    ("suite", "kinds"),
    [
        ("layouts", {"map": 16, "reduce": 4, "fused": 3}),
        ("blocks", {"fused": 8}),
        ("permutes", {"map": 30}),
        ("primes", {"map": 8}),
    ],
)
def test_a_suite_has_its_cases(module, suite, kinds, scale):
    cases = getattr(module("workloads"), suite)(scale)
    assert Counter(case.kind for case in cases) == kinds
    assert len({case.name for case in cases}) == len({case.label for case in cases}) == len(cases)


def test_the_programs_are_there(module):
    assert len({program.__name__ for program in module("programs").PROGRAMS}) == 16
    assert len({program.__name__ for program in module("odd_programs").PROGRAMS}) == 10


def test_the_scoreboard_runs_a_case(run):
    done = run("scoreboard.py permutes --only p102_64x64x64")
    assert done.returncode == 0, done.stderr
    assert "\n| (64, 64, 64), axes (1, 0, 2) | " in done.stdout
    assert "\n| `permutes`, only 1 | " in done.stdout


@pytest.mark.skipif(ON_GPU, reason="only the CPU tunes its plans")
def test_the_scoreboard_times_a_third_call(run):
    done = run("scoreboard.py permutes --only p102_64x64x64 --third-call")
    assert done.returncode == 0, done.stderr
    assert "\n| Geometric mean (worst) | " in done.stdout


def test_the_scoreboard_fails_on_a_wrong_result(run):
    done = run("scoreboard.py small.wrong --alone")
    assert done.returncode == 1
    assert "drifting: wrong result" in done.stderr


def test_steps_runs_a_program(run):
    done = run("steps.py --suite small --only steady")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\n| `steady` | " in done.stdout


def test_steps_draws_a_chart(run, tmp_path):
    pytest.importorskip("matplotlib")
    done = run(f"steps.py --suite small --only steady --plot {tmp_path / 'steps.svg'}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ms.compile" in (tmp_path / "steps.svg").read_text()


def test_steps_fails_on_a_wrong_result(run):
    done = run("steps.py --suite small --only unsteady")
    assert done.returncode == 1
    assert "x is off by" in done.stdout, done.stdout + done.stderr
