"""The chart that `--plot` draws. matplotlib is optional, so it is imported late."""

import importlib.util
import itertools
from pathlib import Path

from . import machine

_MARKERS = "os^D"  # so that the series differ without colour too
_MOST_ON_LINEAR_AXIS = 4  # times the baseline; one larger gain would crowd the rest together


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


def draw(
    path: Path, cases: list[str], speeds: dict[str, list[float]], baseline: str = "a dense copy"
) -> None:
    """For each case, one dot for each label of `speeds`, which are multiples of the baseline's."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.5 + 0.25 * len(cases)), layout="constrained")
    axes, rows = figure.subplots(), range(len(cases))
    for (label, values), marker in zip(speeds.items(), itertools.cycle(_MARKERS)):
        axes.plot(values, rows, marker, label=label, alpha=0.8)
    axes.axvline(1, color="gray", linewidth=1)
    axes.grid(alpha=0.3)
    axes.set_yticks(rows, cases)
    if any(speed > _MOST_ON_LINEAR_AXIS for values in speeds.values() for speed in values):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.set_xlim(left=0)
    axes.invert_yaxis()
    axes.set(xlabel=f"speed, over that of {baseline}", title=machine.describe()["device"])
    figure.legend(loc="outside lower center", ncols=len(speeds))
    figure.savefig(path)
