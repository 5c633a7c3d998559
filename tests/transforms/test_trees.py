"""The containers that a fused function may take and return."""

import dataclasses
import sys
from collections import OrderedDict, defaultdict
from types import SimpleNamespace
from typing import ClassVar

import mlx.core as mx
import pytest
from support import (
    any_size,
    assert_equal,
    counted,
    distinct,
    is_row_major,
    ready,
    run_ours,
    to_numpy,
)

import mlx_strided as ms


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    array: mx.array
    kind: ClassVar[str] = "shared"
    seed: dataclasses.InitVar[int] = 0


@dataclasses.dataclass
class Unfinished:
    array: mx.array
    later: int = dataclasses.field(init=False)


class Pair(tuple):
    def __new__(cls, first, label):
        pair = super().__new__(cls, (first, None))
        pair.label = label
        return pair


class Labelled(list):
    def __init__(self, first, label):
        super().__init__([first])
        self.label = label


@pytest.mark.parametrize(
    ("wrap", "key"),
    [
        (Slotted, "array"),
        (Unfinished, "array"),
        (lambda x: Pair(x, "kept"), 0),
        (lambda x: Labelled(x, "kept"), 0),
        (lambda x: OrderedDict({3: x}), 3),
        (lambda x: defaultdict(list, {3: x}), 3),
    ],
)
def test_a_container_keeps_its_type_and_attributes(wrap, key):
    x = distinct((3, 4))
    got, like = ms.fuse(lambda x: wrap(x.T * 2), order="C")(x), wrap(x)
    array = getattr(got, key) if isinstance(key, str) else got[key]
    assert run_ours(array)["kernels"] == 1
    assert is_row_major(array)
    assert_equal(array, to_numpy(x).T * 2)
    assert type(got) is type(like)
    assert getattr(got, "__dict__", {}).keys() == getattr(like, "__dict__", {}).keys()


@pytest.mark.parametrize("other", [[1, 2], {"steps": 3}, Slotted(None), sys.version_info])
def test_a_container_without_arrays_is_returned_itself(other):
    assert ms.fuse(lambda x: (x.T, other), order="C")(distinct((3, 4)))[1] is other


@any_size
@pytest.mark.parametrize("order", "KC")
@pytest.mark.parametrize("compute", [lambda x: x.T * 2, lambda x: ready(x.T * 2)])
def test_arguments_and_results_may_hold_themselves(order, compute):
    def f(state):
        result = {"items": [compute(state["x"])]}
        result["items"].append((result, result["items"][0]))
        return result

    state = {"x": distinct((3, 4))}
    state["root"] = [state]
    got = ms.fuse(f, order=order)(state)
    array, (root, same) = got["items"]
    assert root is got
    assert same is array
    run_ours(array)
    assert order == "K" or is_row_major(array)
    assert_equal(array, to_numpy(state["x"]).T * 2)


@any_size
def test_eval_takes_a_cycle_and_any_depth():
    array = distinct((3, 4)).T * 2
    tree = deep = [array]
    for _ in range(50_000):
        deep = [deep]
    tree.append(deep)
    with counted() as counts:
        ms.eval(tree)
    assert counts["kernels"] == 1


@any_size
def test_a_plain_object_is_not_searched():
    got = ms.fuse(lambda x: SimpleNamespace(y=x * 2))(distinct((3,)))
    assert not ms.explain(got.y).regions
    assert got.y.tolist() == [0, 2, 4]


def test_eval_takes_the_random_state():
    mx.random.uniform()
    assert ms.explain(mx.random.state).nodes
    ms.eval(mx.random.state)
    assert not ms.explain(mx.random.state).nodes
