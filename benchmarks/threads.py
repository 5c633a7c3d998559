"""GB/s on the CPU, from one thread up to the default count."""

import mlx.core as mx

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import sample, seconds


def main() -> None:
    mx.set_default_device(mx.cpu)
    x, most = sample((8192, 8192)), ms.get_num_threads()
    counts = sorted({min(2**power, most) for power in range(most.bit_length() + 1)})
    print(f"{machine.header()}\n\n{'threads':16}" + "".join(f"{count:8}" for count in counts))
    for name, build in {
        "dense abs": lambda: ms.abs(x),
        "transposed abs": lambda: ms.abs(x.T, order="C"),
        "transposed exp": lambda: ms.exp(x.T, order="C"),
        "column sums": lambda: ms.sum(x, 0),
        "row softmax": lambda: ms.softmax(x, 1),
    }.items():
        line = f"{name:16}"
        for count in counts:
            ms.set_num_threads(count)
            line += f"{(x.nbytes + build().nbytes) / seconds(build) / 1e9:8.1f}"
        print(line, flush=True)


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
