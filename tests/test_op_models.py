"""The recorded op cases as TFLite models: through the delegate, the Interpreter and the lowering rules."""

import pytest

from flexdelegate.lowering import registry
from tests.oracle.check import cases_by_op, compare, describe
from tests.oracle.engine import check_interpreter
from tests.oracle.models import STYLES, CaseModel, check_lowered, delegated


def runnable(name):
    return [case for case in cases_by_op()[name] if case.want is not None and CaseModel.can_hold(case)]


NAMES = [name for name in cases_by_op() if runnable(name)]


@pytest.mark.parametrize("name", NAMES)
def test_delegate_and_interpreter_agree_with_tensorflow(name):
    for number, case in enumerate(runnable(name)[:4]):
        style = STYLES[number % len(STYLES)]
        model = CaseModel(case, style)
        for runtime in model.runtimes():
            assert compare(case, model.results(delegated(model.content, runtime)), case.want) is None, describe(case)
        assert check_interpreter(case, case.want, style) == ("right", ""), describe(case)


@pytest.mark.parametrize("name", [name for name in NAMES if name.partition("-")[2] in registry.names()])
def test_lowered_model_agrees_with_tensorflow(name):
    for case in runnable(name):
        for style in STYLES:
            outcome, why = check_lowered(case, case.want, style)
            assert outcome != "wrong", f"{style}: {why}\n{describe(case)}"
