"""A reduction of a matrix product that is never held whole."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Literal, TypeVar, cast

import mlx.core as mx

from .._call import Operand, Stream, call, on_stream
from .._ext import in_shapeless_trace, lower_call
from .._ops import reductions
from .._ops.accumulate import HALF_TYPES, check_broadcasts
from . import kernel
from .logsumexp import Parts, excess_of, joined, shift_for
from .panels import Panels, Window, multiply, narrowed, paced, slices

__all__ = ["matmul_reduce"]

_Result = TypeVar("_Result")

_JOINS = {"sum": mx.add, "max": mx.maximum, "min": mx.minimum}
_EXTREMA = {"argmax": "max", "argmin": "min"}
_IDENTITIES = {"max": -mx.inf, "min": mx.inf, "logsumexp": -mx.inf}
_OPS = (*_JOINS, "logsumexp", *_EXTREMA)

# From here to `matmul_reduce`, the last axis is reduced and kept, results are float32, and `bias`
# is a list of none or one. A result is a tuple: one array, or the two parts of a logsumexp.


def _biased(panel: mx.array, bias: list[mx.array], window: Window) -> mx.array:
    for term in bias:
        panel = panel + term[slices(narrowed(window, term.shape))].astype(mx.float32)
    return panel


def _partials(
    panels: Panels, folds: list[Callable[[mx.array, Window], mx.array]]
) -> list[mx.array]:
    """For each fold, what it gives for each row of each panel: (..., rows, panels in a row)."""
    windows = list(panels.windows())
    places = {span: i for i, span in enumerate(sorted({window[-1] for window in windows}))}
    results: list[mx.array] = []
    for window in windows:
        panel = panels.panel(window)
        folded = [lower_call(fold(panel, window), False) for fold in folds]
        panels.wait_for(*folded)
        results = results or [mx.zeros((*panels.shape[:-1], len(places)), f.dtype) for f in folded]
        place = places[window[-1]]
        for result, part in zip(results, folded, strict=True):
            result[slices((*window[:-1], (place, place + 1)))] = part
    return results


def _fold(op: str, bias: list[mx.array], panel: mx.array, window: Window) -> mx.array:
    folded: mx.array = getattr(mx, op)(_biased(panel, bias, window), -1, keepdims=True)
    return folded + window[-1][0] if op in _EXTREMA else folded


def _total_of_exps(bias: list[mx.array], panel: mx.array, window: Window) -> mx.array:
    values = _biased(panel, bias, window)
    return mx.exp(values - shift_for(values.max(-1, keepdims=True))).sum(-1, keepdims=True)


def _forward(op: str, a: mx.array, b: mx.array, *bias: mx.array) -> tuple[mx.array, ...]:
    if op == "logsumexp":
        folds = [partial(_fold, "max", list(bias)), partial(_total_of_exps, list(bias))]
        peaks, totals = _partials(Panels(a, b), list(folds))
        peaks = mx.stop_gradient(peaks)
        peak = reductions.max(peaks, -1, keepdims=True)
        total = reductions.sum(totals * mx.exp(peaks - shift_for(peak)), -1, keepdims=True)
        return peak, excess_of(total)
    folds = [partial(_fold, name, list(bias)) for name in (_EXTREMA.get(op), op) if name]
    values, *indices = _partials(Panels(a, b), list(folds))
    best: mx.array = getattr(reductions, op)(values, -1, keepdims=True)
    return (mx.take_along_axis(indices[0], best, -1) if indices else best,)


def _summed_to(shape: tuple[int, ...], array: mx.array) -> mx.array:
    return array.sum([axis for axis, extent in enumerate(shape) if extent == 1], keepdims=True)


def _backward(
    op: str, operands: tuple[mx.array, ...], cotangent: mx.array, result: mx.array
) -> tuple[mx.array, ...]:
    """An item x gets `cotangent` times exp(x - result), or its share of it where x == result."""
    a, b, *bias = operands
    panels = Panels(a, b)
    panels.wait_for(cotangent, result)

    def weights(panel: mx.array, window: Window) -> mx.array:
        values, target = _biased(panel, bias, window), result[slices(window[:-1])]
        # The same nodes make the panel again, so its extremum has the very same bits.
        return mx.exp(values - target) if op == "logsumexp" else values == target

    if op != "logsumexp":  # as in MLX, ties share the gradient
        (ties,) = _partials(panels, [lambda *at: weights(*at).sum(-1, keepdims=True)])
        cotangent = cotangent / reductions.sum(ties, -1, keepdims=True)
        panels = Panels(a, b)  # its blocks would otherwise all be held until the second pass
        panels.wait_for(cotangent)

    def parts_of(window: Window) -> list[Window]:
        return [*panels.operand_windows(window), *(narrowed(window, t.shape) for t in bias)]

    gradients = [mx.zeros_like(operand) for operand in operands]
    terms_left = Counter(key for window in panels.windows() for key in enumerate(parts_of(window)))
    sums: dict[tuple[int, Window], mx.array] = {}

    def summed(key: tuple[int, Window], factors: tuple[mx.array, ...]) -> mx.array:
        term = multiply(*factors) if len(factors) == 2 else factors[0]
        term = _summed_to(operands[key[0]].shape, term)
        return sums[key] + term if key in sums else term

    for window in panels.windows():
        a_block, b_block = panels.blocks(window)
        share = lower_call(
            weights(panels.panel(window), window) * cotangent[slices(window[:-1])], False
        )
        factors = [(share, b_block.swapaxes(-1, -2)), (a_block.swapaxes(-1, -2), share), (share,)]
        done = []
        for key in enumerate(parts_of(window)):
            sums[key] = lower_call(summed(key, factors[key[0]]), False)
            done.append(sums[key])
            terms_left[key] -= 1
            if not terms_left[key]:
                gradients[key[0]][slices(key[1])] = sums.pop(key)
        panels.wait_for(*done)
        gradients = [paced(gradient) for gradient in gradients]
    return tuple(gradients)


def _tangent(
    op: str, operands: tuple[mx.array, ...], tangents: tuple[mx.array | None, ...]
) -> tuple[mx.array, ...]:
    """MLX's default rule nests a transform, which loses the gradient of an outer one."""
    a, b, *bias = (x.astype(mx.float32) for x in operands)
    product = sum(bias, a @ b)
    rules: list[Callable[[mx.array], mx.array]] = [lambda t: t @ b, lambda t: a @ t, lambda t: t]
    change = mx.zeros_like(product)
    for rule, tangent in zip(rules, tangents, strict=False):
        if tangent is not None:
            change = change + rule(tangent.astype(mx.float32))
    if op == "logsumexp":
        peak, excess = _parts(product, -1)
        weights = mx.exp(product - shift_for(peak) - excess)
        return mx.zeros_like(peak), (weights * change).sum(-1, keepdims=True)
    best = getattr(mx, f"arg{op}")(mx.stop_gradient(product), -1, keepdims=True)
    return (mx.take_along_axis(change, best, -1),)


def _excess(product: mx.array, peak: mx.array, axis: int) -> mx.array:
    return excess_of(mx.exp(product - shift_for(peak)).sum(axis, keepdims=True))


def _parts(product: mx.array, axis: int) -> Parts:
    peak = mx.stop_gradient(reductions.max(product, axis, True, initial=-mx.inf))
    return peak, call(_excess, "K", product, peak, axis)


def _sum(a: mx.array, b: mx.array, *bias: mx.array) -> mx.array:
    """A sum over columns needs no product: it distributes over `b`."""
    column = reductions.sum(b, -1, initial=mx.array(0.0))
    total = (a.astype(mx.float32) * column[..., None, :]).sum(-1, keepdims=True)
    for term in bias:
        repeats = b.shape[-1] if term.shape[-1] == 1 else 1
        total = total + term.astype(mx.float32).sum(-1, keepdims=True) * repeats
    return total


def _on_this_stream(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """A transform calls `function` later, when the default stream may be another."""
    stream = mx.default_stream(mx.default_device())

    def pinned(*arguments: object) -> _Result:
        with mx.stream(stream):
            return function(*arguments)

    return pinned


def _reduce(op: str, *operands: mx.array) -> tuple[mx.array, ...]:
    a, b, *bias = operands
    if op == "sum":
        return (call(_sum, "K", *operands),)
    if a.shape[-1] == 0:  # the product is all zeros, as with one inner element that is 0
        operands = (a.sum(-1, keepdims=True), b.sum(-2, keepdims=True), *bias)
    if op in _EXTREMA:
        operands = tuple(map(mx.stop_gradient, operands))
    if kernel.has_kernel(a.shape[-1]):
        return kernel.reduce(op, *operands)
    forward = _on_this_stream(partial(_forward, op))
    if op in _EXTREMA:
        return forward(*operands)

    def backward(
        operands: tuple[mx.array, ...], cotangents: tuple[mx.array, ...], result: Parts
    ) -> tuple[mx.array, ...]:
        cotangent, target = cotangents[-1], result[0]
        if op == "logsumexp":
            cotangent, target = cotangent * mx.exp(-result[1]), shift_for(target)
        return _backward(op, operands, cotangent, target)

    reduce = mx.custom_function(forward)
    reduce.vjp(_on_this_stream(backward))
    reduce.jvp(_on_this_stream(partial(_tangent, op)))
    return cast("tuple[mx.array, ...]", reduce(*operands))


def _reduce_whole(op: str, axis: int, *operands: mx.array) -> tuple[mx.array, ...]:
    """Holds the product, since panels would keep the shapes of a shapeless trace."""
    a, b, *bias = (x.astype(mx.float32) for x in operands)
    product = lower_call(sum(bias, a @ b), False)
    if op == "logsumexp":
        return tuple(part.squeeze(axis) for part in _parts(product, axis))
    start = {"initial": _IDENTITIES[op]} if op in _IDENTITIES else {}
    return (getattr(reductions, op)(product, axis, **start),)


def _checked_product_shape(a: mx.array, b: mx.array, bias: mx.array | None) -> tuple[int, ...]:
    for name, operand in {"a": a, "b": b, "bias": a if bias is None else bias}.items():
        if not isinstance(operand, mx.array):
            raise TypeError(
                f"[matmul_reduce] {name} must be an mx.array, got {type(operand).__name__}."
            )
        if operand.dtype not in (mx.float32, *HALF_TYPES):
            raise ValueError(
                f"[matmul_reduce] {name} must be float32, float16 or bfloat16, got {operand.dtype}."
            )
    shapes = f"got shapes {a.shape} and {b.shape}"
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError(f"[matmul_reduce] a and b must have at least 2 axes, {shapes}.")
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"[matmul_reduce] the inner dimensions must be equal, {shapes}.")
    try:
        shape = (*mx.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    except ValueError:
        raise ValueError(f"[matmul_reduce] the batch axes must broadcast, {shapes}.") from None
    check_broadcasts("matmul_reduce", "bias", bias, "product", shape)
    return shape


def matmul_reduce(
    a: mx.array,
    b: mx.array,
    op: Literal["sum", "max", "min", "argmax", "argmin", "logsumexp"],
    axis: int,
    *,
    bias: mx.array | None = None,
    initial: Operand | None = None,
    stream: Stream = None,
) -> mx.array:
    """`op(a @ b + bias, axis)`, without holding the product, forward or backward.

    Args:
        a: (..., rows, inner), in float32, float16 or bfloat16. All arithmetic is float32.
        b: (..., inner, columns). The batch axes broadcast.
        op: The reduction.
        axis: One of the product's last two: -1 gives a value for each row, -2 for each column.
        bias: Broadcasts to the product.
        initial: Takes part in the reduction, and broadcasts to the result. Not for an arg op.
    """
    if op not in _OPS:
        raise ValueError(f"[matmul_reduce] op must be one of {', '.join(_OPS)}, got {op!r}.")
    shape = _checked_product_shape(a, b, bias)
    rank = len(shape)
    if axis not in (-1, -2, rank - 1, rank - 2):
        raise ValueError(
            f"[matmul_reduce] axis must be among the last two of the product {shape}, got {axis!r}."
        )
    if op in _EXTREMA and initial is not None:
        raise ValueError(f"[matmul_reduce] {op} takes no initial, got {initial!r}.")
    if shape[axis] == 0 and op != "sum" and initial is None:
        raise ValueError(
            f"[matmul_reduce] {op} over the empty axis {axis} of {shape} has no value."
        )
    kept = (*shape[:-2], shape[-2 if axis % rank == rank - 1 else -1])
    check_broadcasts("matmul_reduce", "initial", initial, "result", kept)

    with on_stream(stream):
        operands = [x for x in (a, b, bias) if x is not None]
        if in_shapeless_trace():
            results = _reduce_whole(op, axis, *operands)
        elif 0 in shape:
            dtype = mx.uint32 if op in _EXTREMA else mx.float32
            results = (mx.full(kept, _IDENTITIES.get(op, 0), dtype), mx.array(0.0))
        else:
            operands = [x[(None,) * (rank - x.ndim)] for x in operands]
            if axis % rank == rank - 2:
                operands = kernel.transposed(*operands)
            results = tuple(part.squeeze(-1) for part in _reduce(op, *operands))
        result = results[0]
        if op in _EXTREMA:
            return result
        if op == "logsumexp":
            result = joined((result, results[1]), initial)
        elif initial is not None:
            result = _JOINS[op](result, initial)
        dtype = mx.result_type(*(x for x in (a, b, bias, initial) if isinstance(x, mx.array)))
        result, results = result.astype(dtype), ()  # what is still held would be stored
        return lower_call(result, False)
