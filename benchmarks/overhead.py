"""Fixed costs: a first call, ops on tiny arrays, and lowering for each node of a graph."""

import itertools
import time
import timeit
from collections.abc import Callable
from functools import partial
from statistics import median

import mlx.core as mx

import mlx_strided as ms
from mlx_strided import _ext
from mlx_strided._cli import machine
from mlx_strided._cli.timing import sample

NODES_PER_LAYER = 20


def first_calls() -> None:
    x = sample((1024, 1024))
    mx.eval(mx.abs(x))  # MLX's own start is not ours
    print("first call, ms")
    for name, build in {
        "tiles": lambda: ms.abs(x.T, order="C"),
        "rows": lambda: ms.exp(x[:, 1:]),
        "reduce": lambda: ms.sum(x, 0),
        "softmax": lambda: ms.softmax(x, 0),
        "fused": lambda: ms.fuse(lambda: mx.concatenate([mx.sin(x.T) * x, mx.tanh(x)], 1))(),
    }.items():
        start = time.perf_counter()
        mx.eval(build())
        print(f"  {name:10}{(time.perf_counter() - start) * 1e3:8.1f}")


def small_ops() -> None:
    def microseconds(build: Callable[[], mx.array], batch: int) -> float:
        times = timeit.repeat(
            lambda: mx.eval([build() for _ in range(batch)]), number=100, repeat=7
        )
        return min(times) / (100 * batch) * 1e6

    view = sample((32, 32)).T
    mx.eval(view)
    print("\n4 KiB view, us an op    alone: MLX   ours   16 an eval: MLX   ours")
    for name, args in {
        "abs": (view,),
        "add": (view, 1),
        "contiguous": (view,),
        "sum": (view, 0),
    }.items():
        stock, ours = (partial(getattr(module, name), *args) for module in (mx, ms))
        print(
            f"  {name:20}{microseconds(stock, 1):12.1f}{microseconds(ours, 1):7.1f}"
            f"{microseconds(stock, 16):18.1f}{microseconds(ours, 16):7.1f}"
        )


def short_chains() -> None:
    """Where fusing starts to pay for tiny arrays. Each of 8 chains ends at a node left to MLX."""

    def chains(x: mx.array, ops: int) -> mx.array:
        for _ in range(8):
            for _ in range(ops):
                x = mx.sin(x)
            x = mx.view(x, mx.int32).view(mx.float32)
        return x

    buffer, fused = sample((2**11,)), ms.fuse(chains)
    default = _ext.set_min_bytes(0)
    print("\ntiny ops, us an eval of 8 chains   MLX   fused   fused, at a new shape")
    for ops in range(6):
        lengths = itertools.count(512, 8)
        times: list[list[float]] = [[], [], []]
        for _ in range(100):
            for way, each in enumerate(times):
                x = buffer[: next(lengths) if way == 2 else 504]
                mx.eval(x)
                start = time.perf_counter()
                mx.eval((fused if way else chains)(x, ops))
                each.append((time.perf_counter() - start) * 1e6)
        print(f"  {ops} in a chain{median(times[0]):24.0f}", end="")
        print(f"{median(times[1]):8.0f}{median(times[2]):24.0f}")
    _ext.set_min_bytes(default)


def layers(x: mx.array, weight: mx.array, count: int) -> mx.array:
    for _ in range(count):
        normed = x * mx.rsqrt(mx.square(x).mean(-1, keepdims=True) + 1e-6)
        gate = (normed @ weight).T
        x = x + (gate * mx.sigmoid(gate) * 0.5).T.reshape(-1, 2, 32).reshape(x.shape)
    return x


def lowering() -> None:
    weight = sample((64, 64))
    print(f"\n{'lowering, us a node':22}{'nodes':>8}{'building':>10}{'lowering':>10}{'regions':>9}")
    for label, rows in {"one row": 1, "4096 rows": 4096}.items():
        x = sample((rows, 64))
        for count in (4000 // NODES_PER_LAYER, 40_000 // NODES_PER_LAYER):
            nodes = len(ms.explain(layers(x, weight, count)).nodes)
            building, lowered = [], []
            for _ in range(5):
                regions, start = _ext.counters()["regions"], time.perf_counter()
                y = layers(x, weight, count)
                built = time.perf_counter()
                _ext.lower_graph([y], [], 0, False)
                lowered.append(time.perf_counter() - built)
                building.append(built - start)
                del y
            print(
                f"  {label:20}{nodes:8}{min(building) / nodes * 1e6:10.2f}"
                f"{min(lowered) / nodes * 1e6:10.2f}{_ext.counters()['regions'] - regions:9}"
            )


if __name__ == "__main__":
    print(machine.header(), end="\n\n")
    first_calls()
    small_ops()
    short_chains()
    lowering()
