"""A logsumexp as `peak + excess`, where the peak is a constant to every derivative.

Their sum loses the excess beside a large peak, so a gradient, or a join with another value, must
use the two apart. Where the peak is infinite, the excess is 0.
"""

from typing import TypeAlias

import mlx.core as mx

from .._call import Operand

Parts: TypeAlias = tuple[mx.array, mx.array]


def shift_for(peak: mx.array) -> mx.array:
    """What to subtract before `exp`. -inf less itself would be NaN."""
    return mx.stop_gradient(mx.where(mx.isfinite(peak), peak, 0))


def excess_of(total: mx.array) -> mx.array:
    """From the sum of `exp(x - shift_for(peak))`."""
    return mx.log(mx.where((total == 0) | mx.isinf(total), 1, total))


def joined(parts: Parts, initial: Operand | None) -> mx.array:
    peak, excess = mx.stop_gradient(parts[0]), parts[1]
    if initial is None:
        return peak + excess
    highest = mx.stop_gradient(mx.maximum(peak, initial))
    shift = shift_for(highest)
    lead = mx.where(mx.isneginf(highest), 0, peak - shift)
    return highest + mx.logaddexp(lead + excess, initial - shift)
