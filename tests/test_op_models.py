"""The recorded op cases as TFLite models: through the delegate, the Interpreter and the lowering rules."""

import pytest

from tests.oracle import rule_table
from tests.oracle.check import cases_by_op, compare, describe
from tests.oracle.engine import check_interpreter
from tests.oracle.models import STYLES, CaseModel, check_in_loop, check_lowered, check_refused, delegated
from tests.oracle.rule_table import runnable
from tests.oracle.variants import answered, spoiled, with_nan

NAMES = [name for name in cases_by_op() if runnable(name)]
WITH_RULES = pytest.mark.parametrize("name", rule_table.names())
ADVICE = f"other cases are lowered than before; if that is meant, run `{rule_table.COMMAND}`"


def in_turn(cases):
    """Each case with one of the styles."""
    return [(case, STYLES[number % len(STYLES)]) for number, case in enumerate(cases)]


def require_not_wrong(verdict, case, style):
    assert verdict[0] not in ("wrong", "accepted"), f"{style}: {verdict[1]}\n{describe(case)}"


@pytest.mark.parametrize("name", NAMES)
def test_delegate_and_interpreter_agree_with_tensorflow(name):
    for case, style in in_turn(runnable(name)[:4]):
        model = CaseModel(case, style)
        for runtime in model.runtimes():
            assert compare(case, model.results(delegated(model.content, runtime)), case.want) is None, describe(case)
        assert check_interpreter(case, case.want, style) == ("right", ""), describe(case)


@WITH_RULES
def test_cases_are_lowered_as_the_table_says_and_agree_with_tensorflow(name):
    def check(case, style, lowered):
        require_not_wrong(check_lowered(case, case.want, style, lowered), case, style)

    assert rule_table.line(name, check) == rule_table.stored().get(name), ADVICE


@WITH_RULES
def test_file_for_any_size_agrees_with_tensorflow(name):
    marks = rule_table.stored()[name].split()[2]
    for case in [case for case, mark in zip(runnable(name), marks) if mark == "x"][:3]:
        assert check_lowered(case, case.want, STYLES[0])[0] in ("right", "skipped"), describe(case)


def test_table_has_no_other_lines():
    assert list(rule_table.stored()) == rule_table.names(), ADVICE


@WITH_RULES
def test_rule_carries_nan_in_a_file_and_in_a_loop(name):
    cases = [with_nan(case) for case in runnable(name)]
    for case, style in in_turn([case for case in cases if case and case.want is not None][:3]):
        require_not_wrong(check_lowered(case, case.want, style), case, style)
        require_not_wrong(check_in_loop(case, case.want, style), case, style)


@WITH_RULES
def test_interpreter_refuses_what_tensorflow_refuses(name):
    for case in [answered(case) for case in cases_by_op()[name] if case.want is None and CaseModel.can_hold(case)]:
        for style in STYLES:
            require_not_wrong(check_refused(case, style), case, style)


@WITH_RULES
def test_rule_declines_spoiled_operands_on_purpose(name):
    """In strict mode any other exception of a rule is a `Bug`, which is no error that `check_refused` expects."""
    cases = [spoiled(case, seed) for seed in range(2) for case in runnable(name)[:4]]
    for case, style in in_turn([case for case in cases if case and case.want is None][:4]):
        assert check_refused(case, style)[0] in ("right", "accepted")
