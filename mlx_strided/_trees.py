"""Arrays inside nested lists, tuples, dicts and dataclasses."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import mlx.core as mx


def _fields(tree: object) -> Iterable[str]:
    # What dataclasses.fields reads; that module would add 10 ms to the import.
    return getattr(type(tree), "__dataclass_fields__", ())


def arrays_in(trees: Iterable[Any], *, into_objects: bool = True) -> list[mx.array]:
    """The arrays in `trees`, depth first. Objects are dataclasses, and dicts such as modules."""
    found = []
    for tree in trees:
        if isinstance(tree, mx.array):
            found.append(tree)
        elif isinstance(tree, (list, tuple)):
            found += arrays_in(tree, into_objects=into_objects)
        elif isinstance(tree, dict):
            if into_objects or type(tree) is dict:
                found += arrays_in(tree.values(), into_objects=into_objects)
        elif into_objects and (names := _fields(tree)):
            values = (getattr(tree, name, None) for name in names)
            found += arrays_in(values)
    return found


def with_arrays(tree: Any, arrays: Iterator[mx.array]) -> Any:
    """A copy of `tree` that holds `arrays` in place of those that `arrays_in` finds."""
    if isinstance(tree, mx.array):
        return next(arrays)
    if isinstance(tree, (list, tuple)):
        make = getattr(tree, "_make", type(tree))  # a named tuple takes its fields one by one
        return make([with_arrays(item, arrays) for item in tree])
    if isinstance(tree, dict):
        result = copy.copy(tree)
        for key, value in tree.items():
            result[key] = with_arrays(value, arrays)
        return result
    if names := _fields(tree):
        result = copy.copy(tree)
        for name in names:  # by way of `object`, since the class may be frozen
            object.__setattr__(result, name, with_arrays(getattr(tree, name, None), arrays))
        return result
    return tree
