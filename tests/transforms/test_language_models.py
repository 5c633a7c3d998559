"""mlx-lm's own model code gives the same logits and gradients under `fuse`."""

import runpy
from pathlib import Path

import mlx.core as mx
import pytest
from mlx import nn
from mlx.utils import tree_flatten
from support import ON_GPU, assert_close, counted, ready

import mlx_strided as ms

caches = pytest.importorskip("mlx_lm.models.cache")
benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "language_models.py"))
each_model = pytest.mark.parametrize("name", benchmark["MODELS"])
TOKENS = [[5, 17, 200, 3, 99, 42, 7, 150, 1, 64]]
TOLERANCE = 1e-2 if ON_GPU else 1e-4  # TF32 matmuls magnify a change in the last bit


def make_model(name):
    return benchmark["make_model"](name, width=32, layers=2)


@each_model
def test_prefill_and_decoding(name, takes_all):
    model, tokens = make_model(name), mx.array(TOKENS)

    def logits(forward):
        cache = caches.make_prompt_cache(model)
        return [ready(forward(part, cache=cache)) for part in mx.split(tokens, [7, 8, 9], 1)]

    with counted() as counts:
        got = logits(ms.fuse(model))
    assert counts["kernels"] >= 8 or (
        ON_GPU and not takes_all
    )  # a GPU leaves so small a model to MLX
    assert_close(got, logits(model), TOLERANCE)


@each_model
def test_gradients(name, takes_all):
    model, tokens = make_model(name), mx.array(TOKENS)

    def gradients(forward):
        def loss():
            return nn.losses.cross_entropy(forward(tokens[:, :-1]), tokens[:, 1:]).mean()

        return [array for _, array in tree_flatten(nn.value_and_grad(model, loss)())]

    with counted() as counts:
        got = ready(gradients(ms.fuse(model)))
    assert counts["kernels"] >= (4 if takes_all else 1)
    assert_close(got, gradients(model), TOLERANCE)


@pytest.mark.skipif(not ON_GPU, reason="only a GPU compiles kernels")
def test_decoding_stops_compiling(takes_all):
    model = make_model("llama")
    generation = benchmark["Generation"](model, ms.fuse(model), mx.array(TOKENS))
    generation.run(6)
    with counted() as counts:
        generation.run(195)
    assert counts["compiled"] == 0
