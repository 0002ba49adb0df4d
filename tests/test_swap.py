"""Our Interpreter under code that cannot be edited. Each script has a process of its own."""

import subprocess
import sys

import pytest

from tests.graphs import ROOT, python, running_sum

USE = """
import numpy as np
interpreter = Interpreter(model_path=__import__("sys").argv[1])
print(interpreter.get_signature_runner()(x=np.ones((4, 3), np.float32))["y"][-1, 0])
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.tflite").write_bytes(running_sum())
    return tmp_path / "model.tflite"


@pytest.mark.parametrize(
    "imports",
    [
        "from ai_edge_litert.interpreter import Interpreter",
        "from ai_edge_litert.interpreter import InterpreterWithCustomOps\n"
        "Interpreter = lambda **options: InterpreterWithCustomOps([lambda resolver: None], **options)",
        "from tflite_runtime.interpreter import Interpreter, OpResolverType, load_delegate",
        "import tflite_runtime.interpreter as tflite; Interpreter = tflite.Interpreter",
        "from tflite_runtime import interpreter; Interpreter = interpreter.Interpreter",
        "import tensorflow as tf; Interpreter = tf.lite.Interpreter; tf.lite.experimental.load_delegate",
        "from tensorflow import lite; Interpreter = lite.Interpreter",
        "from tensorflow.lite.python.interpreter import Interpreter",
    ],
)
def test_install_serves_every_way_to_import_the_class(model, imports):
    install = f"flexdelegate.install({'tensorflow' in imports})"
    assert python(f"import flexdelegate\n{install}\n{install}\n{imports}{USE}", model) == "4.0\n"


def test_tensorflow_is_left_alone_unless_asked_for():
    script = (
        "import flexdelegate, importlib.util; flexdelegate.install(); print(importlib.util.find_spec('tensorflow'))"
    )
    assert python(script) == "None\n"


@pytest.mark.parametrize("how", ["flexdelegate.install()", "module.Interpreter = flexdelegate.Interpreter"])
def test_each_runtime_is_still_reached_once_its_class_is_replaced(model, runtime, how):
    script = f"""
import functools, flexdelegate, {runtime.replace("-", "_")}.interpreter as module
{how}
Interpreter = functools.partial(module.Interpreter, runtime="{runtime}")
"""
    assert python(script + USE, model) == "4.0\n"


def test_a_program_that_embeds_the_delegate_goes_on_working(model):
    script = """
import sys, flexdelegate
flexdelegate.install()
from ai_edge_litert import interpreter as stock
def Interpreter(model_path):
    delegate = flexdelegate.FlexDelegate()
    interpreter = stock.Interpreter(model_path, experimental_delegates=[delegate])
    delegate.attach(interpreter, model_path)
    return interpreter
"""
    assert python(script + USE, model) == "4.0\n"


def test_the_package_stands_in_for_the_stock_module(model):
    script = """
import functools, flexdelegate as tflite
assert tflite.experimental.load_delegate is tflite.load_delegate
resolver = tflite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
assert resolver is tflite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
Interpreter = functools.partial(tflite.InterpreterWithCustomOps, experimental_op_resolver_type=resolver)
"""
    assert python(script + USE, model) == "4.0\n"


def execute(*args, cwd=ROOT):
    command = [sys.executable, "-m", "flexdelegate", "exec", *map(str, args)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_exec_runs_a_script_or_module_as_python_would(model, tmp_path):
    (tmp_path / "sibling.py").write_text("from tflite_runtime.interpreter import Interpreter")
    ending = "import sys; print(__name__, sys.argv[2:]); sys.exit(3)"
    (tmp_path / "program.py").write_text(f"from sibling import Interpreter{USE}{ending}")
    for done in (
        execute(tmp_path / "program.py", model, "--help", "-m"),
        execute("-m", "program", model, "--help", "-m", cwd=tmp_path),
    ):
        assert (done.returncode, done.stdout) == (3, "4.0\n__main__ ['--help', '-m']\n"), done.stderr


def test_exec_names_what_is_missing(model, tmp_path):
    (tmp_path / "program.py").write_text(f"from tensorflow.lite import Interpreter{USE}")
    assert "add --tensorflow" in execute(tmp_path / "program.py", model).stderr
    assert execute("--tensorflow", tmp_path / "program.py", model).stdout == "4.0\n"
    for done in execute("nowhere.py"), execute("-m", "nowhere"):
        assert done.returncode == 2 and "there is no" in done.stderr
