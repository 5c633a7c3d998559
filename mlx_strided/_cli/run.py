"""Runs a program unchanged, with ours in place of mx.compile, mx.eval and mx.async_eval."""

import argparse
import atexit
import importlib
from collections.abc import Callable
from functools import wraps
from typing import Any

import mlx.core as mx

from .._transforms.compilation import compile
from .._transforms.fusion import attributes_to_copy, lower_pending
from . import program


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m mlx_strided run",
        usage="%(prog)s [--report] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description=__doc__,
        allow_abbrev=False,
    )
    parser.add_argument("--report", action="store_true", help="print at exit what was fused")
    parser.add_argument("-m", dest="module", help="run a module, as `python -m` does")
    parser.add_argument("script", nargs="?", metavar="SCRIPT", help="a file, folder or zip file")
    # All that follows the program's name is the program's. argparse would take a `--` out of it.
    names = (i for i, word in enumerate(words) if not word.startswith("-") or _is_joined(word))
    end = next(names, len(words)) + 1
    options = parser.parse_args(words[:end])
    if (options.script is None) == (options.module is None):
        parser.error(f"[run] give one SCRIPT or -m MODULE, got {' '.join(words) or 'nothing'}.")
    options.arguments = words[end:]
    return options


def _is_joined(word: str) -> bool:
    return word.startswith("-m") and word != "-m"


def _fusing(
    stock: Callable[..., None], watch: Callable[[list[mx.array]], None] | None
) -> Callable[..., None]:
    @wraps(stock, attributes_to_copy(stock), updated=())
    def evaluate(*args: Any) -> None:
        lowered = lower_pending(args)
        if watch is not None:
            watch(lowered)
        stock(*args)  # MLX reads the trees itself, so it evaluates just what it would have

    return evaluate


def main(words: list[str]) -> int:
    options = _parse(words)
    watch = None
    if options.report:
        from .report import Report

        report = Report()
        watch = report.add
        atexit.register(report.print)  # first, so that it runs after the program's own
    # Its activations stay MLX's. Evaluation fuses them with their neighbours all the same, and
    # ours would trace each of them again for each new shape.
    importlib.import_module("mlx.nn")
    vars(mx).update(
        compile=compile, eval=_fusing(mx.eval, watch), async_eval=_fusing(mx.async_eval, watch)
    )
    program.run(options.script, options.module, options.arguments)
    return 0
