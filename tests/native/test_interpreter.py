"""Generated code inside the Interpreter: state across forms, errors, and doing without it."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate import Interpreter
from flexdelegate.engine.profiling import profile_nodes
from flexdelegate.native import machine
from subgraphs import Subgraph
from tests import model_fixtures
from tests.graphs import builtin, const, counter, finished, flex, python, running_sum
from tests.oracle.engine import eager, engine_of, special_forms, specialize

f32 = np.float32


def compiled(interpreter, signature, inputs):
    """Make the compiled form for these inputs, without a call."""
    runner = interpreter.get_signature_runner(signature)
    entry = interpreter._instance.entries[runner._number]
    entry._feed(*runner._checked(entry, dict(inputs)))
    return specialize(interpreter, runner._number, compiles=True)


@pytest.mark.parametrize("start", [0, 1, 2])
@pytest.mark.parametrize("name", ["train_conv", "train_lstm", "tfkeras_stateful_rnn", "data_updates_variable"])
def test_state_is_kept_exactly_whenever_a_form_comes(runtime, tmp_path, name, start):
    model = model_fixtures.load(name, tmp_path / "weights")
    interpreter = Interpreter(model.path, runtime=runtime)
    forms = []
    for number, call in enumerate(model.calls):
        if number >= start and call.signature not in ("save", "restore"):
            forms.append(compiled(interpreter, call.signature, call.inputs))
        model.check(interpreter, [call])
    assert all(form and form.compiled for form in forms)


def test_a_flex_variable_moves_to_generated_code_and_back(runtime):
    interpreter = Interpreter(model_content=counter(shape=(None,)), runtime=runtime)
    run, totals = interpreter.get_signature_runner(), []
    assert compiled(interpreter, "run", {"x": np.ones(2, f32)})
    for size in 2, 2, 3, 2, 5, 5, 2:
        totals.append(run(x=np.ones(size, f32))["y"].item())
        assert bool(interpreter._main.form.compiled) == (size == 2)
    assert totals == [2, 4, 7, 9, 14, 19, 21]


def test_a_seeded_stream_keeps_a_model_in_its_first_form(runtime):
    graph = Subgraph("main")
    noise = builtin(graph, "RANDOM_UNIFORM", const([3]), dtype="float32", shape=(3,), seed=1, seed2=2)
    content = finished(graph, y=flex(graph, "Add", graph.add_input("x", "float32", (3,)), noise))
    assert not compiled(Interpreter(model_content=content, runtime=runtime), "run", {"x": np.ones(3, f32)})


def test_a_bad_index_gives_the_models_own_error(runtime):
    interpreter = Interpreter(model_content=running_sum(reserve=4), runtime=runtime)
    form, run = compiled(interpreter, "run", {"x": np.ones((2, 3), f32)}), interpreter.get_signature_runner()
    with pytest.raises(flexdelegate.Error, match=r"TensorListSetItem.*index 4 is outside a list of 4"):
        run(x=np.ones((5, 3), f32))
    assert run(x=np.ones((3, 3), f32))["y"][:, 0].tolist() == [1, 2, 3, 0] and interpreter._main.form is form


def test_a_profile_counts_generated_code_and_leaves_it_as_it_was(runtime):
    interpreter, x = Interpreter(model_content=running_sum(), runtime=runtime), np.ones((2, 3), f32)
    form, run = compiled(interpreter, "run", {"x": x}), interpreter.get_signature_runner()
    with profile_nodes(form.stock) as totals:
        assert run(x=x)["y"][-1, 0] == 2
    assert run(x=x)["y"][-1, 0] == 2 and {name: calls for name, (calls, _) in totals.items()} == {"generated code": 1}


def test_a_large_call_hands_its_memory_to_the_new_form(runtime):
    interpreter = eager(Interpreter(model_content=running_sum(1 << 15), runtime=runtime))
    run, x, first = (
        interpreter.get_signature_runner(),
        np.ones((40, 1 << 15), f32),
        engine_of(interpreter).general.stock,
    )
    assert all(run(x=x)["y"][-1, 0] == 40 for _ in range(4))
    assert special_forms(interpreter) and engine_of(interpreter).general.stock is not first
    assert run(x=x[:3])["y"][-1, 0] == 3


def test_large_products_are_left_to_the_runtimes_threads():
    graph = Subgraph("main")
    x, weights = graph.add_input("x", "float32", (None, 256)), const(np.ones((256, 256)), "float32")
    y = flex(graph, "Softsign", builtin(graph, "FULLY_CONNECTED", x, weights, None, shape=(None, 256)))
    content = finished(graph, y=y)
    for threads, rows, is_left in (2, 256, True), (2, 4, False), (1, 256, False):
        form = compiled(
            Interpreter(model_content=content, num_threads=threads), "run", {"x": np.ones((rows, 256), f32)}
        )
        assert any(op.name == "FULLY_CONNECTED" for op in form.model.subgraphs[0].ops) == is_left


def test_where_generated_code_is_forbidden_builtins_are_specialized(monkeypatch):
    monkeypatch.setattr(machine, "obstacle", lambda: "this system does not allow it")
    interpreter = eager(Interpreter(model_content=running_sum()), compiles=True)
    assert all(interpreter.get_signature_runner()(x=np.ones((20, 3), f32))["y"][-1, 0] == 20 for _ in range(6))
    assert [form.compiled for form in special_forms(interpreter)] == [None]


def test_llvm_is_not_imported_for_a_first_result_and_is_not_needed_later():
    script = """
        import sys, numpy as np, flexdelegate
        from tests.graphs import running_sum
        x = np.ones((20, 3), np.float32)
        flexdelegate.Interpreter(model_content=running_sum()).get_signature_runner()(x=x)
        print([name for name in sys.modules if name.startswith(("llvmlite", "flexdelegate.native"))])
        sys.modules["llvmlite"] = None
        run = flexdelegate.Interpreter(model_content=running_sum()).get_signature_runner()
        run.warm_up(x=x)
        print(run(x=x)["y"][-1, 0])
    """
    assert python(script) == "[]\n20.0\n"
