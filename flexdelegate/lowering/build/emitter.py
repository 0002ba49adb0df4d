"""Appending an op to a graph under construction: it is folded, simplified or shared with a twin where it can be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flexdelegate import bugs
from flexdelegate.errors import Error, LimitError
from flexdelegate.lowering.build import folding
from flexdelegate.lowering.build.stored_shapes import copied_result
from flexdelegate.lowering.build.values import Values, is_quantized, is_state
from flexdelegate.lowering.builtins import inference, limits
from flexdelegate.lowering.builtins.effects import is_pure
from flexdelegate.lowering.builtins.table import BROADCASTING, having
from flexdelegate.lowering.target import Declined
from subgraphs import Operator, Tensor, schema

_DRAFT_OPS = ("GROW", "SET_ROW")
_HOISTED = having("hoists")


class Emitter(Values):
    def emit(self, op: Operator, like: Sequence[Tensor] | None = None, dtypes: Sequence[str] = ()) -> list[Tensor]:
        """The results of `op`, whose inputs are ours and whose outputs are not made yet.

        `like` are the outputs of the op in a file that it copies. An op that copies none must be within the limits.
        """
        facts, name, inputs = self.facts, op.name, op.inputs
        facts.budget -= 1
        if facts.budget < 0:
            raise LimitError("the rewrite takes too many steps for the size of the model")
        pure = is_pure(op) and not op.intermediates and not op.callees() and not is_state(like or ())
        dtypes = [tensor.dtype for tensor in like] if like is not None else dtypes
        quantized = like is not None and any(map(is_quantized, like))
        key = None
        if pure and not quantized:
            key = (name, op.custom_options, repr(sorted(op.options.items())), *dtypes, *inputs)
            if key in self.emitted:
                return self.emitted[key]
            if self._is_invariant(op):
                return self.parent.emit(op, like, dtypes)
        found = inference.infer_shapes(self, name, inputs, op.options, len(dtypes))
        for i, (dtype, shape) in enumerate(zip(dtypes, found)):
            op.outputs.append(self.tensor(dtype, shape) if like is None else copied_result(self, like[i], shape, op))
        results = self._replacement(op) if key else None
        if results is None and facts.substitute:
            results = facts.substitute(self, op)
        if results is None:
            if like is None and op.custom_options is None and name not in _DRAFT_OPS:
                limits.check(self.target, name, inputs, op.outputs)
            results = self.graph.append(op).outputs
        if key:
            self.emitted[key] = results
        return results

    def _is_invariant(self, op: Operator) -> bool:
        if not self.is_loop or op.name not in _HOISTED:
            return False
        # Integers stay: sizes computed in the body are constants to the runtime, and sizes passed in are not.
        present = [x for x in op.inputs if x is not None]
        return (
            bool(present) and present[0].dtype == "float32" and not any(self.facts.home.get(x) is self for x in present)
        )

    def _replacement(self, op: Operator) -> list[Tensor] | None:
        if op.custom_options is not None:
            return None
        if folded := folding.folded(self, op):
            return folded
        for simplify in self.facts.peepholes.get(op.name, ()):
            try:
                result = simplify(self, op)
            except Declined:
                if op.name in _DRAFT_OPS:
                    raise
                continue
            except Error:
                raise
            except Exception as error:
                bugs.report(f"the peephole {simplify.__name__}", error)
                continue
            if result is not None:
                return result if isinstance(result, list) else [result]
        return None

    def op(self, name: str, /, *inputs: Any, dtype: str | None = None, **options: Any) -> Tensor:
        """Emit a builtin with one output. Options are spelled as in the schema's object API.

        An input may be None (left out), an array, or Python values. A Python number beside a tensor in an elementwise
        op takes that tensor's dtype; other Python ints are int32. Raises Declined if the op is past its limits.
        """
        return self.ops(name, *inputs, count=1, dtype=dtype, **options)[0]

    def ops(self, name: str, /, *inputs: Any, count: int, dtype: str | None = None, **options: Any) -> list[Tensor]:
        """Like `op`, for a builtin with `count` outputs."""
        first = 1 if name == "SELECT_V2" else 0  # Its condition has a dtype of its own.
        peer = next((x.dtype for x in inputs[first:] if type(x) is Tensor), None) if name in BROADCASTING else None
        tensors: list[Any] = [
            x if x is None or type(x) is Tensor else self.constant(x, peer if i >= first else None)
            for i, x in enumerate(inputs)
        ]
        if name != "CAST" and (table := schema.options_type(name)):
            options = schema.default_options(table) | options
        dtypes = [dtype] * count if dtype else inference.infer_dtypes(name, tensors, options, count)
        return self.emit(Operator(name, tensors, [], options), dtypes=dtypes)
