"""The Mac's CPU path: tests/native, built by clang for arm64 Linux and run under qemu."""

import importlib.util
import re

from shell import ROOT, build, run

FOLDER = ROOT / "build/neon"


def test_native_tests_pass_on_arm64():
    [xsimd] = importlib.util.find_spec("pythran").submodule_search_locations
    build(
        ROOT / "tests/native",
        FOLDER,
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_CXX_COMPILER=clang++-22",
        "-DCMAKE_CXX_COMPILER_TARGET=aarch64-linux-gnu",
        "-DCMAKE_BUILD_TYPE=Release",
        f"-DXSIMD_INCLUDE_DIR={xsimd}",
    )
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", FOLDER / "native_tests"]
    # Not "fork": qemu cannot start a thread in the child of a process that has threads.
    names = ["large", "loops", "ops", "pool", "sums", "ulp"]
    output = run(*qemu, "--effort", "30", *names)
    assert re.findall(r"neon +(\w+) +ok", output) == names
