"""Large weights stay where they are, in every form and process."""

import mmap
import os
import pickle
import sys

import numpy as np
import pytest

from flexdelegate import Interpreter
from flexdelegate.runtime import stock as stock_module
from subgraphs import Model, Subgraph, writer
from tests.graphs import builtin, const, finished, flex
from tests.oracle.engine import engine_of, specialize

TABLE = np.arange(2 << 20, dtype=np.float32).reshape(-1, 64)
IDS = np.int32([5, len(TABLE) - 1])


def embedding(table=TABLE, with_flex=True):
    graph = Subgraph("main")
    y = builtin(graph, "GATHER", const(table, "float32"), graph.add_input("ids", "int32", (None,)), shape=(None, 64))
    return finished(graph, y=flex(graph, "Neg", y) if with_flex else builtin(graph, "NEG", y))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.tflite").write_bytes(embedding())
    return tmp_path / "model.tflite"


def is_right(interpreter):
    return np.array_equal(interpreter.get_signature_runner()(ids=IDS)["y"], -TABLE[IDS])


def reads_weights_from(form, content):
    [context] = form.stock.contexts
    [table] = [x for x in map(context.tensor, range(context.struct.tensors_size)) if x.bytes == TABLE.nbytes]
    return 0 <= table.data - np.frombuffer(content, np.uint8).ctypes.data < len(content)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("by_path", [True, False])
def test_every_form_reads_the_weights_in_place(runtime, path, lower, by_path):
    source = {"model_path": path} if by_path else {"model_content": path.read_bytes()}
    interpreter = Interpreter(runtime=runtime, lower=lower, **source)
    content = interpreter._source.content
    assert isinstance(content, mmap.mmap) if by_path else content is source["model_content"]
    assert is_right(interpreter) and reads_weights_from(engine_of(interpreter).general, content)
    if lower:
        assert reads_weights_from(specialize(interpreter), content) and is_right(interpreter)


def test_weights_that_follow_the_flatbuffer_are_read_in_place(runtime, path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_INLINE_BYTES", 8)
    path.write_bytes(embedding())
    monkeypatch.undo()
    assert "buffer_location" in Model.read(path).metadata
    interpreter = Interpreter(path, runtime=runtime)
    assert is_right(interpreter) and reads_weights_from(engine_of(interpreter).general, interpreter._source.content)


def test_large_weights_that_a_rewrite_makes_leave_memory(runtime):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (None, 64))
    product = builtin(graph, "FULLY_CONNECTED", x, const(TABLE, "float32"), None, shape=(None, len(TABLE)))
    scaled = builtin(graph, "MUL", product, const(2, "float32"), shape=product.shape)
    interpreter = Interpreter(model_content=finished(graph, y=flex(graph, "Neg", scaled)), runtime=runtime)
    y = interpreter.get_signature_runner()(x=np.eye(64, dtype=np.float32)[:3])["y"]
    np.testing.assert_array_equal(y, -2 * TABLE.T[:3])
    [layer] = [op for op in engine_of(interpreter).general.model.subgraphs[0].ops if op.name == "FULLY_CONNECTED"]
    assert isinstance(layer.inputs[1].data.obj, mmap.mmap)


def test_a_model_with_no_flex_op_goes_to_the_runtime_by_its_path(runtime, path, monkeypatch):
    path.write_bytes(embedding(with_flex=False))
    seen, start = [], stock_module.Stock.__init__
    monkeypatch.setattr(
        stock_module.Stock, "__init__", lambda *args, **given: seen.append(given) or start(*args, **given)
    )
    assert is_right(Interpreter(path, runtime=runtime))
    assert seen == [{"model_path": str(path)}]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let a mapped file be replaced")
@pytest.mark.parametrize("with_flex", [True, False])
def test_a_rename_over_the_file_disturbs_neither_the_interpreter_nor_its_copies(runtime, path, with_flex):
    path.write_bytes(embedding(with_flex=with_flex))
    interpreter = Interpreter(path, runtime=runtime)
    pickled = pickle.dumps(interpreter)
    near = pickle.loads(pickled)
    assert isinstance(near._source.content, mmap.mmap)
    path.with_suffix(".new").write_bytes(embedding(TABLE + 1, with_flex))
    os.replace(path.with_suffix(".new"), path)
    assert is_right(interpreter)
    specialize(interpreter)
    assert all(map(is_right, [interpreter, near, pickle.loads(pickled), pickle.loads(pickle.dumps(interpreter))]))


def test_a_view_keeps_the_weights_alive(runtime, path):
    interpreter = Interpreter(path, runtime=runtime)
    [index] = [x["index"] for x in interpreter.get_tensor_details() if x["shape"].tolist() == list(TABLE.shape)]
    view = interpreter.tensor(index)()
    del interpreter
    np.testing.assert_array_equal(view, TABLE)
