"""What will run for a lazy array, as data that prints well."""

from typing import Any, Literal, NamedTuple

from .. import _ext
from .trees import arrays_in

__all__ = ["Explanation", "Kernel", "Node", "explain"]


class Kernel(NamedTuple):
    """One launch: its kind, its grid or blocking, and the steps that it runs for each element."""

    kind: Literal["rows", "tiles", "reduce"]
    detail: str
    steps: tuple[str, ...]


class Node(NamedTuple):
    """One pending node of the graph. The fields after `lowered` describe a region of ours.

    Attributes:
        name: The name of MLX's primitive, or "Strided".
        replaces: The MLX primitives that the region stands for.
        kernels: What it launches; nothing when the result is a view of its input.
        bytes_moved: The bytes that it reads and writes.
        stock_bytes: The bytes that the primitives it replaces would read and write.
        boundaries: For each input, why the region ends there.
        assumed_dense: Whether an input that is still lazy was taken to be row-major. Its real
            strides may lead to another kernel.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    lowered: bool
    replaces: tuple[str, ...] = ()
    kernels: tuple[Kernel, ...] = ()
    bytes_moved: int = 0
    stock_bytes: int = 0
    boundaries: tuple[str, ...] = ()
    assumed_dense: bool = False

    def __str__(self) -> str:
        result = f"{self.dtype}{list(self.shape)}"
        if not self.lowered:
            return f"{self.name} -> {result}, left to MLX"
        lines = [f"{self.name} -> {result}, in place of {' '.join(self.replaces) or 'a copy'}"]
        for kernel in self.kernels:
            lines += [f"  {kernel.kind}: {kernel.detail}", *(f"    {s}" for s in kernel.steps)]
        if not self.kernels:
            lines.append("  no kernel: the result is a view")
        lines.append(f"  moves {self.bytes_moved:,} bytes; stock MLX moves {self.stock_bytes:,}")
        lines += [f"  input {i}: {reason}" for i, reason in enumerate(self.boundaries)]
        if self.assumed_dense:
            lines.append("  inputs that are still lazy are assumed row-major")
        return "\n".join(lines)


class Explanation(NamedTuple):
    """The pending nodes, in running order."""

    nodes: tuple[Node, ...]

    @property
    def regions(self) -> tuple[Node, ...]:
        """The nodes that are ours."""
        return tuple(node for node in self.nodes if node.lowered)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The kernels of all the regions."""
        return tuple(kernel for node in self.nodes for kernel in node.kernels)

    def __repr__(self) -> str:
        regions = len(self.regions)
        summary = (
            f"regions: {regions}, their kernels: {len(self.kernels)}, "
            f"nodes left to MLX: {len(self.nodes) - regions}. Nothing was evaluated."
        )
        return "\n".join([*map(str, self.nodes), summary])


def _node(row: dict[str, Any]) -> Node:
    kernels = tuple(Kernel(*kernel) for kernel in row.pop("kernels"))
    return Node(**row, kernels=kernels)


def explain(*arrays: Any) -> Explanation:
    """What will run for these lazy arrays, or trees of arrays, and why.

    It evaluates nothing and lowers nothing, so it is safe inside any transform.
    """
    return Explanation(tuple(map(_node, _ext.explain(arrays_in(arrays)))))
