"""Running a model's builtins as generated code, with nothing left to the runtime that the generator can take."""

import platform

import numpy as np

from flexdelegate.engine.forms import Form, Settings
from flexdelegate.lowering.pipeline import rewrite
from flexdelegate.lowering.target import in_process
from flexdelegate.models.mapping import open_model
from flexdelegate.native import machine
from flexdelegate.native.generator import Generator
from flexdelegate.runtime.stock import RUNTIMES
from flexdelegate.runtime.values import for_runtime
from tests.oracle.check import compare
from tests.oracle.models import CaseModel, arrays_of


def _machines():
    """Each instruction set that this processor can run."""
    host = machine.host()
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return {"host": host}
    return {name: level for name, level in machine.X86_LEVELS.items() if level.vector_bytes <= host.vector_bytes}


MACHINES = _machines()


class Everything(Generator):
    def _is_worth_it(self, ops):
        return True

    def _is_better_left(self, op):
        return False


class Generated:
    def __init__(self, content, level, shapes=None, runtime=RUNTIMES[0]):
        """`shapes` are by input name. `form` is None if nothing was generated."""
        source = open_model(content)
        main = source.model.subgraphs[0]
        generator = Everything(MACHINES[level], threads=1)
        fixed = {x: shapes[x.name] for x in main.inputs} if shapes else {}
        model, _ = rewrite(source.model, in_process(runtime, generator=generator), fixed, [main])
        self.form = generator.compiled and Form(model, source, Settings(runtime), True, generator.compiled)
        self.graph = model.subgraphs[0]
        self.left = [op.name for graph in model.subgraphs for op in graph.ops if op.name != "GeneratedCode"]
        self.regions = generator.regions
        self.taken = {op.name for region in generator.regions for op in _all_ops(region)}

    def __call__(self, feeds):
        """The outputs in order."""
        stock, inputs = self.form.stock, self.graph.inputs
        self.form.allocate(0, [x.index for x in inputs], tuple(np.shape(feeds[x.name]) for x in inputs), True)
        for x in inputs:
            stock.set(x.index, feeds[x.name], 0)
        stock.invoke(0)
        return [stock.get(x.index, 0) for x in self.graph.outputs]


def _all_ops(graph):
    return [inner for op in graph.ops for inner in [op, *(x for callee in op.callees() for x in _all_ops(callee))]]


def check_generated(case, style, level, judge=compare):
    """("right" | "declined" | "wrong" | "accepted", why), and the ops that generated code took."""
    # The Interpreter gives empty inputs to the original ops.
    if not CaseModel.can_hold(case) or not all(x.size for x in arrays_of(case)):
        return "declined", "it is empty", set()
    model = CaseModel(case, style)
    generated = Generated(model.content, level)
    if not generated.form:
        return "declined", "nothing was generated", set()
    try:
        outputs = generated({key: for_runtime(x) for key, x in model.inputs.items()})
    except (RuntimeError, ValueError) as error:
        return "right" if case.want is None else "wrong", str(error), generated.taken
    if case.want is None:
        return "accepted", case.error, generated.taken
    got = {y.name: value for y, value in zip(generated.graph.outputs, outputs)}
    why = judge(case, [[got.get(tensor.name) for tensor in step] for step in model.steps], case.want)
    return "wrong" if why else "right", why, generated.taken


def assert_close(got, want, tolerance=1e-4, where=""):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        finite = np.abs(theirs[np.isfinite(theirs)].astype(float))
        scale = max(1, finite.max(initial=0)) if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, tolerance * bool(scale), tolerance * scale, err_msg=where)
