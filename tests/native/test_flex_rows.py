"""The Flex ops that generated code takes as they are, and float64, against the kernels at sizes that samplers skip."""

import numpy as np
import pytest

from flexdelegate import EagerContext
from flexdelegate.flex_model import add_flex_op
from flexdelegate.native.float64 import EXACT_RULES
from flexdelegate.protos.dtypes import DType
from subgraphs import Subgraph
from tests.graphs import finished
from tests.native.running import MACHINES, Generated, assert_close, check_generated
from tests.oracle.check import cases_by_op
from tests.oracle.draw import draw_cases
from tests.oracle.models import STYLES, arrays_of
from tests.oracle.variants import in_float64
from tests.passes.nets import tensor


def check(level, op, arrays, constants=(), *, dynamic, tolerance=1e-5, **attrs):
    """The arrays are inputs of the model, whose leading sizes may be dynamic. Gives the results."""
    constants = [tensor(value) for value in constants]
    want = EagerContext().execute(op, *arrays, *(x.array() for x in constants), **attrs)
    graph, feeds = Subgraph("main"), {f"x{i}": x for i, x in enumerate(arrays)}
    shapes = [[None] * min(dynamic, x.ndim) + list(x.shape[dynamic:]) for x in arrays]
    inputs = [graph.add_input(name, x.dtype.name, shape) for (name, x), shape in zip(feeds.items(), shapes)]
    outputs = add_flex_op(graph, op, *inputs, *constants, output_dtypes=[y.dtype.name for y in want], **attrs)
    generated = Generated(finished(graph, **{f"y{i}": y for i, y in enumerate(outputs)}), level)
    assert f"Flex{op}" in generated.taken and not generated.left
    assert_close(generated(feeds), want, tolerance)
    return want


def boxes_and_scores(seed, box_shape, score_shape):
    """Crowded boxes, some flipped, flat or NaN; and scores with many ties."""
    rng = np.random.default_rng(seed)
    centres, sizes = rng.random((*box_shape, 2)), rng.choice([0, -0.2, 0.1, 0.2, 0.3], (*box_shape, 2))
    boxes = np.concatenate([centres - sizes, centres + sizes], -1).astype(np.float32)
    scores = (rng.integers(0, 50, score_shape) / 50).astype(np.float32)
    boxes.flat[7], scores.flat[:3] = np.nan, [np.nan, np.inf, -np.inf]
    return boxes, scores


@pytest.mark.parametrize("dynamic", [0, 1])
@pytest.mark.parametrize("count, limit, pads", [(3, 9, True), (700, 40, False), (2500, 2**31 - 1, False)])
def test_suppression(level, count, limit, pads, dynamic):
    arrays = boxes_and_scores(count, [count], [count])
    check(level, "NonMaxSuppressionV5", arrays, [limit, 0.3, 0.1, 0.0], dynamic=dynamic, pad_to_max_output_size=pads)


@pytest.mark.parametrize("dynamic", [0, 2])
@pytest.mark.parametrize("kinds, per_class, total", [(1, 3, 100), (11, 50, 30), (1, 200, 900)])
def test_suppression_in_each_class(level, kinds, per_class, total, dynamic):
    arrays, pads = boxes_and_scores(total, [2, 333, kinds], [2, 333, 11]), per_class == 3
    *_, counts = check(
        level,
        "CombinedNonMaxSuppression",
        arrays,
        [per_class, total, 0.4, 0.2],
        dynamic=dynamic,
        pad_per_class=pads,
        clip_boxes=pads,
    )
    assert counts.min() >= 30


@pytest.mark.parametrize("kind", ["Uniform", "Normal"])
def test_a_counter_carries_into_its_upper_half(level, kind):
    graph, feeds = Subgraph("main"), {"key": np.uint64([2**63 + 5]), "counter": np.uint64([2**64 - 20, 7])}
    shape, algorithm, op = tensor([13, 79]), tensor(1), f"StatelessRandom{kind}V2"
    inputs = [graph.add_input(name, "uint64", x.shape) for name, x in feeds.items()]
    [y] = add_flex_op(graph, op, shape, *inputs, algorithm, output_dtypes=["float32"], dtype=DType.FLOAT32)
    generated = Generated(finished(graph, y=y), level)
    want = EagerContext().execute(op, shape.array(), *feeds.values(), algorithm.array(), dtype=DType.FLOAT32)
    assert not generated.left
    assert_close(generated(feeds), want, 1e-6 if kind == "Normal" else 0)


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("float64", 1e-12)])
@pytest.mark.parametrize("columns", [1, 37])
def test_triangular_systems(level, dtype, tolerance, columns):
    rng = np.random.default_rng(columns)
    matrices = (rng.normal(size=(2, 1, 45, 45)) / 9 + 2 * np.eye(45)).astype(dtype)
    sides = rng.normal(size=(3, 45, columns)).astype(dtype)
    for lower in False, True:
        for adjoint in False, True:
            check(
                level,
                "MatrixTriangularSolve",
                [matrices, sides],
                dynamic=1,
                tolerance=tolerance,
                lower=lower,
                adjoint=adjoint,
            )


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("float64", 1e-12)])
def test_cholesky_fails_for_one_matrix_alone(level, dtype, tolerance):
    roots = np.random.default_rng(0).normal(size=(3, 37, 50))
    matrices = (roots @ roots.swapaxes(1, 2)).astype(dtype)
    matrices[1, 20, 20] = -1
    [factors] = check(level, "Cholesky", [matrices], dynamic=1, tolerance=tolerance)
    assert np.isnan(factors).any((1, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize("op", sorted(EXACT_RULES))
def test_float64_is_generated_and_keeps_its_precision(op):
    families = [name.partition("-")[0] for name in cases_by_op() if name.endswith(f"-{op}")]
    drawn = [in_float64(case) for family in families for case in draw_cases(family, range(40), [op])]
    wide = [case for case in drawn if case and case.want is not None and all(x.size for x in arrays_of(case))][:6]
    found = [
        check_generated(case, STYLES[turn % len(STYLES)], list(MACHINES)[turn % len(MACHINES)])
        for turn, case in enumerate(wide)
    ]
    assert not [why for outcome, why, _ in found if outcome == "wrong"]
    assert any(outcome == "right" for outcome, _, _ in found)
