"""FlexDelegate in an unmodified interpreter."""

import ctypes

import numpy as np
import pytest

import flexdelegate
from flexdelegate.delegate import callbacks
from flexdelegate.delegate.profiling import profile_ops
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.models import flex_ops
from flexdelegate.protos.dtypes import DType
from flexdelegate.runtime import abi
from flexdelegate.runtime.context import Context
from subgraphs import Subgraph
from tests.graphs import builtin, const, counted_loop, counter, finished, flex, one_op, running_sum
from tests.oracle.models import delegated, stock

f32 = np.float32


def test_struct_sizes_are_the_runtimes():
    structs = [abi.TfLiteTensor, abi.TfLiteNode, abi.TfLiteRegistration, abi.TfLiteDelegate, abi.TfLiteContext]
    assert [ctypes.sizeof(struct) for struct in structs] == [112, 80, 88, 56, 200]


def test_options_as_tensorflow_writes_them_are_read():
    stored = bytes.fromhex("03457266001212034572661a002a070a0154120230013200000219151414042801")
    assert flex_ops.decode(stored) == ("Erf", {"T": DType.FLOAT32})


def test_list_elements_are_copies_of_the_runtimes_memory(runtime):
    x = np.arange(600, dtype=f32).reshape(200, 3)
    np.testing.assert_array_equal(delegated(running_sum(), runtime).get_signature_runner()(x=x)["y"], x.cumsum(0))


def test_a_loop_that_swaps_two_lists_keeps_them_apart(runtime):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (3,))
    a, b = (flex(graph, "TensorListFromTensor", rows, const(-1)) for rows in (x, const([0, 0, 0], "float32")))

    def step(body, i, a, b):
        item = builtin(body, "CAST", builtin(body, "ADD", i, const(10)), dtype="float32")
        return flex(body, "TensorListSetItem", b, i, item), flex(body, "Identity", a)

    lists, callees = counted_loop(graph, const(3), [a, b], step)
    a, b = (flex(graph, "TensorListStack", one, const(-1), element_dtype="float32") for one in lists)
    content = finished(graph, *callees, a=a, b=b)
    for interpreter in delegated(content, runtime), stock(flexdelegate.lower(content).content, runtime):
        got = interpreter.get_signature_runner()(x=f32([1, 2, 3]))
        assert (got["a"].tolist(), got["b"].tolist()) == ([10, 0, 12], [1, 11, 3])


def test_handles_of_past_iterations_are_collected(runtime):
    delegate = flexdelegate.FlexDelegate()
    interpreter = stock(running_sum(), runtime, experimental_delegates=[delegate])
    interpreter.get_signature_runner()(x=np.ones((500, 3), f32))
    assert len(delegate._binding(interpreter).handles) < 30


def test_outputs_have_their_shape_before_invoke(runtime):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (None, 3))
    turned = flex(
        graph, "Reshape", flex(graph, "Erf", x), flex(graph, "ReverseV2", flex(graph, "Shape", x), const([0]))
    )
    interpreter = delegated(finished(graph, y=turned), runtime)
    for rows in 2, 5:
        interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [rows, 3])
        interpreter.allocate_tensors()
        assert interpreter.get_output_details()[0]["shape"].tolist() == [3, rows]


def test_an_output_may_be_empty_and_then_grow(runtime):
    run = delegated(one_op("Where", "bool"), runtime).get_signature_runner()
    for x in [False], [True, False, True], [False, False], [False, True]:
        assert run(x=np.array(x))["y"].tolist() == np.argwhere(x).tolist()


def test_every_missing_op_is_named_at_load(runtime):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", ())
    names = [f"NoSuchOpWithALongName{i}" for i in range(60)]

    def step(body, i, x):
        for name in names[1:]:
            x = flex(body, name, x, output_dtypes=["float32"])
        return [x]

    [y], callees = counted_loop(graph, const(2), [flex(graph, names[0], x, output_dtypes=["float32"])], step)
    content = finished(graph, *callees, y=y)
    for load in delegated, lambda content, runtime: flexdelegate.Interpreter(model_content=content, runtime=runtime):
        with pytest.raises(RuntimeError) as caught:
            load(content, runtime)
        assert all(f"{name} (in" in str(caught.value) for name in names)


def test_an_attribute_that_a_kernel_does_not_read_is_refused(runtime, own_kernels):
    flexdelegate.kernel("LeakyRelu", replace=True)(lambda x: x)
    assert delegated(one_op("LeakyRelu"), runtime).get_signature_runner()(x=f32([-1]))["y"] == -1
    with pytest.raises(RuntimeError, match=r"LeakyRelu.*alpha=0\.5"):
        delegated(one_op("LeakyRelu", alpha=0.5), runtime)


def test_a_kernel_of_ones_own(runtime, own_kernels):
    @flexdelegate.kernel("Scale", shape=SAME)
    def scale(x, *, factor=1.0):
        return x * f32(factor)

    content = one_op("Scale", output_dtypes=["float32"], factor=3.0)
    assert delegated(content, runtime).get_signature_runner()(x=f32([1, 2]))["y"].tolist() == [3, 6]
    with pytest.raises(flexdelegate.Error, match="replace=True"):
        flexdelegate.kernel("Erf")(scale)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 1 / 0, "Odd .*ZeroDivisionError"),
        (lambda x: int("100%s é"), r"100%s \\xe9"),
        (lambda x: x.astype(np.float64), "float32.*float64"),
        (lambda x: (x, x), "number of outputs"),
    ],
)
def test_a_failing_kernel_is_reported_and_the_interpreter_goes_on(runtime, own_kernels, function, message):
    flexdelegate.kernel("Odd")(lambda x: function(x) if x[0] else x)
    run = delegated(one_op("Odd", output_dtypes=["float32"]), runtime).get_signature_runner()
    with pytest.raises(RuntimeError, match=message):
        run(x=f32([1]))
    assert run(x=f32([0, 5]))["y"].tolist() == [0, 5]


def test_one_delegate_keeps_two_interpreters_apart(runtime):
    delegate = flexdelegate.FlexDelegate()
    first, second = (stock(counter(), runtime, experimental_delegates=[delegate]).get_signature_runner() for _ in "ab")
    assert [run(x=np.array(x, f32))["y"] for run, x in [(first, 1), (second, 10), (first, 2)]] == [1, 10, 3]


def test_a_restore_stays_behind_the_save_before_it(runtime, tmp_path):
    graph = Subgraph("main")
    path, x = graph.add_input("path", "string", ()), graph.add_input("x", "float32", (2,))
    flex(graph, "Save", path, const([b"w"], object), [builtin(graph, "NEG", x, shape=(2,))])
    content = finished(graph, y=flex(graph, "Restore", path, const(b"w", object), dt="float32"))
    for name, run in enumerate([delegated(content, runtime), flexdelegate.Interpreter(model_content=content)]):
        assert run.get_signature_runner()(path=np.array(bytes(tmp_path / str(name))), x=f32([1, 2]))["y"].tolist() == [
            -1,
            -2,
        ]


def test_state_is_released_with_the_interpreter(runtime):
    delegate = flexdelegate.FlexDelegate()
    interpreter = stock(running_sum(), runtime, experimental_delegates=[delegate])
    address = delegate._binding(interpreter).address
    del interpreter
    assert address not in callbacks.bindings
    assert not delegate.data._buffer_maps


def test_profile_counts_each_op(runtime):
    run = delegated(running_sum(), runtime).get_signature_runner()
    run(x=np.ones((4, 3), f32))
    with profile_ops() as totals:
        run(x=np.ones((4, 3), f32))
    assert {op: calls for op, (calls, _) in totals.items()} == {
        "TensorListReserve": 1,
        "TensorListSetItem": 4,
        "TensorListStack": 1,
    }


def test_a_runtime_with_other_structs_is_refused(runtime, monkeypatch):
    class Shifted(ctypes.Structure):
        _fields_ = (("added", ctypes.c_void_p), *abi.TfLiteContext._fields_)

    monkeypatch.setattr(abi, "TfLiteContext", Shifted)
    with pytest.raises(flexdelegate.Error, match="C structs"):
        flexdelegate.Interpreter(model_content=one_op("Erf"), runtime=runtime, lower=False)
    with pytest.warns(RuntimeWarning, match="C structs"), pytest.raises(RuntimeError):
        delegated(one_op("Erf"), runtime)


def test_a_context_of_zeros_is_refused_without_following_a_pointer():
    memory = abi.TfLiteContext(tensors_size=3)
    with pytest.raises(flexdelegate.Error, match="C structs"):
        Context(ctypes.addressof(memory)).check_layout(None)
