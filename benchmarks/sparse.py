"""`sparse_reshape` of rank-3 entries, beside NumPy and a dense copy."""

from functools import partial

import mlx.core as mx
import numpy as np
from doc_tables import device_label, print_table

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import copy_seconds, seconds, time_rounds

SHAPE, NEW_SHAPE = (100_003, 70_001, 900), (30, 100_003 * 30, 70_001)
ENTRIES = 20_000_000 if machine.on_gpu() else 2_000_000
DTYPES = ["int32", "int64"]


def with_numpy(indices: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.ravel_multi_index(tuple(indices.T), SHAPE), NEW_SHAPE)


def main() -> None:
    print(machine.header(), end="\n\n")
    print(f"{ENTRIES:<12,}  NumPy ms   ours ms  speed-up  of copy")
    row = [device_label(), f"{ENTRIES // 10**6} million"]
    for dtype in DTYPES:
        indices = np.random.default_rng(0).integers(0, SHAPE, (ENTRIES, 3), dtype)
        theirs = min(time_rounds([partial(with_numpy, indices)], 3)[0])
        build = partial(ms.sparse_reshape, mx.array(indices), SHAPE, NEW_SHAPE)
        if not np.array_equal(np.array(build()[0]).T, with_numpy(indices)):
            raise SystemExit(f"{dtype}: the coordinates differ from NumPy's")
        ours = seconds(build)
        copy = copy_seconds(2 * indices.nbytes)
        print(
            f"{dtype:12}{theirs * 1e3:10.1f}{ours * 1e3:10.3f}"
            f"{theirs / ours:9.1f}x{copy / ours:9.2f}",
            flush=True,
        )
        if machine.on_gpu():  # NumPy is no peer of a GPU
            row.append(f"{copy / ours:.2f} of copy speed")
        else:
            row.append(f"{theirs / ours:.1f} times NumPy's speed")
    print_table(["Machine", "Entries", *DTYPES], [row])


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
