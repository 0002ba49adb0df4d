"""The dataset ops that call functions."""

import numpy as np
import pytest

from flexdelegate import EagerContext, limits, protos
from flexdelegate.errors import InvalidArgumentError, LimitError, UnimplementedError
from flexdelegate.protos.convert import Function
from flexdelegate.protos.dtypes import DType
from tests.graph_defs import FLOAT, const, node

SPEC = {"output_types": [FLOAT], "output_shapes": [None]}
i64 = np.int64


def define(context, name, args, nodes, *results):
    """The executor takes the types from the values, so the signature needs only names."""
    ret = {f"y{index}": result for index, result in enumerate(results)}
    signature = {"name": name, "input_arg": [{"name": arg} for arg in args], "output_arg": [{"name": y} for y in ret]}
    context.add_function_def(protos.FunctionDef(signature=signature, node_def=nodes, ret=ret))


@pytest.fixture
def run():
    context = EagerContext()
    define(context, "subtract", "ab", [node("n", "Sub", "a", "b")], "n:z:0")
    define(context, "less", "ab", [node("n", "Less", "a", "b")], "n:z:0")
    define(context, "running_sum", "ab", [node("n", "AddV2", "a", "b")], "n:z:0", "a")
    digits = [node("m", "Mul", "s", "k"), node("n", "AddV2", "m:z:0", "x")]
    define(context, "digits", "sxk", digits, "n:z:0")
    define(
        context,
        "rows",
        "a",
        [node("n", "TensorSliceDataset", "a", Toutput_types=[FLOAT], output_shapes=[None])],
        "n:handle:0",
    )
    define(context, "count", "xv", [const("one", 1), node("n", "AssignAddVariableOp", "v", "one:output:0")], "x")
    return lambda op, *inputs, **attrs: (context.execute(op, *inputs, **attrs) or [None])[0]


def slices(run, values):
    return run("TensorSliceDataset", [np.array(values, np.float32)], output_shapes=[None])


def listed(dataset):
    assert all(type(tensor) is np.ndarray for element in dataset for tensor in element)
    return [element[0].tolist() for element in dataset]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "want"),
    [
        ("MapDataset", [[1.0]], {"f": "subtract"}, [0, 4, 1]),
        ("ParallelMapDataset", [[1.0], 2], {"f": "subtract"}, [0, 4, 1]),
        ("ParallelMapDatasetV2", [[1.0], i64(-1)], {"f": "subtract", "deterministic": "true"}, [0, 4, 1]),
        ("FilterDataset", [[3.0]], {"predicate": "less"}, [1, 2]),
        ("ParallelFilterDataset", [[3.0], i64(2)], {"predicate": "less"}, [1, 2]),
        ("TakeWhileDataset", [[3.0]], {"predicate": "less"}, [1]),
        ("ScanDataset", [[10.0], []], {"f": "running_sum"}, [10, 11, 16]),
        ("OptionsDataset", [], {"serialized_options": "\x08\x01"}, [1, 5, 2]),
        ("RewriteDataset", [b"replicate_on_split"], {}, [1, 5, 2]),
    ],
)
def test_a_transform_gives_the_same_elements_on_every_pass(run, op, inputs, attrs, want):
    attrs = {name: Function(value) if name in ("f", "predicate") else value for name, value in attrs.items()}
    assert listed(run(op, slices(run, [1, 5, 2]), *inputs, **attrs, **SPEC)) == want


def test_reduce_passes_the_state_then_the_element_then_the_captured_inputs(run):
    flat = run("FlatMapDataset", slices(run, [[1, 2], [3, 4]]), [], f=Function("rows"), **SPEC)
    assert run("ReduceDataset", flat, [9.0], [10.0], f=Function("digits"), **SPEC) == 91234
    assert run("ReduceDataset", slices(run, []), [9.0], [10.0], f=Function("digits"), **SPEC) == 9


def test_functions_run_only_for_the_elements_that_are_pulled(run):
    calls = run("VarHandleOp", dtype=FLOAT, shape=(), shared_name="calls")
    run("AssignVariableOp", calls, 0.0)
    endless = run("RepeatDataset", slices(run, [1, 2]), i64(-1), **SPEC)
    mapped = run("MapDataset", endless, [calls], f=Function("count"), **SPEC)
    cached = run("CacheDatasetV2", run("TakeDataset", mapped, i64(3), **SPEC), b"", run("DummyMemoryCache"), **SPEC)
    assert run("ReadVariableOp", calls, dtype=FLOAT) == 0
    assert listed(cached) == [1, 2, 1]
    assert run("ReadVariableOp", calls, dtype=FLOAT) == 3


def test_repeating_nothing_forever_ends(run):
    assert listed(run("RepeatDataset", slices(run, []), i64(-1), **SPEC)) == []


def test_a_named_iterator_keeps_its_place(run):
    def iterator():
        return run("IteratorV2", shared_name="it", container="", **SPEC)

    run("MakeIterator", slices(run, [1, 2]), iterator())
    assert [run("IteratorGetNext", iterator(), **SPEC) for _ in range(2)] == [1, 2]


def test_remote_call_runs_the_function_here(run):
    assert run("RemoteCall", b"/device:CPU:0", [5.0, 3.0], f=Function("subtract"), Tout=[FLOAT]) == 2
    with pytest.raises(InvalidArgumentError, match="is float32, not int32"):
        run("RemoteCall", b"/device:CPU:0", [5.0, 3.0], f=Function("subtract"), Tout=[DType.INT32])


def test_mistakes_are_named(run, monkeypatch):
    numbers = slices(run, [1, 2])
    with pytest.raises(InvalidArgumentError, match="one scalar bool"):
        list(run("FilterDataset", numbers, [1.0], predicate=Function("subtract"), **SPEC))
    with pytest.raises(InvalidArgumentError, match="handle to a Dataset"):
        list(run("FlatMapDataset", numbers, [1.0], f=Function("subtract"), **SPEC))
    ragged = run("ConcatenateDataset", numbers, slices(run, [[3]]), **SPEC)
    with pytest.raises(InvalidArgumentError, match=r"shapes \[\] and \[1\]"):
        list(run("BatchDataset", ragged, i64(3), **SPEC))
    with pytest.raises(UnimplementedError, match="memory only"):
        run("CacheDataset", numbers, b"file", **SPEC)
    monkeypatch.setattr(limits, "MAX_LIST_LENGTH", 100)
    with pytest.raises(LimitError):
        list(run("BatchDataset", run("RepeatDataset", numbers, i64(-1), **SPEC), i64(1 << 60), **SPEC))
