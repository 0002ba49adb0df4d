"""Comparing our results for a case with the expected ones."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from flexdelegate import EagerContext, Error
from flexdelegate.kernels.values import Opaque
from tests.oracle.cases import Ref, from_json, to_json
from tests.oracle.shapes import Step

RECORDED = Path(__file__).parent.parent / "recorded"
TOLERANCE = {
    "float16": 8e-3,
    "bfloat16": 5e-2,
    "float32": 2e-5,
    "complex64": 5e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}


def store(family, op, cases):
    """A file for each op, with a line for each case."""
    (RECORDED / family).mkdir(exist_ok=True)
    lines = [json.dumps(case, default=to_json, separators=(",", ":")) + "\n" for case in cases]
    name = op.removeprefix("TFText>")  # Windows allows no ">" in a file's name.
    (RECORDED / family / f"{name}.jsonl").write_text("".join(lines), newline="\n")


def _read(path):
    return [json.loads(line, object_hook=from_json) for line in path.read_text().splitlines()]


def recorded_cases(family):
    return [case for path in sorted((RECORDED / family).glob("*.jsonl")) for case in _read(path)]


@cache
def cases_by_op():
    paths = sorted(RECORDED.glob("*/*.jsonl"), key=lambda path: (path.parent.name, path.stem))
    files = [(path.parent.name, _read(path)) for path in paths]
    return {f"{family}-{cases[0].op}": cases for family, cases in files}


def tensorflow_lacks_it(case):
    """Whether TensorFlow's error says only that it has no kernel for the case."""
    signs = ("UnimplementedError", "Could not find device", "No OpKernel", "list of allowed values", "Crash")
    return case.want is None and (case.beyond_tensorflow or any(sign in case.error for sign in signs))


def difference(got, want, tolerance=None):
    """How two tensors differ, or None."""
    if got.dtype != want.dtype or got.shape != want.shape:
        return f"{got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    if want.dtype.name in TOLERANCE:
        wide = np.complex128 if want.dtype.kind == "c" else np.float64
        tolerance = max(tolerance or 0, TOLERANCE[want.dtype.name])
        with np.errstate(all="ignore"):
            right = np.isclose(got.astype(wide), want.astype(wide), tolerance, tolerance, equal_nan=True)
    else:
        right = got == want
    if np.all(right):
        return None
    wrong = ~np.asarray(right)
    return f"{wrong.sum()} of {wrong.size} differ: {got[wrong][:4].tolist()}, expected {want[wrong][:4].tolist()}"


def compare(case, results, want):
    """The first difference between two runs of a case, or None. A None in either stands for a tensor not seen."""
    for step, (outputs, expected) in enumerate(zip(results, want, strict=True)):
        op = case.steps[step][0]
        if len(outputs) != len(expected):
            return f"step {step} ({op}) gave {len(outputs)} outputs, expected {len(expected)}"
        for index, (got, wanted) in enumerate(zip(outputs, expected)):
            if wanted is None or got is None or isinstance(wanted, Opaque):
                continue
            if Ref(step, index) in case.unchecked:
                why = got.dtype != wanted.dtype and f"dtype {got.dtype}, expected {wanted.dtype}"
            else:
                why = difference(got, wanted, case.tolerance)
            if why:
                return f"step {step} ({op}) output {index}: {why}"
    return None


def run_on_kernels(case):
    """Each step's outputs. Also holds each kernel to its shape rule."""
    context = EagerContext()

    def run_op(op, inputs, attrs):
        outputs = context.execute(op, *inputs, **attrs)
        Step.of(op, inputs, attrs, outputs).check()
        return outputs

    return case.execute(run_op)


def verdict(case):
    """("right" | "refused" | "wrong" | "skipped", why) for our kernels on a case that TensorFlow has answered."""
    if tensorflow_lacks_it(case):
        return "skipped", case.error
    try:
        results = run_on_kernels(case)
    except Error as error:
        return ("right", "") if case.want is None else ("refused", str(error))
    except AssertionError as error:
        return "wrong", str(error)
    if case.want is None:
        return "wrong", f"gave a result where TensorFlow raised {case.error}"
    why = compare(case, results, case.want)
    return ("wrong", why) if why else ("right", "")


def describe(case):
    def brief(value):
        if isinstance(value, list):
            return f"[{', '.join(map(brief, value))}]"
        if isinstance(value, Ref):
            return f"${value.step}.{value.output}"
        return f"{value.dtype}{list(value.shape)}" + (f"={value.tolist()}" if value.size <= 8 else "")

    return "; ".join(f"{op}({brief(inputs)[1:-1]}, {attrs})" for op, inputs, attrs in case.steps)
