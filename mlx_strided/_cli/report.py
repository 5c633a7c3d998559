"""What `run --report` prints: the sum of the graphs that a program has evaluated."""

import math
import sys
import threading
from collections import Counter

import mlx.core as mx

from .. import _ext
from .._transforms.explain import Node, explain

_ROWS = 10
_LONGEST_NAME = 48
# These write nothing. A Reshape may copy, but only its operand's strides can tell.
_VIEWS = frozenset(
    {"AsStrided", "Broadcast", "BroadcastAxes", "Copy", "CustomTransforms", "Depends"}
    | {"ExpandDims", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "StopGradient"}
    | {"Transpose", "Unflatten", "View"}
)


def _result_bytes(node: Node) -> int:
    dtype: mx.Dtype = mx.bool_ if node.dtype == "bool" else getattr(mx, node.dtype)
    return math.prod(node.shape) * dtype.size


def _label(node: Node) -> str:
    if node.lowered:
        name = " ".join(dict.fromkeys(op for op in node.replaces if op not in _VIEWS)) or "a copy"
    else:
        name = node.name
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


class _Table:
    def __init__(self) -> None:
        self.nodes: Counter[str] = Counter()
        self.bytes: Counter[str] = Counter()

    def add(self, label: str, size: int) -> None:
        self.nodes[label] += 1
        self.bytes[label] += size

    def lines(self, title: str, measure: str) -> list[str]:
        if not self.nodes:
            return [f"{title}: nothing"]
        rows = [(label, self.nodes[label], size) for label, size in self.bytes.most_common()]
        if rest := rows[_ROWS:]:
            others = f"{len(rest)} more", sum(row[1] for row in rest), sum(row[2] for row in rest)
            rows[_ROWS:] = [others]
        rows.append(("in all", self.nodes.total(), self.bytes.total()))
        return [
            f"{title:{_LONGEST_NAME + 2}}{'nodes':>10}{measure:>14}",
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
                elif node.name not in _VIEWS:
                    self._left.add(_label(node), _result_bytes(node))

    def print(self) -> None:
        counters = _ext.counters()
        launches = sum(counters[kind] for kind in ("rows", "tiles", "reduce"))
        with self._lock:
            lines = [
                f"mlx-strided: {launches:,} kernels ran. "
                f"The tables cover {self._evaluations:,} calls of mx.eval and mx.async_eval.",
                *self._fused.lines("Fused", "MiB moved"),
                *self._left.lines("Left to MLX, without views", "MiB written"),
            ]
        print(*lines, sep="\n", file=sys.stderr)
