"""The forms of one model, and the choice among them."""

from __future__ import annotations

import time
import weakref
from dataclasses import replace
from functools import cached_property

from flexdelegate import bugs
from flexdelegate.engine import footprint, ledger
from flexdelegate.engine.forms import Form, Settings, Shapes, open_stock
from flexdelegate.errors import MissingKernelError
from flexdelegate.kernels import registry
from flexdelegate.models import flex_ops
from flexdelegate.models.mapping import OpenModel
from flexdelegate.runtime.stock import Stock
from subgraphs import Model, Subgraph, Tensor

Key = tuple[int, Shapes]
"""An entry point's index, and the shapes of its inputs."""


class Engine:
    """The general form serves any shape that the file declares. Other forms are made when calls need or earn them."""

    def __init__(self, source: OpenModel, settings: Settings) -> None:
        self.source, self.settings = source, settings
        self.model = source.model
        """The source's, with the inner tensors that the caller reads as further outputs."""
        self.is_lowered = settings.lower and flex_ops.has_flex(self.model)
        self.is_single = not self.is_lowered or bool(self.changing_entries or settings.delegates)
        """State lives in a stock interpreter, so a model that has any cannot move to another."""
        self.allocates_as_primary = False
        self._start()

    def _start(self) -> None:
        self.specialized: dict[Key, Form | None] = {}
        self.ledger = ledger.Ledger()
        self._loose: Form | None = None
        self._plain: weakref.ref[Form] | None = None
        self._kept_plain: Form | None = None
        start = time.perf_counter()
        # A model that cannot move to another form must be ready for any size that its inputs are given.
        rewritten = self._rewritten(trust_shapes=not self.is_single) if self.is_lowered else None
        self.general = rewritten or self.plain()
        self.ledger.cost = time.perf_counter() - start

    @cached_property
    def changing_entries(self) -> set[int]:
        from flexdelegate.engine.state import changing_entries

        return {self.model.subgraphs.index(graph) for graph in changing_entries(self.model)}

    @cached_property
    def has_all_kernels(self) -> bool:
        return all(registry.has_kernel(node.op) for _, _, node in flex_ops.flex_nodes(self.model))

    @cached_property
    def catalogue(self) -> Stock:
        """The file as it is, never allocated: it describes the file's tensors and ops, and holds its constants."""
        return open_stock(self.source.model, self.source, self.settings)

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
            self._loose = self._rewritten(trust_shapes=False) or self.plain()
            if self._loose.weight_bytes > ledger.MAX_BYTES:
                self.general = self._loose
        return self._loose

    def form_for(self, key: Key) -> tuple[Form, int]:
        """The form that serves these shapes, and the entry point's index in it."""
        number, shapes = key
        if self.is_single:
            return self.general, number
        if special := self.specialized.get(key):
            return special, 0
        if any(0 in shape for shape in shapes) and self.has_all_kernels:
            return self.plain(), number  # Some builtins abort the process on an empty tensor.
        graph = self.model.subgraphs[number]
        if _is_declared(graph, shapes):
            return self.general, number
        if all(x.shape is None or len(x.shape) == len(shape) for x, shape in zip(graph.inputs, shapes)):
            return self.loose(), number
        return self.plain(), number

    def can_specialize(self, key: Key, form: Form) -> bool:
        """Whether these shapes, which `form` serves now, could get a form of their own."""
        if self.is_single or not self.settings.specialize or key in self.specialized or not form.is_rewritten:
            return False
        is_fixed = form is not self._loose and all(x.is_static for x in self.model.subgraphs[key[0]].inputs)
        return not is_fixed and self.ledger.has_room(form.weight_bytes)

    def specialize(self, key: Key) -> None:
        start = time.perf_counter()
        graph, shapes = self.model.subgraphs[key[0]], key[1]
        self.specialized[key] = None
        if model := self._rewrite(_is_declared(graph, shapes), graph, shapes):
            size = footprint.weight_bytes(model) + footprint.activation_bytes(model)
            if self.ledger.has_room(size) and (form := self._loaded(model)):
                self.specialized[key] = form
                self.ledger.start_trial(key, size)
        self.ledger.note_stall(time.perf_counter() - start)

    def watch(self, number: int, tensors: list[Tensor]) -> None:
        """Start again, with forms in which these tensors of an entry point outlast the call."""
        old = self.model.subgraphs[number]
        new = replace(old, outputs=[*old.outputs, *tensors])
        signatures = {
            name: replace(signature, subgraph=new) if signature.subgraph is old else signature
            for name, signature in self.model.signatures.items()
        }
        graphs = [new if graph is old else graph for graph in self.model.subgraphs]
        self.model = replace(self.model, subgraphs=graphs, signatures=signatures)
        self._start()

    def _rewritten(self, trust_shapes: bool) -> Form | None:
        model = self._rewrite(trust_shapes)
        return self._loaded(model) if model else None

    def _rewrite(self, trust_shapes: bool, entry: Subgraph | None = None, shapes: Shapes = ()) -> Model | None:
        from flexdelegate.lowering.pipeline import rewrite
        from flexdelegate.lowering.target import Target

        target = Target(self.settings.runtime, trust_shapes=trust_shapes)
        if entry:
            model, _ = rewrite(self.model, target, dict(zip(entry.inputs, shapes)), [entry])
        else:
            model, _ = rewrite(self.model, target)
        return None if model is self.model else model

    def _loaded(self, model: Model) -> Form | None:
        _require_kernels(model)
        try:
            return Form(model, self.source, self.settings, is_rewritten=True)
        except (ValueError, RuntimeError) as error:
            self.plain()  # If the fault is the model's, this reports it in the model's own terms.
            bugs.report("loading the rewritten model", error)
            return None


def _is_declared(graph: Subgraph, shapes: Shapes) -> bool:
    return all(tensor.accepts(shape) for tensor, shape in zip(graph.inputs, shapes))


def _require_kernels(model: Model) -> None:
    missing: dict[str, str] = {}
    for graph, _, node in flex_ops.flex_nodes(model):
        if not registry.has_kernel(node.op):
            missing.setdefault(node.op, f"subgraph {graph.name!r}")
    if missing:
        raise MissingKernelError.listing(missing)
