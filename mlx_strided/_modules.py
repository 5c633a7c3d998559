"""What `fuse` returns for an `nn.Module`."""

from collections.abc import Callable
from functools import wraps
from types import MethodType
from typing import Any

_KEY = "_fused_module"
_OWN_ATTRIBUTES = frozenset({"__call__", "__reduce_ex__"})


def _module_of(fused: "FusedModule") -> Any:
    return dict.__getitem__(fused, _KEY)


def _forwarded(name: str) -> Any:
    return lambda self, *args: getattr(_module_of(self), name)(*args)


class FusedModule(dict[str, Any]):
    """Calls a module fused, and is that module in all else, so both see the same weights.

    A module is a dict, which MLX's C++ reads directly. This dict really holds the module, so that
    `mx.eval` and `mx.compile` find its arrays. Python sees the module's own items and class.
    """

    def __init__(self, module: Any, fused: Callable[..., Any], fuse: Callable[[Any], Any]) -> None:
        dict.__init__(self, {_KEY: module})
        object.__setattr__(self, "_functions", (fused, fuse))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return object.__getattribute__(self, "_functions")[0](*args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return object.__getattribute__(self, "_functions")[1], (_module_of(self),)

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN_ATTRIBUTES:
            return object.__getattribute__(self, name)
        module = _module_of(self)
        attribute = getattr(module, name)
        if not isinstance(attribute, MethodType):
            return attribute

        @wraps(attribute)
        def method(*args: Any, **kwargs: Any) -> Any:  # `fuse(model).eval()` is still fused
            result = attribute(*args, **kwargs)
            return self if result is module else result

        return method

    def __setitem__(self, key: str, value: Any) -> None:
        if key != _KEY:  # mx.compile puts back each item that it finds
            _module_of(self)[key] = value

    __setattr__, __delattr__, __dir__ = map(_forwarded, ["__setattr__", "__delattr__", "__dir__"])
    __getitem__, __delitem__ = map(_forwarded, ["__getitem__", "__delitem__"])
    __contains__, __len__ = map(_forwarded, ["__contains__", "__len__"])
    __iter__, __reversed__ = map(_forwarded, ["__iter__", "__reversed__"])
    __eq__, __ne__, __repr__ = map(_forwarded, ["__eq__", "__ne__", "__repr__"])
