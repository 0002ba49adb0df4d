"""The table of which recorded cases are lowered. Run as a module, it prints what lowered.txt should hold."""

import functools
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from flexdelegate import bugs
from flexdelegate.lowering import registry
from flexdelegate.lowering.files.lower import Lowered
from flexdelegate.lowering.pipeline import op_counts, rewrite
from flexdelegate.lowering.target import FILE, in_process
from subgraphs import Model
from tests.oracle.check import RECORDED, cases_by_op
from tests.oracle.models import STYLES, CaseModel, excuse

PATH = RECORDED / "lowered.txt"
COMMAND = "python scripts/generate.py"
_HEADING = f"""\
# Which of an op's valid recorded cases are left with no Flex op. `{COMMAND}` writes this file.
# A character for each case, and a word for each style: {", ".join(STYLES)}.
# file: `x` is lowered at the sizes that the style declares, and `-` is not.
# Interpreter: `x` on both runtimes, `l` on ai-edge-litert alone, `t` on tflite-runtime alone, and `-` on neither.
# rules: those that made the files whose results are checked, as op:module.function.
"""
_IN_PROCESS = {(True, True): "x", (True, False): "l", (False, True): "t", (False, False): "-"}


def runnable(name):
    return [case for case in cases_by_op()[name] if case.want is not None and CaseModel.can_hold(case)]


def names():
    """The families and ops that have a line."""
    with_rules = set(registry.names())
    return [name for name in cases_by_op() if name.partition("-")[2] in with_rules and runnable(name)]


def rule_name(op, rule):
    return f"{op}:{rule.function.__module__.rpartition('rules.')[2]}.{rule.function.__name__}"


@contextmanager
def rules_used():
    """The names of the rules that give a result during the block."""
    used, find = set(), registry.find

    def noting(op, rule):
        @functools.wraps(rule.function)
        def function(*inputs, **attrs):
            result = rule.function(*inputs, **attrs)
            used.add(rule_name(op, rule))
            return result

        return rule._replace(function=function)

    with mock.patch.object(registry, "find", functools.cache(lambda op: [noting(op, rule) for rule in find(op)])):
        yield used


def _in_process(model):
    on_litert, on_tflite = (
        not rewrite(model, in_process(runtime))[1] for runtime in ("ai-edge-litert", "tflite-runtime")
    )
    return _IN_PROCESS[on_litert, on_tflite]


def line(name, check=lambda case, style, lowered: None):
    """`check` is given each file that has no Flex op left. It relies on the sizes that the style declares."""
    files, forms, rules = dict.fromkeys(STYLES, ""), dict.fromkeys(STYLES, ""), set()
    with rules_used() as used:
        for case in runnable(name):
            marks = {}  # Styles often give the same model.
            for style in STYLES:
                if (content := CaseModel(case, style).content) not in marks:
                    used.clear()
                    # `lower` leaves no more ops, but takes many attempts to find the sizes that it can do without.
                    model = Model.read(content)
                    result, kept = rewrite(model, replace(FILE, variables=True))
                    if not (kept or excuse(case)):
                        rules |= {rule for rule in used if rule.startswith(f"{case.op}:")}
                        check(
                            case, style, Lowered(result.to_bytes(), [], op_counts(model), op_counts(result), "", None)
                        )
                    marks[content] = "-" if kept else "x", _in_process(model)
                files[style] += marks[content][0]
                forms[style] += marks[content][1]
    return " ".join([name, " file:", *files.values(), " Interpreter:", *forms.values(), " rules:", *sorted(rules)])


@functools.cache
def stored():
    return {text.split()[0]: text for text in PATH.read_text().splitlines() if not text.startswith("#")}


if __name__ == "__main__":
    bugs.strict = True
    print(_HEADING + "\n".join(map(line, names())))
