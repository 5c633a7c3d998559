"""The public names, and what importing them needs."""

import inspect
import re
import shutil
from pathlib import Path

import mlx.core as mx
import pytest
from support import PUBLIC_NAMES, output_of, run_python

import mlx_strided as ms
from mlx_strided import _ext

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
    declared = set(re.findall(r"^(?:def |class )?(\w+)[(:]", stub, re.MULTILINE))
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


@pytest.mark.parametrize("modules", ["mlx_strided, mlx.core", "mlx.core, mlx_strided"])
def test_either_import_order_works_and_loads_nothing_heavy(modules):
    source = f"""
        import sys, {modules}
        print(mlx_strided.abs(mlx.core.array(-2)).item(), "numpy" in sys.modules)
    """
    assert output_of(source) == "2 False"


def test_a_source_tree_that_is_not_built_says_so(tmp_path):
    package = Path(ms.__file__).parent
    shutil.copytree(package, tmp_path / "unbuilt", ignore=shutil.ignore_patterns("*.so"))
    done = run_python("-c", f"import sys; sys.path.append({str(tmp_path)!r}); import unbuilt")
    assert "has not been built" in done.stderr.splitlines()[-1]
