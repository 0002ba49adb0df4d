"""How far one run's outputs are from another's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flexdelegate.tools.models import Arrays, dtype_name, type_text

Tolerance = Callable[[str, np.ndarray], Any]
"""The absolute error allowed in an output, or in each element, given its name and the expected values."""


@dataclass(frozen=True)
class Difference:
    output: str
    passed: bool
    max_absolute: float = 0.0
    max_relative: float = 0.0
    """Over the elements that are expected not to be zero."""
    problem: str | None = None
    """What no threshold forgives."""

    def __str__(self) -> str:
        return f"{self.output}: {self.problem or f'off by up to {self.max_absolute:.3g}'}"


@dataclass(frozen=True)
class Check:
    subject: str
    reference: str
    threshold: float | None
    passed: bool
    outputs: list[Difference]
    problem: str | None = None


def compare(name: str, got: np.ndarray | None, want: np.ndarray | None, tolerance: Tolerance) -> Difference:
    if got is None or want is None:
        return Difference(name, False, problem=f"the {'model' if got is None else 'reference'} has no such output")
    if (ours := type_text(dtype_name(got), got.shape)) != (theirs := type_text(dtype_name(want), want.shape)):
        return Difference(name, False, problem=f"{ours}, expected {theirs}")
    if want.dtype.hasobject:
        wrong = int(np.sum(got != want))
        return Difference(name, not wrong, problem=f"{wrong} of {want.size} strings differ" if wrong else None)
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    actual, expected = got.astype(wide), want.astype(wide)
    if wrong := int(np.sum(np.isnan(actual) != np.isnan(expected))):
        return Difference(name, False, problem=f"NaN in different places ({wrong} of {want.size})")
    with np.errstate(all="ignore"):
        if want.dtype.kind in "iu":  # A float64 does not tell large integers apart.
            errors = (np.maximum(got, want).astype(np.uint64) - np.minimum(got, want).astype(np.uint64)).astype(wide)
        else:
            errors = np.where((actual == expected) | np.isnan(expected), 0, np.abs(actual - expected))
        relative = np.where((errors == 0) | (expected == 0), 0, errors / np.abs(expected))
        passed = bool(np.all(errors <= tolerance(name, want)))
    worst = float(np.max(errors, initial=0))
    return Difference(name, passed, worst, float(np.max(np.nan_to_num(relative, nan=np.inf, posinf=np.inf), initial=0)))


def compare_runs(got: Sequence[Arrays], want: Sequence[Arrays], tolerance: Tolerance) -> list[Difference]:
    """For each output, the worst over all calls."""
    return worst_of(
        compare(name, ours.get(name), theirs.get(name), tolerance)
        for ours, theirs in zip(got, want, strict=True)
        for name in ours | theirs
    )


def worst_of(differences: Iterable[Difference]) -> list[Difference]:
    found: dict[str, Difference] = {}
    for new in differences:
        old = found.get(new.output, new)
        found[new.output] = replace(
            old,
            passed=old.passed and new.passed,
            max_absolute=max(old.max_absolute, new.max_absolute),
            max_relative=max(old.max_relative, new.max_relative),
            problem=old.problem or new.problem,
        )
    return list(found.values())


def check(subject: str, got: Sequence[Arrays], reference: str, want: Sequence[Arrays], threshold: float) -> Check:
    outputs = compare_runs(got, want, lambda name, values: threshold)
    problem = None if outputs else "there are no outputs to compare"
    return Check(subject, reference, threshold, not problem and all(x.passed for x in outputs), outputs, problem)
