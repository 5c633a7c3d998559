"""Checks a kernel's entry point, and rewrites it as a function that the emulator can call."""

import itertools
import re

from .clang import RejectedError

MAX_BUFFERS = 31
MAX_THREADGROUP_BYTES = 32768
MAX_INLINE_BYTES = 4096

# In the order of `Ids` in emulator/threadgroup.h.
_POSITIONS = (
    "threadgroup_position_in_grid",
    "thread_position_in_threadgroup",
    "threads_per_threadgroup",
    "threadgroups_per_grid",
)
_POSITION_WIDTHS = {"uint": 1, "uint2": 2, "uint3": 3}

_ENTRY = re.compile(r"\[\[kernel\]\]\s*void\s+(\w+)\s*\(([^{]*)\)\s*\{")
_PARAMETER = re.compile(r"\s*(.*?)\s*\b\w+\s*\[\[(\w+)(?:\((\d+)\))?\]\]\s*", re.DOTALL)
_BUFFER = re.compile(r"(const )?(device|constant) (const )?(\w+) ?([*&])")
_STORAGE = re.compile(
    r"(?:alignas\((\w+)\)\s*)?\bthreadgroup\s+(\w+)\s+(\w+)\s*((?:\[[^;\]]*\])*)\s*;"
)


def _reject(message):
    raise RejectedError(f"kernel.metal: error: {message}")


def _buffer_argument(type_, slot):
    form = _BUFFER.fullmatch(" ".join(type_.split()))
    if not form:
        _reject(f"a buffer is a device or constant pointer or reference, got '{type_}'")
    writable = form[2] == "device" and not (form[1] or form[3])
    pointee = type_.rstrip("*& ")
    if form[5] == "*":
        return f"({pointee}*)emulated_slot({slot}, {int(writable)}, 0)"
    return f"*({pointee}*)emulated_slot({slot}, {int(writable)}, emulated_size<{form[4]}>())"


def _position_argument(type_, attribute):
    if type_ not in _POSITION_WIDTHS:
        _reject(f"[[{attribute}]] must be a uint, uint2 or uint3, got '{type_}'")
    first = 3 * _POSITIONS.index(attribute)
    parts = (f"ids[{first + axis}]" for axis in range(_POSITION_WIDTHS[type_]))
    return f"{type_}{{{', '.join(parts)}}}"


def _arguments(parameters):
    """The expression that the emulator passes for each parameter."""
    arguments, seen, position_types = [], set(), set()
    for parameter in parameters.split(","):
        parts = _PARAMETER.fullmatch(parameter)
        if not parts:
            _reject(f"a kernel's parameter needs one attribute, got '{parameter.strip()}'")
        type_, attribute, slot = parts.groups()
        if (attribute, slot) in seen:
            _reject(f"an attribute is used twice: '{parameter.strip()}'")
        seen.add((attribute, slot))
        if attribute == "buffer" and slot:
            if int(slot) >= MAX_BUFFERS:
                _reject(f"a buffer index is under {MAX_BUFFERS}, got {slot}")
            arguments.append(_buffer_argument(type_, slot))
        elif attribute in _POSITIONS and not slot:
            position_types.add(type_)
            arguments.append(_position_argument(type_, attribute))
        else:
            _reject(f"unknown attribute '{attribute}'")
    if len(position_types) > 1:
        _reject(f"positions must all have one type, got {sorted(position_types)}")
    return arguments


def _share_storage(body):
    """Turns each threadgroup variable into a reference to memory that the group shares."""
    numbers = itertools.count()
    sizes = []

    def share(variable):
        alignment, item, name, extents = variable.groups()
        number = next(numbers)
        type_ = f"Storage{number}"
        sizes.append(f"sizeof({item}{extents})")
        return (
            f"typedef {item} {type_}{extents}; static_assert({' + '.join(sizes)} <= "
            f'{MAX_THREADGROUP_BYTES}, "over 32 KB of threadgroup memory"); '
            f"threadgroup {type_}& {name} = *(threadgroup {type_}*)emulated_storage("
            f"{number}, sizeof({type_}), {alignment or f'alignof({item})'});"
        )

    return _STORAGE.sub(share, body)


def _end_of_block(text, start):
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return _reject("the entry point has no closing brace")


def rewrite(text):
    """Returns `text` without Metal's attributes, plus `emulated_NAME(ids)` for its entry point."""
    entries = list(_ENTRY.finditer(text))
    if len(entries) != 1:
        _reject(f"a library has one [[kernel]] void function, got {len(entries)}")
    entry = entries[0]
    name, parameters = entry.groups()
    parameters = re.sub(r"(?m)^#.*", "", parameters)  # the preprocessor's line marks
    arguments = _arguments(parameters)
    end = _end_of_block(text, entry.end())
    head = re.sub(r"\[\[.*?\]\]", "", entry[0])
    return f"""{text[: entry.start()]}{head}{_share_storage(text[entry.end() : end])}{text[end:]}
template <typename T> ulong emulated_size() {{
  static_assert(sizeof(T) <= {MAX_INLINE_BYTES}, "over 4 KB of inline bytes");
  return sizeof(T);
}}
extern "C" __attribute__((visibility("default"))) void emulated_{name}(const device uint* ids) {{
  {name}({", ".join(arguments)});
}}
"""
