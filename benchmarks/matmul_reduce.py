"""`matmul_reduce` beside stock MLX: forward time, and peak memory as a share of the product."""

import argparse
from functools import partial

import mlx.core as mx
from doc_tables import print_table

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import peak_bytes, sample, seconds
from mlx_strided._matmul import panels

SHAPES = [(8192, 64, 16384), (2048, 1024, 50257)]


def duration(taken: float) -> str:
    return f"{taken:.3g} s" if taken >= 0.1 else f"{taken * 1e3:.2f} ms"


def report(
    a: mx.array, b: mx.array, op: str, panel_kib: list[int], backward: bool
) -> list[list[str]]:
    """Prints a line for each size of panel, and returns their rows of the table."""
    product_bytes = a.shape[0] * b.shape[1] * 4
    stock = seconds(lambda: getattr(mx, op)(a @ b, -1))
    forward = partial(ms.matmul_reduce, op=op, axis=-1)
    gradients = mx.grad(lambda a, b: forward(a, b).sum(), (0, 1))
    rows = []
    for kib in panel_kib:
        panels.PANEL_ITEMS[mx.default_device().type] = kib * 256
        ours = seconds(partial(forward, a, b))
        speed_up = f"{stock / ours:.2f}x"
        forward_memory = f"{peak_bytes(partial(forward, a, b)) / product_bytes:.3f}"
        backward_memory = ""
        if backward:
            extra = peak_bytes(partial(gradients, a, b)) - a.nbytes - b.nbytes
            backward_memory = f"{extra / product_bytes:.3f}"
        line = f"  {op:10}{kib:10}{stock * 1e3:10.2f}{ours * 1e3:10.2f}{speed_up:>10}"
        line += f"{forward_memory:>9}{backward_memory:>10}"
        gradient_seconds = []
        if backward and machine.on_gpu():  # a CPU would take minutes
            plain = mx.grad(lambda a, b: getattr(mx, op)(a @ b, -1).sum(), (0, 1))
            gradient_seconds = [seconds(partial(f, a, b)) for f in (plain, gradients)]
            line += "".join(f"{taken * 1e3:10.2f}" for taken in gradient_seconds)
        print(line, flush=True)
        label = f"`{op}`" if len(panel_kib) == 1 else f"`{op}`, panels of {kib} KiB"
        row = [label, duration(stock), duration(ours), speed_up, forward_memory, backward_memory]
        rows.append([*row, *map(duration, gradient_seconds)])
    return rows


def main() -> None:
    default_kib = panels.PANEL_ITEMS[mx.default_device().type] // 256
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=["max", "logsumexp"])
    parser.add_argument("--shapes", nargs="+", type=int, default=[0, 1], choices=[0, 1])
    parser.add_argument(
        "--panel-kib", nargs="+", type=int, default=[default_kib], help="unused on CUDA"
    )
    parser.add_argument("--forward-only", action="store_true")
    options = parser.parse_args()
    print(machine.header(), end="\n\n")
    print(" " * 13 + "panel KiB    MLX ms   ours ms  speed-up  forward  backward", end="")
    print("  gradients: MLX, ours ms" if machine.on_gpu() else "")
    table = []
    for rows, inner, columns in (SHAPES[i] for i in options.shapes):
        product = f"{rows} x {inner} by {inner} x {columns}"
        print(product, flush=True)
        a, b = sample((rows, inner)) / inner, sample((inner, columns))
        mx.eval(a)
        for op in options.ops:
            for row in report(a, b, op, options.panel_kib, not options.forward_only):
                table.append([product, *row])
                product = ""  # it heads only its first row
    header = ["Product", "Op", "MLX", "Ours", "Speed-up", "Memory, forward", "Memory, backward"]
    print_table([*header, "Gradients, MLX", "Gradients, ours"][: len(table[0])], table)


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
