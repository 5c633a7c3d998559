"""Time whole steps of programs.py, beside stock MLX and PyTorch, in one run.

A gain is the time of the quicker of eager MLX and `mx.compile`, over ours. Ours is `ms.compile`.
Our state after two steps must agree with MLX's. Each program runs in a process of its own. The
processes compile side by side, and are then timed one at a time.
"""

import argparse
import importlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from doc_tables import device_label, mean_and_worst, print_table
from measure_program import READY, is_ours, measure_mlx, measure_torch

from mlx_strided._cli import chart, machine

MOST_CHILDREN = 12  # that one GPU's memory holds
CORES_FOR_CHILD = 2
KERNELS_LISTED = 14
LOG_CHARACTERS_SHOWN = 300


class Child:
    """A process that measures one program with one library. Once made, it is warm and waits."""

    def __init__(self, name: str, library: str, options: argparse.Namespace) -> None:
        self.name, self.library = name, library
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115, since finish() closes it
        arguments = ["--suite", options.suite, "--only", name, "--child", library]
        self.process = subprocess.Popen(
            [sys.executable, __file__, *arguments, *["--profile"] * options.profile],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
            env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": str(CORES_FOR_CHILD)},
        )
        for line in self.process.stdout:
            if line == f"{READY}\n":
                break

    def finish(self) -> dict[str, Any]:
        """Lets it time the program. The result is empty if it failed."""
        output, _ = self.process.communicate("\n")
        with self.log:
            if not (status := self.process.returncode):
                return json.loads(output.splitlines()[-1])
            self.log.seek(0)
            log = self.log.read().strip()[-LOG_CHARACTERS_SHOWN:]
        print(f"{self.name:22} {self.library} failed ({status}): {log}", flush=True)
        return {}


class Outcome(NamedTuple):
    """Ratios compare our quicker way with stock MLX's quicker way."""

    name: str
    gain: float
    memory_ratio: float
    first_seconds: float
    stock_seconds: float
    seconds: dict[str, float]  # for each way
    gain_over_torch: float | None
    wrong: str | None


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def measured(
    names: list[str], options: argparse.Namespace
) -> Iterator[tuple[str, dict[str, Any], dict[str, float]]]:
    """Each name, with what `measure_mlx` and `measure_torch` gave."""
    libraries = ["torch", "mlx"] if options.torch else ["mlx"]  # the slower to compile is first
    groups = math.ceil(len(names) * len(libraries) / MOST_CHILDREN)
    for group in (names[i::groups] for i in range(groups)):
        with ThreadPoolExecutor(max(1, core_count() // CORES_FOR_CHILD)) as pool:
            children = {
                (name, library): pool.submit(Child, name, library, options)
                for library in libraries
                for name in group
            }
        for name in group:
            with_mlx = children[name, "mlx"].result().finish()
            yield name, with_mlx, children[name, "torch"].result().finish() if options.torch else {}


def compare(name: str, with_mlx: dict[str, Any], torch_seconds: dict[str, float]) -> Outcome:
    seconds, peak_bytes = with_mlx["seconds"], with_mlx["peak_bytes"]
    ours = min(filter(is_ours, seconds), key=seconds.get)
    stock = min((way for way in seconds if not is_ours(way)), key=seconds.get)
    return Outcome(
        name,
        gain=seconds[stock] / seconds[ours],
        memory_ratio=peak_bytes[ours] / peak_bytes[stock],
        first_seconds=with_mlx["first_seconds"][ours],
        stock_seconds=seconds[stock],
        seconds=seconds | torch_seconds,
        gain_over_torch=min(torch_seconds.values()) / seconds[ours] if torch_seconds else None,
        wrong=with_mlx.get("wrong"),
    )


def print_progress(outcome: Outcome) -> None:
    times = ", ".join(f"{way} {taken * 1e3:.2f}" for way, taken in outcome.seconds.items())
    print(
        f"{outcome.name:22} gain {outcome.gain:5.2f}  memory {outcome.memory_ratio:4.2f}"
        f"  first call {outcome.first_seconds:5.2f} s  ms: {times}"
        + (f"  WRONG {outcome.wrong}" if outcome.wrong else ""),
        flush=True,
    )


def print_kernels(kernels: list[tuple[str, float, int]]) -> None:
    _, all_milliseconds, all_launches = zip(*kernels, strict=True)
    print(f"    {sum(all_milliseconds):7.2f} ms in {sum(all_launches)} kernels")
    for name, milliseconds, launches in kernels[:KERNELS_LISTED]:
        print(f"    {milliseconds:7.2f} ms {launches:5} {name}", flush=True)


def ways_of(outcomes: list[Outcome]) -> list[str]:
    # The outcome with the most ways gives their order, since a way may fail on some programs.
    fullest_first = sorted(outcomes, key=lambda outcome: -len(outcome.seconds))
    return list(dict.fromkeys(way for outcome in fullest_first for way in outcome.seconds))


def plot(path: Path, outcomes: list[Outcome]) -> None:
    speeds = {
        way: [o.stock_seconds / o.seconds.get(way, math.nan) for o in outcomes]
        for way in ways_of(outcomes)
    }
    chart.draw(path, [o.name for o in outcomes], speeds, "stock MLX's quicker way")


def print_summary(outcomes: list[Outcome]) -> None:
    ways = ways_of(outcomes)
    rows = [
        [
            f"`{o.name}`" + (" (WRONG)" if o.wrong else ""),
            *(f"{value:.2f}" for value in (o.gain, o.memory_ratio, o.first_seconds)),
            *(f"{o.seconds[way] * 1e3:.2f}" if way in o.seconds else "" for way in ways),
        ]
        for o in outcomes
    ]
    header = [device_label(), "Gain", "Memory", "First call, s", *(f"{way}, ms" for way in ways)]
    print_table(header, rows)
    print(f"\ngain over stock MLX, mean (worst): {mean_and_worst([o.gain for o in outcomes])}")
    if gains := [o.gain_over_torch for o in outcomes if o.gain_over_torch]:
        print(f"gain over PyTorch's quicker way, mean (worst): {mean_and_worst(gains)}")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", default="programs", metavar="MODULE", help="which lists its PROGRAMS")
    add("--only", metavar="NAME,...", help="run these programs")
    add("--torch", action="store_true", help="time PyTorch and torch.compile too")
    add("--profile", action="store_true", help="on CUDA, list the kernels of our step")
    add("--plot", type=Path, metavar="FILE", help="draw a chart (needs matplotlib)")
    add("--need", type=float, default=0, help="fail under this geometric-mean gain")
    add("--worst", type=float, default=0, help="fail if any gain is under this")
    add("--child", choices=["mlx", "torch"], help="measure one program here, and print JSON")
    return parser


def main() -> None:
    parser = make_parser()
    options = parser.parse_args()
    if options.profile and not machine.on_gpu():
        parser.error("--profile needs a CUDA device")
    if options.plot and (problem := chart.why_not(options.plot)):
        parser.error(f"--plot needs {problem}")
    programs = {p.__name__: p for p in importlib.import_module(options.suite).PROGRAMS}
    wanted = options.only.split(",") if options.only else list(programs)
    if unknown := [name for name in wanted if name not in programs]:
        parser.error(f"--only must name some of {', '.join(programs)}, got {', '.join(unknown)}")
    names = [name for name in programs if name in wanted]
    if options.child:
        if len(names) > 1:
            parser.error("--child needs --only with one name")
        program, is_torch = programs[names[0]], options.child == "torch"
        result = measure_torch(program) if is_torch else measure_mlx(program, options.profile)
        print(json.dumps(result))
        return

    print(machine.header(), end="\n\n", flush=True)
    outcomes = []
    for name, with_mlx, torch_seconds in measured(names, options):
        if with_mlx:
            outcomes.append(compare(name, with_mlx, torch_seconds))
            print_progress(outcomes[-1])
            if kernels := with_mlx.get("kernels"):
                print_kernels(kernels)
    if outcomes:
        print_summary(outcomes)
        if options.plot:
            plot(options.plot, outcomes)
    if len(outcomes) < len(names) or any(outcome.wrong for outcome in outcomes):
        raise SystemExit("a program failed, or gave a wrong result")
    gains = [outcome.gain for outcome in outcomes]
    if statistics.geometric_mean(gains) < options.need or min(gains) < options.worst:
        raise SystemExit(f"{mean_and_worst(gains)} is under --need or --worst")


if __name__ == "__main__":
    main()
