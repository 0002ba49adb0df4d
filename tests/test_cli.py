"""Each command as a process, for success and for failure."""

import math
import os
import re
import sys

import numpy as np
import pytest

from flexdelegate.runtime.stock import runtime_module
from subgraphs import Model, Subgraph
from tests.commands import DEMO, GRAPHS, MODELS, erf_plus, process, saved, unknown_op
from tests.graphs import ROOT, const, finished, flex, one_op, python

COMMANDS = ["run", "inspect", "lower", "verify", "bench", "functions", "ops"]


def test_help_has_examples_and_imports_neither_numpy_nor_rich():
    script = """
        import sys
        from flexdelegate.cli import main
        for name in sys.argv[1:]:
            main([name, "--help"], standalone_mode=False)
        assert not {"numpy", "rich"} & sys.modules.keys()
    """
    assert re.findall(r"Example:\n +flexdelegate (\w+)", python(script, *COMMANDS)) == COMMANDS


def test_run_with_no_model_runs_the_packaged_one(tmp_path):
    rows = process("run", cwd=tmp_path).rows
    [scores] = [row.removeprefix("scores float32 [1, 4] ") for row in rows if row.startswith("scores")]
    assert sum(map(float, scores.split())) == pytest.approx(1, abs=1e-3)
    assert "TensorListSetItem 1 lowered" in rows


def test_run_stores_what_verify_reads(tmp_path):
    model, result = saved(tmp_path, erf_plus(1)), tmp_path / "result.npz"
    np.save(tmp_path / "x.npy", [[0, 0.5, -2]])
    process("run", model, "--input", f"x={tmp_path / 'x.npy'}", "--output", result, "--threads", 2)
    with np.load(result) as stored:
        np.testing.assert_allclose(stored["y"], [[1 + math.erf(x) for x in (0, 0.5, -2)]], atol=1e-6)
    assert process("verify", model, "--against", result, "--json").json["calls"] == 1


def test_what_a_model_prints_stays_out_of_the_json(tmp_path):
    graph = Subgraph("main")
    flex(graph, "PrintV2", const(b"chatter", object), output_stream="stdout")
    x = graph.add_input("x", "float32", (1,))
    model = saved(tmp_path, finished(graph, y=flex(graph, "Log", flex(graph, "Neg", x))))
    done = process("run", model, "--json")
    assert done.json["outputs"][0]["first_values"] == ["nan"] and "chatter" in done.err


@pytest.mark.parametrize("command", COMMANDS[:-1])
def test_a_missing_file_is_one_line(command, tmp_path):
    options = ["-o", "out"] if command == "lower" else []
    done = process(command, "absent.tflite", *options, cwd=tmp_path, status=1)
    assert (done.out, done.err) == ("", "error: cannot read absent.tflite: No such file or directory\n")


def test_inspect_shows_signatures_callers_and_fates():
    rows = process("inspect", DEMO, "--attributes").rows
    assert "serving_default input readings float32[?,?,6]" in rows
    assert "2 sequential/lstm/while_body 18 1 WHILE body in 0" in rows
    assert "TensorListReserve 1 lowered lowered element_dtype=float32 shape_type=int32" in rows
    assert rows[-1] == "runs: of 3 Flex ops, 3 lowered and 0 delegated; `lower` leaves none"


def test_inspect_fails_for_an_op_that_we_lack(tmp_path):
    found = process("inspect", saved(tmp_path, unknown_op()), "--json", status=1).json
    assert [(op["op"], op["fate"], op["file_fate"]) for op in found["ops"]] == [("Mystery", "unsupported", "kept")]
    assert found["verdict"].startswith("cannot run: no kernel for Mystery")


def test_functions_check_fails_after_one_dtype_is_edited(tmp_path, add_mul_model):
    command = ["functions", saved(tmp_path, add_mul_model.to_bytes()), "--select=add_subgraph", "--select=mul_subgraph"]
    process(*command, "--check", ROOT / "fixtures")
    process(*command, "--write", tmp_path / "defs")
    stored = tmp_path / "defs" / "mul_subgraph.pbtxt"
    stored.write_text(stored.read_text().replace("DT_INT32", "DT_FLOAT", 1))
    assert process(*command, "--check", tmp_path / "defs", status=1).rows == [
        str(stored),
        "signature.input_arg[0].type: the file has DT_FLOAT, the model has DT_INT32",
        "files that differ: 1",
    ]


def test_lower_writes_a_file_for_a_stock_runtime(tmp_path, runtime):
    rows = process("lower", DEMO, "-o", tmp_path / "out.tflite", "--target", "gpu", "--shape", "readings=2,5,6").rows
    assert {"FlexTensorListStack 1 0", "WHILE 1 0"} <= set(rows)
    stock = runtime_module(runtime).Interpreter(str(tmp_path / "out.tflite")).get_signature_runner()
    assert stock(readings=np.ones((2, 5, 6), np.float32))["scores"].sum() == pytest.approx(2)


def test_lower_writes_nothing_while_flex_ops_remain(tmp_path):
    model, output = saved(tmp_path, one_op("StringLower", "string")), saved(tmp_path, b"old", "out.tflite")
    done = process("lower", model, "-o", output, status=1)
    assert any(row.startswith("StringLower 1 ") for row in done.rows) and "--partial" in done.rows[-1]
    assert output.read_bytes() == b"old"
    process("lower", model, "-o", output, "--partial")
    assert [op.name for op in Model.read(output).subgraphs[0].ops] == ["FlexStringLower"]


def test_verify_fails_for_outputs_that_are_off_by_a_hundredth(tmp_path):
    command = ["verify", saved(tmp_path, erf_plus(0.01)), "--against", saved(tmp_path, erf_plus(0), "right.tflite")]
    [check] = process(*command, "--json", status=1).json["checks"]
    assert check["outputs"][0]["max_absolute"] == pytest.approx(0.01, abs=1e-5)
    assert process(*command, "--threshold", 0.02).rows[-1] == "passed, over 3 calls"


def test_verify_never_passes_a_gpu_that_is_not_there():
    if sys.platform != "linux":
        pytest.skip("only Vulkan's drivers can be hidden")
    checks = process("verify", DEMO, "--gpu", "--json", status=1, VK_DRIVER_FILES="absent.json").json["checks"]
    assert [(check["subject"], check["problem"]) for check in checks] == [("CPU", None), ("GPU", "no GPU was found")]


needs_gpu = pytest.mark.skipif("VK_DRIVER_FILES" not in os.environ, reason="VK_DRIVER_FILES names no Vulkan driver")


@needs_gpu
@pytest.mark.parametrize("name", ["keras3_masked_bilstm", "keras3_lstm_float16", "transformer"])
def test_lowered_models_pass_on_a_gpu(name):
    checks = process("verify", MODELS / f"{name}.tflite", "--gpu", "--json").json["checks"]
    pairs = [(check["subject"], check["reference"]) for check in checks]
    assert pairs == [("CPU", "unlowered"), ("GPU", "CPU"), ("GPU float16", "GPU")]
    assert checks[1]["outputs"][0]["max_absolute"] < 1e-5 < checks[2]["outputs"][0]["max_absolute"]


@needs_gpu
@pytest.mark.parametrize(("name", "problem"), [("audio_denoiser", "fell back"), ("greedy_decoder", "needs WHILE")])
def test_what_a_gpu_cannot_run_is_no_pass(name, problem):
    done = process("verify", MODELS / f"{name}.tflite", "--gpu", "--skip-cpu", "--json", status=1)
    assert [problem in check["problem"] for check in done.json["checks"]] == [True]


@pytest.fixture
def stand_in(tmp_path):
    """A folder with a `tensorflow` whose interpreter is ours, with 0.5 added to each output."""
    (tmp_path / "tensorflow.py").write_text(
        """
import flexdelegate
print("chatter")
__version__ = "0.0"
class lite:
    class Interpreter(flexdelegate.Interpreter):
        def get_signature_runner(self, key):
            runner = super().get_signature_runner(key)
            return lambda **inputs: {name: value + 0.5 for name, value in runner(**inputs).items()}
"""
    )
    return str(tmp_path)


def test_verify_takes_its_reference_from_the_other_python(stand_in):
    done = process("verify", DEMO, "--tensorflow", sys.executable, "--json", status=1, PYTHONPATH=stand_in)
    [check] = done.json["checks"]
    assert check["reference"] == "TensorFlow 0.0" and check["outputs"][0]["max_absolute"] == pytest.approx(0.5)


def test_a_python_that_cannot_run_tensorflow_is_an_error(tmp_path):
    (tmp_path / "tensorflow.py").write_text("import os; os._exit(9)")
    done = process("verify", DEMO, "--tensorflow", sys.executable, status=1, PYTHONPATH=str(tmp_path))
    assert "ended with status 9" in done.error
    assert "cannot start" in process("verify", DEMO, "--tensorflow", tmp_path / "python", status=2).error


def test_bench_profiles_and_races(stand_in):
    options = ["--no-lower", "--profile", "--repeat", 4, "--shape", "readings=1,7,6", "--tensorflow", sys.executable]
    found = process("bench", DEMO, *options, "--json", PYTHONPATH=stand_in).json
    ours, theirs = found["timings"]
    assert ours["runs"] == theirs["runs"] == 4 and 0 < ours["p10"] <= ours["median"] <= ours["p90"]
    assert found["speedup"] == pytest.approx(theirs["median"] / ours["median"])
    calls = {op["op"]: op["calls"] for op in found["profile"]}
    assert calls.pop("XNNPACK") >= 7 and calls.pop("other builtins, and the call") is None
    assert calls == {"TensorListReserve": 1, "TensorListSetItem": 7, "TensorListStack": 1}
    assert sum(op["share"] for op in found["profile"]) == pytest.approx(1)


def test_inspect_says_why_no_code_is_generated(tmp_path):
    assert process("inspect", DEMO, "--json").json["no_generated_code"] is None
    (tmp_path / "llvmlite.py").write_text("raise ImportError('no such luck')")
    rows = process("inspect", DEMO, PYTHONPATH=str(tmp_path)).rows
    assert "llvmlite is not installed" in rows[-2] and rows[-1].startswith("runs")


def test_bench_keeps_its_own_figures_when_tensorflow_fails(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError('no such luck')")
    done = process("bench", DEMO, "--repeat", 2, "--tensorflow", sys.executable, status=1, PYTHONPATH=str(tmp_path))
    assert "timed calls 2" in done.rows and "no such luck" in done.rows[-1]


def test_bench_takes_a_graph_def():
    assert "timed calls 2" in process("bench", GRAPHS / "keras3_dense.pb", "--repeat", 2).rows


def test_ops():
    found = process("ops", "--json").json
    assert found["allowlisted"] == 744 == sum(op["allowlisted"] for op in found["ops"])
    assert all(op["kernel"] != bool(op["reason"]) and op["reason"] != "not implemented" for op in found["ops"])
    assert "Erf yes yes yes" in process("ops", "flexerf").rows
    assert "reference type" in process("ops", "ApplyAdam", status=1).out
    assert "did you mean Cumsum" in process("ops", "Cumsun", status=1).error
