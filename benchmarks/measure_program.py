"""Checks and times one program of programs.py with one library, in a child process of steps.py."""

import collections
import re
import sys
from collections.abc import Callable
from typing import Any

import adapters
import mlx.core as mx
from mlx.utils import tree_flatten
from programs import Arrays, Program, State, Step

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import seconds_once, time_rounds, typical

Run = Callable[[], object]
Wrap = Callable[[Step], Step]

READY = "ready"
ROUNDS, ROUND_SECONDS, LEAST_STEPS_IN_ROUND = 5, 0.05, 2
GPU_WARMING_STEPS, CPU_WARMING_STEPS, TORCH_WARMING_STEPS = 3, 8, 3
PROFILED_STEPS = 3
# Bounds on the norm of a difference, over that of MLX's value.
STATE_TOLERANCE, GRADIENT_TOLERANCE = 0.05, 0.2
# MLX 0.32.5 cannot compile a complex abs for CUDA.
WAYS_THAT_MAY_FAIL = ("mx.compile",)


def is_ours(way: str) -> bool:
    return way.startswith("ms.")


def time_when_told(runs: dict[str, Run]) -> dict[str, float]:
    """Seconds a step for each of `runs`, which are warm. It waits until no other process works."""
    print(READY, flush=True)
    sys.stdin.readline()
    times = time_rounds(
        list(runs.values()),
        ROUNDS,
        calls=LEAST_STEPS_IN_ROUND,
        least_seconds=ROUND_SECONDS,
        untimed_calls=1,
    )
    return dict(zip(runs, map(typical, times), strict=True))


def stepper(step: Step, state: State, fixed: Arrays, wait: Callable[[State], object]) -> Run:
    """Each call takes a step, waits for it as a training loop does, and returns the state."""

    def run() -> State:
        nonlocal state
        state.pop("out", None)
        state = step(state, fixed)
        wait(state)
        return state

    return run


def disagreement(got: Arrays, want: Arrays) -> str | None:
    """Names a float array that is not MLX's. Gradients count together, as Adam's first moments."""
    if any((x.dtype, x.shape) != (want[key].dtype, want[key].shape) for key, x in got.items()):
        return "a dtype or a shape differs"
    floats = [key for key, x in got.items() if mx.issubdtype(x.dtype, mx.inexact)]
    groups = {key: ([key], STATE_TOLERANCE) for key in floats if not key.startswith("optimizer")}
    if moments := [key for key in floats if key.endswith(".m")]:
        groups["the gradient"] = moments, GRADIENT_TOLERANCE
    for name, (keys, tolerance) in groups.items():
        ours, stock = (
            # The product widens half types, and keeps complex64.
            mx.concatenate([state[key].flatten() * mx.array(1.0) for key in keys])
            for state in (got, want)
        )
        error = (mx.linalg.norm(ours - stock) / mx.linalg.norm(stock)).item()
        if not error < tolerance:  # so that a NaN fails
            return f"{name} is off by {error:.2g}"
    return None


def kernel_times(run: Run) -> list[tuple[str, float, int]]:
    """Each CUDA kernel's name, milliseconds and launches in a step, dearest first."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(PROFILED_STEPS):
            run()
    milliseconds, launches = collections.Counter(), collections.Counter()
    for event in profile.key_averages():
        if event.device_time_total:
            name = re.sub(r"void |mlx::core::|cu::|_?[0-9a-f]{8,}", "", event.key)[:48]
            milliseconds[name] += event.device_time_total / PROFILED_STEPS / 1e3
            launches[name] += event.count // PROFILED_STEPS
    return [(name, taken, launches[name]) for name, taken in milliseconds.most_common()]


def mlx_ways() -> dict[str, Wrap]:
    """Eager code is first, as the reference, and the way to profile is last."""
    random = {"inputs": mx.random.state, "outputs": mx.random.state}
    stock = {"eager": lambda step: step, "mx.compile": lambda step: mx.compile(step, **random)}
    return stock | {"ms.compile": lambda step: ms.compile(step, **random)}


def start_mlx(program: Program, wrap: Wrap) -> Run:
    mx.random.seed(0)
    step, state, fixed = program(adapters.for_mlx(), machine.on_gpu())
    step = wrap(step)
    mx.eval(state, fixed)
    return stepper(step, state, fixed, mx.eval)


def measure_mlx(program: Program, profile: bool) -> dict[str, Any]:
    runs, result, want = {}, {"first_seconds": {}, "peak_bytes": {}}, None
    for way, wrap in mlx_ways().items():
        mx.synchronize()
        held_bytes = mx.get_active_memory()
        run = start_mlx(program, wrap)
        try:
            result["first_seconds"][way] = seconds_once(run)
        except RuntimeError:
            if way in WAYS_THAT_MAY_FAIL:
                continue
            raise
        runs[way] = run
        mx.synchronize()
        mx.reset_peak_memory()
        got = dict(tree_flatten(run()))
        result["peak_bytes"][way] = mx.get_peak_memory() - held_bytes
        if is_ours(way) and (fault := disagreement(got, want)):
            result["wrong"] = f"{way}: {fault}"
        want, got = want or got, None  # a state that is held cannot be updated in place
        for _ in range(GPU_WARMING_STEPS if machine.on_gpu() else CPU_WARMING_STEPS):
            run()
        mx.synchronize()
        mx.clear_cache()
    del want
    result["seconds"] = time_when_told(runs)
    if profile:
        result["kernels"] = kernel_times([*runs.values()][-1])
    return result


def measure_torch(program: Program) -> dict[str, float]:
    import torch

    on_gpu = machine.on_gpu()
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True  # as MLX does

    def wait(state: State) -> None:
        if on_gpu:
            torch.cuda.synchronize()

    def start(wrap: Wrap) -> Run:
        step, state, fixed = program(adapters.for_torch("cuda" if on_gpu else "cpu", wrap), on_gpu)
        run = stepper(step if hasattr(step, "is_wrapped") else wrap(step), state, fixed, wait)
        for _ in range(TORCH_WARMING_STEPS):
            run()
        return run

    runs = {"torch": start(lambda step: step), "inductor": start(torch.compile)}
    torch.cuda.empty_cache()
    return time_when_told(runs)
