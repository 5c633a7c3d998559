"""Share of copy speed over seeded random layouts, with the worst cases listed."""

import argparse
import functools
import math
import random
from typing import NamedTuple

import mlx.core as mx
from doc_tables import device_label, mean_and_worst, print_table

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import copy_seconds, sample, seconds

DTYPES = {"uint8": mx.uint8, "bfloat16": mx.bfloat16, "float32": mx.float32, "int64": mx.int64}
MAPS = {1: lambda a: -a, 2: lambda a, b: a + b, 3: lambda a, b, c: a * b + c}
BUDGET_SECONDS = 0.03
WARMING_CALLS = 2  # the CPU tunes a large loop in its second call
POOR_SHARE = 0.6 if machine.on_gpu() else 0.25
NO_GAPS, GAPS = "Inputs with no gaps", "With crops or steps"


class Operand(NamedTuple):
    """`stored[index].transpose(axes)`, where `index` crops or steps along at most one axis."""

    stored: tuple[int, ...]
    index: tuple[slice, ...]
    axes: tuple[int, ...]
    gaps: str

    def view(self, memory: mx.array) -> mx.array:
        stored = memory[: math.prod(self.stored)].reshape(self.stored)
        return stored[self.index].transpose(self.axes)


class Case(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    operands: list[Operand]
    reduced: tuple[int, ...]

    def compute(self, *views: mx.array) -> mx.array:
        return MAPS[len(views)](*views).sum(self.reduced)

    def __str__(self) -> str:
        operands = " ".join(f"{''.join(map(str, o.axes))}{o.gaps}" for o in self.operands)
        return f"{self.dtype} {self.shape} axes {operands}" + f" sum{self.reduced}" * bool(
            self.reduced
        )


def draw_shape(rng: random.Random, size: int) -> tuple[int, ...]:
    """About `size` elements, with each extent's logarithm a random share of the whole."""
    weights = [rng.expovariate(1) for _ in range(rng.randint(2, 7))]
    shape = [max(2, round(size ** (weight / sum(weights)))) for weight in weights]
    longest = shape.index(max(shape))
    shape[longest] = max(2, shape[longest] * size // math.prod(shape))
    return tuple(shape)


def draw_operand(rng: random.Random, shape: tuple[int, ...], gaps: bool) -> Operand:
    axes = rng.sample(range(len(shape)), len(shape))
    stored = [shape[axes.index(axis)] for axis in range(len(shape))]
    index, label = [slice(None)] * len(shape), ""
    if gaps:
        axis, kind = rng.randrange(len(shape)), rng.choice(["crop", "step"])
        index[axis], label = slice(1, -1) if kind == "crop" else slice(0, None, 2), f"/{kind}{axis}"
        stored[axis] += 2 if kind == "crop" else stored[axis]
    return Operand(tuple(stored), tuple(index), tuple(axes), label)


def draw_case(rng: random.Random, input_bytes: int) -> Case:
    dtype, count = rng.choice(list(DTYPES)), rng.choice([1, 1, 2, 3])
    shape = draw_shape(rng, input_bytes // (count * DTYPES[dtype].size))
    gaps = rng.random() < 0.3
    operands = [draw_operand(rng, shape, gaps) for _ in range(count)]
    reduced_count = rng.randint(1, min(2, len(shape))) if rng.random() < 0.3 else 0
    return Case(shape, dtype, operands, tuple(sorted(rng.sample(range(len(shape)), reduced_count))))


def measure(seed: int, options: argparse.Namespace) -> dict[str, list[tuple[float, str]]]:
    """For each group, the share of copy speed and the description of each of its cases."""
    rng, input_bytes = random.Random(seed), options.mib * 2**20
    cases = [draw_case(rng, input_bytes) for _ in range(options.cases)]

    @functools.cache
    def memory(dtype: str, operand: int) -> mx.array:
        sizes = (
            math.prod(case.operands[operand].stored)
            for case in cases
            if case.dtype == dtype and len(case.operands) > operand
        )
        return sample((max(sizes),), DTYPES[dtype])

    @functools.cache
    def copy_seconds_per_byte(sixteenths: int) -> float:
        moved = sixteenths * input_bytes // 16
        return min(copy_seconds(moved) for _ in range(2)) / moved

    groups: dict[str, list[tuple[float, str]]] = {NO_GAPS: [], GAPS: []}
    for number in options.only or range(len(cases)):
        case = cases[number]
        views = [operand.view(memory(case.dtype, i)) for i, operand in enumerate(case.operands)]
        mx.eval(views)
        build = functools.partial(ms.fuse(case.compute, order="C"), *views)
        plan = ms.explain(build())
        if options.only:
            print(f"{case}\n{plan}")
        if options.verify:
            exact = case.compute(
                *(v.astype(mx.float32) if "float" in case.dtype else v for v in views)
            )
            if not mx.allclose(build().astype(mx.float32), exact.astype(mx.float32), 2e-2):
                print(f"differs from stock MLX: {number} {case}")
        for _ in range(WARMING_CALLS):
            mx.eval(build())
        moved = sum(view.nbytes for view in views) + build().nbytes
        copy = moved * copy_seconds_per_byte(round(16 * moved / input_bytes))
        kinds = "+".join(kernel.kind for kernel in plan.kernels)
        share, label = copy / seconds(build, BUDGET_SECONDS), f"{number:3} {kinds:7} {case}"
        groups[GAPS if case.operands[0].gaps else NO_GAPS].append((share, label))
        print(f"  {share:.2f}  {label}", flush=True)
        mx.clear_cache()
    return groups


def summary(shares: list[float]) -> str:
    if not shares:
        return ""
    poor = sum(share < POOR_SHARE for share in shares)
    return f"{mean_and_worst(shares)}; {poor} of {len(shares)} are under {POOR_SHARE}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+", default=[0], help="a sweep for each")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--mib", type=int, default=256 if machine.on_gpu() else 48, help="of input")
    parser.add_argument("--only", type=int, nargs="+", help="run these cases, and explain them")
    parser.add_argument("--worst", type=int, default=12, help="how many of each group to list")
    parser.add_argument("--verify", action="store_true", help="compare with stock MLX, slowly")
    options = parser.parse_args()
    print(machine.header())
    rows = []
    for seed in options.seed:
        print(f"\nSeed {seed}")
        row = [device_label(), seed]
        for name, results in measure(seed, options).items():
            row.append(summary([share for share, _ in results]))
            if results:
                print(f"\n{name}: {row[-1]}. The worst:")
            for share, label in sorted(results)[: options.worst]:
                print(f"  {share:.2f}  {label}", flush=True)
        rows.append(row)
    print_table(["Machine", "Seed", NO_GAPS, GAPS], rows)


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
