"""Small graphs that are rewritten, checked against the stock runtime's results for the original, and looked into."""

import numpy as np

from flexdelegate.models.flex_ops import has_flex
from subgraphs import Model, Operator, Subgraph, Tensor, schema
from tests.graphs import finished, flex
from tests.oracle.models import INSTALLED_RUNTIMES, delegated, stock
from tests.passes.rewriter import RUNTIME, rewritten

INT32 = schema.TYPE_NUMBERS["int32"]
STEPS = {"strideH": 1, "strideW": 1}
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


class Dynamic(int):
    """A size that the file leaves open, with the value that it has when the graph runs."""


def tensor(value):
    """Python floats become float32 constants, and ints int32 ones."""
    if value is None or isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    if not isinstance(value, np.ndarray | np.generic):
        array = array.astype({"f": "float32", "i": "int32"}.get(array.dtype.kind, array.dtype))
    return Tensor.constant(array)


def quantized(x, scale=0.05, zero=0):
    x.quantization = schema.object_class("QuantizationParameters")()
    x.quantization.scale, x.quantization.zeroPoint = np.float32([scale]), np.int64([zero])
    return x


class Net:
    """A subgraph under construction. It stores no shape but its inputs', so any other is the rewriter's work."""

    def __init__(self, name="main", outer=None):
        self.graph, self.feeds = Subgraph(name), {}
        self.callees = outer.callees if outer else []
        self.rng = outer.rng if outer else np.random.default_rng(0)

    def weights(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def input(self, *shape, dtype="float32", value=None):
        if value is None:
            value = {"b": self.weights(*shape) > 0, "i": self.rng.integers(1, 9, shape)}.get(np.dtype(dtype).kind)
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.array(self.weights(*shape) if value is None else value, dtype).reshape(shape)
        return self.graph.add_input(name, dtype, [None if type(n) is Dynamic else n for n in shape])

    def op(self, name, *inputs, dtype=None, **options):
        inputs = [*map(tensor, inputs)]
        dtype = dtype or ("bool" if name in _COMPARISONS else inputs[0].dtype)
        return self.ops(name, *inputs, dtypes=[dtype], **options)[0]

    def ops(self, name, *inputs, dtypes, **options):
        outputs = [Tensor("", dtype, None) for dtype in dtypes]
        return self.graph.add_op(name, [*map(tensor, inputs)], outputs, **options).outputs

    def flex(self, op, *inputs, **attrs):
        return flex(self.graph, op, *map(tensor, inputs), **attrs)

    def kept(self, x):
        """A copy, made by a Flex op that stays with the delegate in this process."""
        y = self.flex("CheckNumerics", x, message="")
        y.shape = x.shape
        return y

    def custom(self, name, *inputs):
        """An op that the rewriter knows nothing about, and so keeps."""
        return self.graph.append(Operator(name, list(inputs), [Tensor()], custom_options=b"")).outputs[0]

    def shape(self, x):
        return self.op("SHAPE", x, dtype="int32", outType=INT32)

    def size(self, x, axis=0):
        return self.op("GATHER", self.shape(x), axis)

    def dense(self, x, width, depth, **options):
        return self.op("FULLY_CONNECTED", x, self.weights(width, depth) / depth, self.weights(width), **options)

    def widened(self, value):
        """A constant as a float16 model stores it."""
        return self.op("DEQUANTIZE", np.float16(value), dtype="float32")

    def _callee(self, role, function, arguments):
        inner = Net(f"graph{len(self.callees)}_{role}", self)
        self.callees.append(inner.graph)
        results = function(inner, *[inner.graph.add_input("", x.dtype, x.shape) for x in arguments])
        inner.graph.outputs = [*map(tensor, results)]
        return inner.graph

    def loop(self, test, step, *start):
        """`values = step(net, *values)` while `test(net, *values)`."""
        start = [*map(tensor, start)]
        cond = self._callee("cond", lambda *values: [test(*values)], start)
        body = self._callee("body", step, start)
        return self.ops(
            "WHILE", *start, dtypes=[x.dtype for x in start], condSubgraphIndex=cond, bodySubgraphIndex=body
        )

    def repeat(self, count, step, *start):
        """`values = step(net, i, *values)` for i below `count`."""
        return self.loop(
            lambda net, i, limit, *_: net.op("LESS", i, limit),
            lambda net, i, limit, *values: [net.op("ADD", i, 1), limit, *step(net, i, *values)],
            0,
            count,
            *start,
        )[2:]

    def branch(self, test, then, otherwise, *arguments):
        first, second = self._callee("then", then, arguments), self._callee("else", otherwise, arguments)
        dtypes = [x.dtype for x in first.outputs]
        return self.ops("IF", test, *arguments, dtypes=dtypes, thenSubgraphIndex=first, elseSubgraphIndex=second)

    def content(self, *outputs):
        self.graph.outputs = []
        return finished(self.graph, *self.callees, **{f"y{i}": y for i, y in enumerate(outputs)})

    def unchecked(self, *outputs, fixed=False, **form):
        """The rewritten main graph, which is not run. With `fixed`, the inputs have the shapes of their values."""
        shapes = {name: x.shape for name, x in self.feeds.items()} if fixed else None
        model = rewritten(self.content(*outputs), shapes=shapes, **form)
        assert model, "the rewrite was given up"
        return View(model.subgraphs[0], model)

    def rewritten(self, *outputs, want=None, tolerance=1e-4, **form):
        """The rewritten main graph, once it has given the original's results on each runtime, XNNPACK on and off."""
        view = self.unchecked(*outputs, **form)
        want = want or run(self.content(*outputs), self.feeds)
        for runtime in INSTALLED_RUNTIMES:
            for xnnpack in True, False:
                for got, expected in zip(run(view.model.to_bytes(), self.feeds, runtime, xnnpack), want, strict=True):
                    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
                    np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=f"{runtime}, {xnnpack=}")
        return view


def run(content, feeds, runtime=RUNTIME, xnnpack=False):
    interpreter = invoked(content, feeds, runtime, xnnpack)
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def invoked(content, feeds, runtime=RUNTIME, xnnpack=False):
    is_flex = has_flex(Model.read(content))
    interpreter = delegated(content, runtime) if is_flex else stock(content, runtime, xnnpack)
    inputs = interpreter.get_input_details()
    for detail in inputs:
        if tuple(detail["shape"]) != feeds[detail["name"]].shape:
            interpreter.resize_tensor_input(detail["index"], feeds[detail["name"]].shape)
    interpreter.allocate_tensors()
    for detail in inputs:
        interpreter.set_tensor(detail["index"], feeds[detail["name"]])
    interpreter.invoke()
    return interpreter


class View:
    """A rewritten subgraph."""

    def __init__(self, graph, model):
        self.graph, self.model = graph, model
        self.ops = [op.name for op in graph.ops]

    def all(self, name):
        return [op for op in self.graph.ops if op.name == name]

    def __getitem__(self, name):
        """The only op of this name."""
        (op,) = self.all(name)
        return op

    @property
    def body(self):
        """That of the only loop."""
        return View(self["WHILE"].options["bodySubgraphIndex"], self.model)

    def bodies(self):
        """Those of nested loops, the outermost first."""
        return [self.body, *self.body.bodies()] if "WHILE" in self.ops else []

    def carried(self):
        """For a loop's body, the variables that it changes."""
        return [new for old, new in zip(self.graph.inputs, self.graph.outputs) if old is not new]
