import mlx.core as mx
from support import any_size, counted, distinct, ready

import mlx_strided as ms

pytestmark = any_size


def test_a_region_is_described_without_being_evaluated():
    view = ready(distinct((512, 256)).T)
    result = ms.fuse(lambda x: mx.exp(mx.abs(x)), order="C")(view)
    with counted() as counts:
        explanation = ms.explain(result)
    assert counts["kernels"] == counts["regions"] == 0
    (region,) = explanation.nodes
    assert (region.lowered, region.shape, region.dtype) == (True, (256, 512), "float32")
    assert region.replaces[:2] == ("Abs", "Exp")
    assert region.bytes_moved == 2 * view.nbytes
    assert region.stock_bytes >= 4 * view.nbytes
    assert not region.assumed_dense
    (kernel,) = region.kernels
    assert kernel.kind == "tiles"
    assert any("exp" in step for step in kernel.steps)
    for part in [kernel.detail, *kernel.steps, *region.boundaries, "Nothing was evaluated"]:
        assert part in repr(explanation)

    with counted() as counts:
        mx.eval(result)
    assert counts["tiles"] == 1
    assert ms.explain(result).nodes == ()


def test_a_boundary_names_its_cause():
    x = distinct((8, 8))
    explanation = ms.explain({"y": ms.fuse(lambda x: mx.tanh(x @ x).sum(0))(x)})
    assert [node.name for node in explanation.nodes][:2] == ["Matmul", "Strided"]
    (region,) = explanation.regions
    assert region.boundaries == ("not an op that mlx_strided runs",)
    assert region.assumed_dense
    assert [kernel.kind for kernel in explanation.kernels] == ["reduce"]
    assert "Matmul -> float32[8, 8], left to MLX" in repr(explanation)


def test_the_strides_of_a_lazy_view_are_worked_out():
    (region,) = ms.explain(ms.abs(distinct((512, 256)).T, order="C")).regions
    assert [kernel.kind for kernel in region.kernels] == ["tiles"]


def test_the_strides_of_a_piece_of_a_split_are_worked_out():
    piece = mx.split(ready(distinct((512, 768)).T), [256], 0)[1]
    (region,) = ms.explain(ms.abs(piece, order="C")).regions
    assert [kernel.kind for kernel in region.kernels] == ["tiles"]
    assert not region.assumed_dense


def test_explain_inside_a_compiled_function():
    seen = []

    @mx.compile
    def f(x):
        y = ms.abs(x.T)
        seen.append(ms.explain(y))
        return y

    assert f(distinct((2, 2))).tolist() == [[0, 2], [1, 3]]
    assert seen[0].regions[0].replaces == ("Abs",)
