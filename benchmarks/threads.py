"""GB/s on the CPU, from one thread up to the default count."""

from collections.abc import Callable

import mlx.core as mx
from doc_tables import print_table

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import sample, seconds


def main() -> None:
    mx.set_default_device(mx.cpu)
    x, most = sample((8192, 8192)), ms.get_num_threads()
    counts = sorted({min(2**power, most) for power in range(most.bit_length() + 1)})
    builds = {
        "Dense `abs`": lambda: ms.abs(x),
        "Transposed `abs`": lambda: ms.abs(x.T, order="C"),
        "Transposed `exp`": lambda: ms.exp(x.T, order="C"),
        "Column sums": lambda: ms.sum(x, 0),
        "Row softmax": lambda: ms.softmax(x, 1),
    }

    def speed(build: Callable[[], mx.array], threads: int) -> str:
        ms.set_num_threads(threads)
        return f"{(x.nbytes + build().nbytes) / seconds(build) / 1e9:.1f}"

    print(machine.header())
    rows = ([name, *(speed(build, count) for count in counts)] for name, build in builds.items())
    print_table(["Threads", *counts], rows)


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
