"""From 4 KiB to 1 GiB: dense inputs beside stock MLX, and the cost of a transpose for each byte."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import cycle

import mlx.core as mx
from doc_tables import device_label, print_table

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import sample, seconds

BUDGET_SECONDS = 0.02
TURNS = 7  # for each of the two, so that a slow spell of the host hits neither alone
MOST_INPUTS = 32
TABLE_KIB = {
    "4 KiB": 4, "1 MiB": 2**10, "16 MiB": 2**14, "64 MiB": 2**16, "256 MiB": 2**18, "1 GiB": 2**20,
}  # fmt: skip
CALLS: dict[str, Callable[..., mx.array]] = {
    "abs": lambda module, x, _: module.abs(x),
    "add": lambda module, x, y: module.add(x, y),
    "astype": lambda module, x, _: module.astype(x, mx.float16),
    "sum": lambda module, x, _: module.sum(x, 1),
    "max": lambda module, x, _: module.max(x, 0),
}


def in_rotation(call: Callable[..., mx.array], inputs: list[mx.array]) -> Callable[[], mx.array]:
    """Each call takes the next two inputs."""
    pairs = cycle(zip(inputs[::2], inputs[1::2], strict=True))
    return lambda: call(*next(pairs))


def print_growth(ns_per_kib: dict[int, float]) -> None:
    shown = {label: ns_per_kib[kib] for label, kib in TABLE_KIB.items() if kib in ns_per_kib}
    cells = [f"{ns:,.0f}" if ns >= 10 else f"{ns:.1f}" for ns in shown.values()]
    print_table(["Input", *shown], [[device_label(), *cells]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-mib", type=int, default=1024)
    largest = parser.parse_args().max_mib * 2**20
    print(
        f"{machine.header()}\n\nSpeed-up over stock MLX on dense float32; then abs(x.T, order='C')"
    )
    print(f"{'KiB':>9}{''.join(f'{name:>8}' for name in CALLS)}{'us':>11}{'ns/KiB':>9}")
    ns_per_kib = {}
    for kib in [4, 16, 64, 256, *(1024 * mib for mib in (1, 4, 16, 32, 64, 256, 1024))]:
        if kib * 1024 > largest:
            break
        rows = 2 ** ((kib * 256).bit_length() // 2)
        # A GPU runs several ops side by side. With one input, they would share the cache.
        count = min(MOST_INPUTS, 2 * (largest // (kib * 1024))) if machine.on_gpu() else 2
        inputs = [sample((rows, kib * 256 // rows)) for _ in range(count)]
        line = f"{kib:9}"
        for call in CALLS.values():
            builds = [in_rotation(partial(call, module), inputs) for module in (mx, ms)]
            turns = [[seconds(build, BUDGET_SECONDS) for build in builds] for _ in range(TURNS)]
            stock, ours = map(min, zip(*turns, strict=True))
            line += f"{stock / ours:8.2f}"
        transpose = in_rotation(lambda x, _: ms.abs(x.T, order="C"), inputs)
        transposed = seconds(transpose, BUDGET_SECONDS)
        ns_per_kib[kib] = transposed * 1e9 / kib
        print(f"{line}{transposed * 1e6:11.1f}{ns_per_kib[kib]:9.1f}", flush=True)
        mx.clear_cache()
    print_growth(ns_per_kib)


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
