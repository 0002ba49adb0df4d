"""The forms of one model, and the choice among them."""

from __future__ import annotations

import time
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from flexdelegate import bugs
from flexdelegate.engine import ledger
from flexdelegate.engine.forms import Form, Settings, Shapes, open_stock
from flexdelegate.errors import MissingKernelError
from flexdelegate.kernels import registry
from flexdelegate.models import flex_ops
from flexdelegate.models.mapping import OpenModel
from flexdelegate.models.variables import HANDLE_OPS
from flexdelegate.runtime.stock import Stock
from subgraphs import Model, Tensor

if TYPE_CHECKING:
    from flexdelegate.engine.variables import Variables
    from flexdelegate.native.boundary import Compiled

_SMALL_BYTES = 2 << 20


class Engine:
    """The general form serves any shape that the file declares. Other forms are made when calls need or earn them."""

    def __init__(self, source: OpenModel, settings: Settings) -> None:
        self.source, self.settings = source, settings
        self.model = source.model
        """The source's, with the inner tensors that the caller reads as further outputs."""
        self.is_lowered = settings.lower and flex_ops.has_flex(self.model)
        self.has_state = self.is_lowered and bool(self.changing_entries)
        self.is_single = not self.is_lowered or self.has_state or bool(settings.delegates)
        """One form must then be right for all shapes, and no call can be repeated on another."""
        self.variables: Variables | None = None
        self.can_specialize = self.is_lowered and settings.specialize and not settings.delegates
        has_variables = any(op.name in HANDLE_OPS for graph in self.model.subgraphs for op in graph.ops)
        if self.can_specialize and (self.has_state or has_variables):
            from flexdelegate.engine.variables import Variables, first_values

            first = first_values(self.model)
            self.variables = None if first is None else Variables(first)
            self.can_specialize = first is not None or not self.has_state
        self.allocates_as_primary = False
        self.entries: weakref.WeakSet[Any] = weakref.WeakSet()
        self._start()

    def _start(self) -> None:
        self.ledger = ledger.Ledger()
        self._loose: Form | None = None
        self._plain: weakref.ref[Form] | None = None
        self._kept_plain: Form | None = None
        self._replaced_bytes = 0
        start = time.perf_counter()
        model = self._rewrite(trust_shapes=not self.is_single) if self.is_lowered else None
        if model and self.variables and self.variables.first:
            from flexdelegate.engine.variables import add_accessors

            add_accessors(model, self.variables.first)
        self.general = (self.loaded(model) if model else None) or self.plain()
        self.load_seconds = time.perf_counter() - start

    @cached_property
    def changing_entries(self) -> set[int]:
        from flexdelegate.engine.state import changing_entries

        return {self.model.subgraphs.index(graph) for graph in changing_entries(self.model)}

    @cached_property
    def has_all_kernels(self) -> bool:
        return all(registry.has_kernel(node.op) for _, _, node in flex_ops.flex_nodes(self.model))

    @cached_property
    def may_compile(self) -> bool:
        return find_spec("llvmlite") is not None

    @cached_property
    def catalogue(self) -> Stock:
        """The file as it is, never allocated: it describes the file's tensors and ops, and holds its constants."""
        return open_stock(self.source.model, self.source, self.settings)

    def is_declared(self, number: int, shapes: Shapes) -> bool:
        return all(tensor.accepts(shape) for tensor, shape in zip(self.model.subgraphs[number].inputs, shapes))

    def variable_bytes(self) -> int:
        """What their arrays will take, if they are yet to be made."""
        return self.variables.size if self.variables and not self.variables.arrays else 0

    def plain(self) -> Form:
        """Every op as the file has it. A large model keeps this form only while an entry point is on it."""
        form = self._plain() if self._plain else None
        if form is None:
            _require_kernels(self.model)
            form = Form(self.model, self.source, self.settings, is_rewritten=False)
            self._plain = weakref.ref(form)
            if self.is_lowered and form.weight_bytes <= ledger.MAX_BYTES:
                self._kept_plain = form
        return form

    def loose(self) -> Form:
        """For sizes other than those that the file declares, which a stock interpreter also accepts."""
        if self._loose is None:
            model = self._rewrite(trust_shapes=False)
            self._loose = (self.loaded(model) if model else None) or self.plain()
            if self._loose.weight_bytes > ledger.MAX_BYTES:
                self.general = self._loose
        return self._loose

    def form_for(self, number: int, shapes: Shapes) -> Form:
        """Of those that are not special."""
        if self.is_single:
            return self.general
        if any(0 in shape for shape in shapes) and self.has_all_kernels:
            return self.plain()  # Some builtins abort the process on an empty tensor.
        if self.is_declared(number, shapes):
            return self.general
        inputs = self.model.subgraphs[number].inputs
        keeps_ranks = all(x.shape is None or len(x.shape) == len(shape) for x, shape in zip(inputs, shapes))
        return self.loose() if keeps_ranks else self.plain()

    def special_model(
        self, number: int, shapes: Sequence[Any], is_declared: bool, is_compiled: bool
    ) -> tuple[Model, Compiled | None] | None:
        if is_compiled:
            from flexdelegate.engine.compiling import compiled_model
            from flexdelegate.native.machine import obstacle

            if obstacle():
                self.may_compile = False
                return None
            return compiled_model(self.model, number, shapes, is_declared, self.settings, self.variables)
        model = self._rewrite(is_declared, number, shapes)
        return (model, None) if model else None

    def make_way_for(self, activation_bytes: int, number: int) -> int:
        """What a special form's activations add. The largest take the place of the general form's, which are let go."""
        if activation_bytes <= max(self._replaced_bytes, _SMALL_BYTES):
            return activation_bytes
        forms = {self.general, self._loose or self.general}
        users = [entry for entry in self.entries if entry.form in forms]
        if any(form.stock.views for form in forms) or any(e.has_unread_outputs() and e.number != number for e in users):
            return activation_bytes
        if self.variables and self.variables.first:
            if not self.variables.bring_to_arrays(self.general):
                return activation_bytes
            self.variables.is_in_general = False
        for entry in users:
            entry.step_aside()
        for form in forms:
            form.reload()
        added, self._replaced_bytes = self._replaced_bytes, activation_bytes
        return added

    def watch(self, number: int, tensors: list[Tensor]) -> None:
        """Start again, with forms in which these tensors of an entry point outlast the call."""
        old = self.model.subgraphs[number]
        self.model = self.model.with_subgraphs({old: replace(old, outputs=[*old.outputs, *tensors])})
        self._start()

    def _rewrite(self, trust_shapes: bool, number: int | None = None, shapes: Sequence[Any] = ()) -> Model | None:
        from flexdelegate.lowering.pipeline import rewrite
        from flexdelegate.lowering.target import in_process

        target = in_process(self.settings.runtime, trust_shapes=trust_shapes)
        if number is None:
            model, _ = rewrite(self.model, target)
        else:
            entry = self.model.subgraphs[number]
            model, _ = rewrite(self.model, target, dict(zip(entry.inputs, shapes)), [entry])
        return None if model is self.model else model

    def loaded(self, model: Model, compiled: Compiled | None = None) -> Form | None:
        _require_kernels(model)
        try:
            return Form(model, self.source, self.settings, is_rewritten=True, compiled=compiled)
        except (ValueError, RuntimeError) as error:
            self.plain()  # If the fault is the model's, this reports it in the model's own terms.
            bugs.report("loading the rewritten model", error)
            return None


def _require_kernels(model: Model) -> None:
    missing: dict[str, str] = {}
    for graph, _, node in flex_ops.flex_nodes(model):
        if not registry.has_kernel(node.op):
            missing.setdefault(node.op, f"subgraph {graph.name!r}")
    if missing:
        raise MissingKernelError.listing(missing)
