"""How far one run's outputs are from another's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from flexdelegate.tools.models import dtype_name, type_text


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `absolute`, plus `relative` times its expected size."""

    basis: str
    """Where it comes from."""
    absolute: float
    relative: float = 0.0
    on_average: float | None = None
    """Takes the place of `absolute` in a second bound, on the mean error of a call."""

    def __str__(self) -> str:
        text = f"{self.absolute:.2g}" if self.absolute or self.relative else "exact"
        if self.relative:
            text += f" + {100 * self.relative:g}%"
        if self.on_average is not None:
            text += f", {self.on_average:.2g} on average"
        return f"{text} ({self.basis})"


@dataclass(frozen=True)
class Difference:
    output: str
    passed: bool
    tolerance: Tolerance
    max_absolute: float = 0.0
    max_relative: float = 0.0
    """Over the elements that are expected not to be zero."""
    mean_absolute: float = 0.0
    """In the worst call."""
    problem: str | None = None
    """What no tolerance forgives."""
    doubt: str | None = None
    """Why a failure proves nothing: the reference's output is "random", or "unsteady" under a slight change."""

    def __str__(self) -> str:
        if self.problem:
            return f"{self.output}: {self.problem}"
        return f"{self.output}: off by up to {self.max_absolute:.3g}, and by {self.mean_absolute:.3g} on average"


def compare(name: str, got: np.ndarray | None, want: np.ndarray | None, tolerance: Tolerance) -> Difference:
    def failed(problem: str) -> Difference:
        return Difference(name, False, tolerance, problem=problem)

    if got is None or want is None:
        return failed(f"the {'model' if got is None else 'reference'} has no such output")
    if (ours := type_text(dtype_name(got), got.shape)) != (theirs := type_text(dtype_name(want), want.shape)):
        return failed(f"{ours}, expected {theirs}")
    if want.dtype.hasobject or not want.size:
        wrong = np.count_nonzero(got != want)
        return failed(f"{wrong} of {want.size} strings differ") if wrong else Difference(name, True, tolerance)
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    actual, expected = got.astype(wide), want.astype(wide)
    if wrong := np.count_nonzero(np.isnan(actual) != np.isnan(expected)):
        return failed(f"NaN in different places ({wrong} of {want.size})")
    with np.errstate(all="ignore"):
        if want.dtype.kind in "iu":  # A float64 does not tell large integers apart.
            errors = (np.maximum(got, want).astype(np.uint64) - np.minimum(got, want).astype(np.uint64)).astype(wide)
        else:
            errors = np.where((actual == expected) | np.isnan(expected), 0, np.abs(actual - expected))
        errors, sizes = np.where(np.isnan(errors), np.inf, errors), np.abs(expected)
        relative = np.where((errors == 0) | (expected == 0), 0, errors / sizes)
        excess = np.maximum(errors - tolerance.relative * np.nan_to_num(sizes, posinf=0), 0)
        worst, mean = float(errors.max()), float(errors.mean())
        passed = bool(excess.max() <= tolerance.absolute)
        if tolerance.on_average is not None and excess.mean() > tolerance.on_average:
            passed = False
    worst_relative = float(np.nan_to_num(relative, nan=np.inf, posinf=np.inf).max())
    return Difference(name, passed, tolerance, worst, worst_relative, mean)


def worst_of(differences: Iterable[Difference]) -> list[Difference]:
    """One for each output, with the tolerance and the doubt of its worst."""
    groups: dict[str, list[Difference]] = {}
    for difference in differences:
        groups.setdefault(difference.output, []).append(difference)
    return [
        replace(
            max(group, key=lambda x: (not x.passed, not x.doubt, x.max_absolute)),
            max_absolute=max(x.max_absolute for x in group),
            max_relative=max(x.max_relative for x in group),
            mean_absolute=max(x.mean_absolute for x in group),
            problem=next((x.problem for x in group if x.problem), None),
        )
        for group in groups.values()
    ]
