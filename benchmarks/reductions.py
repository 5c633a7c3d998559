"""Share of copy speed for reductions: lengths from 2 to 10^8, several axes, and every op."""

from collections.abc import Callable
from functools import cache, partial

import mlx.core as mx
from doc_tables import device_label, print_table, span

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import copy_seconds, sample, seconds

SIZE = 10**8 if machine.on_gpu() else 2**24
LENGTHS = [2, 3, 5, 8, 17, 32, 33, 64, 100, 257, 1000, 4099, 10**4, 10**5, 10**6, 10**7, 10**8]
AXES = [3, 1, 0, (2, 3), (0, 2), (1, 3), (0, 2, 3), (0, 1, 2), None]
BUDGET_SECONDS = 0.04

Shares = dict[str, list[float]]  # for each row of the table


@cache
def copy_per_byte(items: int) -> float:
    return copy_seconds(4 * items) / (4 * items)


def share(op: Callable[..., mx.array], view: mx.array, axis: object) -> float:
    mx.eval(view)
    build = partial(op, view, axis, order="C")
    moved = view.nbytes + build().nbytes
    copy = moved * copy_per_byte(max(SIZE, view.size))  # a smaller copy might fit in a cache
    return copy / seconds(build, BUDGET_SECONDS)


def by_length(memory: mx.array) -> Shares:
    print(f"\n{'sum, length':>12}{'rows':>9}{'columns':>9}")
    rows, columns = [], []
    for length in LENGTHS:
        x = memory[: max(1, SIZE // length) * length]
        rows.append(share(ms.sum, x.reshape(-1, length), 1))
        columns.append(share(ms.sum, x.reshape(length, -1), 0))
        print(f"{length:12}{rows[-1]:9.2f}{columns[-1]:9.2f}", flush=True)
    return {
        f"`sum` of rows, at {len(LENGTHS)} lengths from 2 to 10^8": rows,
        "`sum` of columns, at the same lengths": columns,
    }


def over_axes(label: str, op: Callable[..., mx.array], view: mx.array) -> list[float]:
    choices = [axis for axis in AXES if not (op is ms.argmax and isinstance(axis, tuple))]
    shares = {axis: share(op, view, axis) for axis in choices}
    cells = (f"{shares[axis]:9.2f}" if axis in shares else " " * 9 for axis in AXES)
    print(f"{label:22}{''.join(cells)}", flush=True)
    return list(shares.values())


def by_axes(memory: mx.array) -> Shares:
    x = memory[: SIZE // 2**18 * 2**18].reshape(-1, 64, 64, 64)
    print(f"\n{'axes':22}" + "".join(f"{str(axis).replace(' ', ''):>9}" for axis in AXES))
    views = {
        "permuted": x.transpose(2, 0, 3, 1),
        "cropped": x[..., 1:],
        "bfloat16": x.astype(mx.bfloat16),
    }

    def of_ops(*names: str) -> list[float]:
        return [each for name in names for each in over_axes(name, getattr(ms, name), x)]

    return {
        "`sum`, `max` and `mean` over nine choices of four axes": of_ops("sum", "max", "mean"),
        "`sum` of a permuted, a cropped and a bfloat16 view, over the same": [
            each for name, view in views.items() for each in over_axes(f"sum, {name}", ms.sum, view)
        ],
        **{f"`{name}`": of_ops(name) for name in ("argmax", "var", "logsumexp", "softmax")},
    }


def main() -> None:
    print(machine.header())
    memory = sample((max(LENGTHS),))
    shares = by_length(memory) | by_axes(memory)
    print_table(["Case", device_label()], [[label, span(each)] for label, each in shares.items()])


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
