"""Share of copy speed for reductions: lengths from 2 to 10^8, several axes, and every op."""

from collections.abc import Callable
from functools import cache, partial

import mlx.core as mx

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import copy_seconds, sample, seconds

SIZE = 10**8 if machine.on_gpu() else 2**24
LENGTHS = [2, 3, 5, 8, 17, 32, 33, 64, 100, 257, 1000, 4099, 10**4, 10**5, 10**6, 10**7, 10**8]
BUDGET_SECONDS = 0.04


@cache
def copy_per_byte(items: int) -> float:
    return copy_seconds(4 * items) / (4 * items)


def main() -> None:
    memory = sample((max(LENGTHS),))

    def share(op: Callable[..., mx.array], view: mx.array, axis: object) -> str:
        mx.eval(view)
        build = partial(op, view, axis, order="C")
        moved = view.nbytes + build().nbytes
        copy = moved * copy_per_byte(max(SIZE, view.size))  # a smaller copy might fit in a cache
        return f"{copy / seconds(build, BUDGET_SECONDS):9.2f}"

    print(f"{machine.header()}\n\n{'sum, length':>12}{'rows':>9}{'columns':>9}")
    for length in LENGTHS:
        x = memory[: max(1, SIZE // length) * length]
        rows, columns = (
            share(ms.sum, x.reshape(-1, length), 1),
            share(ms.sum, x.reshape(length, -1), 0),
        )
        print(f"{length:12}{rows}{columns}")

    x = memory[: SIZE // 2**18 * 2**18].reshape(-1, 64, 64, 64)
    choices = [3, 1, 0, (2, 3), (0, 2), (1, 3), (0, 2, 3), (0, 1, 2), None]
    print(f"\n{'axes':22}" + "".join(f"{str(axis).replace(' ', ''):>9}" for axis in choices))
    views = {
        "permuted": x.transpose(2, 0, 3, 1),
        "cropped": x[..., 1:],
        "bfloat16": x.astype(mx.bfloat16),
    }
    for label, view in views.items():
        print(f"{'sum, ' + label:22}" + "".join(share(ms.sum, view, axis) for axis in choices))
    for op in (ms.sum, ms.max, ms.mean, ms.var, ms.logsumexp, ms.softmax, ms.argmax):
        cells = (
            "" if op is ms.argmax and isinstance(a, tuple) else share(op, x, a) for a in choices
        )
        print(f"{op.__name__:22}" + "".join(f"{cell:>9}" for cell in cells))


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
