"""The one tolerance of `verify` and `lower`: what the dtypes round, and what the reference itself makes of that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flexdelegate.tools.comparison import Difference, Tolerance, compare, worst_of
from flexdelegate.tools.hosts import RUN_ERRORS
from flexdelegate.tools.models import Arrays, ModelFile, Recorded, TfliteFile, signatures_of
from flexdelegate.tools.nudges import Nudger, stored
from subgraphs import Tensor

Rerun = Callable[[ModelFile, Sequence[Recorded]], list[Arrays]]
"""Runs the reference, or a nudged copy of it, on a fresh interpreter."""


class Precision(NamedTuple):
    share: float
    """The error that needs no excuse, as a share of an element's size plus the output's typical size."""
    step: float
    """The share by which a nudge changes an input: enough to tip some roundings the other way."""
    name: str


FLOAT32 = Precision(1e-5, 2**-21, "float32")
FLOAT16 = Precision(2e-3, 2**-10, "float16")
BFLOAT16 = Precision(1.6e-2, 2**-7, "bfloat16")
QUANTIZED = Precision(2e-2, 2**-14, "quantized")

_FLOOR = 1e-4
_QUANTIZED_STEPS = 2
_NUDGES = 8
_MARGIN, _MEAN_MARGIN = 3, 2
_LARGEST_EXCUSED_SHARE = 0.25


def precision_of(*models: ModelFile | None) -> Precision:
    """The coarsest in which any of them computes, or that only some store their weights in. None is a recording."""
    computed, kept = zip(*map(_precisions, models))
    return max(*computed, *(set.union(*kept) - set.intersection(*kept)), FLOAT32)


def _precisions(model: ModelFile | None) -> tuple[Precision, set[Precision]]:
    """Weights that are widened before use lose nothing more as the model runs."""
    computed, kept = FLOAT32, set()
    if isinstance(model, TfliteFile):
        for graph in model.model.subgraphs:
            for tensor, readers in (dict.fromkeys(graph.outputs, ()) | graph.readers()).items():
                if tensor is None:
                    continue
                if tensor.data is not None and all(op.name == "DEQUANTIZE" for op in readers):
                    kept.add(_precision(tensor))
                else:
                    computed = max(computed, _precision(tensor))
    return computed, kept


def _precision(tensor: Tensor) -> Precision:
    if tensor.is_quantized and "int" in tensor.dtype:
        return QUANTIZED
    return {"float16": FLOAT16, "bfloat16": BFLOAT16}.get(tensor.dtype, FLOAT32)


@dataclass(frozen=True)
class Judge:
    model: ModelFile
    """Names the inputs and outputs."""
    reference: ModelFile
    precision: Precision
    threshold: float | None
    """An absolute error, in place of the default."""
    rerun: Rerun

    def differences(
        self, calls: Sequence[Recorded], got: Sequence[Arrays], want: Sequence[Arrays]
    ) -> dict[str, list[Difference]]:
        """By signature, each output's worst. The reference runs again only if an output fails without that."""
        evidence = _Evidence(self, calls)
        numbers: dict[tuple[str, str], list[int]] = {}
        for number, (call, ours, theirs) in enumerate(zip(calls, got, want, strict=True)):
            for name in ours | theirs:
                numbers.setdefault((call.signature, name), []).append(number)
        found: dict[str, list[Difference]] = {call.signature: [] for call in calls}
        for (key, name), own in numbers.items():
            found[key].append(self._difference(key, _Output(name, own), got, want, evidence))
        return found

    def _difference(
        self, key: str, output: _Output, got: Sequence[Arrays], want: Sequence[Arrays], evidence: _Evidence
    ) -> Difference:
        sizes = output.sizes(want)
        tolerance = self._tolerance(key, output, want, sizes)
        found = output.compare(got, want, tolerance)
        if found.passed or not evidence.repeated:
            return found
        baseline, again = evidence.repeated
        if not output.compare(again, baseline, tolerance).passed:
            return replace(found, doubt="random")
        if self.threshold is not None:
            return found
        moves = [output.compare(run, baseline, tolerance) for run in evidence.nudged]
        if found.problem:
            return replace(found, doubt="unsteady") if any(move.problem for move in moves) else found
        moves = [move for move in moves if 0 < move.max_absolute < math.inf]
        if not moves:
            return found
        [move] = worst_of(moves)
        widened = Tolerance(
            f"{tolerance.basis}; a nudge moves it by {move.max_absolute:.2g}",
            tolerance.absolute + _MARGIN * move.max_absolute,
            tolerance.relative,
            max(tolerance.absolute, _MEAN_MARGIN * move.mean_absolute),
        )
        found = output.compare(got, want, widened)
        if found.passed and found.mean_absolute > _LARGEST_EXCUSED_SHARE * _typical(sizes, np.mean) + _FLOOR:
            return replace(found, passed=False, doubt="unsteady")
        return found

    def _tolerance(self, key: str, output: _Output, want: Sequence[Arrays], sizes: np.ndarray) -> Tolerance:
        if self.threshold is not None:
            return Tolerance("given", self.threshold)
        tensor = None
        if isinstance(self.model, TfliteFile):
            tensor = signatures_of(self.model.model)[key].outputs.get(output.name)
        if tensor and _precision(tensor) is QUANTIZED:
            return Tolerance("quantized steps", _QUANTIZED_STEPS)
        first = want[output.numbers[0]].get(output.name)
        if first is None or first.dtype.kind in "biuO":
            return Tolerance("discrete values", 0)
        # The median, since one huge value, such as a mask's, must not excuse the rest.
        absolute = _FLOOR + self.precision.share * _typical(sizes, np.median)
        if tensor and _precision(codes := stored(tensor)) is QUANTIZED and codes.quantization.scale is not None:
            absolute = max(absolute, _FLOOR + _QUANTIZED_STEPS * float(max(codes.quantization.scale)))
        return Tolerance(self.precision.name, absolute, self.precision.share)


def _typical(sizes: np.ndarray, average: Callable[[np.ndarray], np.floating]) -> float:
    return float(average(sizes)) if sizes.size else 0.0


class _Output(NamedTuple):
    name: str
    numbers: list[int]
    """Of the calls that give it."""

    def compare(self, got: Sequence[Arrays], want: Sequence[Arrays], tolerance: Tolerance) -> Difference:
        name = self.name
        return worst_of(compare(name, got[i].get(name), want[i].get(name), tolerance) for i in self.numbers)[0]

    def sizes(self, run: Sequence[Arrays]) -> np.ndarray:
        """The finite magnitudes of its elements."""
        values = [run[i][self.name] for i in self.numbers if self.name in run[i]]
        parts = [np.abs(x.astype(np.complex128)).ravel() for x in values if not x.dtype.hasobject]
        sizes = np.concatenate([np.zeros(0), *parts])
        return sizes[np.isfinite(sizes)]


class _Evidence:
    """Further runs of the reference, made on first need. One that fails shows nothing."""

    def __init__(self, judge: Judge, calls: Sequence[Recorded]) -> None:
        self._judge, self._calls = judge, calls

    @cached_property
    def repeated(self) -> list[list[Arrays]]:
        try:
            return [self._judge.rerun(self._judge.reference, self._calls) for _ in range(2)]
        except RUN_ERRORS:
            return []

    @cached_property
    def nudged(self) -> list[list[Arrays]]:
        judge, nudger, runs = self._judge, Nudger(self._judge.precision.step), []
        for _ in range(_NUDGES):
            calls = [nudger.call(judge.model, call) for call in self._calls]
            with suppress(*RUN_ERRORS):
                runs.append(judge.rerun(nudger.model(judge.reference), calls))
        return runs
