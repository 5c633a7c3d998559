"""What will run for a lazy array, as data that prints well."""

from typing import Any, Literal, NamedTuple

from .. import _ext
from .explain_text import explanation_text, node_text
from .trees import arrays_in

__all__ = ["Boundary", "Explanation", "Kernel", "Node", "Total", "explain"]


class Kernel(NamedTuple):
    """One launch: its kind, its grid or blocking, and the steps that it runs for each element."""

    kind: Literal["rows", "tiles", "reduce"]
    detail: str
    steps: tuple[str, ...]


class Boundary(NamedTuple):
    """Why a region ends at one of its inputs.

    Attributes:
        op: The primitive that makes the input. Empty if the input is evaluated.
        remedy: What the caller can change so that the region goes on. Empty if nothing would help.
    """

    op: str
    reason: str
    remedy: str

    def __str__(self) -> str:
        cause = f"{self.op}: {self.reason}" if self.op else self.reason
        return f"{cause}. To mend: {self.remedy}" if self.remedy else cause


class Node(NamedTuple):
    """One pending node of the graph.

    Attributes:
        name: The name of MLX's primitive, or "Strided" or "Batch".
        lowered: Whether it is a region of ours. Only a region has `replaces`, `kernels`,
            `boundaries` and `causes`.
        replaces: The MLX primitives that the region stands for.
        kernels: What it launches; nothing when the result is a view of its input.
        bytes_moved: The bytes that it reads and writes. A view moves none.
        stock_bytes: Its share of the bytes that `mx.compile` would move for the graph.
        boundaries: For each input, why the region ends there.
        assumed_dense: Whether an input that is still lazy was taken to be row-major. Its real
            strides may lead to another kernel.
        primitive: What the summary lists it under. For a region, that is its leading op.
        stock_launches: Its share of the launches that `mx.compile` would make.
        causes: `boundaries`, as data.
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
    primitive: str = ""
    launches: int = 0
    stock_launches: int = 0
    causes: tuple[Boundary, ...] = ()

    def __str__(self) -> str:
        return node_text(self, steps=True)


class Total(NamedTuple):
    """The work of all the nodes that share `primitive` and `lowered`."""

    primitive: str
    lowered: bool
    launches: int
    bytes_moved: int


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

    @property
    def launches(self) -> int:
        """Ours and MLX's together."""
        return sum(node.launches for node in self.nodes)

    @property
    def bytes_moved(self) -> int:
        """By our kernels and MLX's together."""
        return sum(node.bytes_moved for node in self.nodes)

    @property
    def stock_launches(self) -> int:
        """An estimate of the launches that `mx.compile` would make for the same graph."""
        return sum(node.stock_launches for node in self.nodes)

    @property
    def stock_bytes(self) -> int:
        """An estimate of the bytes that `mx.compile` would move for the same graph."""
        return sum(node.stock_bytes for node in self.nodes)

    @property
    def summary(self) -> tuple[Total, ...]:
        """The work by primitive, most bytes first. Views are free, so they are left out."""
        groups: dict[tuple[str, bool], list[Node]] = {}
        for node in self.nodes:
            if node.launches:
                groups.setdefault((node.primitive, node.lowered), []).append(node)
        totals = (
            Total(*key, sum(n.launches for n in nodes), sum(n.bytes_moved for n in nodes))
            for key, nodes in groups.items()
        )
        return tuple(sorted(totals, key=lambda total: (-total.bytes_moved, total.primitive)))

    def text(self, *, full: bool = False) -> str:
        """The summary, and then the details.

        Args:
            full: Whether even a large graph gets every node in running order, with its views
                and the steps of its kernels.
        """
        return explanation_text(self, full)

    def __repr__(self) -> str:
        return self.text()


def _node(row: dict[str, Any]) -> Node:
    kernels = tuple(Kernel(*kernel) for kernel in row.pop("kernels"))
    causes = tuple(Boundary(*cause) for cause in row.pop("causes"))
    return Node(**row, kernels=kernels, causes=causes, boundaries=tuple(map(str, causes)))


def explain(*arrays: Any) -> Explanation:
    """What will run for these lazy arrays, or trees of arrays, and why.

    It evaluates nothing and lowers nothing, so it is safe inside any transform.
    """
    return Explanation(tuple(map(_node, _ext.explain(arrays_in(arrays)))))
