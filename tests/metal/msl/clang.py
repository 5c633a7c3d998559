"""Runs clang. C++ for OpenCL has Metal's address spaces under other names."""

import subprocess
from pathlib import Path

CLANG = "clang-22"
INCLUDE = Path(__file__).parent / "include"

_DIALECT = [
    *("-x", "clcpp", "-cl-std=CLC++2021", "-cl-no-stdinc", "-cl-single-precision-constant"),
    "-Xclang",
    "-cl-ext=-cl_khr_fp64,-__opencl_c_fp64,-__opencl_c_program_scope_global_variables,"
    "-__opencl_c_device_enqueue",
]

# The second row moves OpenCL's own keywords out of the way.
_SPELLINGS = {"device": "__global", "threadgroup": "__local", "thread": "__private"}
_SPELLINGS |= {word: f"{word}_" for word in ("global", "local", "generic", "pipe", "read_only")}
_SPELLINGS["half"] = "_Float16"


class RejectedError(Exception):
    """The text breaks a rule. The message is the compiler's log."""


def _run(arguments, text):
    done = subprocess.run([CLANG, *arguments, "-"], input=text, capture_output=True, text=True)
    if done.returncode != 0:
        raise RejectedError(done.stderr)
    return done.stdout


def preprocess(source):
    flags = ["-E", "-x", "c++", "-std=c++14", "-undef", "-nostdinc", f"-I{INCLUDE}"]
    return _run(flags, f'#line 1 "kernel.metal"\n{source}')


def compile_opencl(text, flags):
    """Compiles preprocessed text that holds no Metal attributes, and returns clang's output."""
    spellings = [f"-D{word}={spelling}" for word, spelling in _SPELLINGS.items()]
    return _run([*_DIALECT, *spellings, *flags], text)
