"""Faults planted in the real kernels and the real launcher. Each must fail, in the way named."""

import json
import os
import re
from pathlib import Path

import pytest
from cases import run_apart
from shell import ROOT, run

WRONG = "wrong values"
STRAY = "AddressSanitizer"
ASTRAY = f"{WRONG}|{STRAY}"
REJECTED = "rejected a kernel"

CASES_OF = {
    "access.h": ["rows"],
    "rows.h": ["rows", "rows_in_place"],
    "tile_boxes.h": ["tiles"],
    "tile_storage.h": ["tiles"],
    "tile_loads_held.h": ["tiles"],
    "tiles.h": ["tiles"],
    "tile_folds.h": ["tile_folds"],
    "reduce.h": ["reduce_twice", "reduce"],
    "lanes.h": ["reduce_twice", "reduce"],
}


def places(file, pattern):
    """Where `pattern` occurs in the file's code, comments aside."""
    text = (ROOT / "metal" / file).read_text()
    code = re.sub("//.*", lambda comment: " " * len(comment[0]), text)
    return [match.span() for match in re.finditer(pattern, code)]


def first_place(file, pattern):
    found = places(file, pattern)
    assert found, (
        f"metal/{file} has changed: name a new place for this fault, in place of {pattern}"
    )
    return found[0]


def failure_of(file, span, replacement=""):
    text = (ROOT / "metal" / file).read_text()
    mutant = text[: span[0]] + replacement + text[span[1] :]
    failure = run_apart(*CASES_OF[file], STRIDED_EMULATOR_EDIT=json.dumps([text, mutant]))
    assert failure, "the mutant passed"
    return failure


BARRIERS = [
    (file, span) for file in CASES_OF for span in places(file, r"threadgroup_barrier\(.*?\)")
]


def test_there_are_barriers_to_remove():
    assert {file for file, _ in BARRIERS} == {
        "tile_loads_held.h",
        "tiles.h",
        "tile_folds.h",
        "reduce.h",
    }


@pytest.mark.parametrize(("file", "span"), BARRIERS, ids=str)
def test_without_a_barrier(file, span):
    assert WRONG in failure_of(file, span)


@pytest.mark.parametrize(
    ("file", "space"),
    [
        ("access.h", "device"),
        ("rows.h", "constant"),
        ("tiles.h", "threadgroup"),
        ("reduce.h", "thread"),
    ],
)
def test_without_an_address_space(file, space):
    assert REJECTED in failure_of(file, first_place(file, rf"\b{space} "))


@pytest.mark.parametrize(
    ("file", "guard", "replacement", "symptom"),
    [
        ("rows.h", r"args\.runs - 1", "~Index(0)", STRAY),
        ("rows.h", r"if \(inside\)", "", WRONG),
        ("tile_boxes.h", r"tile\.edges \|= uint\(axis\.last_edge\)", "", STRAY),
        ("tile_loads_held.h", r"copy\.end - offset", "~Index(0)", STRAY),
        ("tile_loads_held.h", r"flat < chunks\.count &&", "", STRAY),
        ("tile_loads_held.h", r"&& has_parts", "&& false", WRONG),
        ("tile_storage.h", r"has_head && in_head < head", "false", WRONG),
        ("tile_storage.h", r"has_tail && in_tail < bytes", "false", WRONG),
        ("lanes.h", r"lane\.end_run - 1", "~Index(0)", STRAY),
        ("reduce.h", r"if \(inside\)", "", WRONG),
    ],
)
def test_without_an_edge_guard(file, guard, replacement, symptom):
    assert symptom in failure_of(file, first_place(file, guard), replacement)


def test_with_signed_overflow():
    """UBSan's turn: the value is still right on this CPU."""
    overflow = "{ int most = 0x7fffffff; most += int(place.x); }"
    _, end = first_place("rows.h", r"void run_kernel\([^{]*\{")
    assert "signed integer overflow" in failure_of("rows.h", (end, end), overflow)


# One test, because the mutants share a build target.
def test_faults_in_the_launcher():
    build = Path(os.environ["STRIDED_EMULATOR_BUILD"])
    launcher = (ROOT / "src/host/metal_device.cpp").read_text()
    for case, right, wrong, symptom in [
        ("rows", "binding, slot++)", "binding, slot < 2 ? 1 - slot : slot), ++slot", ASTRAY),
        ("rows", "set_output_array", "set_input_array", "not bound as an output"),
        ("rows", " - array.offset();", ";", f"{ASTRAY}|inside its buffer"),
        ("long_work", " commit(encoder);", " (void)commit;", "watchdog"),
        ("long_work", " commit_other_streams(stream);", " (void)commit_other_streams;", "can fill"),
        ("long_work", "encoder.set_input_array(*vast, 0);", "(void)vast;", "MLX must commit too"),
        ("long_work", "add_temporary(owner)", "add_temporary(array)", "within one encoder"),
    ]:
        assert launcher.count(right) == 1
        (build / "mutant/metal_device.cpp").write_text(launcher.replace(right, wrong))
        run("ninja", "-C", build, "mutant_device")
        settings = {"LD_LIBRARY_PATH": str(build / "mutant"), "STRIDED_EMULATOR_WATCHDOG": "512"}
        assert re.search(symptom, run_apart(case, **settings) or "")
