"""What the recorded cases cannot show: aliasing, lifetimes, threads, messages, and where we differ on purpose."""

import logging
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from flexdelegate import EagerContext
from flexdelegate.errors import InvalidArgumentError, KernelError, LimitError
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.state.handles import ANONYMOUS
from flexdelegate.kernels.state.maps import TensorMap
from flexdelegate.kernels.values import Resource
from flexdelegate.protos.dtypes import DType


@pytest.fixture
def context():
    return EagerContext()


@pytest.fixture
def run(context):
    return lambda op, *inputs, **attrs: (context.execute(op, *inputs, **attrs) or [None])[0]


def variable(run, value, name="v", container=""):
    handle = run("VarHandleOp", dtype="float32", shape=None, shared_name=name, container=container)
    run("AssignVariableOp", handle, value)
    return handle


@pytest.mark.parametrize(
    "update",
    [
        ("AssignAddVariableOp", [1.0, 0.0]),
        ("ResourceScatterAdd", [0], [1.0]),
        ("ResourceScatterNdAdd", [[0]], [1.0]),
        ("ResourceApplyGradientDescent", 1.0, [-1.0, 0.0]),
        ("ResourceSparseApplyProximalGradientDescent", 1.0, 0.0, 0.0, [-1.0], [0]),
    ],
    ids=lambda update: update[0],
)
def test_an_update_changes_neither_what_was_assigned_nor_what_was_read(run, update):
    assigned = np.zeros(2, np.float32)
    handle, seen = variable(run, assigned), []
    for _ in range(3):
        run(update[0], handle, *update[1:])
        seen += [run("ResourceGather", handle, 0, dtype="float32"), run("ReadVariableOp", handle, dtype="float32")]
    assert [value.tolist() for value in seen] == [1, [1, 0], 2, [2, 0], 3, [3, 0]]
    assert assigned.tolist() == [0, 0]
    assert not seen[-1].flags.writeable


def test_sparse_updates_between_reads_work_in_place(run):
    handle = variable(run, np.zeros((4, 2), np.float32))
    run("ResourceScatterAdd", handle, [1], 1.0)
    buffer = handle.peek()
    run("ResourceGather", handle, [1], dtype="float32")
    run("ResourceSparseApplyProximalGradientDescent", handle, 1.0, 0.0, 0.0, [[1.0, 2.0]] * 3, [2, 0, 2])
    assert handle.peek() is buffer
    assert buffer.tolist() == [[-1, -2], [1, 1], [-2, -4], [0, 0]]


def test_variables_are_found_by_container_and_name(run):
    assert variable(run, 1.0) is variable(run, 2.0)
    assert variable(run, 1.0) is not variable(run, 2.0, container="other")
    assert variable(run, 1.0, ANONYMOUS) is not variable(run, 2.0, ANONYMOUS)


def test_a_foreign_handle_is_refused(run):
    with pytest.raises(InvalidArgumentError, match="builtin TFLite resource"):
        run("ReadVariableOp", Resource(), dtype="float32")


def test_integer_division_by_zero_is_refused(run):
    with pytest.raises(InvalidArgumentError, match="by zero"):
        run("ResourceScatterDiv", variable(run, [4, 6]), [0], [0])


def test_no_update_is_lost_between_threads(run):
    handle, ones = variable(run, np.zeros(2000, np.float32)), np.ones(2000, np.float32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: run("AssignAddVariableOp", handle, ones), range(200)))
    assert set(run("ReadVariableOp", handle, dtype="float32").tolist()) == {200}


def test_arrays_and_stacks_go_with_their_handles(context, run):
    array = run("TensorArrayV3", 2, dtype="float32")
    handles = [array, run("TensorArrayGradV3", array, 0.0, source="g"), run("StackV2", -1, elem_type="float32")]
    assert [handle.shape for handle in handles] == [(2,)] * 3
    references = [*map(weakref.ref, handles)]
    del array, handles
    assert [reference() for reference in references] == [None] * 3
    assert not context.resources


def test_huge_tensor_arrays_are_refused(run):
    with pytest.raises(LimitError):
        run("TensorArrayV3", 1 << 30, dtype="float32")
    with pytest.raises(LimitError):
        run("TensorArrayWriteV3", run("TensorArrayV3", 0, dtype="float32", dynamic_size=True), 1 << 30, 1.0, 0.0)
    array = run("TensorArrayV3", 1 << 20, dtype="float32", element_shape=[1 << 20])
    with pytest.raises(LimitError):
        run("TensorArrayConcatV3", array, 0.0, dtype="float32")


def test_every_version_of_a_map_keeps_its_items():
    rng = np.random.default_rng(0)
    versions = [(TensorMap(), {})]
    for step in range(400):
        tensor_map, plain = versions[-1 if rng.random() < 0.95 else rng.integers(len(versions))]
        key, value = int(rng.integers(6)), step if rng.random() < 0.8 else None
        versions.append((tensor_map.updated(np.array(key), value), plain | {key: value}))
    for tensor_map, plain in versions:
        want = {key: value for key, value in plain.items() if value is not None}
        assert ({int(key): value for key, value in tensor_map.items()}, tensor_map.size) == (want, len(want))


def test_a_map_frees_the_values_that_were_replaced():
    first = np.zeros(1)
    tensor_map, reference = TensorMap().updated(np.array(0), first), weakref.ref(first)
    del first
    for step in range(30):
        tensor_map = tensor_map.updated(np.array(0), step)
    assert reference() is None


def test_a_queue_raises_where_it_would_wait(run):
    queue = run("FIFOQueueV2", component_types=["float32"], shapes=[()], capacity=2)
    with pytest.raises(KernelError, match="wait forever"):
        run("QueueDequeueV2", queue, component_types=["float32"])
    run("QueueEnqueueV2", queue, [1.0])
    with pytest.raises(KernelError, match="wait forever"):
        run("QueueEnqueueManyV2", queue, [[2.0, 3.0]])
    with pytest.raises(KernelError, match="wait forever"):
        run("QueueDequeueUpToV2", queue, 2, component_types=["float32"])
    assert run("QueueSizeV2", queue) == 1


def test_a_queue_without_a_name_belongs_to_its_node(context):
    first, second = (BoundKernel("FIFOQueueV2", {"component_types": [DType.INT32]}, context) for _ in range(2))
    assert first.run() == first.run() != second.run()


def test_assert_and_abort_raise_with_their_text(run):
    with pytest.raises(InvalidArgumentError, match=r"assertion failed: \[too big:\] \[1 2.5 3\.\.\.\]"):
        run("Assert", False, [b"too big:", [1, 2.5, 3, 4]])
    with pytest.raises(KernelError, match="aborted: stop"):
        run("Abort", error_msg="stop", exit_without_error=True)


def test_printing_reaches_its_stream_as_plain_text(context, run, capsys, caplog):
    printer = BoundKernel("Print", {"message": "x: ", "first_n": 2, "U": [DType.INT64]}, context)
    for step in range(3):
        printer.run(np.array(0), np.array([step, 7]))
    run("PrintV2", b"\x1b[2Jred\xff", output_stream="stdout", end="!")
    run("PrintV2", b"100%s", output_stream="log(warning)")
    assert capsys.readouterr() == (r"\x1b[2Jred\xff!", "x: [0 7]\nx: [1 7]\n")
    assert caplog.record_tuples == [("flexdelegate", logging.WARNING, "100%s")]


def test_timestamp_is_the_clock_in_float64(run, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1700000000.25)
    assert run("Timestamp").tobytes() == np.float64(1700000000.25).tobytes()
