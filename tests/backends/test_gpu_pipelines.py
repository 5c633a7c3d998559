"""The cache of pipelines is bounded. Each test has a process, since that is the cache's life."""

import textwrap

from support import gpu_only, output_of

pytestmark = gpu_only

PRELUDE = """
    import mlx.core as mx, numpy as np, mlx_strided as ms
    from mlx_strided import _ext

    def run(name, size=8):
        x = np.linspace(0.1, 0.9, size, dtype=np.float32)
        got = getattr(ms, name)(mx.array(x))
        mx.eval(got)
        np.testing.assert_allclose(np.array(got), getattr(np, name)(x), 1e-5)

    def builds(name, size):
        before = _ext.counters()["compiled"]
        run(name, size)  # a new size is a new region, which asks the cache
        return _ext.counters()["compiled"] - before

    def drop_plans(name):
        for _ in range(4):  # a region remembers four, and a change of limits makes a new one
            _ext.override_limits(_ext.override_limits({}))
            _ext.override(None, True)
            run(name)
        _ext.override(None, False)
        mx.synchronize()
"""


def output_with(source, **limits):
    parts = [PRELUDE, f"_ext.override_limits({limits})\n", source]
    return output_of("".join(map(textwrap.dedent, parts)))


def test_the_least_recently_used_is_evicted():
    source = """
        names = "abs square abs negative abs square".split()
        print([builds(name, 8 * (i + 1)) for i, name in enumerate(names)])
    """
    assert output_with(source, permanent_pipelines=0, cached_pipelines=2) == "[1, 1, 0, 1, 0, 1]"


def test_the_first_are_permanent():
    source = """
        names = "abs square negative abs square".split()
        print([builds(name, 8 * (i + 1)) for i, name in enumerate(names)])
    """
    assert output_with(source, permanent_pipelines=1, cached_pipelines=1) == "[1, 1, 1, 0, 1]"


def test_an_evicted_pipeline_is_freed_once_no_plan_holds_it():
    source = """
        run("abs"), run("square"), run("negative")
        print(builds("abs", 8), _ext.counters()["freed"])
        drop_plans("abs")
        for name in ("sqrt", "floor", "ceil"):  # CUDA frees at a later build
            run(name)
            mx.synchronize()
        print(_ext.counters()["freed"], builds("abs", 16))
    """
    assert output_with(source, permanent_pipelines=0, cached_pipelines=1) == "0 0\n1 1"


def test_work_in_flight_keeps_its_pipeline():
    """Six layouts of one region, in one evaluation: the last plans replace the first."""
    source = """
        x = np.arange(64.0 * 64, dtype=np.float32).reshape(64, 64)
        arrays = [mx.array(x)[:, ::step][:, :8] for step in range(1, 7)]
        slow = mx.ones((1024, 1024))
        mx.eval(arrays, slow)
        mx.async_eval(slow @ slow @ slow)
        for order in (arrays, arrays[::-1]):
            got = [ms.negative(array) for array in order]
            mx.eval(got)
            print(all(np.array_equal(a, -np.array(b)) for a, b in zip(got, order)))
    """
    assert output_with(source, permanent_pipelines=0, cached_pipelines=0) == "True\nTrue"
