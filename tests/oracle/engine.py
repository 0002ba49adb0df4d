"""Running an op case through each form of the Interpreter."""

import flexdelegate
from tests.oracle.check import compare
from tests.oracle.models import CaseModel


def check_interpreter(case, want, style):
    """("right" | "wrong", why) for the Interpreter's general and specialized forms. Nothing is forgiven."""
    model = CaseModel(case, style)
    for runtime in model.runtimes():
        interpreter = flexdelegate.Interpreter(model_content=model.content, runtime=runtime)
        interpreter._engine.rewrite_seconds = 0
        for call in range(1 if interpreter._engine.is_single else 3):
            try:
                why = compare(case, model.results(interpreter), want)
            except (RuntimeError, ValueError) as error:
                why = str(error)
            if not interpreter._engine.general.is_rewritten or None in interpreter._engine.specialized.values():
                why = why or "the rewrite failed, and the plain model ran in its place"
            if why:
                return "wrong", f"{runtime}, call {call}: {why}"
    return "right", ""
