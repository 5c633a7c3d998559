"""The public names, and what importing them needs."""

import inspect
import re
import shutil
from pathlib import Path

import mlx.core as mx
import pytest
from support import PUBLIC_NAMES, output_of, run_python

import mlx_strided as ms
from mlx_strided import _ext, _host

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def declaration(name):
    thing = getattr(ms, name)
    if isinstance(thing, type):
        return f"class {name}({', '.join(thing._fields)})"
    signature = inspect.signature(thing)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


def test_the_public_api_is_the_recorded_one():
    """After a change that is meant, edit public_api.txt."""
    recorded = (HERE / "public_api.txt").read_text().splitlines()
    assert [declaration(name) for name in PUBLIC_NAMES] == recorded


def test_the_stub_names_what_the_extension_has():
    stub = Path(ms.__file__).with_name("_ext.pyi").read_text()
    declared = set(re.findall(r"^(?:def )?(\w+)[(:]", stub, re.MULTILINE))
    assert declared == {name for name in dir(_ext) if not name.startswith("_")}


def test_every_public_name_is_documented():
    reference = (ROOT / "docs" / "api.md").read_text()
    for name in PUBLIC_NAMES:
        assert inspect.getdoc(getattr(ms, name)), name
        assert re.search(rf"`{name}\b", reference), name


def test_aliases_are_those_of_mlx():
    functions = {name: getattr(mx, name) for name in dir(mx) if callable(getattr(mx, name))}
    for alias, function in functions.items():
        if (name := getattr(function, "__name__", alias)) in PUBLIC_NAMES:
            assert getattr(ms, alias) is getattr(ms, name)


def test_one_version_of_mlx_is_named_everywhere():
    pins = re.findall(r'"mlx(?:\[\w+\])?==([\d.]+)"', (ROOT / "pyproject.toml").read_text())
    assert set(pins) == {_host.MLX_VERSION} == {_ext.mlx_version} == {mx.__version__}


@pytest.mark.parametrize("modules", ["mlx_strided, mlx.core", "mlx.core, mlx_strided"])
def test_either_import_order_works_and_loads_nothing_heavy(modules):
    source = f"""
        import sys, {modules}
        print(mlx_strided.abs(mlx.core.array(-2)).item(), "numpy" in sys.modules)
    """
    assert output_of(source) == "2 False"


@pytest.mark.parametrize(
    ("core", "message"),
    [
        ("raise ImportError('no libmlx.so')", "one of its back ends (no libmlx.so)"),
        ("__version__ = '0.1.0'", f"needs MLX {_host.MLX_VERSION}, found 0.1.0"),
    ],
)
def test_the_wrong_mlx_says_what_to_install(core, message, tmp_path):
    (tmp_path / "mlx").mkdir()
    (tmp_path / "mlx" / "__init__.py").touch()
    (tmp_path / "mlx" / "core.py").write_text(core)
    done = run_python("-c", "import mlx_strided", PYTHONPATH=str(tmp_path))
    error = done.stderr.splitlines()[-1]
    assert error.startswith("ImportError: ")
    assert message in error
    assert f'pip install "mlx[cpu]=={_host.MLX_VERSION}"' in error


def test_a_source_tree_that_is_not_built_says_so(tmp_path):
    package = Path(ms.__file__).parent
    shutil.copytree(package, tmp_path / "unbuilt", ignore=shutil.ignore_patterns("*.so"))
    done = run_python("-c", f"import sys; sys.path.append({str(tmp_path)!r}); import unbuilt")
    assert "has not been built" in done.stderr.splitlines()[-1]
