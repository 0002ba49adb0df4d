"""What we need of the stock runtimes' private parts, and their faults that we step round."""

import re

import numpy as np
import pytest

import flexdelegate
from flexdelegate.runtime import wrapper
from flexdelegate.runtime.stock import Stock, runtime_module
from subgraphs import Subgraph
from tests.graphs import ROOT, builtin, const, finished, flex, one_op, running_sum, summing_model
from tests.oracle.models import delegated, stock

PRIVATE = ["_interpreter", "_delegates", "_custom_op_registerers", "_get_tensor_details", "_get_ops_details"]
PRIVATE += ["_get_full_signature_list"]


def test_the_runtime_has_every_private_name_that_we_use(runtime):
    interpreter = stock(running_sum(), runtime)
    assert [name for name in PRIVATE if not hasattr(interpreter, name)] == []
    assert [name for name in wrapper.METHODS if not hasattr(interpreter._interpreter, name)] == []
    used = re.findall(
        r"native\.(\w+)", "".join(path.read_text() for path in (ROOT / "flexdelegate/runtime").glob("*.py"))
    )
    assert set(used) == wrapper.METHODS


def test_a_runtime_that_lacks_one_is_refused_by_name(runtime, monkeypatch):
    monkeypatch.setattr(wrapper, "METHODS", {*wrapper.METHODS, "Rewind"})
    with pytest.raises(flexdelegate.Error, match="lacks Rewind"):
        Stock(runtime, model_content=running_sum())


def test_only_the_adapter_uses_them():
    names = "|".join(wrapper.METHODS - {"tensor"})
    for path in (ROOT / "flexdelegate").rglob("*.py"):
        if path.parent.name != "runtime":
            assert not re.search(rf"\.({names})\(|_ensure_safe|_getframe", path.read_text(encoding="utf-8")), path


@pytest.fixture
def no_resize_to_rank_zero(runtime, monkeypatch):
    """On aarch64 it is a segfault."""
    native = type(stock(running_sum(), runtime)._interpreter)
    resize = native.ResizeInputTensor

    def checked(self, index, shape, *rest):
        assert len(shape)
        resize(self, index, shape, *rest)

    monkeypatch.setattr(native, "ResizeInputTensor", checked)


@pytest.mark.parametrize("lower", [True, False])
def test_no_input_is_resized_to_rank_zero(runtime, no_resize_to_rank_zero, lower):
    run = flexdelegate.Interpreter(model_content=one_op("Neg", shape=None), runtime=runtime, lower=lower)
    for x in 1, [1, 2], 3, [4], 5:
        assert run.get_signature_runner()(x=np.float32(x))["y"].tolist() == (-np.float32(x)).tolist()
    functions = flexdelegate.Interpreter(model_content=summing_model(), runtime=runtime, lower=lower)
    assert functions.get_signature_runner()(x=np.int32([1, 2, 3]))["y"] == -6


def test_the_delegate_outlasts_a_failure_of_xnnpack(runtime):
    """That of tflite-runtime claims an int32 TRANSPOSE, fails on it, and has every delegate dropped."""
    graph = Subgraph("main")
    rolled = flex(graph, "Roll", graph.add_input("x", "int32", (2, 3)), const(1), const(1))
    rolled.shape = (2, 3)
    content = finished(graph, y=builtin(graph, "TRANSPOSE", rolled, const([1, 0]), shape=(3, 2)))
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    for interpreter in delegated(content, runtime), flexdelegate.Interpreter(model_content=content, runtime=runtime):
        interpreter.allocate_tensors()
        assert interpreter.get_signature_runner()(x=x)["y"].tolist() == np.roll(x, 1, 1).T.tolist()


def test_a_delegate_that_cannot_see_its_interpreter_says_so(runtime):
    delegate, interpreter = (
        flexdelegate.FlexDelegate(),
        runtime_module(runtime).Interpreter(model_content=running_sum()),
    )
    with pytest.warns(RuntimeWarning, match="cannot tell which interpreter"):
        interpreter._interpreter.ModifyGraphWithDelegate(delegate._get_native_delegate_pointer())
    delegate.attach(interpreter, running_sum())
    assert interpreter.get_signature_runner()(x=np.ones((2, 3), np.float32))["y"][-1, 0] == 2
