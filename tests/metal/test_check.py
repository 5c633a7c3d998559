"""`check` is all that a Mac's compiler gets to see, so it must build everything."""

import os
import re
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from shell import ROOT, run

ONLY_FOR_CUDA = {"dialect_cuda.h", "tile_loads_async.h"}
SKELETONS = ["rows", "tiles", "reduce", "tile_folds", "product"]

# Constants that cannot take a second value on Metal.
FIXED = {}


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    log = tmp_path_factory.mktemp("check") / "kernels"
    settings = {"STRIDED_EMULATOR_FLUSH_SUBNORMALS": "1", "STRIDED_EMULATOR_LOG": str(log)}
    report = run(sys.executable, "-m", "mlx_strided", "check", env=os.environ | settings)
    assert "passed all" in report
    return [Path(path).read_text() for path in log.read_text().splitlines()]


def test_every_file_is_built(kernels):
    for file in (ROOT / "metal").glob("*.h"):
        text = file.read_text()
        assert any(text in kernel for kernel in kernels) != (file.name in ONLY_FOR_CUDA), file.name


def test_every_kind_of_kernel_is_listed_here(kernels):
    sources = (ROOT / "src/gpu/source.cpp").read_text()
    names = re.findall(r'"(\w+)"', re.search(r"kSkeletonNames\{(.*?)\}", sources)[1])
    assert [*names, "product"] == SKELETONS


@pytest.mark.parametrize("skeleton", SKELETONS)
def test_every_variant_is_built(skeleton, kernels):
    """Each constant that the host gives a skeleton takes at least two values."""
    files = [file.read_text() for file in (ROOT / "metal").glob("*.h")]
    values = defaultdict(set)
    for kernel in kernels:
        if (ROOT / f"metal/{skeleton}.h").read_text() not in kernel:
            continue
        generated = kernel
        for text in files:
            generated = generated.replace(text, "")
        for name, value in re.findall(r"\b(k[A-Z]\w*) = (-?\d+)", generated):
            values[name].add(value)
        for value, name in re.findall(r"typedef (\w+) (\w+);", generated):
            values[name].add(value)
    print(sorted(name for name, seen in values.items() if len(seen) == 1))
    assert {name for name, seen in values.items() if len(seen) == 1} == set()
