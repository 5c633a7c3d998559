"""Checks one case of workloads.py, and times it with each library and as a dense copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import mlx.core as mx
from workloads import Array, Case, Shape

import mlx_strided as ms
from mlx_strided._cli import machine
from mlx_strided._cli.timing import BUILDS_PER_SHARED_EVAL, seconds_once, time_rounds, typical

ON_GPU = machine.on_gpu()
try:
    import torch
except ImportError:
    torch = None
WITH_TORCH = torch is not None and (not ON_GPU or torch.cuda.is_available())
TORCH_VERSION = torch.__version__ if WITH_TORCH else "none for this device"

ROUND_SECONDS, MOST_CALLS_IN_ROUND = 0.03, 100
ROUNDS, ROUNDS_IF_SLOW, SLOW_SECONDS = 7, 2, 0.1
# One evaluation costs a GPU about 40 us, so calls with less input than this share one.
SHARED_EVAL_BYTES = 2**26
CALLS_AFTER_THIRD = 30
TORCH_NAMES = {"max": "amax", "concatenate": "cat"}
TRACED_OPS = [
    "abs", "add", "concatenate", "exp", "max", "maximum", "mean", "multiply", "permute", "rsqrt",
    "sigmoid", "sin", "softmax", "square", "stack", "sum", "tanh",
]  # fmt: skip


class Timings(NamedTuple):
    case: Case
    moved_bytes: int
    copy_seconds: float
    seconds: dict[str, float]  # for ours, and for those of mlx, torch and inductor that ran

    def share(self, library: str) -> float:
        return self.copy_seconds / self.seconds[library]

    def bytes_per_second(self, library: str) -> float:
        return self.moved_bytes / self.seconds[library]


class MlxOps:
    """The functions of `module`, each called with `options`."""

    permute = staticmethod(mx.transpose)

    def __init__(self, module: ModuleType, **options: str) -> None:
        self.module, self.options = module, options

    def __getattr__(self, name: str) -> Callable[..., mx.array]:
        op = partial(getattr(self.module, name), **self.options)
        setattr(self, name, op)  # so that only the first call pays for the search
        return op


class TorchOps:
    def __getattr__(self, name: str) -> Callable[..., torch.Tensor]:
        return getattr(torch, TORCH_NAMES.get(name, name))


class TorchOpsInto:
    """PyTorch's functions, each writing to `out`."""

    def __init__(self, out: torch.Tensor) -> None:
        self.out = out

    def __getattr__(self, name: str) -> Callable[..., torch.Tensor]:
        return lambda *args: getattr(torch, name)(*args, out=self.out)


STOCK_OPS = MlxOps(mx)


def random_array(shape: Shape, dtype: str) -> mx.array:
    x = mx.random.uniform(-3, 3, shape)
    x = (mx.abs(x) * 40 if "int" in dtype else x).astype(getattr(mx, dtype))
    mx.eval(x)
    return x


def random_tensor(shape: Shape, dtype: str) -> torch.Tensor:
    x = torch.rand(shape, device="cuda" if ON_GPU else "cpu") * 6 - 3
    return (x.abs() * 40 if "int" in dtype else x).to(getattr(torch, dtype))


def call_seconds(call: Callable[[], object], wait: Callable[[], object]) -> float:
    """The one method for every library, so that their figures compare."""
    seconds_once(call, wait)  # it may compile
    once = seconds_once(call, wait)
    calls = max(1, min(MOST_CALLS_IN_ROUND, int(ROUND_SECONDS / once)))
    rounds = ROUNDS if once < SLOW_SECONDS else ROUNDS_IF_SLOW
    return typical(time_rounds([call], rounds, calls=calls, wait=wait)[0])


def mlx_seconds(way: Callable[..., mx.array], views: Sequence[mx.array]) -> float:
    if not ON_GPU:
        return call_seconds(lambda: mx.eval(way(*views)), mx.synchronize)
    batch = BUILDS_PER_SHARED_EVAL if sum(x.nbytes for x in views) < SHARED_EVAL_BYTES else 1

    def evaluate_batch() -> None:
        mx.async_eval([way(*views) for _ in range(batch)])

    return call_seconds(evaluate_batch, mx.synchronize) / batch


def torch_seconds(call: Callable[[], torch.Tensor]) -> float:
    return call_seconds(call, torch.cuda.synchronize if ON_GPU else lambda: None)


def peers_copy_seconds(moved_bytes: int) -> float:
    """The quicker of MLX's and PyTorch's dense copies. Ours is not its own yardstick."""
    x = random_array((max(1, moved_bytes // 8),), "float32")
    best = mlx_seconds(mx.negative, [x])
    if WITH_TORCH:
        tensor = random_tensor(x.shape, "float32")
        out = torch.empty_like(tensor)
        best = min(best, torch_seconds(lambda: torch.neg(tensor, out=out)))
    return best


def stock_seconds(case: Case, views: Sequence[mx.array]) -> float:
    """The best of the ways that a user of MLX alone could write the case."""

    def plain(*args: mx.array) -> mx.array:
        return mx.contiguous(case.compute(STOCK_OPS, *args))

    ways = [plain]
    if case.kind == "map" and len(views) == 1:  # copying first lets MLX work in place afterwards
        ways.append(lambda x: case.compute(STOCK_OPS, mx.contiguous(x)))
    if case.kind == "fused":
        ways.append(mx.compile(plain))
    return min(mlx_seconds(way, views) for way in ways)


def torch_timings(case: Case, inductor: bool) -> dict[str, float]:
    ops = TorchOps()
    views = case.views(ops, *[random_tensor(shape, case.dtype) for shape in case.shapes])

    def eager(*args: Array) -> Array:
        return case.compute(ops, *args).contiguous()

    times = {"torch": torch_seconds(lambda: eager(*views))}
    if case.kind == "map":  # straight into a row-major result
        into = TorchOpsInto(eager(*views))
        times["torch"] = min(times["torch"], torch_seconds(lambda: case.compute(into, *views)))
    if inductor:
        # torch.compile can trace plain attributes.
        traced = SimpleNamespace(**{name: getattr(ops, name) for name in TRACED_OPS})
        torch._dynamo.reset()
        compiled = torch.compile(
            lambda *args: case.compute(traced, *args).contiguous(), dynamic=False
        )
        times["inductor"] = torch_seconds(lambda: compiled(*views))
    return times


def mlx_views(case: Case) -> Sequence[mx.array]:
    views = case.views(STOCK_OPS, *[random_array(shape, case.dtype) for shape in case.shapes])
    mx.eval(views)
    return views


def our_way(case: Case) -> Callable[..., mx.array]:
    if case.kind == "fused":
        return ms.fuse(lambda *args: case.compute(STOCK_OPS, *args), order="C")
    return partial(case.compute, MlxOps(ms, order="C"))


def check(case: Case, views: Sequence[mx.array], got: mx.array) -> None:
    want = case.compute(STOCK_OPS, *views)
    # In float32, since MLX rounds between steps.
    exact = case.compute(STOCK_OPS, *[x.astype(mx.float32) for x in views])
    tolerance = 1e-3 if case.dtype == "float32" else 3e-2
    same_form = (got.shape, got.dtype) == (want.shape, want.dtype)
    if not (same_form and mx.allclose(got, exact, tolerance, tolerance * 10)):
        raise SystemExit(f"{case.name}: wrong result")
    if not memoryview(got).c_contiguous:
        raise SystemExit(f"{case.name}: the result is not row-major")


def measure(case: Case, peers: bool, inductor: bool) -> Timings:
    views, ours = mlx_views(case), our_way(case)
    moved_bytes = sum(x.nbytes for x in views) + case.compute(STOCK_OPS, *views).nbytes
    times = {"mlx": stock_seconds(case, views)} if peers else {}
    # The copy is timed before and after ours, so that one slow spell cannot flatter us.
    copy_seconds = peers_copy_seconds(moved_bytes)
    check(case, views, ours(*views))
    times["ours"] = mlx_seconds(ours, views)
    copy_seconds = min(copy_seconds, peers_copy_seconds(moved_bytes))
    if peers and WITH_TORCH:
        times |= torch_timings(case, inductor)
    del views
    mx.clear_cache()
    return Timings(case, moved_bytes, copy_seconds, times)


def third_call_ratio(case: Case) -> float:
    """The third call's time over the best after it. This process must not have run the case yet."""
    views, ours = mlx_views(case), our_way(case)
    (times,) = time_rounds([lambda: mx.eval(ours(*views))], 3 + CALLS_AFTER_THIRD)
    check(case, views, ours(*views))
    return times[2] / min(times[3:])
