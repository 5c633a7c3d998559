"""What each of two ranks runs. It writes what it found to FOLDER/RANK.json."""

import json
import random
import sys
from functools import partial
from pathlib import Path

import mlx.core as mx
import mlx.optimizers
import numpy as np
from mlx import nn

import mlx_strided as ms

world = mx.distributed.init()
rank = world.rank()
all_sum = mx.distributed.all_sum


def losses(compile, rows, **averaging):
    mx.random.seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.RMSNorm(256), nn.SiLU(), nn.Linear(256, 64))
    optimizer = mlx.optimizers.Adam(1e-2)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]
    ranks = world.size() if averaging else 1

    def loss(x):
        return mx.square(model(x) - x).sum() * ranks / 2048

    @partial(compile, inputs=state, outputs=state)
    def step(x):
        value, gradients = nn.value_and_grad(model, loss)(x)
        if averaging:
            gradients = nn.average_gradients(gradients, **averaging)
        optimizer.update(model, gradients)
        return value

    found = []
    for _ in range(5):
        value = step(mx.random.normal((2048, 64))[rows])
        value = all_sum(value) / ranks if averaging else value
        mx.eval(value, state)
        found.append(value.item())
    return found


def training():
    share = (slice(3), slice(3, None))[rank]
    return {
        "one process": losses(lambda step, **_: step, slice(None)),
        "one bucket": losses(ms.compile, share, all_reduce_size=2**25),
        "one for each array": losses(ms.compile, share, all_reduce_size=0),
    }


STEPS = [
    lambda x: x * 0.5 + 1,
    lambda x: x[::-1],
    lambda x: mx.abs(x.T).T,
    lambda x: x - x.mean(axis=1, keepdims=True) + 1,
    lambda x: mx.concatenate(mx.split(x[::-1], 2, axis=1)[::-1], axis=1),
    lambda x: mx.fast.rms_norm(x, None, 1e-3),
    lambda x: x @ mx.eye(x.shape[1]),
]


def branches(seed, exchange, x):
    """Independent collectives of one size, so a mix-up gives wrong values and does not hang."""
    draw = random.Random(seed)

    def local(y):
        for step in draw.choices(STEPS, k=draw.randrange(4)):
            y = step(y)
        return y

    totals = [exchange(i, local(x + i).mean(axis=0)) for i in range(5)]
    return [local(x * total).max(axis=0) for total in totals]


def evaluated(evaluate, function, x):
    results = function(x)
    evaluate(results)
    return np.array(results)


WAYS = {
    "compile": lambda f, x: evaluated(mx.eval, ms.compile(f), x),
    "eval": partial(evaluated, ms.eval),
    "fuse": lambda f, x: evaluated(mx.eval, ms.fuse(f), x),
}


def rows():
    return mx.array(np.random.default_rng(rank).random(((4, 8192)[rank], 64), np.float32))


def mixed_up():
    """The seeds at which the ranks paired the wrong collectives."""

    def tagged(i, x):
        # Zero only if both ranks are at the same collective.
        gathered = mx.distributed.all_gather(mx.concatenate([mx.full(1, float(i)), x]))
        return gathered[1:65] + 1e6 * mx.abs(gathered[0] - gathered[65])

    def fails(way, seed):
        return bool(way(partial(branches, seed, tagged), rows()).max() > 1e4)

    return {name: [s for s in range(15) if fails(way, s)] for name, way in WAYS.items()}


def unlike_stock():
    """The seeds at which one rank on our path did not match the other on MLX's."""

    def tagged(i, x):
        return x + 1e6 * mx.abs(all_sum(x * 0 + i) - 2 * i)

    stock = {
        "compile": lambda f, x: evaluated(mx.eval, mx.compile(f), x),
        "eval": partial(evaluated, mx.eval),
    }

    def fails(name, seed):
        way = (stock, WAYS)[rank][name]
        return bool(way(partial(branches, seed, tagged), rows()).max() > 1e4)

    seeds = {"compile": 2, "eval": 20}  # MLX takes seconds to build each of its CPU kernels
    return {name: [s for s in range(seeds[name]) if fails(name, s)] for name in stock}


def counted():
    """How many collectives each function holds, beside `mx.compile`, and whether values agree."""

    def shared_constant(x):
        size = all_sum(mx.ones(64))
        return [size * 2, x[0] * size]

    functions = {
        "equal": lambda x: [all_sum(x) + all_sum(x)],
        "constant": lambda x: [x * all_sum(mx.array(1.0))],
        "shared constant": shared_constant,
        "times zero": lambda x: [x + 0 * all_sum(x)],
        "only awaited": lambda x: mx.depends([x + 1], [all_sum(x)]),
    }
    found = {}
    x = mx.array(np.full((64, 64), rank + 1, np.float32))
    for name, function in functions.items():
        counts, values = [], []
        for compiled in (mx.compile(function), ms.compile(function)):
            for _ in range(2):
                results = compiled(x)
                counts.append(sum("AllReduce" in n.name for n in ms.explain(results).nodes))
                mx.eval(results)
                values.append([result.tolist() for result in results])
        found[name] = counts, all(value == values[0] for value in values)
    return found


def one_result():
    """Each rank's first result has another shape, and so other results to share a kernel with."""

    def function(x, y):
        return mx.exp(x.T + all_sum(x.max())), mx.exp(y.T + all_sum(y.max()))

    first, _ = ms.compile(function)(mx.zeros((8, (8, 2**16)[rank])), mx.ones((8, 8)))
    count = sum("AllReduce" in node.name for node in ms.explain(first).nodes)
    return count, first.max().item()


def messages():
    """Rank 0 sends three arrays at each call, and rank 1 receives them."""

    def send(x):
        return [mx.distributed.send((x.T + i).max(axis=1), 1) for i in range(3)]

    def receive(x):
        return [mx.distributed.recv((64,), mx.float32, 0) for _ in range(3)]

    found = {}
    for name, wrap in {"compile": ms.compile, "fuse": ms.fuse}.items():
        function = wrap((send, receive)[rank])
        calls = [evaluated(ms.eval, function, mx.full((8192, 64), n)) for n in (10.0, 20.0)]
        found[name] = [call[:, 0].tolist() for call in calls]
    return found


cases = (training, mixed_up, unlike_stock, counted, one_result, messages)
Path(sys.argv[1], f"{rank}.json").write_text(json.dumps({case.__name__: case() for case in cases}))
