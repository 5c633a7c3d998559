"""What Metal 3.1 to 4.1 do not all accept, though C++ for OpenCL does."""

import re

from . import clang, entry
from .clang import RejectedError

# Metal 3 is C++14.
_ERRORS = (
    *("pre-c++17-compat", "c++20-extensions", "c++23-extensions", "unknown-attributes"),
    *("return-type", "uninitialized", "cast-qual", "gnu-statement-expression", "zero-length-array"),
)

# Metal's keywords, types and macros that read like ordinary names.
_RESERVED = re.compile(
    r"\b(vertex|fragment|ray_data|object_data|threadgroup_imageblock|quad|complex|imaginary|bfloat"
    r"|(?:bool|char|short|int|long|uchar|ushort|ulong|half|float)(?:2|3|4|8|16)|uint(?:8|16)"
    r"|INFINITY|NAN|MAXFLOAT)\b"
)

# It is a pointer, which OpenCL takes for a `thread` one.
_ARRAY_PARAMETER = re.compile(r"[(,]\s*((?:const )?\w+ \w+(?:\[[^][]*\])+)\s*[,)]")

# Each pattern is matched against one node of clang's syntax tree. A pointer, a reference or `this`
# that names no address space gets OpenCL's __generic.
_NODES = {
    "a member function needs the qualifier `thread`": r"CXXMethodDecl .*\)[^')]*__generic",
    "a pointer or reference needs an address space": r"(?:Var|Field|Typedef|TypeAlias|Function"
    r"|CXXMethod)Decl .*__generic|(?:CStyle|CXX\w+)CastExpr .*__generic",
    "a template's pointer or reference needs an address space": r"(?:Var|Field)Decl [^']*'"
    r"(?:(?!__)[^'])*[*&](?:['()]|const)",
    "constructors differ between Metal versions; use an aggregate": r"CXXConstructorDecl ",
    "lambdas need Metal 3.2": r"LambdaExpr ",
    "Metal has no goto": r"GotoStmt ",
    "Metal 3.1 has no derived classes": r"^(?:public|protected|private) '",
    "Metal has no long long": r"long long",
}
_NODE_RULES = {rule: re.compile(pattern) for rule, pattern in _NODES.items()}


def _written_nodes(tree):
    """The nodes of a syntax tree, without those that the compiler made up."""
    skip_below = None
    for line in tree.splitlines():
        node = line.lstrip("|`- ")
        depth = len(line) - len(node)
        if skip_below is not None and depth > skip_below:
            continue
        skip_below = depth if " implicit " in node and "Decl " in node else None
        if skip_below is None:
            yield node


def _check_tree(text):
    flags = ["-fsyntax-only", "-Xclang", "-ast-dump", *(f"-Werror={name}" for name in _ERRORS)]
    errors = [
        f"kernel.metal: error: {rule}: {re.sub(' 0x[0-9a-f]+', '', node)}"
        for node in _written_nodes(clang.compile_opencl(text, flags))
        for rule, pattern in _NODE_RULES.items()
        if pattern.search(node)
    ]
    if errors:
        raise RejectedError("\n".join(dict.fromkeys(errors)))


def check(source):
    """Raises RejectedError, or returns the source as text for `clang.compile_opencl`."""
    if not source.isascii():
        raise RejectedError("kernel.metal: error: MLX passes the source to Metal as ASCII")
    text = clang.preprocess(source)
    if word := _RESERVED.search(text):
        raise RejectedError(f"kernel.metal: error: '{word[0]}' is Metal's own, and not in CUDA")
    if array := _ARRAY_PARAMETER.search(text):
        raise RejectedError(f"kernel.metal: error: '{array[1]}' needs an address space")
    text = entry.rewrite(text)
    _check_tree(text)
    return text
