"""Loops, branches and variables."""

from __future__ import annotations

from functools import partial

from flexdelegate.lowering.build.scopes import outer_tensors
from flexdelegate.native import tensors
from flexdelegate.native.code import Variable
from flexdelegate.native.constants import variable_name
from flexdelegate.native.ints import Ints, product
from flexdelegate.native.memory import Buffer
from flexdelegate.native.rows.joining import agreeing
from flexdelegate.native.table import row
from flexdelegate.native.tensors import Lazy, Map, Uniform, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator, Subgraph, Tensor


class _Cell:
    """Where control flow keeps a value: a register, or a buffer. Sizes that differ from time to time are registers."""

    def __init__(self, t: Translator, like: Tensor, first: Tensor | None = None) -> None:
        """A loop's variable takes over the buffer of its `first` value, if nothing else needs that."""
        self.t, self.dtype, code = t, like.dtype, t.code
        known = [t.size_of(dim) for dim in like.shape or ()]
        self.sizes = [Variable(code.text, "int64") if size is None else size for size in known]
        self.varies = None in known
        self.register = Variable(code.text, self.dtype) if all(size == 1 for size in known) else None
        self.buffer: Buffer | None = None
        if self.register:
            value = first and t[first]
        elif self.varies:
            self.buffer, value = t.memory.growable(), first and t[first]
        else:
            value = first and t.writable(first)
            self.buffer = value.buffer if isinstance(value, View) else t.new(self._shape(), self.dtype).buffer
        if value:
            self.set(value)

    def _shape(self) -> Ints:
        return tuple(size.get().as_int() if isinstance(size, Variable) else size for size in self.sizes)

    def get(self) -> Lazy:
        if self.register:
            return Uniform(self.dtype, self._shape(), self.register.get())
        assert self.buffer
        self.buffer.owner = self.t.scopes[-1]
        if self.buffer.slot:
            self.t.memory.locate(self.buffer)
        view = View.of(self.buffer, self.dtype, self._shape())
        self.t.use(view)
        return view

    def set(self, value: Lazy) -> None:
        t = self.t
        t.code.require(len(value.shape) == len(self.sizes), "a rank changes")
        shape = tuple(new if isinstance(size, Variable) else size for size, new in zip(self.sizes, value.shape))
        value = agreeing(t, value, shape)
        if self.register:
            self.register.set(t.element(value))
            return
        assert self.buffer
        is_in_place = isinstance(value, View) and value.buffer is self.buffer and value.is_dense and value.offset == 0
        if self.varies and not is_in_place:
            value = t.stored(value) if tensors.reads(value, self.buffer) else value
            t.memory.resize(self.buffer, shape, self.dtype)
        t.overwrite(View.of(self.buffer, self.dtype, shape), value)
        for size, new in zip(self.sizes, shape):
            if isinstance(size, Variable):
                size.set(new)


def _set_all(t: Translator, cells: list[_Cell], values: list[Lazy]) -> None:
    """As if at once: a value that reads what an earlier one overwrites is stored first."""
    written: list[Buffer] = []
    safe = []
    for cell, value in zip(cells, values, strict=True):
        safe.append(t.stored(value) if any(tensors.reads(value, buffer) for buffer in written) else value)
        if cell.buffer:
            written.append(cell.buffer)
    for cell, value in zip(cells, safe):
        cell.set(value)


def _protect_reads_of_variables(t: Translator, graphs: list[Subgraph]) -> None:
    """What was read from a variable before must not change when the variable is assigned to inside."""
    for op in [op for graph in graphs for op in graph.ops]:
        _protect_reads_of_variables(t, op.callees())
        if op.name == "ASSIGN_VARIABLE":
            t.detach(_variable(t, op).buffer)


def _is_flag(x: Tensor) -> bool:
    return x.dtype == "bool" and x.is_static and product(x.initial_shape) == 1


@row("WHILE", when=lambda op: _is_flag(op.options["condSubgraphIndex"].outputs[0]))
def loop(t: Translator, op: Operator) -> list[Lazy]:
    cond, body = op.options["condSubgraphIndex"], op.options["bodySubgraphIndex"]
    _protect_reads_of_variables(t, [cond, body])
    here = t.scopes[-1].values
    for x in dict.fromkeys([*outer_tensors(cond), *outer_tensors(body)]):
        if any(isinstance(scope.values.get(x), Map) for scope in t.scopes) and isinstance(t[x], Map):
            here[x] = t.stored(t[x])
    cells = [_Cell(t, like, first) for like, first in zip(body.inputs, op.inputs, strict=True)]
    place = t.code.text.place()
    with t.memory.repeated() as time, t.code.forever() as go_on_if:
        with t.scope((place, time)):
            for x, cell in zip(cond.inputs, cells):
                t.bind(x, cell.get())
                if cell.buffer:
                    cell.buffer.owner = None
            go_on_if(t.element(t.run(cond.ops, cond.outputs)[0]))
        with t.scope((place, time)):
            for x, cell in zip(body.inputs, cells):
                t.bind(x, cell.get())
            _set_all(t, cells, t.run(body.ops, body.outputs))
    return [cell.get() for cell in cells]


@row("IF", when=lambda op: _is_flag(op.inputs[0]) and len(op.inputs) == 1)
def branch(t: Translator, op: Operator) -> list[Lazy]:
    graphs = op.options["thenSubgraphIndex"], op.options["elseSubgraphIndex"]
    _protect_reads_of_variables(t, list(graphs))
    cells = [_Cell(t, x) for x in op.outputs]

    def write(graph: Subgraph) -> None:
        with t.scope():
            _set_all(t, cells, t.run(graph.ops, graph.outputs))

    t.code.either(t.element(t[op.inputs[0]]), *(partial(write, graph) for graph in graphs))
    return [cell.get() for cell in cells]


def _variable(t: Translator, op: Operator) -> View:
    name = variable_name(op.inputs[0])
    t.code.require(name in t.constants.variables, "the variable has no first value")
    assert name
    return t.variable(name)


@row("READ_VARIABLE")
def read_variable(t: Translator, op: Operator) -> Lazy:
    return _variable(t, op)


@row("ASSIGN_VARIABLE")
def assign_variable(t: Translator, op: Operator) -> list[Lazy]:
    variable, x = _variable(t, op), op.inputs[1]
    t.code.require((t[x].dtype, t[x].shape) == (variable.dtype, variable.shape), "a variable's shape may change")
    t.detach(variable.buffer, but=x)
    t.overwrite(variable, t[x])
    here = t.scopes[-1].values
    if x in here and not isinstance(here[x], Uniform):
        here[x] = variable
    return []
