"""How an explanation prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .explain import Explanation, Node

# A graph of up to this many nodes is shown whole.
SMALL_GRAPH = 12
# A larger one gets this many entries in each section, and this many ops for each region.
MOST_ROWS, MOST_NODES, MOST_OPS = 12, 10, 8


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"


def _counted(count: int, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"


def _work(launches: int, bytes_moved: int) -> str:
    return f"{_counted(launches, 'launch', 'launches')}, {_size(bytes_moved)}"


def _ops(names: Sequence[str]) -> str:
    """Each name once, in the order of its first use."""
    counts = [name if count == 1 else f"{name}*{count}" for name, count in Counter(names).items()]
    # The last ones say what is made.
    return " ".join(counts if len(counts) <= MOST_OPS else ["...", *counts[-MOST_OPS:]])


def _result(node: Node) -> str:
    return f"{node.dtype}{list(node.shape)}"


def node_text(node: Node, steps: bool) -> str:
    """Without `steps`, it is cut down to what tells one region from another."""
    if not node.lowered:
        name = node.name if steps else node.primitive
        return f"{name} -> {_result(node)}, left to MLX{'' if node.launches else ' (free)'}"
    ops = " ".join(node.replaces) if steps else _ops(node.replaces)
    lines = [f"{node.name} -> {_result(node)}, in place of {ops or 'a copy'}"]
    if not steps:
        return lines[0]
    for kernel in node.kernels:
        lines += [f"  {kernel.kind}: {kernel.detail}", *(f"    {s}" for s in kernel.steps)]
    if not node.kernels:
        lines.append("  no kernel: the result is a view")
    lines.append(f"  moves {node.bytes_moved:,} bytes; mx.compile moves {node.stock_bytes:,}")
    lines += [f"  input {i}: {reason}" for i, reason in enumerate(node.boundaries)]
    if node.assumed_dense:
        lines.append("  inputs that are still lazy are assumed row-major")
    return "\n".join(lines)


def _summary(explanation: Explanation, full: bool) -> list[str]:
    def row(label: str, launches: int, bytes_moved: int) -> str:
        return f"{label:{width}} {launches:>8,} {_size(bytes_moved):>11}"

    totals = explanation.summary
    width = max([24, *(len(total.primitive) + 2 for total in totals)])
    lines = [f"{'':{width}} {'launches':>8} {'bytes':>11}"]
    lines.append(row("This graph", explanation.launches, explanation.bytes_moved))
    lines.append(row("mx.compile, estimated", explanation.stock_launches, explanation.stock_bytes))
    for label, lowered in [("Ours", True), ("Left to MLX", False)]:
        own = [total for total in totals if total.lowered == lowered]
        shown = len(own) if full else MOST_ROWS
        groups = [(label, own), *((f"  {total.primitive}", [total]) for total in own[:shown])]
        if own[shown:]:
            groups.append((f"  {len(own) - shown} more", own[shown:]))
        for name, group in groups:
            lines.append(
                row(name, sum(t.launches for t in group), sum(t.bytes_moved for t in group))
            )
    return lines


def _boundaries(regions: Iterable[Node], full: bool) -> list[str]:
    """A line for each reason, with the ops that it applies to."""
    ops: dict[tuple[str, str], Counter[str]] = {}
    for region in regions:
        for op, reason, remedy in region.causes:
            if op:
                ops.setdefault((reason, remedy), Counter())[op] += 1
    lines = []
    for title, mendable in [("that you can mend", True), ("that you cannot mend", False)]:
        causes = [cause for cause in ops if bool(cause[1]) == mendable]
        if causes:
            lines += ["", f"Boundaries {title}:"]
        for reason, remedy in sorted(causes, key=lambda cause: -ops[cause].total()):
            counts = ops[reason, remedy]
            shown = counts.most_common(None if full else MOST_OPS)
            names = [f"{op} ({count:,})" for op, count in shown]
            names += ["..."] * (len(shown) < len(counts))
            lines.append(f"  {reason}: {', '.join(names)}")
            if remedy:
                lines.append(f"    to mend: {remedy}")
    return lines


def _largest(nodes: Iterable[Node]) -> list[str]:
    """Nodes that print alike are one entry."""
    launches: Counter[str] = Counter()
    moved: Counter[str] = Counter()
    for node in nodes:
        if node.launches:
            text = node_text(node, steps=False)
            launches[text] += node.launches
            moved[text] += node.bytes_moved
    lines = ["Largest nodes, with repeats folded:"]
    for text, _ in moved.most_common(MOST_NODES):
        lines.append(f"  {_work(launches.pop(text), moved.pop(text))}: {text}")
    if moved:
        lines.append(f"  {_work(launches.total(), moved.total())}: the rest")
    return [*lines, "", "text(full=True) lists every node, with its kernels and boundaries."]


def explanation_text(explanation: Explanation, full: bool) -> str:
    nodes = explanation.nodes
    if not nodes:
        return "Nothing is pending."
    lines = _summary(explanation, full)
    if full or len(nodes) <= SMALL_GRAPH:
        if len(nodes) > SMALL_GRAPH:
            lines += _boundaries(explanation.regions, full)
        lines += ["", *(node_text(node, steps=True) for node in nodes)]
    else:
        lines += [*_boundaries(explanation.regions, full), "", *_largest(nodes)]
    free = sum(not node.launches for node in nodes)
    lines.append(f"{_counted(len(nodes), 'node', 'nodes')}, {free:,} free. Nothing was evaluated.")
    return "\n".join(lines)
