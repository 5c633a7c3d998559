"""Markdown tables in the form that docs/ has them."""

import re
import statistics
from collections.abc import Iterable, Sequence

import mlx.core as mx

from mlx_strided._cli import machine


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Rows from a generator appear as they are measured."""

    def line(cells: Sequence[object]) -> str:
        return f"| {' | '.join(map(str, cells))} |"

    print(f"\n{line(header)}\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(line(row), flush=True)


def device_label() -> str:
    """A GPU's model, such as H100, or else CPU."""
    if not machine.on_gpu():
        return "CPU"
    name = str(mx.device_info().get("device_name", "GPU"))
    model = re.search(r"\b[A-Z]+\d+\b", name)
    return model[0] if model else name


def mean_and_worst(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})"


def span(values: Sequence[float]) -> str:
    return f"{min(values):.2f} to {max(values):.2f}"
