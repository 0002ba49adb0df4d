"""Generated inputs, comparisons, fingerprints, and the rewrites for GPUs."""

import hashlib
import itertools

import numpy as np
import pytest

import flexdelegate
from flexdelegate.kernels.text import farm_hash, hashes
from flexdelegate.tools.comparison import Tolerance, compare
from flexdelegate.tools.inputs import InputOptions, Inputs
from flexdelegate.tools.models import Runtime, load
from subgraphs import Model, Subgraph
from tests import model_fixtures
from tests.graphs import builtin, const, finished, flex, one_op

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("got", "want", "passed", "absolute", "relative", "problem"),
    [
        ([1.5, 0.25], [2.0, 0.0], True, 0.5, 0.25, None),
        ([NAN, INF], [NAN, INF], True, 0, 0, None),
        ([1.0], [INF], False, INF, INF, None),
        ([NAN, 1], [1, NAN], False, 0, 0, "NaN in different places (2 of 2)"),
        ([[1.0]], [1.0], False, 0, 0, "float64[1,1], expected float64[1]"),
        (np.float32([1]), [1.0], False, 0, 0, "float32[1], expected float64[1]"),
        ([2**62 + 1], [2**62], False, 1, 2.0**-62, None),
        (np.int8([-128]), np.int8([127]), False, 255, 255 / 127, None),
        (np.int32(-1), np.int32(1), False, 2, 2, None),
        ([True], [False], False, 1, 0, None),
        ([3 + 4j], [0j], False, 5, 0, None),
        (np.array([b"a", b"b"], object), np.array([b"a", b"c"], object), False, 0, 0, "1 of 2 strings differ"),
        ([], [], True, 0, 0, None),
    ],
)
def test_compare(got, want, passed, absolute, relative, problem):
    found = compare("y", np.array(got), np.array(want), Tolerance("given", 0.5))
    assert (found.passed, found.max_absolute, found.max_relative, found.problem) == (
        passed,
        absolute,
        relative,
        problem,
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_generated_floats_are_seeded_and_below_one(dtype):
    model = load(one_op("Neg", dtype))
    first, again, other = (Inputs(model, InputOptions(batch_size=50_000, seed=seed)).draw()["x"] for seed in (1, 1, 2))
    assert first.dtype == dtype and 0 <= first.min() < 0.01 and 0.99 < first.max() < 1
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_generated_inputs_take_the_sizes_of_given_ones():
    graph = Subgraph("main")
    ids, mask = (graph.add_input(name, "int32", (None, None)) for name in ("ids", "mask"))
    model = load(finished(graph, y=builtin(graph, "MUL", ids, mask)))
    assert Inputs(model, InputOptions(values={"ids": [[1, 2, 3]] * 2})).draw()["mask"].tolist() == [[1, 1, 1]] * 2


def test_other_guesses_are_tried_until_the_model_runs():
    graph = Subgraph("main")
    rows = flex(graph, "GatherV2", const([10, 20]), graph.add_input("ids", "int32", (None, None)), const(0))
    _, inputs, outputs = Inputs(load(finished(graph, y=rows)), InputOptions()).first_call(Runtime(lower=False))
    assert inputs["ids"].shape == (1, 16) and np.array_equal(outputs["y"], 10 + 10 * inputs["ids"])


def test_a_model_without_signatures_goes_by_position():
    graph = Subgraph("main")
    graph.outputs = [flex(graph, "Sub", graph.add_input("", "float32", (1,)), graph.add_input("", "float32", (1,)))]
    maker = Inputs(load(Model([graph]).to_bytes()), InputOptions(values={"#1": [1, 2], "#0": [5, 5]}))
    assert [x.tolist() for x in maker.first_call(Runtime())[2].values()] == [[4, 3]]


@pytest.mark.parametrize("name", model_fixtures.NAMES[::4])
def test_converted_models_run_on_generated_inputs(name):
    _, _, outputs = Inputs(load(model_fixtures.FOLDER / f"{name}.tflite"), InputOptions()).first_call(Runtime())
    assert outputs


@pytest.mark.parametrize("function", [farm_hash.fingerprint, hashes.fingerprint64], ids=["ours", "installed"])
def test_fingerprints_of_every_length_are_tensorflows(function):
    text = bytes((31 * i * i + 7 * i + 200) % 256 for i in range(300))
    found = b"".join(function(text[:size]).to_bytes(8, "little") for size in range(301))
    assert hashlib.sha256(found).hexdigest() == "1f5a77ae2f2aae63369c3787502f7ef73ab0cacae36aaaa88eb98946f55a040f"


def for_gpu(graph, y, x, runtime):
    """The result of a graph lowered for x's shape, and the highest rank at which an op computes."""
    content = flexdelegate.lower(finished(graph, y=y), target="gpu", shapes={"x": x.shape}).content
    ops = [op for op in Model.read(content).subgraphs[0].ops if op.name not in ("RESHAPE", "SHAPE")]
    result = flexdelegate.Interpreter(model_content=content, runtime=runtime).get_signature_runner()(x=x)["y"]
    return result, max((len(tensor.shape) for op in ops for tensor in op.inputs), default=0)


@pytest.mark.parametrize("order", list(itertools.permutations(range(6)))[::61])
def test_high_ranks_are_rewritten_exactly_for_gpus(order, runtime):
    x = np.random.default_rng(0).random((2, 3, 1, 4, 5, 2), np.float32)
    graph = Subgraph("main")
    moved = builtin(graph, "TRANSPOSE", graph.add_input("x", "float32", x.shape), const(order))
    got, rank = for_gpu(graph, moved, x, runtime)
    assert rank <= 4 and np.array_equal(got, x.transpose(order))


def test_slices_broadcasts_and_gathers_are_rewritten_exactly_for_gpus(runtime):
    random = np.random.default_rng(0)
    x, offsets = random.random((2, 3, 4, 5, 2), np.float32), random.random((2, 1, 1, 2), np.float32)
    graph = Subgraph("main")
    source = graph.add_input("x", "float32", x.shape)
    part = builtin(graph, "SLICE", source, const([0, 1, 0, 2, 0]), const([-1, 2, 4, 3, 2]))
    got, rank = for_gpu(graph, builtin(graph, "SUB", part, const(offsets, "float32")), x, runtime)
    assert rank <= 4 and np.array_equal(got, x[:, 1:, :, 2:] - offsets)

    ids, graph = np.int32([[2, 0], [1, 1]]), Subgraph("main")
    rows = builtin(graph, "GATHER", const(x[0, 0], "float32"), graph.add_input("x", "int32", ids.shape), axis=1)
    assert np.array_equal(for_gpu(graph, rows, ids, runtime)[0], x[0, 0][:, ids])
