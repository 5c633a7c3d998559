"""The includes of src/ follow the map in docs/architecture.md."""

import graphlib
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "src"
LAYERS = {
    "ir": 0,
    "loop": 1,
    "cpu": 2,
    "gpu": 2,
    "host": 3,
    "runtime": 4,
    "fuse": 5,
    "matmul": 6,
    "python": 7,
}
INCLUDES = {
    path.relative_to(SOURCE): re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE)
    for path in SOURCE.rglob("*")
    if path.is_file()
}


def test_every_folder_has_a_layer():
    assert {path.parts[0] for path in INCLUDES} == set(LAYERS)


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_uses_only_those_below_it(folder):
    levels = {**LAYERS, "mlx": LAYERS["host"] - 1, "nanobind": LAYERS["python"] - 1}
    upward = [
        (str(path), name)
        for path, names in INCLUDES.items()
        for name in names
        if path.parts[0] == folder != (used := name.split("/")[0])
        and levels.get(used, -1) >= LAYERS[folder]
    ]
    assert upward == []


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_planner_uses_nothing_else_of_its_back_end(device):
    used = {
        name
        for path, names in INCLUDES.items()
        for name in names
        if path.parts[:2] == (device, "plan") and name.startswith(f"{device}/")
    }
    assert {name.split("/")[1] for name in used} == {"plan"}


def test_no_modules_include_each_other():
    """A module is a header with the source file of the same name."""
    modules = graphlib.TopologicalSorter()
    for path, names in INCLUDES.items():
        used = {Path(name).with_suffix("") for name in names if Path(name) in INCLUDES}
        modules.add(path.with_suffix(""), *used - {path.with_suffix("")})
    assert next(iter(modules.static_order()))  # it raises at a cycle
