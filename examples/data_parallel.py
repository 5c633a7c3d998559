"""A data-parallel training step under `ms.compile`, as two local processes and as one.

It starts `mlx.launch` itself. The two ranks get shares of each batch that differ in size.
"""

import json
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.optimizers
from mlx import nn

import mlx_strided as ms

BATCH, WIDTH, STEPS = 512, 256, 8


def train(compile: Callable[..., Any]) -> list[float]:
    world = mx.distributed.init()
    mx.random.seed(0)  # every rank starts with the same weights, and draws the same batches
    model = nn.Sequential(
        nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH)
    )
    optimizer = mlx.optimizers.Adam(1e-3)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]

    def loss(x: mx.array) -> mx.array:
        # Scaled so that the mean over the ranks is the mean over the batch.
        return mx.square(model(x) - mx.sin(x)).mean(axis=1).sum() * world.size() / BATCH

    @partial(compile, inputs=state, outputs=state)
    def step(x: mx.array) -> mx.array:
        value, gradients = nn.value_and_grad(model, loss)(x)
        optimizer.update(model, nn.average_gradients(gradients))
        return mx.distributed.all_sum(value) / world.size()

    start, stop = (
        BATCH * rank**3 // world.size() ** 3 for rank in (world.rank(), world.rank() + 1)
    )
    losses = []
    for _ in range(STEPS):
        value = step(mx.random.normal((BATCH, WIDTH))[start:stop])
        mx.eval(value, state)
        losses.append(value.item())
    return losses


def two_free_ports() -> int:
    """The first of two in a row, as the ring needs."""
    while True:
        with socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", 0))
            port = first.getsockname()[1]
            try:
                second.bind(("127.0.0.1", port + 1))
            except (OSError, OverflowError):
                continue
            return port


def main() -> None:
    launch = [Path(sysconfig.get_path("scripts"), "mlx.launch"), "--backend", "ring", "-n", "2"]
    launch += ["--starting-port", str(two_free_ports()), "--", sys.executable, __file__, "rank"]
    printed = subprocess.run(launch, input="", stdout=subprocess.PIPE, text=True, check=True).stdout
    if not printed:  # mlx.launch exits with 0 even then
        raise SystemExit("A rank failed.")
    one, two = train(lambda step, **_: step), json.loads(printed)
    print(f"{'one process, stock MLX':>26}{'two processes, ms.compile':>28}")
    for want, got in zip(one, two, strict=True):
        print(f"{want:26.6f}{got:28.6f}")
    if not mx.allclose(mx.array(two), mx.array(one), rtol=1e-4):
        raise SystemExit("The losses differ.")


if sys.argv[1:] == ["rank"]:
    losses = train(ms.compile)
    if mx.distributed.init().rank() == 0:
        print(json.dumps(losses))
else:
    main()
