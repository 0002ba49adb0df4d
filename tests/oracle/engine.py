"""Running an op case through each form of the Interpreter."""

import flexdelegate
from tests.oracle.check import compare
from tests.oracle.models import CaseModel


def engine_of(interpreter):
    return interpreter._instance.engine


def eager(interpreter):
    """The interpreter, set to specialize a shape on its third call and to keep the form, whatever the clock says."""
    ledger = engine_of(interpreter).ledger
    ledger.cost, ledger.note_stall = 0, lambda seconds: None
    ledger.verdict = lambda key: ledger.end_trial(key) or True
    return interpreter


def specialize(interpreter, number=0):
    """Give an entry point's present shapes a form of their own, whatever the clock says. Gives it, or None."""
    entry, engine = interpreter._instance.entries[number], engine_of(interpreter)
    key = number, entry.shapes
    if engine.can_specialize(key, entry.form):
        engine.specialize(key)
        assert engine.specialized[key], "no form was made"
    engine.ledger.end_trial(key)
    entry._move()
    return engine.specialized.get(key)


def check_interpreter(case, want, style):
    """("right" | "wrong", why) for the Interpreter's general and specialized forms. Nothing is forgiven."""
    model = CaseModel(case, style)
    for runtime in model.runtimes():
        interpreter = flexdelegate.Interpreter(model_content=model.content, runtime=runtime)
        for form in "general", "specialized":
            try:
                why = compare(case, model.results(interpreter), want)
            except (RuntimeError, ValueError) as error:
                why = str(error)
            if not engine_of(interpreter).general.is_rewritten:
                why = why or "the rewrite failed, and the plain model ran in its place"
            if why:
                return "wrong", f"{runtime}, {form} form: {why}"
            if not specialize(interpreter):
                break
    return "right", ""
