"""Running an op case through each form of the Interpreter."""

import flexdelegate
from flexdelegate.engine.specials import Kind
from tests.oracle.check import compare
from tests.oracle.models import CaseModel


def engine_of(interpreter):
    return interpreter._instance.engine


def special_forms(interpreter, number=0):
    specials = interpreter._instance.entries[number].specials
    return [special.form for special in [*specials.compiled, *specials.fixed.values()] if special.form]


def eager(interpreter, compiles=False):
    """The interpreter, set to make a form after two calls with a shape and to keep it, whatever the clock says."""
    engine = engine_of(interpreter)
    engine.may_compile = compiles
    engine.ledger.has_earned = lambda seconds, cost: seconds > 0
    engine.ledger.gain = lambda trial, before: 1.0
    for entry in engine.entries:
        entry.specials.choices.clear()
        if entry._next_kind is not None:
            entry._next_kind = entry.specials.next_kind(entry.shapes, entry.form)
            entry._is_timed = entry._next_kind is not None
    return interpreter


def specialize(interpreter, number=0, compiles=False):
    """Give an entry point's present shapes a form of their own, whatever the clock says. Gives it, or None."""
    entry, engine = interpreter._instance.entries[number], engine_of(interpreter)
    engine.may_compile = compiles
    kind = Kind.COMPILED if compiles else Kind.FIXED
    if not entry.special and entry.specials.next_kind(entry.shapes, entry.form) is kind:
        entry.specials.make(entry.shapes, kind, may_generalize=False)
        assert compiles or entry.specials.find(entry.shapes), "no form was made"
    if special := entry.specials.find(entry.shapes):
        special.trial = None
    entry._move()
    return special and special.form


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
