"""Arrays inside nested lists, tuples, dicts and dataclasses."""

import copy
import operator
from collections.abc import Iterable
from typing import Any

import mlx.core as mx

from .._ext import arrays_in as arrays_in


def _fields(tree: object) -> Iterable[str]:
    # What dataclasses.fields reads; that module would add 10 ms to the import.
    return getattr(type(tree), "__dataclass_fields__", ())


def _items(tree: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(tree, (list, tuple)):
        return enumerate(tree)
    if isinstance(tree, dict):
        return tree.items()
    return ((name, getattr(tree, name, None)) for name in _fields(tree))


def _holders(tree: object, wanted: Iterable[int]) -> list[Any]:
    """The containers in `tree` from which an object with one of these ids can be reached."""
    parents: dict[int, list[Any]] = {id(tree): []}
    pending = [tree]
    while pending:
        parent = pending.pop()
        for _, child in _items(parent):
            if id(child) not in parents:
                pending.append(child)
            parents.setdefault(id(child), []).append(parent)
    holders = {}
    keys = list(wanted)
    while keys:
        for parent in parents[keys.pop()]:
            if id(parent) not in holders:
                holders[id(parent)] = parent
                keys.append(id(parent))
    return list(holders.values())


def with_arrays(tree: Any, old: Iterable[mx.array], new: Iterable[mx.array]) -> Any:
    """`tree` with each of `new` in place of its counterpart in `old`.

    A container that holds one of them is copied, and any other is returned as it is.
    """
    copies: dict[int, Any] = dict(zip(map(id, old), new, strict=True))
    holders = _holders(tree, copies)
    # These are filled last, since a cycle passes through one of them.
    mutable = [holder for holder in holders if not isinstance(holder, tuple)]
    copies.update((id(holder), copy.copy(holder)) for holder in mutable)
    tuples = {id(holder) for holder in holders if isinstance(holder, tuple)}

    def replaced(item: Any) -> Any:
        if id(item) in tuples and id(item) not in copies:
            # By way of `tuple`, since a subclass may take other arguments.
            fresh = copies[id(item)] = tuple.__new__(type(item), map(replaced, item))
            getattr(fresh, "__dict__", {}).update(getattr(item, "__dict__", {}))
        return copies.get(id(item), item)

    for holder in mutable:
        # A dataclass may be frozen.
        assign = operator.setitem if isinstance(holder, (list, dict)) else object.__setattr__
        for key, item in _items(holder):
            if (fresh := replaced(item)) is not item:
                assign(copies[id(holder)], key, fresh)
    return replaced(tree)
