"""The chart that `--plot` draws. matplotlib is optional, so it is imported late."""

import importlib.util
import itertools
from pathlib import Path

from . import machine

_MARKERS = "os^D"  # so that the series differ without colour too


def why_not(path: Path) -> str | None:
    """What is missing for a chart at `path`, so that it can be said before anything is timed."""
    if not importlib.util.find_spec("matplotlib"):
        return "matplotlib: run `pip install matplotlib`"
    from matplotlib.backend_bases import FigureCanvasBase

    if path.is_dir() or not path.parent.is_dir():
        return f"a file in a folder that exists, got {path}"
    if path.suffix and path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        return f"a format that matplotlib writes, such as .png or .svg, got {path.suffix}"
    return None


def draw(path: Path, cases: list[str], shares: dict[str, list[float]]) -> None:
    """For each case, one dot for each label of `shares`: its share of a dense copy's speed."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.5 + 0.25 * len(cases)), layout="constrained")
    axes, rows = figure.subplots(), range(len(cases))
    for (label, values), marker in zip(shares.items(), itertools.cycle(_MARKERS)):
        axes.plot(values, rows, marker, label=label, alpha=0.8)
    axes.axvline(1, color="gray", linewidth=1)
    axes.grid(alpha=0.3)
    axes.set_yticks(rows, cases)
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    axes.set(xlabel="share of the speed of a dense copy", title=machine.describe()["device"])
    figure.legend(loc="outside lower center", ncols=len(shares))
    figure.savefig(path)
