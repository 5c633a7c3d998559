"""Runs your program with mlx-strided, times it on this machine, or checks its results."""

import argparse
import sys

import mlx.core as mx

from . import __version__, _ext
from ._cli import run


def main() -> int:
    if sys.argv[1:2] == ["run"]:
        return run.main(sys.argv[2:])
    # Not before a program, which may set NumPy's variables ahead of its own import.
    from ._cli import bench, check

    parser = argparse.ArgumentParser(prog="python -m mlx_strided", description=__doc__)
    parser.add_argument("--version", action="version", version=f"mlx-strided {__version__}")
    commands = parser.add_subparsers(required=True, dest="command")
    commands.add_parser("run", help=run.__doc__)
    for name, module in {"bench": bench, "check": check}.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--cpu", action="store_true", help="use the CPU, even with a GPU")
        command.set_defaults(run=module.run, error=command.error)
    bench.add_arguments(commands.choices["bench"])
    options = parser.parse_args()
    if not _ext.enabled():
        options.error("MLX_STRIDED_DISABLE must be unset or 0, or only stock MLX would run")
    if options.cpu:
        mx.set_default_device(mx.cpu)
    return int(options.run(options))


if __name__ == "__main__":
    raise SystemExit(main())
