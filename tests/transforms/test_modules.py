"""`ms.fuse(module)` is still that module."""

import copy
import pickle

import mlx.core as mx
import mlx.optimizers
import pytest
from mlx import nn
from mlx.utils import tree_flatten
from support import any_size, assert_close, random, stock_work

import mlx_strided as ms

pytestmark = any_size


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.gain = nn.Linear(4, 4), mx.ones(4)

    def __call__(self, x):
        return mx.tanh(self.inner(x)) * self.gain

    def width(self):
        return self.gain.size


def model_of(wrap):
    mx.random.seed(0)
    model = nn.Sequential(wrap(Block()), wrap(Block()))
    model.spare = wrap(Block())
    return model


def weights(model):
    return dict(tree_flatten(model.parameters()))


def is_fused(model):
    return "Tanh" not in stock_work(model(mx.ones((2, 4))))


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize(
    "build",
    [lambda: model_of(ms.fuse), lambda: ms.fuse(model_of(lambda m: m))],
    ids=["part", "whole"],
)
def test_training(build, compiles):
    def trained(model):
        optimizer, x = mlx.optimizers.Adam(0.1), random((5, 4))

        def step():
            optimizer.update(model, nn.value_and_grad(model, lambda: model(x).sum())()[1])

        state = [model.state, optimizer.state]
        run = mx.compile(step, state, state) if compiles else step
        for _ in range(3):
            run()
            mx.eval(model)
            assert not ms.explain(model).nodes
        return weights(model)

    got, want = trained(build()), trained(model_of(lambda m: m))
    assert list(got) == list(want)
    assert_close(list(got.values()), list(want.values()), 1e-2)


def test_saving_and_loading(tmp_path):
    path = str(tmp_path / "weights.safetensors")
    fused, plain = model_of(ms.fuse), model_of(lambda m: m)
    fused.apply(lambda x: x + 1).save_weights(path)
    plain.load_weights(path)
    assert_close(list(weights(plain).values()), list(weights(fused).values()), 0)
    assert is_fused(ms.fuse(model_of(lambda m: m)).load_weights(path))


def test_both_names_share_one_module():
    plain = Block()
    fused = ms.fuse(plain)
    plain.gain = mx.zeros(4)
    assert not fused(mx.ones(4)).any()
    fused.gain = mx.ones(7)
    assert plain.width() == fused.width() == 7
    assert isinstance(fused, Block)
    assert (list(fused), len(fused), repr(fused)) == (list(plain), len(plain), repr(plain))
    assert fused.eval().freeze() is fused
    assert not plain.training
    assert not tree_flatten(fused.trainable_parameters())


def test_the_module_itself_stays_unfused():
    plain = Block()
    assert is_fused(ms.fuse(plain))
    assert not is_fused(plain)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_is_fused_and_has_its_own_weights(clone):
    fused = ms.fuse(Block())
    other = clone(fused)
    assert is_fused(other)
    other.gain = mx.zeros(4)
    assert fused.gain.all()


def test_quantizing_reaches_the_layers_inside():
    model = nn.Sequential(ms.fuse(nn.Sequential(nn.Linear(64, 64))), ms.fuse(nn.Linear(64, 64)))
    nn.quantize(model)
    assert sum("scales" in name for name in weights(model)) == 2


def test_a_gradient_by_the_module_itself_updates_it():
    def stepped(model):
        _, gradient = mx.value_and_grad(lambda model, x: model(x).sum())(model, random((5, 4)))
        mlx.optimizers.SGD(0.1).update(model, gradient)
        return list(weights(model).values())

    want = stepped(model_of(lambda m: m))
    assert_close(stepped(model_of(ms.fuse)), want, 1e-2)
    assert_close(stepped(ms.fuse(model_of(lambda m: m))), want, 1e-2)


@pytest.mark.parametrize(
    "wrap", [lambda m: mx.compile(ms.fuse(m)), lambda m: ms.fuse(mx.compile(m))]
)
def test_a_compiled_layer_keeps_its_names(wrap):
    model, plain, x = model_of(wrap), model_of(lambda m: m), random((5, 4))
    assert list(weights(model)) == list(weights(plain))
    assert_close(model(x), plain(x), 1e-2)
