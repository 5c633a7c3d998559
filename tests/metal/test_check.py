"""`check` is all that a Mac's compiler gets to see, so it must build everything."""

import os
import re
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from shell import ROOT, run

ONLY_FOR_CUDA = {"dialect_cuda.h", "tile_loads_async.h"}
FILES = {file.name: file.read_text() for file in (ROOT / "metal").glob("*.h")}
# Constants that choose no code on Metal: they have one value there, or only size an array.
NO_VARIANTS = {"kReadsAhead", "kSimdWidth", "kWarpRows", "kCopyColumns", "kMaxGridRank"}


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    log = tmp_path_factory.mktemp("check") / "kernels"
    settings = {"STRIDED_EMULATOR_FLUSH_SUBNORMALS": "1", "STRIDED_EMULATOR_LOG": str(log)}
    report = run(sys.executable, "-m", "mlx_strided", "check", env=os.environ | settings)
    assert "passed all" in report
    return [Path(path).read_text() for path in log.read_text().splitlines()]


def constants_of(kernel):
    """Those that the host wrote, as names and values."""
    for text in FILES.values():
        kernel = kernel.replace(text, "")
    return re.findall(r"\b(k[A-Z]\w*) = (-?\d+)", kernel)


@pytest.mark.parametrize("name", sorted(FILES))
def test_each_file_is_built_in_every_variant(name, kernels):
    """Each of the host's constants that a file reads takes two values or more."""
    having_it = [kernel for kernel in kernels if FILES[name] in kernel]
    assert bool(having_it) != (name in ONLY_FOR_CUDA)
    values = defaultdict(set)
    for kernel in having_it * (name != "arguments.h"):  # there they only size arrays
        for constant, value in constants_of(kernel):
            values[constant].add(value)
    read = set(re.findall(r"\w+", re.sub("//.*", "", FILES[name]))) - NO_VARIANTS
    assert [constant for constant in read if len(values[constant]) == 1] == []


@pytest.mark.parametrize("name", ["rows.h", "tiles.h", "reduce.h", "tile_folds.h"])
def test_each_skeleton_is_built_with_both_index_widths(name, kernels):
    found = {re.search(r"typedef (\w+) Index", text)[1] for text in kernels if FILES[name] in text}
    assert found == {"uint", "ulong"}


def test_each_skeleton_is_built_for_a_batch(kernels):
    found = re.findall(r"void strided_batched_(rows|tiles|reduce|tile_folds)_", "".join(kernels))
    assert set(found) == {"rows", "tiles", "reduce", "tile_folds"}


@pytest.mark.parametrize("name", ["tiles.h", "tile_folds.h"])
def test_each_way_of_staging_is_built(name, kernels):
    """Each operand has constants of its own, and those of an unstaged one say nothing."""
    ways = set()
    for kernel in (kernel for kernel in kernels if FILES[name] in kernel):
        for operand in re.findall(r"struct Operand<\d+> \{.*", kernel):
            given = {constant: int(value) for constant, value in constants_of(operand)}
            if given["kStage"] >= 0:
                ways.add(
                    ("load" if given["kHeld"] else "store", given["kChunk"], given["kIsRagged"])
                )
    wanted = {("load", chunk, is_ragged) for chunk in (4, 8, 16) for is_ragged in (0, 1)}
    if name == "tiles.h":  # a store that is not ragged fills sectors, and so takes the widest chunk
        wanted |= {("store", 4, 1), ("store", 8, 1), ("store", 16, 1), ("store", 16, 0)}
    assert ways == wanted
