"""Whole converted models, through every way of running them, against TensorFlow's recorded results."""

from itertools import takewhile

import pytest

import flexdelegate
from tests import model_fixtures
from tests.oracle.engine import engine_of, special_forms, specialize
from tests.oracle.models import INSTALLED_RUNTIMES, delegated, stock

on_each_runtime = pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)


@pytest.fixture(params=model_fixtures.NAMES)
def model(request, tmp_path):
    return model_fixtures.load(request.param, tmp_path / "weights")


def shapes_of(call):
    return {name: x.shape for name, x in call.inputs.items()}


def loaded(lowered, runtime):
    return (delegated if lowered.remaining else stock)(lowered.content, runtime)


def has_state(model):
    return bool(engine_of(flexdelegate.Interpreter(model.path)).changing_entries)


@on_each_runtime
def test_delegate(model, runtime):
    model.check(delegated(model.path.read_bytes(), runtime))


@on_each_runtime
def test_interpreter(model, runtime):
    interpreter = flexdelegate.Interpreter(model.path, runtime=runtime, specialize=False)
    model.check(interpreter)
    assert engine_of(interpreter).general.is_rewritten and not special_forms(interpreter)


@on_each_runtime
def test_interpreter_specialized_for_each_shape(model, runtime):
    interpreter = flexdelegate.Interpreter(model.path, runtime=runtime)
    if has_state(model):
        pytest.skip("a model with state keeps its general form")
    for call in model.calls:
        model.check(interpreter, [call])
        specialize(interpreter, interpreter.get_signature_runner(call.signature)._number)
        model.check(interpreter, [call, call])


@on_each_runtime
def test_lowered_file(model, runtime):
    lowered = flexdelegate.lower(model.path)
    model.check(loaded(lowered, runtime))
    assert not model.lowers or lowered.remaining == []


@on_each_runtime
def test_file_lowered_with_fixed_shapes(model, runtime):
    if has_state(model):
        first = {name: shape for call in reversed(model.calls) for name, shape in shapes_of(call).items()}
        runs = [list(takewhile(lambda call: shapes_of(call).items() <= first.items(), model.calls))]
    else:
        runs = [[call, call] for call in model.calls[:3]]
    for calls in runs:
        shapes = {name: shape for call in calls for name, shape in shapes_of(call).items()}
        lowered = flexdelegate.lower(model.path, shapes=shapes)
        model.check(loaded(lowered, runtime), calls)
        assert not model.lowers or lowered.remaining == []


@on_each_runtime
@pytest.mark.parametrize("name", ["train_conv", "train_lstm"])
def test_training_step_needs_no_flex_op(name, runtime):
    model = model_fixtures.load(name)
    lowered = flexdelegate.lower(model.path, signatures=["train"])
    assert lowered.remaining == []
    # Only a save comes between these two steps.
    model.check(stock(lowered.content, runtime), [model.calls[0], model.calls[2]])
