"""What `run --report` prints: the sum of the graphs that a program has evaluated."""

import sys
import threading
from collections import Counter

import mlx.core as mx

from .. import _ext
from .._transforms.explain import Node, explain

_ROWS = 10
_LONGEST_NAME = 48
# These say little about what a region computes.
_VIEWS = frozenset({"Broadcast", "Reshape", "Slice", "Squeeze", "StopGradient", "Transpose"})


def _label(region: Node) -> str:
    name = " ".join(dict.fromkeys(op for op in region.replaces if op not in _VIEWS)) or "a copy"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


class _Table:
    def __init__(self) -> None:
        self.nodes: Counter[str] = Counter()
        self.bytes: Counter[str] = Counter()

    def add(self, label: str, size: int) -> None:
        self.nodes[label] += 1
        self.bytes[label] += size

    def lines(self, title: str) -> list[str]:
        if not self.nodes:
            return [f"{title}: nothing"]
        rows = [(label, self.nodes[label], size) for label, size in self.bytes.most_common()]
        if rest := rows[_ROWS:]:
            others = f"{len(rest)} more", sum(row[1] for row in rest), sum(row[2] for row in rest)
            rows[_ROWS:] = [others]
        rows.append(("in all", self.nodes.total(), self.bytes.total()))
        return [
            f"{title:{_LONGEST_NAME + 2}}{'nodes':>10}{'MiB moved':>14}",
            *(f"  {name:{_LONGEST_NAME}}{n:10,}{size / 2**20:14,.1f}" for name, n, size in rows),
        ]


class Report:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._evaluations = 0
        self._fused, self._left = _Table(), _Table()

    def add(self, arrays: list[mx.array]) -> None:
        """Counts what these lowered arrays wait for."""
        nodes = explain(arrays).nodes
        with self._lock:
            self._evaluations += 1
            for node in nodes:
                if node.lowered:
                    self._fused.add(_label(node), node.bytes_moved)
                elif node.launches:
                    self._left.add(node.primitive, node.bytes_moved)

    def print(self) -> None:
        counters = _ext.counters()
        launches = sum(counters[kind] for kind in ("rows", "tiles", "reduce"))
        with self._lock:
            lines = [
                f"mlx-strided: {launches:,} kernels ran. "
                f"The tables cover {self._evaluations:,} calls of mx.eval and mx.async_eval.",
                *self._fused.lines("Fused"),
                *self._left.lines("Left to MLX, without views"),
            ]
        print(*lines, sep="\n", file=sys.stderr)
