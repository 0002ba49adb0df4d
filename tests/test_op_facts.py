"""What kernels declare of their effects and traits is true, and holds for users' kernels wherever they run."""

import dis
import gc
import pickle
import types
import weakref
from functools import cache, partial

import numpy as np
import pytest

import flexdelegate
from flexdelegate import errors
from flexdelegate.flex_model import add_flex_op
from flexdelegate.kernels import registry
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.shape_rules import SAME, given
from flexdelegate.kernels.values import Opaque, dtype_of
from flexdelegate.ops.effects import Effect
from flexdelegate.ops.operands import Operand
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def
from subgraphs import Model, Signature, Subgraph, Tensor
from tests.graphs import python
from tests.oracle.check import cases_by_op, compare, describe
from tests.oracle.models import delegated

KERNELS = {op: registry.find(op) for op in registry.names()}
BLAS_NAMES = {"dot", "vdot", "inner", "matmul", "tensordot", "linalg"}


def ops_where(test):
    return {op for op, kernel in KERNELS.items() if test(op, kernel)}


def having(effect):
    return ops_where(lambda op, kernel: kernel.effects & effect)


@cache
def reachable_names(root):
    """The names, and `@`, in our code that a kernel can reach through globals, closures, defaults and tables."""
    names, seen, pending = set(), set(), [root]
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, partial):
            pending += [item.func, *item.args, *item.keywords.values()]
        elif isinstance(item, dict):
            pending += item.values()
        elif hasattr(item, "__wrapped__"):
            pending.append(item.__wrapped__)
        elif isinstance(item, types.FunctionType) and item.__module__.startswith("flexdelegate.kernels"):
            own = code_names(item.__code__)
            names |= {*own, f"{item.__module__.rpartition('.')[2]}.{item.__name__}"}
            found = [item.__globals__.get(name) for name in own]
            modules = [x for x in found if isinstance(x, types.ModuleType) and x.__name__.startswith("flexdelegate")]
            pending += [*found, *(getattr(module, name, None) for module in modules for name in own)]
            pending += [*(cell.cell_contents for cell in item.__closure__ or ()), item.__kwdefaults__]
    return names


@cache
def code_names(code):
    names = set(code.co_names)
    if any(step.argrepr in ("@", "@=") or "MATRIX_MULTIPLY" in step.opname for step in dis.get_instructions(code)):
        names.add("matmul")
    return names.union(*(code_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def test_the_index_has_the_declared_effects_and_asking_imports_no_kernel():
    assert all(registry.effects_of(op) == kernel.effects for op, kernel in KERNELS.items())
    script = """
        import sys
        from flexdelegate.kernels import registry
        print(registry.effects_of("SaveV2").text, len({registry.effects_of(op) for op in registry.names()}) > 1)
        print(len(registry._ours))
    """
    assert python(script).split() == ["WRITES_STATE|WRITES_FILES", "True", "0"]


def test_a_kernel_that_takes_the_context_or_state_declares_an_effect():
    asking = ops_where(lambda op, kernel: {"context", "state"} & registry.parameters(kernel.function)[1].keys())
    assert {"RandomUniform", "VarHandleOp"} <= asking <= ops_where(lambda op, kernel: kernel.effects.must_run)


def test_stateful_ops_are_those_of_tensorflow():
    marked = ops_where(lambda op, kernel: op_def(op).is_stateful)
    # TensorFlow knows these by their reference inputs, and never prunes an op that ends the process.
    unmarked = {"Abort", "Assign", "AssignAdd", "AssignSub", "DestroyTemporaryVariable", "IsVariableInitialized"}
    assert ops_where(lambda op, kernel: kernel.effects.is_stateful) == marked | unmarked


def test_an_op_that_takes_a_resource_or_a_function_says_so():
    takers = ops_where(lambda op, kernel: any(arg.dtype == DType.RESOURCE for arg in op_def(op).inputs))
    assert takers - ops_where(lambda op, kernel: kernel.effects.shares_state) == {"CacheDatasetV2"}  # A dummy.
    assert ops_where(lambda op, kernel: {"func", "list(func)"} & {*op_def(op).kinds.values()}) <= having(Effect.CALLS)


def test_an_op_with_no_outputs_is_run_for_an_effect():
    silent = ops_where(lambda op, kernel: not op_def(op).outputs)
    acting = having(Effect.WRITES_STATE | Effect.LOCAL_STATE | Effect.REPORTS)
    assert silent - acting == {"NoOp", "ControlTrigger", "DisableCopyOnRead"}


@pytest.mark.parametrize(
    ("signs", "effect"),
    [
        ({"files"}, Effect.READS_FILES | Effect.WRITES_FILES),
        ({"reserve"}, Effect.RANDOM),
        ({"from_seed", "from_key"}, Effect.SEEDED),
    ],
    ids=["files", "random", "seeded"],
)
def test_kernels_that_open_files_or_draw_say_so(signs, effect):
    assert ops_where(lambda op, kernel: signs & reachable_names(kernel.function)) == having(effect)


def test_kernels_that_write_files_say_so():
    replacing = ops_where(lambda op, kernel: "disk.replacing" in reachable_names(kernel.function))
    assert having(Effect.WRITES_FILES) == replacing | {"PrintV2"}  # It appends.


def test_kernels_that_can_reach_blas_say_so():
    reaching = ops_where(lambda op, kernel: BLAS_NAMES & reachable_names(kernel.function))
    # Products of integers, which BLAS does not take, or one pass over a vector.
    spared = {"ArgMax", "ArgMin", "L2Loss", "SparseReshape"}
    spared |= {"DecodeAndCropJpeg", "DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng"}
    assert ops_where(lambda op, kernel: kernel.uses_blas) == reaching - spared


def run_watched(context, op, inputs, attrs):
    """Run an op that changes nothing twice, and see that one which keeps no input lets go of them all."""
    groups = [value if isinstance(value, list) else [value] for value in inputs]
    kernel = BoundKernel(op, op_def(op).complete(attrs, [[*map(dtype_of, group)] for group in groups]), context)
    flat = [value for group in groups for value in group]
    changes = Effect.RANDOM | Effect.WRITES_STATE | Effect.LOCAL_STATE | Effect.REPORTS
    with np.errstate(all="ignore"):
        if not kernel.facts.effects & changes:
            copies = [x if isinstance(x, Opaque) else x.copy() for x in flat]
            watched = [weakref.ref(x) for x in copies if not isinstance(x, Opaque)]
            kernel.run(*copies)
            del copies
            if not kernel.keeps_inputs and any(ref() is not None for ref in watched):
                gc.collect()
                assert all(ref() is None for ref in watched), f"{op} keeps an input"
        return kernel.run(*flat)


def test_an_op_that_declares_no_change_may_run_twice_and_keeps_no_input():
    for cases in cases_by_op().values():
        for case in [case for case in cases if case.want is not None][:3]:
            results = case.execute(partial(run_watched, flexdelegate.EagerContext()))
            assert compare(case, results, case.want) is None, describe(case)


def model_of(build):
    graph = Subgraph("main")
    graph.outputs = build(graph, graph.add_input("x", "float32", [None, 2]))
    for number, tensor in enumerate(graph.outputs):
        tensor.name = f"y{number}"
    return Model([graph], {"run": Signature.of(graph)}).to_bytes()


def mine(graph, x, **attrs):
    return add_flex_op(graph, "Mine", x, output_dtypes=["float32"], **attrs)[0]


def twins_dead_and_constant(graph, x):
    mine(graph, graph.add_op("NEG", [x], [Tensor("", "float32", (None, 2))]).outputs[0])
    return [mine(graph, x), mine(graph, x), mine(graph, Tensor.constant(np.float32([[1, 2]])))]


@pytest.mark.parametrize(("effects", "left"), [(None, 4), (Effect.REPORTS, 4), (Effect.PURE, 1)])
def test_only_a_users_kernel_that_is_declared_pure_is_folded_merged_or_dropped(own_kernels, effects, left):
    flexdelegate.kernel("Mine", shape=SAME, effects=effects)(lambda x: x + 1)
    content = model_of(twins_dead_and_constant)
    assert flexdelegate.lower(content).after["FlexMine"] == left
    results = flexdelegate.Interpreter(model_content=content).get_signature_runner()(x=np.float32([[5, 6]]))
    assert [results[f"y{i}"].tolist() for i in range(3)] == [[[6, 7]], [[6, 7]], [[2, 3]]]


def test_a_hidden_counter_counts_every_node_of_every_call(own_kernels, runtime):
    seen = []
    flexdelegate.kernel("Mine", shape=SAME)(lambda x: (seen.append(x.shape), x)[1])
    interpreter = flexdelegate.Interpreter(model_content=model_of(twins_dead_and_constant), runtime=runtime)
    for batch in [1, 2, 3] * 20:
        interpreter.get_signature_runner()(x=np.ones((batch, 2), np.float32))
    assert len(seen) == 4 * 60


@pytest.mark.parametrize(
    ("function", "effects", "holds_state"),
    [
        (lambda x: x, None, False),
        (lambda x, *, state: x, None, True),
        (lambda x, *, context: x, None, True),
        (lambda x, *, context: x, Effect.READS_STATE, False),
        (lambda x: x, Effect.RANDOM, True),
    ],
)
def test_a_users_kernel_blocks_pickling_only_if_it_has_state(own_kernels, function, effects, holds_state):
    flexdelegate.kernel("Mine", shape=SAME, effects=effects)(function)
    interpreter = flexdelegate.Interpreter(model_content=model_of(lambda graph, x: [mine(graph, x)]))
    interpreter.get_signature_runner()(x=np.ones((1, 2), np.float32))
    if holds_state:
        with pytest.raises(errors.StateError):
            pickle.dumps(interpreter)
    else:
        copy = pickle.loads(pickle.dumps(interpreter))
        assert copy.get_signature_runner()(x=np.float32([[1, 2]]))["y0"].tolist() == [[1, 2]]


def test_the_shape_rule_of_a_users_kernel_serves_the_lowering(own_kernels):
    flexdelegate.kernel("Mine", shape=SAME)(lambda x: x)
    content = model_of(lambda graph, x: [mine(graph, mine(graph, x))])
    [lowered] = Model.read(flexdelegate.lower(content, shapes={"x": [3, 2]}).content).subgraphs
    assert [op.outputs[0].shape for op in lowered.ops if op.is_flex] == [(3, 2), (3, 2)]


def test_a_users_own_shape_rule_may_use_numpy_and_is_warned_of_if_it_fails(own_kernels):
    x = [Operand(DType.FLOAT32, (2, 3))]
    flexdelegate.kernel("Mine", shape=lambda x: (np.prod(x.shape),))(lambda x: x.ravel())
    [(size,)] = BoundKernel("Mine", {}, None).output_shapes(x, [DType.FLOAT32])
    assert (type(size), size) == (int, 6)
    flexdelegate.kernel("Mine", shape=lambda x: x.size, replace=True)(lambda x: x.ravel())
    with pytest.warns(RuntimeWarning, match="the shape rule of Mine failed with AttributeError"):
        assert BoundKernel("Mine", {}, None).output_shapes(x, [DType.FLOAT32]) == [None]


def test_no_trial_run_touches_a_kernels_state(own_kernels, runtime):
    @flexdelegate.kernel("Mine", shape=given())
    def count(x, *, state):
        state["calls"] = state.get("calls", 0) + 1
        return x * np.float32(state["calls"])

    run = delegated(model_of(lambda graph, x: [mine(graph, x)]), runtime).get_signature_runner()
    assert [run(x=np.ones((1, 2), np.float32))["y0"].item(0) for _ in range(2)] == [1, 2]


def test_a_kernel_in_place_of_a_stateful_one_is_stateful(own_kernels):
    flexdelegate.kernel("RandomUniform", replace=True)(lambda shape, *, dtype: np.zeros(shape, dtype))
    assert registry.effects_of("RandomUniform") == Effect.UNDECLARED | Effect.RANDOM


def test_a_false_or_malformed_declaration_is_refused(own_kernels):
    with pytest.raises(errors.UsageError, match="takes `state`, so its effects cannot be PURE"):
        flexdelegate.kernel("Mine", effects=Effect.PURE)(lambda x, *, state: x)
    with pytest.raises(errors.UsageError, match="must be an Effect"):
        flexdelegate.kernel("Mine", effects="pure")


@pytest.mark.parametrize("attrs", [{"beta": 2.0}, {"axis": 1}, {"num_buckets": 100}, {"N": True}, {"sizes": []}])
def test_an_attribute_that_a_users_kernel_would_ignore_is_refused(own_kernels, runtime, attrs):
    flexdelegate.kernel("Mine")(lambda x, beta=1.0: x)
    message = f"attribute {next(iter(attrs))}=.* would be ignored: declare it as a keyword-only parameter"
    with pytest.raises(errors.UnimplementedError, match=message):
        flexdelegate.EagerContext().execute("Mine", 1.0, **attrs)
    with pytest.raises(RuntimeError, match=message):
        delegated(model_of(lambda graph, x: [mine(graph, x, **attrs)]), runtime)


def test_attributes_that_say_nothing_new_need_no_declaration(own_kernels, runtime):
    flexdelegate.kernel("Mine", ignores=("label",))(lambda x: x)
    attrs = {"T": DType.FLOAT32, "Tout": [DType.FLOAT32], "N": 1, "num_outs": 1, "_class": ["loc:@x"], "label": "a"}
    assert flexdelegate.EagerContext().execute("Mine", 1.0, **attrs) == [1]
    run = delegated(model_of(lambda graph, x: [mine(graph, x, **attrs)]), runtime).get_signature_runner()
    assert run(x=np.float32([[1, 2]]))["y0"].tolist() == [[1, 2]]


def test_tensorflow_texts_ops_have_definitions_and_no_state_of_their_own():
    assert op_def("SentencepieceTokenizeOp").defaults["out_type"] is DType.INT32
    assert registry.effects_of("RegexSplitWithOffsets") == Effect.PURE
    with pytest.raises(errors.InvalidArgumentError, match="attribute normalization_form is missing"):
        flexdelegate.EagerContext().execute("NormalizeUTF8", "a")
