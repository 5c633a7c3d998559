"""Time the cases of workloads.py beside stock MLX, PyTorch and a dense copy, in one run.

Every result is row-major. A figure is a share of copy speed: the time of the peers' best dense copy
of as many bytes, over the time taken. Bytes are each input item once, plus the result.
"""

import argparse
import ctypes
import importlib
import statistics
from collections.abc import Iterator
from pathlib import Path

from doc_tables import device_label, mean_and_worst, print_table
from measure_case import (
    CALLS_AFTER_THIRD,
    ON_GPU,
    TORCH_VERSION,
    WITH_TORCH,
    Timings,
    measure,
    third_call_ratio,
)
from workloads import Case

from mlx_strided._cli import chart, machine

GPU_SCALE = 4
KINDS = {"map": "maps", "reduce": "reductions", "fused": "fused chains"}
TITLES = {"ours": "Ours", "mlx": "MLX", "torch": "PyTorch", "inductor": "`torch.compile`"}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """So that no library is timed on page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def measure_and_show(case: Case, options: argparse.Namespace) -> Timings:
    result = measure(case, peers=not options.alone, inductor=options.inductor)
    shares = "  ".join(f"{library} {result.share(library):5.2f}" for library in result.seconds)
    print(
        f"{case.name:22}{result.moved_bytes / 2**20:6.0f} MiB"
        f"  copy {result.copy_seconds * 1e6:7.0f} us  {shares}",
        flush=True,
    )
    return result


def titles(result: Timings) -> dict[str, str]:
    """Of the libraries that ran, in the order of the tables."""
    return {library: title for library, title in TITLES.items() if library in result.seconds}


def print_cases(results: list[Timings]) -> None:
    columns = titles(results[0])
    print_table(
        ["Case", f"{device_label()}: ours", *list(columns.values())[1:]],
        [[r.case.label, *(f"{r.share(library):.2f}" for library in columns)] for r in results],
    )


def summary_groups(suite: str, results: list[Timings], is_whole: bool) -> dict[str, list[Timings]]:
    groups = {
        f"its {len(group)} {plural}": group
        for kind, plural in KINDS.items()
        if (group := [r for r in results if r.case.kind == kind])
    }
    if is_whole and len(groups) == 1:
        return {f"`{suite}`": results}
    return {f"`{suite}`, {'all' if is_whole else 'only'} {len(results)}": results, **groups}


def print_summary(suites: dict[str, list[Timings]], are_whole: bool) -> None:
    columns = titles(next(iter(suites.values()))[0])
    rows = [
        [label, *(mean_and_worst([r.share(library) for r in group]) for library in columns)]
        for suite, results in suites.items()
        for label, group in summary_groups(suite, results, are_whole).items()
    ]
    print_table([device_label(), *columns.values()], rows)


def print_neighbours(results: list[Timings]) -> None:
    columns, by_name = titles(results[0]), {r.case.name: r for r in results}
    rows = [
        [r.case.label]
        + [f"{r.bytes_per_second(who) / neighbour.bytes_per_second(who):.2f}" for who in columns]
        for r in results
        if (neighbour := by_name.get(r.case.neighbour))
    ]
    if rows:
        print_table(["Speed over its round neighbour's", *columns.values()], rows)


def plot(path: Path, results: list[Timings]) -> None:
    shares = {
        title.replace("`", ""): [r.share(library) for r in results]
        for library, title in titles(results[0]).items()
    }
    chart.draw(path, [r.case.label.replace("`", "") for r in results], shares)


def third_call_rows(cases: list[Case]) -> Iterator[list[str]]:
    ratios = []
    for case in cases:
        ratios.append(third_call_ratio(case))
        yield [case.label, f"{ratios[-1]:.2f}"]
    yield ["Geometric mean (worst)", f"{statistics.geometric_mean(ratios):.2f} ({max(ratios):.2f})"]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="+", help="layouts, blocks, permutes, primes, or MODULE.FUNCTION")
    add("--only", metavar="NAME,...", help="run these cases")
    add("--kinds", default=",".join(KINDS), help="run these kinds of case (default: %(default)s)")
    add("--inductor", action="store_true", help="time torch.compile too")
    add("--alone", action="store_true", help="time only ours and the copy")
    add("--need", type=float, help="fail if our geometric-mean share in a suite is under this")
    add("--worst", type=float, default=0, help="with --need: fail if any share is under this")
    add("--plot", type=Path, metavar="FILE", help="draw a chart (needs matplotlib)")
    add(
        "--third-call",
        action="store_true",
        help="in place of shares, the time of a plan's third call on the CPU, over the best of the "
        f"{CALLS_AFTER_THIRD} after it",
    )
    return parser


def chosen_cases(suite: str, options: argparse.Namespace) -> list[Case]:
    module, _, function = suite.rpartition(".")
    make_cases = getattr(importlib.import_module(module or "workloads"), function, None)
    if not make_cases:
        options.error(f"a suite must be a function of {module or 'workloads'}.py, got {function!r}")
    return [
        case
        for case in make_cases(GPU_SCALE if ON_GPU else 1)
        if case.kind in options.kinds.split(",")
        and (not options.only or case.name in options.only.split(","))
    ]


def check_options(options: argparse.Namespace) -> None:
    if options.inductor and not WITH_TORCH:
        options.error("--inductor needs PyTorch for this device")
    if options.plot and (problem := chart.why_not(options.plot)):
        options.error(f"--plot needs {problem}")
    if options.third_call and ON_GPU:
        options.error("--third-call is for the CPU, since a GPU does not tune its plans")
    if options.third_call and len(options.suites) > 1:
        options.error("--third-call takes one suite, since two may share a plan")
    if options.third_call and (options.inductor or options.need or options.plot):
        options.error("--third-call gives no shares for --inductor, --need or --plot")


def main() -> None:
    parser = make_parser()
    options = parser.parse_args(namespace=argparse.Namespace(error=parser.error))
    check_options(options)
    chosen = {suite: cases for suite in options.suites if (cases := chosen_cases(suite, options))}
    if not chosen:
        parser.error("--only and --kinds must match a case")
    keep_freed_memory()
    print(machine.header(), flush=True)
    if options.third_call:
        header = ["Case", f"Third call over the best of the next {CALLS_AFTER_THIRD}"]
        print_table(header, third_call_rows(*chosen.values()))
        return

    print(f"{'torch:':13}{TORCH_VERSION}\n", flush=True)
    suites = {
        suite: [measure_and_show(case, options) for case in cases]
        for suite, cases in chosen.items()
    }
    results = [result for of_suite in suites.values() for result in of_suite]
    print_cases(results)
    print_neighbours(results)
    print_summary(
        suites, are_whole=not options.only and set(options.kinds.split(",")) >= set(KINDS)
    )
    if options.plot:
        plot(options.plot, results)
    for suite, of_suite in suites.items():
        shares = [result.share("ours") for result in of_suite]
        mean = statistics.geometric_mean(shares)
        if options.need and (mean < options.need or min(shares) < options.worst):
            raise SystemExit(f"{suite}: {mean_and_worst(shares)} is under --need or --worst")


if __name__ == "__main__":
    main()
