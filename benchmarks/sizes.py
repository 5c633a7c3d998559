"""From 4 KiB to 1 GiB: dense inputs beside stock MLX, and the cost of a transpose for each byte."""

import argparse
from functools import partial

import mlx.core as mx

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import sample, seconds

BUDGET_SECONDS = 0.02
TURNS = 3  # for each of the two, so that a slow spell of the host hits neither alone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-mib", type=int, default=1024)
    largest = parser.parse_args().max_mib * 2**20
    print(
        f"{machine.header()}\n\nSpeed-up over stock MLX on dense float32; then abs(x.T, order='C')"
    )
    print(f"{'KiB':>9}{'abs':>8}{'add':>8}{'astype':>8}{'sum':>8}{'max':>8}{'us':>11}{'ns/KiB':>9}")
    for kib in [4, 16, 64, 256, *(1024 * mib for mib in (1, 4, 16, 32, 64, 256, 1024))]:
        if kib * 1024 > largest:
            break
        rows = 2 ** ((kib * 256).bit_length() // 2)
        x, y = (sample((rows, kib * 256 // rows)) for _ in range(2))
        calls = {
            "abs": (x,),
            "add": (x, y),
            "astype": (x, mx.float16),
            "sum": (x, 1),
            "max": (x, 0),
        }
        line = f"{kib:9}"
        for name, args in calls.items():
            builds = [partial(getattr(module, name), *args) for module in (mx, ms)]
            turns = [[seconds(build, BUDGET_SECONDS) for build in builds] for _ in range(TURNS)]
            stock, ours = map(min, zip(*turns, strict=True))
            line += f"{stock / ours:8.2f}"
        transposed = seconds(partial(ms.abs, x.T, order="C"), BUDGET_SECONDS)
        print(f"{line}{transposed * 1e6:11.1f}{transposed * 1e9 / kib:9.1f}", flush=True)
        mx.clear_cache()


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
