"""Planted mistakes. Each names the words of its error, so none passes for the wrong reason."""

import re

import pytest
from msl.clang import RejectedError
from msl.rules import check


def kernel(body="", before="", parameter=""):
    return f"""#include <metal_stdlib>
using namespace metal;
{before}
[[kernel]] void k(device float* o [[buffer(0)]], constant int* c [[buffer(1)]], {parameter}
                  uint i [[thread_position_in_threadgroup]]) {{ {body} }}
"""


def case(name, error, *parts, **named_parts):
    return pytest.param(kernel(*parts, **named_parts), error, id=name)


NO_SPACE = "needs an address space"
BIG = "struct Big { uint words[%d]; };"
BIG_ARGUMENT = "constant Big& big [[buffer(30)]],"

MISTAKES = [
    case("pointer parameter", NO_SPACE, "f(o);", "void f(float* p) {}"),
    case("local pointer", NO_SPACE, "float x = 0; float* p = &x;"),
    case("reference", NO_SPACE, "f(o[0]);", "void f(const float& r) {}"),
    case("template pointer", NO_SPACE, "f<float>(o);", "template <class T> void f(T* p) {}"),
    case("template reference", NO_SPACE, "f(o[0]);", "template <class T> void f(T& r) {}"),
    case("array parameter", NO_SPACE, before="void f(uint (&a)[4]) {}"),
    case("decayed array parameter", NO_SPACE, before="void f(uint a[4]) {}"),
    case("field", NO_SPACE, before="struct S { float* p; };"),
    case("C cast", NO_SPACE, "o[0] = *(int*)o;"),
    case("named cast", NO_SPACE, "o[0] = *reinterpret_cast<int*>(o);"),
    case("returned reference", NO_SPACE, before="float& f(thread float& x) { return x; }"),
    case("member function", "qualifier `thread`", before="struct S { int f() { return 0; } };"),
    case("constructor", "use an aggregate", before="struct S { S(int) {} };"),
    case("device as thread", "cannot initialize", "thread float* p = o;"),
    case("constant as device", "no matching", "f(c);", "void f(const device int* p) {}"),
    case("cast between spaces", "address space", "auto p = (threadgroup float*)o;"),
    case("write to constant", "read-only", "c[0] = 1;"),
    case("const cast away", "drops const", "const device float* p = o; *(device float*)p = 0;"),
    case("global variable", "program scope variable", before="int g = 0;"),
    case("global constexpr", "program scope variable", before="constexpr int g = 0;"),
    case("static local", "static local variable", "static int n = 0;"),
    case("storage in a helper", "non-kernel function", before="void f() { threadgroup int t[4]; }"),
    case("double", "'double'", "double d = 1;"),
    case("long long", "no long long", "long long d = 1;"),
    case("bfloat", "'bfloat' is Metal's own", "bfloat b;"),
    case("keyword as a name", "'vertex' is Metal's own", "int vertex = 0;"),
    case("lambda", "lambdas need", "[] {}();"),
    case("goto", "no goto", "goto end; end:;"),
    case("virtual", "virtual functions", before="struct S { virtual void f() thread; };"),
    case("derived class", "no derived classes", before="struct A {}; struct B : A {};"),
    case("new", "'default new'", "thread int* p = new int;"),
    case("throw", "exceptions disabled", "throw 1;"),
    case("variable-length array", "not a constant expression", "float a[i];"),
    case("empty array", "zero size arrays", before="struct S { int n; int a[0]; };"),
    case("if constexpr", "before C++17", "if constexpr (true) o[0] = 1;"),
    case(
        "fold", "before C++17", before="template <class... T> int f(T... t) { return (t + ...); }"
    ),
    case("designated initializer", "C++20", "S s = {.a = 1};", "struct S { int a; };"),
    case("reference to a lane", "vector element", "uint2 v = {0, 0}; thread uint& r = v.x;"),
    case("64-bit shuffle", "never 64-bit", "simd_shuffle_xor(ulong(i), 1);"),
    case("fast exp", "undeclared identifier 'exp'", "o[0] = exp(o[1]);"),
    case("erf", "no member named 'erf'", "o[0] = precise::erf(o[1]);"),
    case("std", "undeclared identifier 'std'", "o[0] = std::abs(o[1]);"),
    case("mixed max", "ambiguous", "o[0] = max(c[0], i);"),
    case("integer floor", "ambiguous", "o[0] = precise::floor(i);"),
    case("fast floor", "no member named", body="o[0] = metal::floor(1.5f);"),
    case("resizing as_type", "one size", "as_type<ushort>(i);"),
    case("misspelt attribute", "unknown attribute", parameter="uint j [[thread_in_group]],"),
    case("slot used twice", "used twice", parameter="device float* p [[buffer(0)]],"),
    case("slot 31", "under 31", parameter="device float* p [[buffer(31)]],"),
    case("no attribute", "needs one attribute", parameter="int n,"),
    case("buffer by value", "device or constant", parameter="int n [[buffer(2)]],"),
    case("buffer with no space", "device or constant", parameter="int* n [[buffer(2)]],"),
    case("64-bit position", "must be a uint", parameter="ulong j [[threadgroups_per_grid]],"),
    case("mixed positions", "one type", parameter="uint3 j [[threadgroups_per_grid]],"),
    case("storage", "over 32 KB", "threadgroup uint a[8192]; threadgroup uchar b;"),
    case("inline bytes", "over 4 KB", before=BIG % 1025, parameter=BIG_ARGUMENT),
    case("not ASCII", "ASCII", before="// 4 \N{MULTIPLICATION SIGN} 4"),
]


@pytest.mark.parametrize(("source", "error"), MISTAKES)
def test_mistake_is_rejected(source, error):
    with pytest.raises(RejectedError, match=re.escape(error)):
        check(source)


def test_kernel_at_every_limit_is_accepted():
    before = f"""{BIG % 1024}
constant int kThree = 3;
struct Pair {{ device float* p; int f() const thread {{ return kThree; }} }};
template <class T> void clear(thread T (&a)[2]) {{ a[0] = a[1] = 0; }}"""
    body = """threadgroup uint a[8191]; threadgroup uint b; uint two[2]; clear(two);
Pair pair = {o}; Pair copy = pair; b = simd_shuffle_xor(big.words[0], 1);
copy.p[i] = precise::exp(float(copy.f()));"""
    assert "emulated_k" in check(kernel(body, before, BIG_ARGUMENT))
