"""Settings from the environment, exit, signals and forks, each in a process of its own."""

import os
import re
import sys

import pytest
from support import cpu_only, output_of, run_python

from mlx_strided import _ext

PRELUDE = """
        import os, signal, sys, threading
        import mlx.core as mx
        import mlx_strided as ms

        def work():
            return ms.sum(ms.exp(mx.zeros((2048, 2048)).T, order="C"))
"""


def run(source, **environment):
    return output_of(PRELUDE + source, **environment)


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("true", "False"), (" YES ", "off")])
def test_lowering_can_be_switched_off(yes, no):
    source = """
        view = mx.arange(6).reshape(2, 3).T
        result = ms.sum(ms.negative(view, order="C"), 0, initial=1)
        print(len(ms.explain(result).regions), result.tolist())
    """
    assert run(source, MLX_STRIDED_DISABLE=yes) == "0 [-2, -11]"
    assert run(source, MLX_STRIDED_DISABLE=no) == "2 [-2, -11]"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DISABLE", "maybe"),
        ("NUM_THREADS", "0"),
        ("NUM_THREADS", "two"),
        ("MIN_BYTES", "-1"),
        ("ISA", "mmx"),
    ],
)
def test_a_bad_setting_fails_the_import(name, value):
    done = run_python("-c", "import mlx_strided", **{f"MLX_STRIDED_{name}": value})
    assert re.fullmatch(
        rf"ImportError: \[mlx_strided\] MLX_STRIDED_{name} must be .*, got '{value}'\.",
        done.stderr.splitlines()[-1],
    )


def test_the_instruction_set_can_be_given_in_any_case():
    last = _ext.instruction_sets()[-1]
    source = """
        print(ms._ext.instruction_set(), work().item())
    """
    assert run(source, MLX_STRIDED_ISA=last.upper()) == f"{last} 4194304.0"


def test_min_bytes():
    source = """
        print(len(ms.explain(ms.fuse(lambda x: x * 2 + 1)(mx.array([1, 2]))).regions))
    """
    assert run(source, MLX_STRIDED_MIN_BYTES="0") == "1"
    assert run(source, MLX_STRIDED_MIN_BYTES="1000000") == "0"


def test_the_thread_count_can_be_given():
    source = """
        print(ms.get_num_threads(), work().item())
    """
    assert run(source, MLX_STRIDED_NUM_THREADS="5") == "5 4194304.0"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity masks")
def test_the_thread_count_follows_the_affinity(monkeypatch):
    monkeypatch.delenv("MLX_STRIDED_NUM_THREADS", raising=False)
    for cpus in [{min(os.sched_getaffinity(0))}, os.sched_getaffinity(0)]:
        source = f"import os; os.sched_setaffinity(0, {cpus}); import mlx_strided as ms"
        assert output_of(f"{source}; print(ms.get_num_threads())") == str(len(cpus))


@cpu_only
def test_exit_with_work_in_flight():
    source = """
        mx.async_eval([work() for _ in range(8)])
        print("leaving")
    """
    assert run(source, MLX_STRIDED_NUM_THREADS="4") == "leaving"


@pytest.mark.parametrize("transform", ["fuse", "compile"])
def test_a_thread_that_draws_nothing_gets_no_random_key(transform):
    # A look at mx.random.state makes one, and MLX can abort if its thread ends as Python exits.
    source = f"""
        looks, look = [], mx.random.__getattr__
        mx.random.__getattr__ = lambda name: (looks.append(name), look(name))[1]
        step = ms.{transform}(lambda x: {{"sum": mx.exp(x).sum(), "name": "step"}})
        thread = threading.Thread(target=lambda: print(step(mx.zeros(4))["sum"].item()))
        thread.start()
        thread.join()
        print(looks.count("state"), len(mx.random.state), looks.count("state"))
    """
    assert run(source).split() == ["4.0", "0", "1", "1"]


def test_ctrl_c_leaves_the_package_usable():
    source = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        work().item()
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                work().item()
        except KeyboardInterrupt:
            print(work().item())
    """
    assert run(source) == "4194304.0"


@cpu_only
@pytest.mark.parametrize(
    "before", ["pass", "work().item()", "mx.async_eval([work() for _ in range(8)])"]
)
def test_fork(before):
    # The thread of a stream does not survive a fork, so even stock MLX needs a new one.
    source = f"""
        {before}
        if child := os.fork():
            print(os.waitpid(child, 0)[1], work().item())
        else:
            signal.alarm(60)
            mx.set_default_stream(mx.new_stream(mx.cpu))
            print(work().item(), flush=True)
            os._exit(0)
    """
    assert run(source, MLX_STRIDED_NUM_THREADS="4").split() == ["4194304.0", "0", "4194304.0"]


@cpu_only
@pytest.mark.parametrize(
    ("method", "before"),
    [("spawn", "work().item()"), ("forkserver", "work().item()"), ("fork", "work()")],
)
def test_multiprocessing(method, before):
    source = f"""
        import multiprocessing
        {before}
        task = "__import__('mlx_strided').sum(__import__('mlx').core.ones(2**22)).item()"
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            print(pool.map(eval, [task] * 2))
    """
    assert run(source) == "[4194304.0, 4194304.0]"
