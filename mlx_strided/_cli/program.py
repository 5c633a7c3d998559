"""Makes a script or a module the main program of this process, as `python` would."""

import builtins
import io
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _show_as_python_would(error: BaseException) -> None:
    """The interpreter still ends the process, so Ctrl-C kills it by the signal, as ever."""
    hook, traceback = sys.excepthook, _without_our_frames(error.__traceback__)
    seen, linked = {id(error)}, [error.__cause__, error.__context__]
    while linked:
        if (other := linked.pop()) is not None and id(other) not in seen:
            seen.add(id(other))
            other.__traceback__ = _without_our_frames(other.__traceback__)
            linked += [other.__cause__, other.__context__]

    def show(*_: object) -> None:
        sys.excepthook, sys.last_traceback = hook, traceback
        hook(type(error), error.with_traceback(traceback), traceback)

    sys.excepthook = show


def _run_module(name: str, sets_argv: bool) -> None:
    # The interpreter's own entry. runpy.run_module would undo `__main__` before threads and exit
    # handlers have run.
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def _run_script(script: str, main: ModuleType) -> None:
    path = os.path.join(os.getcwd(), script)
    # Unless it is told not to, Python has put the working folder first, for our own `-m`.
    first = 0 if sys.flags.isolated or getattr(sys.flags, "safe_path", False) else 1
    if pkgutil.get_importer(path) is not None:  # a folder or a zip file
        sys.path[:first] = [path]
        return _run_module("__main__", sets_argv=False)
    sys.path[:first] = [os.path.dirname(os.path.realpath(path))] * first
    try:
        with io.open_code(path) as file:
            source = file.read()
    except OSError as error:
        print(f"[run] SCRIPT must be readable, got {script!r}: {error.strerror}.", file=sys.stderr)
        raise SystemExit(2) from None
    if path.endswith(".pyc"):
        main.__loader__ = loader = SourcelessFileLoader("__main__", path)
        code = loader.get_code("__main__")
        assert code is not None
    else:
        main.__loader__ = SourceFileLoader("__main__", path)
        code = compile(source, path, "exec", dont_inherit=True)
    vars(main).update(__file__=path, __cached__=None)
    exec(code, vars(main))


def run(script: str | None, module: str | None, arguments: list[str]) -> None:
    """Takes one of `script` and `module`."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.argv[:] = ["-m" if script is None else script, *arguments]
    try:
        if script is not None:
            _run_script(script, main)
        elif module is not None:
            _run_module(module, sets_argv=True)
    except SystemExit:
        raise
    except BaseException as error:
        _show_as_python_would(error)
        raise
