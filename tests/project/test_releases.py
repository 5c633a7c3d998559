"""Which MLX and Python a build takes, and what the import says beside another MLX.

`.ci/run releases` does the real installs.
"""

import importlib.metadata
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import mlx.core as mx
import pytest
from support import run_python

import mlx_strided as ms
from mlx_strided import _ext

ROOT = Path(__file__).parents[2]
PLUGIN = ROOT / "cmake" / "mlx_release.py"
RELEASES = runpy.run_path(str(PLUGIN))["RELEASES"]
COMMAND = "pip install path/to/clone"


@pytest.fixture
def requirements(tmp_path, monkeypatch):
    """What a build and its wheel require in a venv that has this MLX, or else the error."""
    for variable in ("PYTHONPATH", "MLX_STRIDED_MLX"):
        monkeypatch.delenv(variable, raising=False)
    venv.create(tmp_path, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": tmp_path}))

    def ask(installed, *, isolated):
        if installed:
            (record := site / f"mlx-{installed}.dist-info").mkdir()
            (record / "METADATA").write_text(f"Name: mlx\nVersion: {installed}\n")
        source = (
            f"import runpy; plugin = runpy.run_path({str(PLUGIN)!r});"
            "wheel = plugin['dynamic_metadata']({}, {});"
            "print(*plugin['get_requires_for_dynamic_metadata']({}), *wheel['dependencies'],"
            "      *wheel['optional-dependencies']['cuda12'])"
        )
        command = [tmp_path / "bin" / "python", *["-S"] * isolated, "-c", source]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stderr if done.returncode else done.stdout.split()

    return ask


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(("isolated", "to_build"), [(True, "mlx[cpu]"), (False, "mlx")])
def test_a_build_takes_the_installed_mlx(requirements, release, isolated, to_build):
    want = [f"{package}=={release}" for package in (to_build, "mlx", "mlx[cuda12]")]
    assert requirements(release, isolated=isolated) == want


def test_without_mlx_a_build_takes_the_default(requirements):
    assert requirements(None, isolated=True)[:2] == ["mlx[cpu]==0.32.5", "mlx==0.32.5"]


@pytest.mark.parametrize("isolated", [True, False])
def test_another_mlx_is_refused_and_not_replaced(requirements, isolated):
    error = requirements("0.32.3", isolated=isolated)
    assert f"MLX must be one of {', '.join(RELEASES)}, got 0.32.3." in error


def test_a_release_can_be_asked_for(requirements, monkeypatch):
    monkeypatch.setenv("MLX_STRIDED_MLX", "0.33.0")
    assert requirements("0.32.4", isolated=True)[:2] == ["mlx[cpu]==0.33.0", "mlx==0.33.0"]
    assert "that the build sees, 0.32.4, got 0.33.0" in requirements(None, isolated=False)


def test_the_installed_package_requires_the_mlx_that_it_was_built_with():
    found = [*importlib.metadata.distributions(name="mlx-strided")]
    if not found:
        pytest.skip("the package is not installed")
    pins = re.findall(r"^mlx(?:\[\w+\])?==([\d.]+)", "\n".join(found[0].requires), re.MULTILINE)
    assert pins == [_ext.mlx_version] * 4 == [mx.__version__] * 4


def import_error(folder, package="mlx_strided"):
    done = run_python("-c", f"import sys; sys.path.insert(0, {str(folder)!r}); import {package}")
    error = done.stderr.splitlines()[-1]
    assert error.startswith("ImportError: ")
    return error


@pytest.mark.parametrize(
    ("core", "fault", "advice"),
    [
        ("raise ImportError('no lib')", "back ends (no lib)", 'pip install "path/to/clone[cpu]"'),
        ("__version__ = '0.1.0'", f"built for MLX {_ext.mlx_version}, found 0.1.0", COMMAND),
    ],
)
def test_the_wrong_mlx_says_what_to_run(core, fault, advice, tmp_path):
    (tmp_path / "mlx").mkdir()
    (tmp_path / "mlx" / "__init__.py").touch()
    (tmp_path / "mlx" / "core.py").write_text(core)
    error = import_error(tmp_path)
    assert fault in error
    assert f"`{advice}`" in error
    assert advice in (ROOT / "README.md").read_text()


def test_an_extension_that_does_not_load_says_what_to_run(tmp_path):
    """As when it needs a symbol that this release lacks."""
    copy = tmp_path / "broken"
    shutil.copytree(Path(ms.__file__).parent, copy, ignore=shutil.ignore_patterns("*.so"))
    (copy / "_ext.so").touch()
    error = import_error(tmp_path, "broken")
    assert f"does not load with MLX {mx.__version__}" in error
    assert f"`{COMMAND}`" in error


def test_the_workflow_and_the_readme_have_every_release():
    workflow = (ROOT / ".github" / "workflows" / "wheels.yml").read_text()
    built, tested = re.findall(r"^ +mlx: \[(.*)\]", workflow, re.MULTILINE)
    assert built == tested == ", ".join(f'"{release}"' for release in RELEASES)
    rows = re.findall(r"^\| (\d+\.\d+\.\d+) \|", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert tuple(rows) == RELEASES


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_a_free_threaded_python_is_refused(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1"
    )
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DPython_EXECUTABLE={sys.executable}"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    assert "Python must have the GIL, got a free-threaded build" in " ".join(done.stderr.split())
