"""How the first call's time grows with the graph: python benchmarks/tracing.py [CASE ...]

Each case is built at two sizes, ten times apart, and nothing is evaluated. Times are the process's
CPU time, and include the Python code that builds the graph.
"""

import argparse
import gc
import time
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import mlx.optimizers

import mlx_strided as ms
from mlx_strided import _ext

Graph = tuple[Callable[..., Any], list[Any]]  # a function, and its arguments

GROWTH = 10
ROWS, WIDTH = 64, 64


def matrices(count: int) -> list[mx.array]:
    return [mx.full((ROWS, WIDTH), i / count) for i in range(count)]


def training(loss: Callable[[list[mx.array], mx.array], mx.array], count: int) -> Graph:
    def step(weights: list[mx.array], x: mx.array) -> Any:
        value, gradients = mx.value_and_grad(loss)(weights, x)
        gradients, _ = mlx.optimizers.clip_grad_norm(gradients, 1.0)
        optimizer = mlx.optimizers.Adam(1e-3)
        return value, optimizer.apply_gradients({"w": gradients}, {"w": weights}), optimizer.state

    return step, [matrices(count), mx.ones((ROWS, WIDTH))]


def chain(link: Callable[[mx.array, mx.array, int], mx.array], count: int) -> Graph:
    def run(x: mx.array, other: mx.array) -> mx.array:
        for i in range(count):
            x = link(x, other, i)
        return x

    return run, matrices(2)


def rms_norm(x: mx.array, weight: mx.array) -> mx.array:
    """The node that a GPU has. On the CPU, MLX spells the norm out."""
    if mx.default_device() == mx.gpu:
        return mx.fast.rms_norm(x, weight, 1e-5)
    return _ext.stand_in_for_fast_op("RMSNorm", [x, weight], 1e-5)


def deep_training(n: int) -> Graph:
    def loss(weights: list[mx.array], x: mx.array) -> mx.array:
        for weight in weights:
            x = x + mx.tanh(rms_norm(x, weight[0]) @ weight)
        return x.square().mean()

    return training(loss, n // 4)


def wide_training(n: int) -> Graph:
    return training(lambda weights, x: sum(mx.tanh(x @ w).mean() for w in weights), n // 2)


def recurrence(n: int) -> Graph:
    def loss(weight: mx.array, xs: mx.array) -> mx.array:
        state = xs[0]
        for t in range(n):
            state = mx.tanh(state @ weight + xs[t])
        return state.sum()

    return mx.grad(loss, (0, 1)), [matrices(1)[0], mx.ones((n, ROWS, WIDTH))]


def elementwise(n: int) -> Graph:
    return chain(lambda x, other, i: mx.sin(x) * other + i, 4 * n)


def reused_values(n: int) -> Graph:
    return chain(lambda x, other, i: x * mx.sigmoid(x) + x.mean(1, keepdims=True), n)


def scans(n: int) -> Graph:
    return chain(lambda x, other, i: mx.cumsum(x * other, i % 2), 2 * n)


def random_draws(n: int) -> Graph:
    def run(x: mx.array, key: mx.array) -> mx.array:
        for _ in range(n):
            key, own = mx.random.split(key)
            x = x * 0.5 + mx.random.normal(x.shape, key=own)
        return x

    return run, [matrices(1)[0], mx.random.key(0)]


def gathers(n: int) -> Graph:
    return chain(lambda x, other, i: x[mx.argmax(x + other, 1)] + 1, n)


def updates(n: int) -> Graph:
    def run(out: mx.array, x: mx.array) -> mx.array:
        for i in range(n):
            out[i] = x * i
        return out

    return run, [mx.zeros((n, ROWS, WIDTH)), matrices(1)[0]]


def stencils(n: int) -> Graph:
    return chain(lambda x, other, i: mx.roll(x, 1, 0) + mx.roll(x, -1, 1) - x * other, n)


def slices(n: int) -> Graph:
    return lambda x: [mx.exp(x[i : i + 1]) for i in range(2 * n)], [mx.ones((2 * n, ROWS, WIDTH))]


def rows(n: int) -> Graph:
    return lambda x: [x[i] for i in range(4 * n)], [mx.ones((4 * n, ROWS, WIDTH))]


def stacked(n: int) -> Graph:
    return lambda xs: mx.stack([mx.exp(x).sum(0) for x in xs]), [matrices(2 * n)]


def readers(n: int) -> Graph:
    def run(x: mx.array) -> list[mx.array]:
        shared = mx.exp(x)
        return [(shared * i).sum(0) for i in range(2 * n)]

    return run, matrices(1)


CASES = [
    deep_training, wide_training, recurrence, elementwise, reused_values, scans, random_draws,
    gathers, updates, stencils, slices, rows, stacked, readers,
]  # fmt: skip
WAYS: dict[str, Callable[[Any], Any]] = {
    "mx.compile": mx.compile,
    "ms.compile": ms.compile,
    "ms.fuse": ms.fuse,
}


def first_call_seconds(graph: Graph, way: str, repeats: int) -> float:
    function, arguments = graph
    mx.eval(arguments)
    times = []
    for _ in range(repeats):
        wrapped = WAYS[way](lambda *given: function(*given))  # a new function is traced again
        gc.collect()
        start = time.process_time()
        result = wrapped(*arguments)
        times.append(time.process_time() - start)
        del result
    return min(times)


def main() -> None:
    names = [case.__name__ for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(names))
    parser.add_argument("--size", type=int, default=200, help="of the smaller graph")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--way", choices=WAYS, action="append")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"a case must be one of {', '.join(names)}, got {', '.join(sorted(unknown))}")
    ways = options.way or list(WAYS)
    print(f"{'ms, small and large':20}" + "".join(f"{way:>26}" for way in ways))
    for case in CASES:
        if options.cases and case.__name__ not in options.cases:
            continue
        line = f"{case.__name__:20}"
        for way in ways:
            small, large = (
                first_call_seconds(case(size), way, options.repeats)
                for size in (options.size, GROWTH * options.size)
            )
            line += f"{small * 1e3:10.1f}{large * 1e3:9.1f}{large / small:6.1f}x"
        print(line, flush=True)


if __name__ == "__main__":
    main()
