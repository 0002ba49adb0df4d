"""Running an op case as a TFLite model, through the delegate or lowered."""

import importlib.util
import pkgutil
import zlib

import numpy as np

import flexdelegate
from flexdelegate.flex_model import add_flex_op
from flexdelegate.protos.dtypes import DType
from flexdelegate.runtime.stock import RUNTIMES, runtime_module
from flexdelegate.runtime.values import for_runtime
from flexdelegate.runtime.wrapper import Wrapper, native_of
from subgraphs import Model, Signature, Subgraph, Tensor
from subgraphs.graph import numpy_dtype
from tests.oracle import finite_only
from tests.oracle.check import compare

INSTALLED_RUNTIMES = [name for name in RUNTIMES if importlib.util.find_spec(name.replace("-", "_"))]
# Which inputs are constants, and which sizes of the others the file declares.
STYLES = ("constants", "dynamic_batch", "all_inputs", "all_dynamic")
_LISTS = [
    importlib.import_module(f"{finite_only.__name__}.{module.name}")
    for module in pkgutil.iter_modules(finite_only.__path__)
]
FINITE_ONLY, NONEMPTY_ONLY = (
    {op for module in _LISTS for op in getattr(module, name, ())} for name in ("FINITE_ONLY", "NONEMPTY_ONLY")
)


def arrays_of(case):
    inputs = [x for _, values, _ in case.steps for v in values for x in (v if isinstance(v, list) else [v])]
    return [x for x in [*inputs, *(y for step in case.want or () for y in step)] if isinstance(x, np.ndarray)]


def _looped(body):
    """The subgraphs of a model that runs this graph as the body of a loop with one trip."""
    main, cond = Subgraph("main"), Subgraph("cond")
    blanks = [Tensor.constant(np.zeros(0, numpy_dtype(y.dtype))) for y in body.outputs]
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
                if tensor.dtype not in ("variant", "resource"):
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
        inputs = {k: for_runtime(v) for k, v in self.inputs.items()}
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


def check_lowered(case, want, style):
    """("right" | "declined" | "wrong" | "skipped", why) for the lowered file on each runtime, XNNPACK on and off."""
    is_finite = all(np.isfinite(array).all() for array in arrays_of(case) if array.dtype.kind in "fc")
    if not is_finite and any(op in FINITE_ONLY for op, _, _ in case.steps):
        return "skipped", "the builtin is known to differ on NaN or infinity"
    is_empty = not all(array.size for array in arrays_of(case))
    if is_empty and "dynamic" in style and any(op in NONEMPTY_ONLY for op, _, _ in case.steps):
        return "skipped", "the builtin is known to fail when a dynamic size is zero"
    model = CaseModel(case, style)
    lowered = flexdelegate.lower(model.content)
    if lowered.remaining:
        return "declined", f"{lowered.remaining[0].op}: {lowered.remaining[0].reason}"
    for runtime in model.runtimes():
        for xnnpack in (True, False):
            try:
                why = compare(case, model.results(stock(lowered.content, runtime, xnnpack)), want)
            except (RuntimeError, ValueError) as error:
                why = str(error)
            if why:
                return "wrong", f"{runtime}, XNNPACK {'on' if xnnpack else 'off'}: {why}"
    return "right", ""
