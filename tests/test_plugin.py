"""flexdelegate.testing."""

import subprocess
import sys

import numpy as np
import pytest

import flexdelegate
from flexdelegate.delegate.functions import function_def_for
from flexdelegate.testing import assert_function_def_matches, assert_models_close, evaluate_nodes, one_op_model
from subgraphs import Tensor, build_add, build_binary
from tests.commands import GRAPHS, erf_plus
from tests.graphs import ROOT, python

ELSEWHERE = """
import flexdelegate
from flexdelegate.testing import assert_function_def_matches

def test_adds(delegate_data, eager_context, add_mul_model):
    assert delegate_data.eager_context is eager_context
    flexdelegate.register_function_def_for_subgraphs(add_mul_model, eager_context, lambda graphs: {"add_subgraph"})
    assert eager_context.call("add_subgraph", [1], [2])[0].tolist() == [3]
    assert_function_def_matches(eager_context.get_function_def("add_subgraph"), "add.pbtxt")
"""


def test_an_unrelated_folder_gets_the_fixtures_and_the_option(tmp_path):
    (tmp_path / "test_mine.py").write_text(ELSEWHERE)
    command = [sys.executable, "-m", "pytest", "--update-function-defs"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert_function_def_matches(function_def_for(build_add()), tmp_path / "add.pbtxt")


def test_loading_the_plugin_does_not_import_numpy():
    assert python("import sys, flexdelegate.testing; print('numpy' in sys.modules)") == "False\n"


def test_a_difference_names_each_field(tmp_path):
    path = tmp_path / "add.pbtxt"
    path.write_bytes((ROOT / "fixtures" / "add_subgraph.pbtxt").read_bytes())
    function = function_def_for(build_binary("add_subgraph", "ADD", "int64"))
    function.signature.is_stateful = False
    del function.ret["res_0"]
    function.node_def[1].attr["extra"].i = 0
    with pytest.raises(AssertionError) as caught:
        assert_function_def_matches(function, path)
    assert {
        "  signature.output_arg[0].type: the file has DT_INT32, the model has DT_INT64",
        "  signature.is_stateful: the file has True, the model has False",
        "  node_def[1].attr['Tin'].list.type[1]: the file has DT_INT32, the model has DT_INT64",
        "  node_def[1].attr['extra']: the file has nothing, the model has { i: 0 }",
        "  ret['res_0']: the file has 'InvokeTfLite:output:0', the model has nothing",
    } <= set(str(caught.value).splitlines())
    assert_function_def_matches(function, path, update=True)
    assert_function_def_matches(function, path)
    with pytest.raises(AssertionError, match="not registered"):
        assert_function_def_matches(None, path)


def test_one_op_model(runtime):
    x = np.float32([1, 2, 3])
    model = one_op_model("ConcatV2", [x, Tensor(dtype="float32", shape=(None,))], Tensor.constant(np.int32(0)))
    runner = flexdelegate.Interpreter(model_content=model, runtime=runtime, lower=False).get_signature_runner()
    assert runner(input_0=x, input_1=x[:2])["output_0"].tolist() == [1, 2, 3, 1, 2]
    model = one_op_model("Cumsum", x, 0, exclusive=True)
    runner = flexdelegate.Interpreter(model_content=model, runtime=runtime).get_signature_runner()
    assert runner(input_0=x, input_1=np.int32(0))["output_0"].tolist() == [0, 1, 3]


def test_assert_models_close():
    assert_models_close(flexdelegate.lower(erf_plus(0)).content, erf_plus(0), batch_size=4)
    with pytest.raises(AssertionError, match=r"y: off by up to 0\.01"):
        assert_models_close(erf_plus(0.01), erf_plus(0), {"x": [[1, 2, 3]]})


def test_evaluate_nodes():
    graph = flexdelegate.optimize(GRAPHS / "random_sum.pbtxt", ["a", "b", "c", "square"])
    a, b, c, square = evaluate_nodes(graph, ["a", "b", "c", "square"])
    np.testing.assert_allclose(square, (a + b + c) ** 2, atol=1e-4)
