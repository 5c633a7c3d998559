"""What the examples share: run two ways of computing one thing, and print what each costs."""

import timeit
from collections.abc import Callable

import mlx.core as mx

# The examples are sized for a small CPU. A GPU needs more work to show a difference.
SCALE = 8 if mx.default_device() == mx.gpu else 1


def compare(
    stock: Callable[..., mx.array],
    ours: Callable[..., mx.array],
    *args: mx.array,
    tolerance: float = 1e-2,
) -> None:
    mx.eval(args)
    results = []
    for name, fn in {"stock MLX": stock, "mlx-strided": ours}.items():
        mx.synchronize()
        before = mx.get_active_memory()
        mx.reset_peak_memory()
        results.append(fn(*args))
        mx.eval(results)
        peak = mx.get_peak_memory() - before
        seconds = min(timeit.repeat(lambda fn=fn: mx.eval(fn(*args)), number=1, repeat=2))
        print(f"{name:12}{seconds * 1e3:9.2f} ms{peak / 2**20:9.1f} MiB at peak")
    want, got = (result.astype(mx.float32) for result in results)
    if not mx.abs(got - want).mean() <= tolerance * mx.abs(want).mean():
        raise SystemExit("The results differ.")
