"""Time ops on views, beside stock MLX and a dense copy."""

import argparse
import json
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
from tqdm import tqdm

import mlx_strided as ms

from .. import _ext
from . import chart, guesses, machine
from .timing import copy_seconds, sample, seconds

_DTYPES = (
    "bool_", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
    "float16", "bfloat16", "float32",
)  # fmt: skip
# As in u8, f16, fp16 and bf16. A width counts bits.
_SHORT_KINDS = {"u": "uint", "i": "int", "f": "float", "fp": "float", "bf": "bfloat"}
_OTHER_NAMES = {"bool": "bool_", "half": "float16", "float": "float32", "int": "int32"}
# A GPU needs this many times the bytes to get well past its cache and the cost of a launch.
_GPU_SCALE = 4


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    view: Callable[[mx.array], mx.array]
    stock: Callable[[mx.array], mx.array] = mx.abs
    ours: Callable[[mx.array], mx.array] = partial(ms.abs, order="C")


class Result(NamedTuple):
    name: str
    kernel: str
    moved_bytes: int
    copy_seconds: float
    mlx_seconds: float
    strided_seconds: float


def _gate(x: mx.array) -> mx.array:
    gate, value = mx.split(x, 2, -1)
    return gate * mx.sigmoid(gate) * value


def _channel_norm(x: mx.array) -> mx.array:
    return x * mx.rsqrt(mx.mean(x * x, 1, keepdims=True) + 1e-6)


def _standard_cases(k: int) -> list[Case]:
    def permuted(*axes: int) -> Callable[[mx.array], mx.array]:
        return lambda x: x.transpose(axes)

    def stock_and_ours(fn: Callable[[mx.array], mx.array]) -> tuple[Any, Any]:
        return mx.compile(fn), ms.fuse(fn, order="C")

    f32, bf16, cube = "float32", "bfloat16", (128 * k, 256, 256)
    return [
        Case("abs, transposed", (2048 * k, 4096), f32, permuted(1, 0)),
        Case("abs, transposed, prime sides", (2053 * k, 4093), f32, permuted(1, 0)),
        Case("abs, axes (2, 0, 1)", cube, f32, permuted(2, 0, 1)),
        Case("abs, attention heads", (2 * k, 2048, 32, 128), bf16, permuted(0, 2, 1, 3)),
        Case("abs, RGB to planar", (8 * k, 1080, 1280, 3), "uint8", permuted(0, 3, 1, 2)),
        Case("abs, cropped", (2048 * k, 4100), f32, lambda x: x[:, 1:-2]),
        Case(
            "sum, permuted",
            cube,
            f32,
            permuted(2, 0, 1),
            lambda x: x.sum(1),
            lambda x: ms.sum(x, 1, order="C"),
        ),
        Case(
            "fused gate on halves", (1024 * k, 16384), bf16, permuted(0, 1), *stock_and_ours(_gate)
        ),
        Case(
            "fused channel norm",
            (k, 96, 256, 384),
            f32,
            permuted(0, 1, 2, 3),
            *stock_and_ours(_channel_norm),
        ),
    ]


def _measure(case: Case) -> Result:
    mx.clear_cache()
    view = case.view(sample(case.shape, getattr(mx, case.dtype)))
    mx.eval(view)
    result = case.ours(view)
    kernel = "+".join(kernel.kind for kernel in ms.explain(result).kernels) or "none"
    moved_bytes = view.nbytes + result.nbytes
    return Result(
        f"{case.name}, {case.dtype}",
        kernel,
        moved_bytes,
        copy_seconds(moved_bytes),
        seconds(lambda: mx.contiguous(case.stock(view))),
        seconds(lambda: case.ours(view)),
    )


def _table(results: list[Result]) -> str:
    width = max(len(result.name) for result in results) + 2
    lines = [
        f"{'case':{width}}{'kernel':8}{'MiB':>6}{'copy ms':>10}{'MLX ms':>10}{'ours ms':>10}"
        f"{'speed-up':>10}{'of copy':>9}"
    ]
    lines += [
        f"{name:{width}}{kernel:8}{size / 2**20:6.0f}{copy * 1e3:10.3f}{stock * 1e3:10.3f}"
        f"{ours * 1e3:10.3f}{stock / ours:9.1f}x{copy / ours:9.0%}"
        for name, kernel, size, copy, stock, ours in results
    ]
    return "\n".join(lines)


def _integers(options: argparse.Namespace, name: str) -> tuple[int, ...]:
    """From 16,64 or 16 64 or 16x64, perhaps in brackets. A shell may have split it."""
    text = " ".join(getattr(options, name) or [])
    parts = re.split(
        r"\s*[,xX*\u00d7]\s*|\s+", text.strip().strip("()[]").strip().removesuffix(",")
    )
    try:
        return tuple(map(int, parts)) if getattr(options, name) else ()
    except ValueError:
        options.error(f"--{name} must be integers, as in 16,64 or 16x64, got {text!r}")
        raise


def dtype_name(text: str) -> str:
    name = text.strip().lower().rpartition(".")[2]  # MLX prints mlx.core.float32
    kind = name.rstrip("0123456789")
    name = _OTHER_NAMES.get(name, _SHORT_KINDS.get(kind, kind) + name[len(kind) :])
    if name not in _DTYPES:
        raise argparse.ArgumentTypeError(f"must be one of {', '.join(_DTYPES)}, got {text!r}")
    return name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw a chart (needs matplotlib)")
    parser.add_argument("--kernel", choices=["rows", "tiles"], help="force this kind of map kernel")
    own = parser.add_argument_group("your own case, abs(x.transpose(axes))")
    own.add_argument("--shape", nargs="+", help="of x, such as 256,256,64 or 256x256x64")
    own.add_argument("--axes", nargs="+", help="such as 2,0,1 or -1,0,1 (default: reversed)")
    own.add_argument("--dtype", type=dtype_name, help="such as bfloat16 or bf16 (default: float32)")
    # Before Python 3.14, argparse takes -1,0 for an option.
    parser._negative_number_matcher = re.compile(r"-\d")


def _chosen_cases(options: argparse.Namespace) -> list[Case]:
    shape, given = _integers(options, "shape"), _integers(options, "axes")
    if not shape:
        if given or options.dtype:
            options.error("--axes and --dtype need --shape")
        return _standard_cases(_GPU_SCALE if machine.on_gpu() else 1)
    rank = len(shape)
    axes = tuple(axis + rank * (axis < 0) for axis in given or reversed(range(rank)))
    if min(shape) < 1 or math.prod(shape) >= 2**31 - 2**13:
        options.error(f"--shape must have from 1 to under 2^31 elements, got {shape}")
    if sorted(axes) != list(range(rank)):
        options.error(f"--axes must be a permutation of 0 to {rank - 1}, got {given}")
    return [
        Case(
            f"abs, {shape} as {axes}",
            shape,
            options.dtype or "float32",
            lambda x: x.transpose(axes),
        )
    ]


def run(options: argparse.Namespace) -> int:
    cases = _chosen_cases(options)
    if options.plot and (problem := chart.why_not(options.plot)):
        options.error(f"--plot needs {problem}")
    machine.reuse_freed_buffers()
    _ext.override(options.kernel, False)
    results = [_measure(case) for case in tqdm(cases, unit="case", leave=False, disable=None)]
    tries_guesses = machine.on_metal() and not options.shape and not options.kernel
    guessed = guesses.measure() if tries_guesses else []
    if options.json:
        report = {"cases": [result._asdict() for result in results]}
        if guessed:
            report["guesses"] = [timing._asdict() for timing in guessed]
        print(json.dumps({**machine.describe(), **report}, indent=2))
    else:
        print(
            f"{machine.header()}\n\n{_table(results)}\n\nResults are row-major, in reused memory."
        )
        if guessed:
            print(f"\n{guesses.table(guessed)}")
    if options.plot:
        shares = {
            "mlx-strided": [r.copy_seconds / r.strided_seconds for r in results],
            "stock MLX": [r.copy_seconds / r.mlx_seconds for r in results],
        }
        chart.draw(options.plot, [r.name for r in results], shares)
    return 0
