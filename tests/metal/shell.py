"""Paths and commands that the tests in this folder share."""

import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def run(*command, **options):
    """Returns the command's output, or fails the test with it."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == 0, done.stdout[-8000:]
    return done.stdout


def build(source, folder, *options, **process_options):
    settings = ["-G", "Ninja", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache", *options]
    run("cmake", "-S", source, "-B", folder, *settings, **process_options)
    run("cmake", "--build", folder, "--parallel", "2", **process_options)
