import mlx.core as mx
import pytest
from mlx import nn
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
    assert region.stock_bytes == 2 * view.nbytes  # mx.compile fuses the two ops as well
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
    assert region.boundaries == ("Matmul: not an op that mlx_strided runs",)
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


SIDE = 64
BYTES = 4 * SIDE * SIDE


def square():
    return distinct((SIDE, SIDE))


def test_the_summary_is_by_primitive_with_the_most_bytes_first():
    x = square()
    explanation = ms.explain(ms.fuse(lambda x: mx.sort(mx.exp((x @ x @ x).T) * x).sum(0))(x))
    assert explanation.summary == (
        ms.Total("Matmul", False, 2, 6 * BYTES),
        ms.Total("Elementwise", True, 1, 3 * BYTES),
        ms.Total("Sort", False, 1, 2 * BYTES),
        ms.Total("Sum", True, 1, BYTES + 4 * SIDE),
    )
    assert (explanation.launches, explanation.bytes_moved) == (5, 12 * BYTES + 4 * SIDE)
    lines = [line.split() for line in repr(explanation).splitlines()]
    assert lines[1] == ["This", "graph", "5", "192.2", "KiB"]
    assert lines[6:8] == [
        ["Left", "to", "MLX", "3", "128.0", "KiB"],
        ["Matmul", "2", "96.0", "KiB"],
    ]


@pytest.mark.parametrize(
    ("function", "launches", "moved"),
    [
        (lambda x: x.T[::2, None], 0, 0),
        (lambda x: mx.split(x, 2), 0, 0),
        (lambda x: x.reshape(8, -1), 0, 0),
        (lambda x: mx.contiguous(x), 0, 0),
        (lambda x: x.view(mx.int32), 0, 0),
        (lambda x: mx.depends([x], [x.T]), 0, 0),
        (lambda x: x[:0] * 2, 0, 0),
        (lambda x: x.T.reshape(-1), 1, 2 * BYTES),
        (lambda x: mx.contiguous(x.T), 1, 2 * BYTES),
        (lambda x: x + x[:1], 1, 2 * BYTES + 4 * SIDE),
        (lambda x: mx.concatenate([x, x.T]), 2, 4 * BYTES),
        (lambda x: x[mx.array([1, 2])], 1, 8 + 2 * 8 * SIDE),
        (lambda x: x.at[mx.array([1])].add(x[:1]), 1, 4 + 2 * 4 * SIDE),
    ],
)
def test_the_work_of_what_is_left_to_mlx(function, launches, moved):
    explanation = ms.explain(function(square()))
    assert explanation.nodes
    assert (explanation.launches, explanation.bytes_moved) == (launches, moved)


def test_a_node_with_several_results_is_listed_once():
    x = square()
    assert [node.name for node in ms.explain(mx.split(x, 4)).nodes] == ["Split"]
    assert ms.explain(mx.divmod(x, square())).summary == (ms.Total("DivMod", False, 1, 4 * BYTES),)


def long_chain(x):
    for _ in range(30):
        x = mx.sin(x)
    return x


def shares_a_value(x):
    y = mx.exp(x)
    return (y * x).sum(0), mx.abs(y.T) + x


def returns_a_link(x):
    y = mx.exp(x) * x
    return y, mx.sin(y)


@pytest.mark.parametrize("lower", [ms.fuse, ms.compile])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * mx.sigmoid(x),
        lambda x: nn.silu(x) + x,
        lambda x: mx.tanh(mx.exp(x.T).reshape(-1)).sum(),
        lambda x: mx.exp(x).sum(0) + mx.exp(x).sum(0),
        lambda x: mx.abs(x.T.reshape(-1)),
        lambda x: mx.softmax(x @ x + x[:1]),
        lambda x: [mx.exp(x[i : i + 1]) * x[:1] for i in range(1, 30)],
        lambda x: [mx.exp(x) * x, mx.sin(x), mx.cos(x).sum(0), mx.tanh(x).sum(1)],
        lambda x: [op(mx.cos(x) * x) for op in (mx.exp, mx.sin)],
        lambda x: mx.sin(x) * mx.sort(mx.exp(x) * x),
        long_chain,
        shares_a_value,
        returns_a_link,
    ],
)
def test_the_comparison_is_what_mx_compile_runs(function, lower):
    x = square()
    ours, stock = ms.explain(lower(function)(x)), ms.explain(mx.compile(function)(x))
    assert ours.regions
    assert not stock.regions
    assert (ours.stock_launches, ours.stock_bytes) == (stock.launches, stock.bytes_moved)


def causes_of(*arrays):
    return {cause for region in ms.explain(arrays).regions for cause in region.causes if cause.op}


def test_a_variable_that_holds_an_array_is_a_cause_to_mend():
    held = []

    def function(x):
        held.append(mx.exp(x))
        return held[0].sum(0)

    total = ms.fuse(function)(square())
    ((op, reason, remedy),) = causes_of(total)
    assert op == "Exp"
    assert "Python variable" in reason
    assert f"Exp: {reason}. To mend: {remedy}" in repr(ms.explain(total))


def test_an_argument_is_a_cause_to_mend_if_a_kernel_could_make_it():
    x = square()
    for argument, op, mendable in [(x + x, "Add", True), (x @ x, "Matmul", False)]:
        (cause,) = causes_of(ms.abs(argument))
        assert (cause.op, bool(cause.remedy)) == (op, mendable)
        (cause,) = causes_of(ms.compile(lambda x: mx.abs(x))(argument))
        assert (cause.op, bool(cause.remedy)) == (op, mendable)
    view = x.T
    assert [cause.remedy for cause in causes_of(ms.abs(view))] == [""]


def test_another_stream_is_a_cause_to_mend():
    other = mx.new_stream(mx.default_device())
    (cause,) = causes_of(ms.fuse(lambda x: mx.exp(x, stream=other).sum(0))(square()))
    assert cause == ("Exp", "on another stream", "use one stream for both")


def test_what_the_program_needs_is_no_cause_to_mend():
    x = square()
    assert causes_of(ms.fuse(shares_a_value)(x)) == {("Exp", "used outside the region too", "")}
    assert causes_of(ms.fuse(returns_a_link)(x)) == {("Multiply", "a result of the call too", "")}
    noisy = ms.fuse(lambda x: x + mx.random.normal(x.shape))(x)
    assert not any(cause.remedy for cause in causes_of(noisy))


def test_a_step_of_thousands_of_nodes_fits_on_a_page():
    def loss(weights, x):
        for weight in weights:
            x = mx.tanh(x @ weight.T)
        return x.sum()

    weights = [square() for _ in range(500)]
    explanation = ms.explain(ms.compile(mx.grad(loss))(weights, weights[0]))
    assert len(explanation.nodes) > 3000
    text = repr(explanation)
    assert len(text.splitlines()) < 40
    assert "1,499 launches, 70.3 MiB: Matmul -> float32[64, 64], left to MLX" in text
    assert "not an op that mlx_strided runs: Matmul" in text
    assert "Transpose ->" not in text
    assert "%0 = " not in text
    full = explanation.text(full=True)
    assert all(str(node) in full for node in explanation.nodes[::100])
    assert full.count(" -> ") == len(explanation.nodes)


def test_nothing_is_pending():
    explanation = ms.explain(square())
    assert (explanation.summary, explanation.launches) == ((), 0)
    assert repr(explanation) == "Nothing is pending."
