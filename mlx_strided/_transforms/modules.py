"""What `fuse` returns for an `nn.Module`."""

import copy
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

_KEY = "_fused_module"
_ON_THE_MODULE = (
    "__delitem__", "__eq__", "__iter__", "__len__", "__ne__", "__repr__", "__reversed__",
    "clear", "copy", "get", "items", "keys", "pop", "popitem", "setdefault", "values",
)  # fmt: skip


def _module_of(fused: Any) -> Any:
    return dict.__getitem__(fused, _KEY)


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(_module_of(self), name)(*args, **kwargs)


def _set_item(self: Any, key: str, value: Any) -> None:
    if key != _KEY:  # MLX puts back each item that it finds
        _module_of(self)[key] = value


@cache
def _fused_class(base: type, fuse: Callable[..., Any], order: str) -> type:
    call = fuse(lambda module, /, *args, **kwargs: module(*args, **kwargs), order=order)
    members = {name: _forwarded(name) for name in _ON_THE_MODULE} | {
        "__call__": lambda self, /, *args, **kwargs: call(_module_of(self), *args, **kwargs),
        # A tree that MLX's C++ made from this one, such as its gradient, has the key.
        "__getitem__": lambda self, key: _module_of(self) if key == _KEY else _module_of(self)[key],
        "__contains__": lambda self, key: key == _KEY or key in _module_of(self),
        "__setitem__": _set_item,
        "__hash__": _forwarded("__hash__") if issubclass(base, Hashable) else None,
        "__copy__": lambda self: fused_module(copy.copy(_module_of(self)), fuse, order),
        "__reduce_ex__": lambda self, _: (partial(fuse, order=order), (_module_of(self),)),
        "__module__": base.__module__,
    }
    return type(base.__name__, (base,), members)


def fused_module(module: Any, fuse: Callable[..., Any], order: str) -> Any:
    """An instance of a subclass, which is called fused and shares all of the module's state.

    A module is a dict, which two objects cannot share, and which MLX's C++ reads directly. So this
    dict holds the module, where `mx.eval` and `mx.compile` find its arrays, and shows Python the
    module's own items.
    """
    fused: Any = dict.__new__(_fused_class(module.__class__, fuse, order))
    dict.__setitem__(fused, _KEY, module)
    object.__setattr__(fused, "__dict__", module.__dict__)
    return fused
