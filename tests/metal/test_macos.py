"""Builds the whole extension for arm64 macOS with the project's own CMake files, and links it
against the libmlx.dylib of MLX's macOS wheel. The result is read, never loaded."""

import importlib.metadata
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
import ziglang
from shell import HERE, ROOT, build, run

FOLDER = ROOT / "build/macos"

# What the stand-in SDK cannot vouch for: libc++ and its ABI library, and Python.
SYSTEM_SYMBOL = re.compile(
    r"_(_?Py|__cxa_|__gxx_|__dynamic_cast$|_Z(N|NK|T[ISV]N?|TTN)?S[tabiods]"
    r"|_ZT[IV]N10__cxxabi|_ZTIP?K?[a-zD]|_Zn[wa]|_Zd[la])"
)


def library_stub(name, symbols):
    return f"""--- !tapi-tbd
tbd-version: 4
targets: [arm64-macos]
install-name: /usr/lib/{name}.dylib
exports:
  - targets: [arm64-macos]
    symbols: [{symbols}]
...
"""


def lay_out_sdk():
    """Zig ships macOS's C headers, libc++'s headers and the list of libSystem's symbols."""
    zig, sdk = Path(ziglang.__file__).parent / "lib", FOLDER / "sdk"
    shutil.rmtree(sdk, ignore_errors=True)
    include, lib = sdk / "usr/include", sdk / "usr/lib"
    (include / "c++").mkdir(parents=True)
    lib.mkdir()
    (include / "c++/v1").symlink_to(zig / "libcxx/include")
    for headers in ("libc/include/any-darwin-any", "libcxxabi/include"):
        for entry in (zig / headers).iterdir():
            (include / entry.name).symlink_to(entry)
    system = (zig / "libc/darwin/libSystem.tbd").read_text()
    (lib / "libSystem.tbd").write_text(system.replace("arm64e.x1-", "arm64e-"))  # new to lld 22
    (lib / "libobjc.tbd").write_text(library_stub("libobjc.A", "_objc_msgSend"))
    (lib / "libc++.tbd").write_text(library_stub("libc++.1", ""))
    return sdk


def copy_python_headers():
    """This Python's headers. Debian's pyconfig.h only forwards to one for Linux."""
    source = Path(sysconfig.get_path("include"))
    headers = shutil.copytree(source, FOLDER / "python", dirs_exist_ok=True)
    for real_config in source.parent.glob(
        f"{sysconfig.get_config_var('MULTIARCH')}/{source.name}/pyconfig.h"
    ):
        shutil.copy2(real_config, headers)
    return headers


def unpack_macos_mlx():
    version = importlib.metadata.version("mlx")
    site = FOLDER / f"mlx-{version}"
    if not site.exists():
        wheels = ["--platform=macosx_14_0_arm64", "--only-binary=:all:", "--no-deps"]
        packages = [f"mlx=={version}", f"mlx-metal=={version}"]
        run(sys.executable, "-m", "pip", "install", *wheels, "--target", site, *packages)
    return site


@pytest.fixture(scope="module")
def extension():
    build(
        ROOT,
        FOLDER / "cmake",
        f"--toolchain={HERE / 'macos/toolchain.cmake'}",
        f"-DCMAKE_OSX_SYSROOT={lay_out_sdk()}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-DPython_INCLUDE_DIR={copy_python_headers()}",
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG",  # optimising takes time and only hides symbols
        env={**os.environ, "PYTHONPATH": str(unpack_macos_mlx())},
    )
    run("cmake", "--install", FOLDER / "cmake", "--prefix", FOLDER / "wheel")
    [path] = (FOLDER / "wheel").glob("mlx_strided/_ext*.so")
    return path


@pytest.fixture(scope="module")
def imports(extension):
    """Each imported symbol, and where the loader will look for it."""
    return dict(re.findall(r"external (\S+) \((.*)\)", run("llvm-nm-22", "-mu", extension)))


def test_every_symbol_is_in_libmlx_or_the_system(imports):
    unbound = {name for name, source in imports.items() if source == "dynamically looked up"}
    assert "_PyErr_Occurred" in unbound
    assert {name for name in unbound if not SYSTEM_SYMBOL.match(name)} == set()


def test_the_metal_launcher_is_linked(imports):
    sources = [source for name, source in imports.items() if "dispatch_threadgroups" in name]
    assert sources == ["from libmlx"]


def test_the_loader_finds_libmlx_beside_the_package(extension):
    commands = run("llvm-otool-22", "-l", extension)
    assert re.findall(r"^ +path (\S+)", commands, re.MULTILINE) == ["@loader_path/../mlx/lib"]
    assert "name @rpath/libmlx.dylib" in commands
    assert "minos 14.0" in commands


@pytest.mark.usefixtures("extension")
def test_the_command_line_tools_are_enough():
    """MLX's own CMake files name frameworks inside Xcode.app, which many Macs lack."""
    assert "Xcode" not in (FOLDER / "cmake/build.ninja").read_text()
