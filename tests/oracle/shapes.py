"""Asking a shape rule about one run of an op, while telling it more or less of the inputs."""

from typing import NamedTuple

import numpy as np

from flexdelegate.kernels import registry
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.shape_rules import Trial
from flexdelegate.kernels.values import dtype_of
from flexdelegate.ops.dims import Broadcast, Symbol
from flexdelegate.ops.operands import Operand
from flexdelegate.protos.op_defs import op_def


class Sizes(dict):
    """Symbols, each with the size that it stands for."""

    def hide(self, size):
        symbol = Symbol(None, None)
        self[symbol] = size
        return symbol

    def agrees(self, dim, size):
        if type(dim) is Broadcast:
            return np.broadcast_shapes(*[(self[symbol],) for symbol in dim]) == (size,)
        return dim is None or self.get(dim, dim) == size


def is_parameter(x):
    """Whether a converter would leave the input a constant: a scalar, or a few integers."""
    return isinstance(x, np.ndarray) and (x.ndim == 0 or (x.dtype.kind in "iu" and x.ndim <= 2 and x.size <= 24))


def constant(x):
    return Operand(dtype_of(x), x.shape, x if isinstance(x, np.ndarray) else None)


def static(x):
    return Operand(dtype_of(x), x.shape)


def usual(x):
    return constant(x) if is_parameter(x) else static(x)


def symbolic(x, sizes, axes=None):
    return Operand(dtype_of(x), tuple(sizes.hide(n) if axes is None or i in axes else n for i, n in enumerate(x.shape)))


def computed(x, sizes):
    """As if a parameter were made from the sizes of other tensors."""
    if not is_parameter(x) or x.dtype.kind != "i":
        return usual(x)
    return Operand(dtype_of(x), x.shape, None, [sizes.hide(n) if n > 1 else n for n in x.ravel().tolist()])


class Step(NamedTuple):
    kernel: BoundKernel
    inputs: list
    outputs: list | None
    """None if the op refused the inputs."""

    @classmethod
    def of(cls, op, inputs, attrs, outputs):
        groups = [value if isinstance(value, list) else [value] for value in inputs]
        kernel = BoundKernel(op, op_def(op).complete(attrs, [[*map(dtype_of, group)] for group in groups]), None)
        return cls(kernel, [value for group in groups for value in group], outputs)

    def foreseen(self, operands, sizes=None):
        """The rule's answer, which must be true as far as it goes."""
        shapes = self.kernel.output_shapes(operands, self.kernel.definition.output_dtypes(self.kernel.attrs))
        for shape, output in zip(shapes, self.outputs or ()):
            agrees = (sizes or Sizes()).agrees
            right = shape is None or (len(shape) == len(output.shape) and all(map(agrees, shape, output.shape)))
            assert right, f"{self.kernel.op}'s shape rule gives {shape}, not {output.shape}"
        return shapes

    def tried(self):
        """For a rule that runs the kernel: its answer, given only the values that it names."""
        facts = self.kernel.facts
        groups = zip(registry.parameters(facts.function)[0], self.kernel.grouped([*range(len(self.inputs))]))
        named = {i for name, group in groups if name in facts.shape.values for i in np.ravel(group)}
        return self.foreseen([constant(x) if i in named else static(x) for i, x in enumerate(self.inputs)])

    def check(self):
        """The rule says nothing false, whatever it is told."""
        rule, sizes = self.kernel.facts.shape, Sizes()
        if rule is None:
            return
        if isinstance(rule, Trial):
            self.tried()
            return
        for told in (
            constant,
            static,
            lambda x: symbolic(x, sizes),
            lambda x: computed(x, sizes),
            lambda x: usual(x) if is_parameter(x) else symbolic(x, sizes),
            lambda x: Operand(dtype_of(x), (None,) * len(x.shape)),
            lambda x: usual(x) if is_parameter(x) else Operand(dtype_of(x), None),
        ):
            self.foreseen([*map(told, self.inputs)], sizes)
