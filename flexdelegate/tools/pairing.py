"""Calling one model by the names that another has for its inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Sequence

from flexdelegate.errors import Error, UsageError
from flexdelegate.tools.inputs import InputOptions, Inputs
from flexdelegate.tools.models import Arrays, ModelFile, Recorded, Spec
from flexdelegate.tools.tolerance import Rerun


class Counterpart:
    """The other model, for calls like this one of the model. `run` takes calls in the other's own names."""

    def __init__(self, model: ModelFile, other: ModelFile, call: Recorded, run: Rerun) -> None:
        self._run = run
        self._key = other.signature(call.signature if call.signature and "" not in other.signatures else None)
        ours, theirs = model.signatures[call.signature], other.signatures[self._key]
        if theirs.file_ops and any(x.dtype.hasobject for x in call.inputs.values()) and not ours.file_ops:
            raise UsageError(f"{other.name} touches files ({', '.join(theirs.file_ops)}), so it is passed no text")
        fed = [spec for spec in ours.inputs if spec.name in call.inputs]
        needed = [spec for spec in theirs.inputs if not spec.is_optional or spec.name in call.inputs]
        self.notes: list[str] = []
        self._inputs, self._outputs = self._paired(fed, needed), self._paired(ours.outputs, theirs.outputs)
        if not len(self._inputs) == len(fed) == len(needed):
            sides = (", ".join(spec.name for spec in side) for side in (fed, needed))
            raise Error(f"the inputs of {model.name} ({next(sides)}) are not those of {other.name} ({next(sides)})")
        # Fetches that are left over are a graph's own affair; those of a model are a difference.
        self._keeps_all = not other.is_graph or len(self._outputs) < len(ours.outputs)

    def results(self, other: ModelFile, calls: Sequence[Recorded]) -> list[Arrays]:
        """`other` may be a copy with other weights."""
        renamed = []
        for call in calls:
            values = {theirs: call.inputs[ours] for theirs, ours in self._inputs.items()}
            renamed.append(Recorded(self._key, Inputs(other, InputOptions(self._key, values)).draw(), {}))
        return [
            {self._outputs.get(name, name): x for name, x in result.items() if self._keeps_all or name in self._outputs}
            for result in self._run(other, renamed)
        ]

    def _paired(self, ours: Sequence[Spec], theirs: Sequence[Spec]) -> dict[str, str]:
        """Our name for each of theirs: the same one, but for what converters add, or else the one in the same place."""
        pairs: dict[str, str] = {}
        for stem in (str, lambda name: re.sub(r"^serving_default_|:0$", "", name)):
            free = {stem(spec.name): spec.name for spec in ours if spec.name not in pairs.values()}
            for spec in theirs:
                if spec.name not in pairs and stem(spec.name) in free:
                    pairs[spec.name] = free.pop(stem(spec.name))
        left = [spec.name for spec in ours if spec.name not in pairs.values()]
        if len(left) == len(rest := [spec.name for spec in theirs if spec.name not in pairs]):
            pairs |= dict(zip(rest, left))
            self.notes += [f"{x} is paired with the reference's {name} by position" for name, x in zip(rest, left)]
        return pairs
