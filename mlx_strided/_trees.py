"""Arrays inside nested lists, tuples, dicts and dataclasses."""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import mlx.core as mx

from ._ext import arrays_in as arrays_in


def _fields(tree: object) -> Iterable[str]:
    # What dataclasses.fields reads; that module would add 10 ms to the import.
    return getattr(type(tree), "__dataclass_fields__", ())


def with_arrays(tree: Any, arrays: Iterator[mx.array]) -> Any:
    """`tree` with `arrays` in place of those that `arrays_in` finds.

    A container that holds an array is copied, and any other is returned as it is.
    """
    if isinstance(tree, mx.array):
        return next(arrays)
    items: Iterable[tuple[Any, Any]]
    assign: Callable[[Any, Any, Any], None] = operator.setitem
    if isinstance(tree, (list, tuple)):
        items = enumerate(tree)
    elif isinstance(tree, dict):
        items = tree.items()
    else:
        items = ((name, getattr(tree, name, None)) for name in _fields(tree))
        assign = object.__setattr__  # the class may be frozen
    changes = {key: new for key, old in items if (new := with_arrays(old, arrays)) is not old}
    if not changes:
        return tree
    if isinstance(tree, tuple):  # by way of `tuple`, since a subclass may take other arguments
        result = tuple.__new__(type(tree), [changes.get(i, old) for i, old in enumerate(tree)])
        getattr(result, "__dict__", {}).update(getattr(tree, "__dict__", {}))
        return result
    result = copy.copy(tree)
    for key, value in changes.items():
        assign(result, key, value)
    return result
