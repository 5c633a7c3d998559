"""What `check` runs. Together, these build every skeleton of metal/ in each of its variants."""

import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

import mlx_strided as ms

from .. import _ext
from . import check_families as families
from . import machine

INTEGERS = ("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
_F32 = "float32"

Program = Callable[[Any, Any], Any]

_NOT_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda a: a**-0.5,
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "erf": np.vectorize(math.erf),
    "erfinv": np.vectorize(lambda a: statistics.NormalDist(0, 0.5**0.5).inv_cdf((a + 1) / 2)),
}


class Case(NamedTuple):
    """`fn(xp, x)` is plain MLX when `xp` is `mx`, and the reference when it is `np`."""

    name: str
    dtype: str
    kernel: str
    fn: Program
    wide_indices: bool = False
    shape: tuple[int, ...] = (3, 131, 149)  # each side is over a tile's, and a multiple of nothing
    limits: tuple[tuple[str, int], ...] = ()
    is_product: bool = False


def _function(xp: Any, name: str) -> Any:
    return _NOT_IN_NUMPY[name] if xp is np and name in _NOT_IN_NUMPY else getattr(xp, name)


def _apply_op(name: str, arity: int) -> Program:
    def fn(xp: Any, x: Any) -> Any:
        operands = [x[0] + 1 if name == "arccosh" else x[0], x[1]][:arity]
        return _function(xp, name)(*operands)

    return fn


def _softmax(xp: Any, x: Any) -> Any:
    return mx.softmax(x, 1) if xp is mx else np.exp(x) / np.exp(x).sum(1, keepdims=True)


def _small_cases() -> Iterator[Case]:
    def crop(xp: Any, x: Any) -> Any:
        return xp.maximum(x[:, 1:, 3:], x[::-1, :-1, :-3])

    def transpose(xp: Any, x: Any) -> Any:
        return xp.maximum(x[:, :, :131], x[:, :, -131:].swapaxes(1, 2))

    float64 = () if machine.on_gpu() else ("float64",)
    for dtype in ("bool_", *INTEGERS, "float16", "bfloat16", "float32", *float64):
        yield Case("crop", dtype, "rows", crop)
        yield Case("transpose", dtype, "tiles", transpose)
        yield Case("sum of rows", dtype, "reduce", lambda xp, x: x[..., 1:].sum(2))
        yield Case("max of columns", dtype, "reduce", lambda xp, x: x[:, :5].max(1))
    yield Case("copy", "complex64", "tiles", lambda xp, x: x.swapaxes(1, 2))

    yield Case("64-bit crop", _F32, "rows", crop, True)
    yield Case("64-bit transpose", _F32, "tiles", transpose, True)
    yield Case("64-bit sum", _F32, "reduce", lambda xp, x: x.sum(1), True)
    yield Case("short axis", "uint8", "tiles", lambda xp, x: x.transpose(1, 2, 0) + 1)
    yield Case("sum of all", _F32, "reduce", lambda xp, x: (x[:, None] * x).sum())
    yield Case("sum of short rows", _F32, "reduce", lambda xp, x: x[..., :3].sum(2))
    yield Case("argmax", _F32, "reduce", lambda xp, x: xp.argmax(x, 1))
    yield Case("variance", _F32, "reduce", lambda xp, x: xp.var(x, 2))
    yield Case("softmax", _F32, "reduce", _softmax)
    yield Case("concatenate", _F32, "rows", lambda xp, x: xp.concatenate([-x, x[..., 7:]], 2))
    yield Case("stack", _F32, "rows", lambda xp, x: xp.stack([-x[0], x[1]], -1))
    yield Case("pad", _F32, "rows", lambda xp, x: xp.pad(x * 2, [(0, 0), (0, 0), (1, 2)]))

    for name, arity in _ext.op_table():
        integral = name.startswith(("bitwise", "logical")) or name.endswith(("shift", "_divide"))
        if arity < 3 and hasattr(mx, name):
            yield Case(name, "int32" if integral else _F32, "rows", _apply_op(name, arity))


def _misaligned(xp: Any, x: Any) -> Any:
    """Its bytes from the second on, as words."""
    words = x.reshape(-1)[1:-3].view(xp.int32)
    if xp is mx:
        mx.eval(words)
    return words


def _transposed(xp: Any, x: Any) -> Any:
    return x.T + 1


def _two_orders(xp: Any, x: Any) -> Any:
    return xp.maximum(x, x.swapaxes(-1, -2))


def _costly(xp: Any, x: Any) -> Any:
    a, b, c = x, x.transpose(1, 2, 0), x.transpose(2, 0, 1)
    return xp.exp(xp.sin(a) * xp.cos(b)) + xp.tanh(c) * xp.log1p(a)


def _six_axes(xp: Any, x: Any) -> Any:
    return x.transpose(4, 1, 5, 3, 0, 2)[::-1] + 1


def _max_of_short_runs(xp: Any, x: Any) -> Any:
    return xp.maximum(x[0, ..., :5], x[1, ..., :5].swapaxes(0, 1)).max((0, 2))


def _large_cases() -> Iterator[Case]:
    """A large loop gets a kernel that is built for its layout."""
    even, odd, square, cube = (512, 1024), (515, 1021), (641, 641), (72, 72, 72)

    def large(kernel: str, name: str, dtype: str, shape: tuple[int, ...], fn: Program) -> Case:
        return Case(f"large {name}", dtype, kernel, fn, shape=shape)

    rows, tiles, fold = (partial(large, kernel) for kernel in ("rows", "tiles", "reduce"))
    yield rows("dense with a tail", "float16", (2**20 + 3,), lambda xp, x: -x)
    yield rows("broadcast", _F32, even, lambda xp, x: x * x[:, :1] + x[0, 0])
    yield rows("pairs", _F32, even, lambda xp, x: x[:, ::2] - x[:, 1::2])
    yield rows("odd address", "uint8", even, lambda xp, x: _misaligned(xp, x) + 1)
    for dtype in ("uint8", "bfloat16", _F32, "int64"):
        yield tiles("transpose", dtype, even, _transposed)
        yield tiles("odd transpose", dtype, odd, _transposed)
    yield tiles("planar image", "uint8", (*even, 3), lambda xp, x: x.transpose(2, 0, 1) + 1)
    yield tiles("short runs", "int16", (300, 300, 17), lambda xp, x: x[..., :3].swapaxes(0, 1) + 1)
    yield tiles("six axes", _F32, (7, 9, 11, 5, 13, 6), _six_axes)
    yield tiles("two orders", _F32, square, _two_orders)
    yield tiles("three orders", _F32, cube, _costly)
    yield fold("sum of rows", "bfloat16", even, lambda xp, x: (x * x[:, :1]).sum(1))
    yield fold("sum of columns", _F32, even, lambda xp, x: x.sum(0))
    yield fold("max of short rows", _F32, (2**16 + 1, 17), lambda xp, x: x.max(1))
    yield fold("softmax", "float16", even, _softmax)
    yield fold("softmax of long rows", _F32, (2, 2**18), _softmax)
    yield fold("softmax of a sum", _F32, (2, 2**18), lambda xp, x: _softmax(xp, x + x[:, ::-1]))
    yield fold("variance", _F32, even, lambda xp, x: xp.var(x))
    yield fold("sum in two orders", _F32, square, lambda xp, x: _two_orders(xp, x).sum(1))
    yield fold("argmax in two orders", "int16", square, lambda xp, x: _two_orders(xp, x).argmax(1))
    yield fold("max of short runs", "int16", (2, 250, 250, 41), _max_of_short_runs)
    yield fold("ratio of sums", _F32, square, lambda xp, x: (x * x.T).sum(1) / x.sum(1))
    yield fold("sum in three orders", _F32, cube, lambda xp, x: _costly(xp, x).sum((0, 2)))
    yield fold("short rows in tiles", "uint8", (515, 521, 5), lambda xp, x: x.swapaxes(0, 1).max(2))


def _limited_cases() -> Iterator[Case]:
    """What a device does with vast arrays, or when a kernel needs many registers."""

    def sum_in_two_orders(xp: Any, x: Any) -> Any:
        return _two_orders(xp, x).sum()

    for dtype in ("int16", _F32, "int64"):
        yield Case("64-bit sum in two orders", dtype, "reduce", sum_in_two_orders, True, (201, 201))
    for name, limit in [
        ("many command buffers", ("command_buffer_work", 2**20)),
        ("few threads", ("max_threads", 32)),
    ]:
        case = partial(Case, name, _F32, shape=(201, 201), limits=(limit,))
        yield case("rows", lambda xp, x: x * 2)
        yield case("tiles", _transposed)
        yield case("reduce", lambda xp, x: (x - x.max()).sum(1))
        yield case("reduce", sum_in_two_orders)
        gradient = partial(_product_gradient, "logsumexp")
        yield case("reduce", gradient, shape=(3, 131, 149), is_product=True)


def _family_cases() -> Iterator[Case]:
    """Indexing, scans, noise, complex numbers, and what `mx.fast` does."""
    even, odd = (512, 1024), (515, 1021)
    for dtype in ("uint8", "bfloat16", _F32):
        yield Case("gather", dtype, "rows", families.gather_rows, shape=even)
        yield Case("scatter of maxima", dtype, "rows", partial(families.scatter, "maximum"))
    for dtype in ("int32", _F32):
        yield Case("scatter-add", dtype, "rows", partial(families.scatter, "add"), shape=(64, 256))
    yield Case("assignment to columns", "int16", "rows", families.assign_to_columns)
    yield Case("assignment to rows", _F32, "rows", families.assign_to_rows, shape=(64, 256))
    yield Case("put along rows", _F32, "rows", families.put_along_rows, shape=(64, 256))
    yield Case("scatter-add to columns", _F32, "rows", families.add_to_columns, shape=(64, 256))
    yield Case("sum of gathered columns", _F32, "reduce", families.sum_of_gathered_columns)
    yield Case("stencil", _F32, "rows", families.stencil, shape=odd)
    yield Case("wrapped stencil", _F32, "rows", families.wrapped_stencil, shape=(24, 24, 24))
    yield Case("max pool", "bfloat16", "reduce", families.max_pool, shape=(97, 97, 32))
    for dtype in ("int8", "int64", "bfloat16", _F32):
        yield Case("cumsum", dtype, "reduce", lambda xp, x: xp.cumsum(x, 2, dtype=x.dtype))
    for name, shape in [("reversed scan", even), ("reversed scan of long rows", (3, 20_001))]:
        yield Case(name, _F32, "reduce", partial(families.reversed_scan, 1), shape=shape)
    yield Case("scan of columns", _F32, "reduce", partial(families.reversed_scan, 0), shape=even)
    yield Case("sum of a scan", _F32, "reduce", lambda xp, x: xp.cumsum(x, 2).sum(2))
    yield Case("noise", _F32, "rows", families.noisy, shape=even)
    yield Case("sums of noise", _F32, "reduce", families.sums_of_noise, shape=even)
    yield Case("complex chain", "complex64", "rows", lambda xp, x: xp.exp(x) / xp.sqrt(x + 1))
    yield Case("complex product", "complex64", "reduce", lambda xp, x: x[..., :9].prod(2))
    yield Case("activations", "bfloat16", "rows", families.activations)
    yield Case("softmax of long columns", _F32, "reduce", _softmax, shape=(1, 5003, 64))
    for shape in [(8, 40_000), (1024, 512)]:
        yield Case("layer norm", _F32, "reduce", families.layer_norm, shape=shape)
    yield Case(
        "variance of groups", _F32, "reduce", lambda xp, x: xp.var(x, (0, 2)), shape=(2100, 32, 4)
    )


def _product(op: Any, xp: Any, x: Any) -> Any:
    a, b, bias = x[..., :20], x[0, :20], x[1, 0]
    if xp is mx:
        return ms.matmul_reduce(a, b, op, -1, bias=bias)
    items = a @ b + bias
    return np.logaddexp.reduce(items, -1) if op == "logsumexp" else getattr(np, op)(items, -1)


def _product_gradient(op: Any, xp: Any, x: Any) -> Any:
    a, b, bias = x[0, :, :20], x[1, :20], x[2]
    if xp is mx:
        both = mx.grad(lambda a, b: ms.matmul_reduce(a, b, op, -1, bias=bias).sum(), (0, 1))
        of_a, of_b = both(a, b)
        return mx.concatenate([of_a, of_b.T])
    items = a @ b + bias
    weights = np.exp(items) if op == "logsumexp" else items == items.max(-1, keepdims=True)
    weights = weights / weights.sum(-1, keepdims=True)
    return np.concatenate([weights @ b.T, weights.T @ a])


def _bias_gradient(xp: Any, x: Any) -> Any:
    a, b, bias = x[0, :, :20], x[1, :20], x[2, 0]
    if xp is mx:
        return mx.grad(lambda bias: ms.matmul_reduce(a, b, "logsumexp", -1, bias=bias).sum())(bias)
    weights = np.exp(a @ b + bias)
    return (weights / weights.sum(-1, keepdims=True)).sum(0)


def _misaligned_product(xp: Any, x: Any) -> Any:
    # With these bytes, each float16 is from 1 to 2 and has 2 bits after the point.
    halves = xp.stack([x[0] * 0, x[0] % 4 + 60], -1).reshape(-1)
    a = xp.concatenate([halves[:1], halves])[1 : 1 + 2 * 131 * 20].view(xp.float16).reshape(131, 20)
    if xp is np:
        return (a.astype(np.float64) @ a.T).max(-1)
    mx.eval(a)
    return ms.matmul_reduce(a, a.T, "max", -1)


def _product_cases() -> Iterator[Case]:
    product = partial(Case, kernel="reduce", is_product=True)
    for op in ("sum", "max", "min", "argmax", "argmin", "logsumexp"):
        yield product(f"{op} of a product", _F32, fn=partial(_product, op))
    for dtype in ("float16", "bfloat16", _F32):
        yield product("aligned product", dtype, fn=partial(_product, "max"), shape=(2, 260, 264))
        for op in ("max", "logsumexp"):
            yield product(
                f"gradient of {op} of a product", dtype, fn=partial(_product_gradient, op)
            )
    yield product("gradient of a product's bias", _F32, fn=_bias_gradient)
    long_gradient = partial(_product_gradient, "max")
    yield product("gradient of a long product", _F32, fn=long_gradient, shape=(3, 260, 264))
    yield Case("product at an odd address", "uint8", "reduce", _misaligned_product)


def _for_each_piece(fn: Program, xp: Any, x: Any) -> Any:
    """`compile` gives the pieces one dispatch, or several if Metal's slots run out."""
    if xp is np:
        return np.stack([fn(np, piece) for piece in x])
    pieces = [piece * 1 for piece in x]  # copies, which are all aligned alike
    mx.eval(pieces)
    results = ms.compile(lambda pieces: [fn(mx, piece) for piece in pieces])(pieces)
    mx.eval(results)
    return mx.stack(results)


def _batched_cases() -> Iterator[Case]:
    def batched(kernel: str, name: str, shape: tuple[int, ...], fn: Program) -> Case:
        return Case(f"batch of {name}", _F32, kernel, partial(_for_each_piece, fn), shape=shape)

    yield batched("rows", "maps", (17, 40, 24), lambda xp, x: x * 3 + 1)
    yield batched("tiles", "transposes", (5, 72, 72), _two_orders)
    yield batched("reduce", "long sums", (17, 8192), lambda xp, x: xp.square(x).sum())
    yield batched("reduce", "sums in two orders", (5, 201, 201), lambda xp, x: (x * x.T).sum(1))


def _eviction_case() -> Case:
    """No other case has its kernel, which would then be a permanent one."""
    limits = (("permanent_pipelines", 0), ("cached_pipelines", 0))
    return Case("evicted kernel", _F32, "rows", lambda xp, x: xp.floor(x * 8) - x, limits=limits)


def all_cases() -> list[Case]:
    return [
        *_small_cases(),
        *_large_cases(),
        *_limited_cases(),
        *_family_cases(),
        *_product_cases(),
        *_batched_cases(),
        _eviction_case(),
    ]
