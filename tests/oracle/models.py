"""Running an op case as a TFLite model, through the delegate or lowered."""

import importlib.util
import pkgutil
import zlib
from contextlib import suppress

import numpy as np

import flexdelegate
from flexdelegate.flex_model import add_flex_op
from flexdelegate.kernels.values import zeros
from flexdelegate.protos.dtypes import DType
from flexdelegate.runtime.stock import RUNTIMES, runtime_module
from flexdelegate.runtime.values import for_runtime
from flexdelegate.runtime.wrapper import Wrapper, native_of
from subgraphs import Model, Signature, Subgraph, Tensor
from tests.oracle import finite_only
from tests.oracle.check import compare

INSTALLED_RUNTIMES = [name for name in RUNTIMES if importlib.util.find_spec(name.replace("-", "_"))]
# Which inputs are constants, and which sizes of the others the file declares.
STYLES = ("constants", "dynamic_batch", "all_inputs", "all_dynamic")
_LISTS = [
    importlib.import_module(f"{finite_only.__name__}.{module.name}")
    for module in pkgutil.iter_modules(finite_only.__path__)
]
FINITE_ONLY, SPREADS_NAN, NONEMPTY_ONLY = (
    {op for module in _LISTS for op in getattr(module, name, ())}
    for name in ("FINITE_ONLY", "SPREADS_NAN", "NONEMPTY_ONLY")
)
# A tensor array's flow means nothing, and as an output it would keep the array from being lowered.
_FLOWS = {"TensorArrayV3": 1, "TensorArrayWriteV3": 0, "TensorArrayScatterV3": 0, "TensorArraySplitV3": 0}
# These turn infinity into the largest float, unless XNNPACK runs them; that of tflite-runtime leaves many out.
_CLAMPING = {"ADD", "SUB", "MUL", "DIV", "FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"}


def arrays_of(case):
    inputs = [x for _, values, _ in case.steps for v in values for x in (v if isinstance(v, list) else [v])]
    return [x for x in [*inputs, *(y for step in case.want or () for y in step)] if isinstance(x, np.ndarray)]


def _looped(body):
    """The subgraphs of a model that runs this graph as the body of a loop with one trip."""
    main, cond = Subgraph("main"), Subgraph("cond")
    blanks = [Tensor.constant(zeros((2,), DType.of(y.dtype))) for y in body.outputs]
    start = [*(main.add_input(x.name, x.dtype, x.shape) for x in body.inputs), *blanks, Tensor.constant(np.array(True))]
    body.name, body.outputs = "body", [*body.inputs, *body.outputs]
    for y in body.outputs[len(body.inputs) :]:
        body.add_input("", y.dtype, None)
    body.outputs += body.add_op("LOGICAL_NOT", [body.add_input("", "bool", ())], [Tensor("", "bool", ())]).outputs
    *_, goes_on = [cond.add_input("", x.dtype, x.shape) for x in body.inputs]
    cond.outputs = cond.add_op("LOGICAL_AND", [goes_on, goes_on], [Tensor("", "bool", ())]).outputs[:]
    finals = [Tensor(y.name, y.dtype, y.shape) for y in body.outputs]
    main.add_op("WHILE", start, finals, condSubgraphIndex=cond, bodySubgraphIndex=body)
    main.outputs = finals[len(main.inputs) : -1]
    return [main, cond, body]


class CaseModel:
    """As a converter leaves them, small integer and scalar operands are constants, unless the style says otherwise."""

    def __init__(self, case, style, in_loop=False):
        self.graph, self.style, self.inputs = Subgraph("main"), style, {}
        self.steps = case.execute(self._add)
        for step, outputs in enumerate(self.steps):
            for index, tensor in enumerate(outputs):
                # The Python wrappers cannot hand these over.
                if tensor.dtype not in ("variant", "resource") and _FLOWS.get(case.steps[step][0]) != index:
                    tensor.name = f"y{step}_{index}"
                    self.graph.outputs.append(tensor)
        graphs = _looped(self.graph) if in_loop else [self.graph]
        self.content = Model(graphs, {"run": Signature.of(graphs[0])}).to_bytes()

    def _add(self, op, inputs, attrs):
        tensors = [
            [self._tensor(x, i) for x in v] if isinstance(v, list) else self._tensor(v, i) for i, v in enumerate(inputs)
        ]
        return add_flex_op(self.graph, op, *tensors, **attrs)

    def _tensor(self, value, position):
        if isinstance(value, Tensor):
            return value
        is_parameter = value.ndim == 0 or (value.dtype.kind == "i" and value.ndim <= 2 and value.size <= 12)
        is_weight = position > 0 and self.style == "constants" and zlib.crc32(repr(value.shape).encode()) % 2
        if self.style in STYLES[:2] and (self.inputs or position or value.ndim == 0) and (is_parameter or is_weight):
            return Tensor.constant(value)
        dynamic = {"dynamic_batch": position == 0, "all_dynamic": value.ndim}.get(self.style, 0)
        name = f"x{len(self.inputs)}"
        self.inputs[name] = value
        return self.graph.add_input(
            name, str(DType.of(value.dtype)), [None if i < dynamic else n for i, n in enumerate(value.shape)]
        )

    @staticmethod
    def can_hold(case):
        """The Python wrappers pass neither bfloat16 nor complex128, and tflite-runtime does not know bfloat16."""
        arrays = arrays_of(case)
        return bool(arrays) and not any(array.dtype.name in ("bfloat16", "complex128") for array in arrays)

    def runtimes(self):
        """The wrapper of tflite-runtime passes no uint16."""
        has_uint16 = any(tensor.dtype == "uint16" for tensor in self.graph.tensors())
        return [name for name in INSTALLED_RUNTIMES if not (has_uint16 and name == "tflite-runtime")]

    def _has_float16(self):
        return any(x.dtype == "float16" for graph in Model.read(self.content).subgraphs for x in graph.tensors())

    def results(self, interpreter):
        """Each step's outputs, with None for a handle."""
        for name, tensor in interpreter.get_signature_runner("run").get_input_details().items():
            interpreter.resize_tensor_input(tensor["index"], self.inputs[name].shape)
        # On tflite-runtime only this brings in XNNPACK, which there takes every float16 tensor for weights.
        if not (type(interpreter).__module__.startswith("tflite_runtime") and self._has_float16()):
            interpreter.allocate_tensors()
        is_ours = isinstance(interpreter, flexdelegate.Interpreter)  # It converts its inputs itself.
        inputs = {k: v if is_ours else for_runtime(v) for k, v in self.inputs.items()}
        try:
            got = interpreter.get_signature_runner("run")(**inputs)
        except ValueError as error:
            if "Invalid tensor size" not in str(error):
                raise
            outputs = interpreter.get_signature_runner("run").get_output_details()
            got = {name: Wrapper(native_of(interpreter)).get(tensor["index"], 0) for name, tensor in outputs.items()}
        return [[got.get(tensor.name) for tensor in outputs] for outputs in self.steps]


def stock(content, runtime, xnnpack=True, **options):
    module = runtime_module(runtime)
    resolver = module.OpResolverType.AUTO if xnnpack else module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return module.Interpreter(model_content=content, experimental_op_resolver_type=resolver, **options)


def delegated(content, runtime, **options):
    delegate = flexdelegate.FlexDelegate(**options)
    interpreter = stock(content, runtime, experimental_delegates=[delegate])
    delegate.attach(interpreter, content)
    return interpreter


def _uses(case, ops):
    return any(op in ops for op, _, _ in case.steps)


def _holds(case, test):
    return any(test(array).any() for array in arrays_of(case) if array.dtype.kind in "fc")


def excuse(case):
    """Why a lowered form of the case need not agree with TensorFlow, or None."""
    if _uses(case, FINITE_ONLY) and (_holds(case, np.isnan) or _holds(case, np.isinf)):
        return "the builtin is known to differ on NaN or infinity"
    if _uses(case, NONEMPTY_ONLY) and not all(array.size for array in arrays_of(case)):
        return "the builtin is known to fail when a dynamic size is zero"
    return None


def _with_nan_as_wanted(results, want):
    """In a result that has a NaN, only the elements count at which neither it nor the wanted one has one."""

    def moved(got, wanted):
        if got is None or got.shape != wanted.shape or got.dtype.kind != "f" or not np.isnan(got).any():
            return got
        return np.where(np.isnan(got) | np.isnan(wanted), wanted, got)

    return [[*map(moved, *pair)] for pair in zip(results, want)]


def departure(case, results, want):
    """Like `compare`, for results that builtins gave."""
    is_loose = _uses(case, SPREADS_NAN) and _holds(case, np.isnan)
    return compare(case, _with_nan_as_wanted(results, want) if is_loose else results, want)


def check_lowered(case, want, style, lowered=None):
    """("right" | "declined" | "wrong" | "skipped", why) for the lowered file on each runtime, XNNPACK on and off."""
    if why := excuse(case):
        return "skipped", why
    model = CaseModel(case, style)
    lowered = lowered or flexdelegate.lower(model.content)
    if lowered.remaining:
        return "declined", f"{lowered.remaining[0].op}: {lowered.remaining[0].reason}"
    is_clamped = _holds(case, np.isinf) and not _CLAMPING.isdisjoint(lowered.after)
    for runtime in model.runtimes():
        for xnnpack in (True, False):
            if is_clamped and (runtime, xnnpack) != ("ai-edge-litert", True):
                continue
            try:
                why = departure(case, model.results(stock(lowered.content, runtime, xnnpack)), want)
            except (RuntimeError, ValueError) as error:
                why = str(error)
            if why:
                return "wrong", f"{runtime}, XNNPACK {'on' if xnnpack else 'off'}: {why}"
    return "right", ""


def check_in_loop(case, want, style):
    """("right" | "wrong" | "skipped", why) for the Interpreter, which inside a loop takes every rule that it can."""
    if why := excuse(case) or (_holds(case, np.isinf) and "builtins may clamp infinity"):
        return "skipped", why
    model = CaseModel(case, style, in_loop=True)
    for runtime in model.runtimes():
        interpreter = flexdelegate.Interpreter(model_content=model.content, runtime=runtime)
        if why := departure(case, model.results(interpreter), want):
            return "wrong", f"{runtime}: {why}"
    return "right", ""


def check_refused(case, style):
    """("right" | "accepted", why) for an invalid case, which the Interpreter should refuse, even inside a loop.

    Neither `lower` nor its file may end the process or meet a bug.
    """
    model = CaseModel(case, style)
    if not (lowered := flexdelegate.lower(model.content)).remaining and not excuse(case):
        for runtime in model.runtimes():
            with suppress(RuntimeError, ValueError):
                model.results(stock(lowered.content, runtime))
    for place, form in ("outside", model), ("inside", CaseModel(case, style, in_loop=True)):
        for runtime in form.runtimes():
            with suppress(RuntimeError, ValueError):
                form.results(flexdelegate.Interpreter(model_content=form.content, runtime=runtime))
                # TensorFlow would give the zeros that an unset element has in a buffer, if it knew their shape.
                if "an element is unset" not in case.error:
                    return "accepted", f"{runtime} gives a result {place} a loop, in place of: {case.error}"
    return "right", ""
