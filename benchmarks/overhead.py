"""Fixed costs: a first call, tiny ops, compiled calls, and lowering for each node of a graph."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median

import mlx.core as mx
from doc_tables import print_table, span

import mlx_strided as ms
from mlx_strided import _ext
from mlx_strided._cli import machine
from mlx_strided._cli.timing import sample, seconds_once, time_rounds

NODES_PER_LAYER = 20
CHAIN_ROUNDS = 100
LOWERING_ROUNDS = 5
CALL_ROUNDS = 30

Rows = list[list[str]]  # of the table


def first_calls() -> Rows:
    x = sample((1024, 1024))
    mx.eval(mx.abs(x))  # MLX's own start is not ours
    print("first call, ms")
    _ext.set_cache_folder(b"")
    times = []
    for name, build in {
        "tiles": lambda: ms.abs(x.T, order="C"),
        "rows": lambda: ms.exp(x[:, 1:]),
        "reduce": lambda: ms.sum(x, 0),
        "softmax": lambda: ms.softmax(x, 0),
        "fused": lambda: ms.fuse(lambda: mx.concatenate([mx.sin(x.T) * x, mx.tanh(x)], 1))(),
    }.items():
        times.append(seconds_once(lambda build=build: mx.eval(build())))
        print(f"  {name:10}{times[-1] * 1e3:8.1f}", flush=True)
    return [["A first call, with compilation", f"{span(times)} s", ""]]


def small_ops() -> Rows:
    def microseconds(build: Callable[[], mx.array], batch: int) -> float:
        (times,) = time_rounds([lambda: mx.eval([build() for _ in range(batch)])], 7, calls=100)
        return min(times) / batch * 1e6

    view = sample((32, 32)).T
    mx.eval(view)
    print("\n4 KiB view, us an op    alone: MLX   ours   16 an eval: MLX   ours")
    times = {}
    for name, args in {
        "abs": (view,),
        "add": (view, 1),
        "contiguous": (view,),
        "sum": (view, 0),
    }.items():
        builds = [partial(getattr(module, name), *args) for module in (mx, ms)]
        times[name] = [[microseconds(build, batch) for build in builds] for batch in (1, 16)]
        alone, shared = times[name]
        print(
            f"  {name:20}{alone[0]:12.1f}{alone[1]:7.1f}{shared[0]:18.1f}{shared[1]:7.1f}",
            flush=True,
        )
    labels = ["`abs` of a 4 KiB view, evaluated alone", "The same, 16 to an evaluation"]
    return [
        [label, f"{ours:.1f} us", f"{stock:.1f} us"]
        for label, (stock, ours) in zip(labels, times["abs"], strict=True)
    ]


def short_chains() -> None:
    """Where fusing starts to pay for tiny arrays. Each of 8 chains ends at a node left to MLX."""

    def chains(x: mx.array, ops: int) -> mx.array:
        for _ in range(8):
            for _ in range(ops):
                x = mx.sin(x)
            x = mx.view(x, mx.int32).view(mx.float32)
        return x

    buffer, fused = sample((2**11,)), ms.fuse(chains)

    def way(run: Callable[..., mx.array], ops: int, lengths: Iterable[int]) -> Callable[[], None]:
        """Each call takes an input of the next length."""
        inputs = [buffer[:length] for length in lengths]
        mx.eval(inputs)
        remaining = iter(inputs)
        return lambda: mx.eval(run(next(remaining), ops))

    same, growing = [504] * CHAIN_ROUNDS, range(512, 512 + 8 * CHAIN_ROUNDS, 8)
    default = _ext.set_min_bytes(0)
    print("\ntiny ops, us an eval of 8 chains   MLX   fused   fused, at a new shape")
    for ops in range(6):
        ways = [way(chains, ops, same), way(fused, ops, same), way(fused, ops, growing)]
        stock, ours, at_new_shape = (median(each) * 1e6 for each in time_rounds(ways, CHAIN_ROUNDS))
        print(f"  {ops} in a chain{stock:24.0f}{ours:8.0f}{at_new_shape:24.0f}", flush=True)
    _ext.set_min_bytes(default)


def compiled_calls() -> Rows:
    """The process's CPU time to find a trace and build its nodes, and to evaluate them too."""

    def microseconds(f: Callable[..., object], calls: list[tuple[object, ...]]) -> list[float]:
        start = time.process_time()
        results = [f(*arguments) for arguments in calls]
        built = time.process_time()
        mx.eval(results)
        del results
        return [(end - start) / len(calls) * 1e6 for end in (built, time.process_time())]

    def tiny(x: mx.array) -> mx.array:
        return mx.exp(x) * 2 + 1

    def over_tree(tree: dict[str, list[mx.array]]) -> object:
        return {name: [tiny(x) for x in arrays] for name, arrays in tree.items()}

    x = sample((8,))
    tree = {f"layer {i}": [sample((8 + j,)) for j in range(4)] for i in range(100)}
    cases = {
        "3 ops": (tiny, [(x,)] * 1000, False),
        "3 ops, 1,000 signatures": (
            tiny,
            [(sample((length,)),) for length in range(8, 1008)],
            False,
        ),
        "3 ops, shapeless": (tiny, [(x,)] * 1000, True),
        "a tree of 400 arrays": (over_tree, [(tree,)] * 10, False),
    }
    print(f"\n{'compiled, us a call':28}{'MLX':>8}{'ours':>8}{'evaluated: MLX':>18}{'ours':>8}")
    rows = []
    for label, (f, calls, shapeless) in cases.items():
        # MLX keeps traces by the function's address, so each case has a function of its own.
        ways = [module.compile(partial(f), shapeless=shapeless) for module in (mx, ms)]
        rounds = [
            [us for way in ways for us in microseconds(way, calls)] for _ in range(CALL_ROUNDS)
        ]
        stock, stock_total, ours, our_total = map(min, zip(*rounds, strict=True))
        print(f"  {label:26}{stock:8.2f}{ours:8.2f}{stock_total:18.1f}{our_total:8.1f}", flush=True)
        rows.append([f"A compiled call: {label}", f"{ours:.1f} us", f"{stock:.1f} us"])
    return rows


def layers(x: mx.array, weight: mx.array, count: int) -> mx.array:
    for _ in range(count):
        normed = x * mx.rsqrt(mx.square(x).mean(-1, keepdims=True) + 1e-6)
        gate = (normed @ weight).T
        x = x + (gate * mx.sigmoid(gate) * 0.5).T.reshape(-1, 2, 32).reshape(x.shape)
    return x


def node_costs(label: str, build: Callable[[], mx.array]) -> tuple[int, float, float]:
    """A graph's nodes, and the microseconds for each to build it and to lower it."""
    nodes, outputs = len(ms.explain(build()).nodes), []
    stages = [
        lambda: outputs.append(build()),
        lambda: _ext.lower_graph(outputs, [], 0, False),
        outputs.clear,  # so that neither of the others pays to free the graph
    ]
    before = _ext.counters()["regions"]
    built, lowered, _ = (min(each) / nodes * 1e6 for each in time_rounds(stages, LOWERING_ROUNDS))
    regions = (_ext.counters()["regions"] - before) // LOWERING_ROUNDS
    print(f"  {label:20}{nodes:8}{built:10.2f}{lowered:10.2f}{regions:9}", flush=True)
    return nodes, built, lowered


def lowering() -> Rows:
    weight, inputs = sample((64, 64)), {"one row": sample((1, 64)), "4096 rows": sample((4096, 64))}
    print(f"\n{'lowering, us a node':22}{'nodes':>8}{'building':>10}{'lowering':>10}{'regions':>9}")
    rows = []
    for count in (4000 // NODES_PER_LAYER, 40_000 // NODES_PER_LAYER):
        costs = [
            node_costs(label, partial(layers, x, weight, count)) for label, x in inputs.items()
        ]
        nodes, built, lowered = zip(*costs, strict=True)
        label = f"Lowering a graph of {round(max(nodes), -2):,} nodes, for each node"
        rows.append([label, f"{span(lowered)} us", f"{span(built)} us to build it"])
    return rows


def main() -> None:
    print(machine.header(), end="\n\n")
    first, small = first_calls(), small_ops()
    short_chains()
    print_table(["What", "Ours", "Stock MLX"], small + first + compiled_calls() + lowering())


if __name__ == "__main__":
    main()
