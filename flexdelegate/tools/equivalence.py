"""Whether a lowered model behaves like its original: on each signature, over several calls, and at other sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from flexdelegate.errors import UsageError
from flexdelegate.lowering.files.weights_io import GET, SET, UNUSED
from flexdelegate.tools import bridge, one_line
from flexdelegate.tools.comparison import Difference, worst_of
from flexdelegate.tools.hosts import RUN_ERRORS, CrashError, Host, Outcome, succeeded
from flexdelegate.tools.inputs import InputOptions, Inputs, require_fit, with_feeds_read
from flexdelegate.tools.models import Arrays, ModelFile, Recorded, Runtime, Spec, TfliteFile, described
from flexdelegate.tools.tolerance import Judge, precision_of

SAME, DIFFERS, CRASHED, NOT_CHECKED, REFUSED = "same", "differs", "crashed", "not checked", "refused"

_AS_IT_IS = Runtime(lower=False)
_ROUNDS = 3
_LARGER_BATCH, _STRETCH = 3, 2
_MOST_OTHER_SIZES = 8


@dataclass(frozen=True)
class OtherSize:
    """A size that the result does not declare, at which the original runs."""

    inputs: dict[str, str]
    status: str
    """As for a signature, or `refused`: the result fails with an error, as it may."""
    reason: str | None = None


@dataclass(frozen=True)
class SignatureCheck:
    signature: str
    status: str
    """same, differs, crashed or not checked."""
    calls: int = 0
    outputs: list[Difference] = field(default_factory=list)
    reason: str | None = None
    other_sizes: list[OtherSize] = field(default_factory=list)


def compare_signatures(
    original: TfliteFile,
    result: TfliteFile,
    options: InputOptions,
    threshold: float | None,
    host: Host,
    front: TfliteFile | None = None,
    can_resize: bool = True,
) -> list[SignatureCheck]:
    """Call all signatures in turn, several times, on one interpreter for each model, so that state counts too.

    front: makes the result's inputs from the original's.
    """
    original = bridge.at_the_sizes_of(original, result)
    shared = {key: original.signatures[key] for key in result.signatures if key in original.signatures}
    specs = {spec.name: spec for interface in shared.values() for spec in interface.inputs}
    options = with_feeds_read(options, list(specs.values()), original.name)
    names, given = specs.keys(), {*options.files, *options.values}
    if unknown := given - names:
        raise UsageError(f"{original.name} has no input {min(unknown)!r}; it has {', '.join(sorted(names)) or 'none'}")
    rounds: dict[str, list[Recorded]] = {}
    checks = {}
    pair = _Pair(original, result, threshold, host, front)
    for key, interface in shared.items():
        try:
            rounds[key] = pair.fitting(_rounds(original, key, options, host))
        except CrashError as error:
            checks[key] = SignatureCheck(key, CRASHED, reason=str(error))
        except RUN_ERRORS as error:
            if given & {spec.name for spec in interface.inputs}:
                raise  # The user asked for this check, with a file that does not serve.
            checks[key] = SignatureCheck(key, NOT_CHECKED, reason=one_line(error))
    checks |= pair.checks([made[number] for number in range(_ROUNDS) for made in rounds.values()])
    for key in rounds:
        if checks[key].status == SAME and can_resize and not front:
            checks[key] = _with_other_sizes(checks[key], pair, rounds)
    if len(shared) < len(result.signatures):
        checks |= _weight_checks(result, host)
    return [checks[key] for key in result.signatures]


def _weight_checks(result: TfliteFile, host: Host) -> dict[str, SignatureCheck]:
    """What is set must come back, from a model that starts with other values."""
    reason: str | None
    get = Recorded(GET, {UNUSED: np.zeros(1, np.float32)}, {})
    try:
        [first] = host.results(result, _AS_IT_IS, [get])
        new = {name: np.asarray(x + np.ones_like(x)) if x.dtype.kind in "iuf" else x for name, x in first.items()}
        _, last = host.results(result, _AS_IT_IS, [Recorded(SET, new, {}), get])
    except RUN_ERRORS as error:
        status, reason = CRASHED if isinstance(error, CrashError) else DIFFERS, one_line(error)
    else:
        lost = [name for name, x in new.items() if x.tobytes() != last[name].tobytes() and x.dtype.kind != "O"]
        status, reason = (DIFFERS, f"{lost[0]} does not come back as it was set") if lost else (SAME, None)
    return {key: SignatureCheck(key, status, 1, reason=reason) for key in (GET, SET)}


def _rounds(model: TfliteFile, key: str, options: InputOptions, host: Host) -> list[Recorded]:
    """Calls on which the original runs. The second is larger if it can be; the last shows what they left behind."""
    interface = model.signatures[key]
    if interface.file_ops and any(spec.dtype == "string" for spec in interface.inputs):
        raise UsageError(f"it would touch files ({', '.join(interface.file_ops)})")
    own = options.for_signature(key, interface)
    inputs = Inputs(model, own)
    first = inputs.first_call(_AS_IT_IS, host)
    if not inputs.shapes and any(spec.shape is None or spec.shape[:1] == (None,) for spec in inputs.specs):
        own = replace(own, batch_size=_LARGER_BATCH)
    second = Recorded(key, Inputs(model, own).draw(1, inputs.guess, _STRETCH), {})
    if isinstance(host.outcomes(model, _AS_IT_IS, [first, second])[-1], Exception):
        second = Recorded(key, inputs.draw(1), {})
    return [first, second, Recorded(key, inputs.draw(2), {})]


def _with_other_sizes(check: SignatureCheck, pair: _Pair, rounds: dict[str, list[Recorded]]) -> SignatureCheck:
    """Each size comes between calls at the declared one, so that state is carried into it and out of it."""
    first, _, last = rounds[check.signature]
    afterwards = [made[-1] for made in rounds.values()]
    found = []
    for names, axis in list(_fixed_axes(pair.original.signatures[check.signature].inputs))[:_MOST_OTHER_SIZES]:
        resized = [_doubled(first, last, names, axis), _doubled(last, first, names, axis)]
        if other := pair.other_size([first, *resized, *afterwards]):
            found.append(other)
            if other.status in (DIFFERS, CRASHED):
                shapes = ", ".join(f"{name} {other.inputs[name]}" for name in names)
                return replace(check, status=other.status, reason=f"on {shapes}: {other.reason}", other_sizes=found)
    return replace(check, other_sizes=found)


def _fixed_axes(specs: Sequence[Spec]) -> Iterator[tuple[list[str], int]]:
    """Inputs that may have one size on an axis grow together, since they mostly have to."""
    shapes = {spec.name: spec.shape for spec in specs if spec.shape}
    for axis in range(max(map(len, shapes.values()), default=0)):
        sizes = {name: shape[axis] for name, shape in shapes.items() if len(shape) > axis}
        for fixed in dict.fromkeys(filter(None, sizes.values())):
            yield [name for name, size in sizes.items() if size in (fixed, None)], axis


def _doubled(call: Recorded, other: Recorded, names: list[str], axis: int) -> Recorded:
    joined = {name: np.concatenate([call.inputs[name], other.inputs[name]], axis) for name in names}
    return call._replace(inputs=call.inputs | joined)


class _Pair:
    """The two models, each run afresh on the same calls."""

    def __init__(
        self, original: TfliteFile, result: TfliteFile, threshold: float | None, host: Host, front: TfliteFile | None
    ) -> None:
        self.original, self.result, self._host, self._front = original, result, host, front
        self._judge = Judge(original, original, precision_of(original), threshold, self._rerun)

    def fitting(self, calls: list[Recorded]) -> list[Recorded]:
        """The calls whose text, or whose front end's results, the result has room for. One must."""
        found, reason = [], ""
        for call in calls:
            try:
                [(key, inputs, _)] = self._translated([call])
                for spec in self.result.signatures[key].inputs:
                    require_fit(spec, inputs[spec.name].shape)
            except UsageError as error:
                reason = str(error)
            else:
                found.append(call)
        if not found:
            raise UsageError(reason)
        return (found * _ROUNDS)[:_ROUNDS]

    def _translated(self, calls: Sequence[Recorded]) -> list[Recorded]:
        given = self._host.results(self._front, _AS_IT_IS, calls) if self._front else [call.inputs for call in calls]
        return [
            Recorded(key, {x.name: bridge.as_input(x, inputs[x.name]) for x in self.result.signatures[key].inputs}, {})
            for (key, _, _), inputs in zip(calls, given)
        ]

    def checks(self, calls: Sequence[Recorded]) -> dict[str, SignatureCheck]:
        keys = list(dict.fromkeys(call.signature for call in calls))
        if not keys:
            return {}
        try:
            want = self._wanted(self.original, calls, keeps_going=True)
            got = self._got(calls, keeps_going=True)
        except CrashError as error:
            return {key: SignatureCheck(key, CRASHED, reason=str(error)) for key in keys}
        checks: dict[str, SignatureCheck] = {}
        for call, ours, theirs in zip(calls, got, want):
            key = call.signature
            if isinstance(ours, Exception) and not isinstance(theirs, Exception):
                checks.setdefault(key, SignatureCheck(key, DIFFERS, reason=f"the result fails: {one_line(ours)}"))
        ran = [number for number, pair in enumerate(zip(got, want)) if not _has_failure(pair)]
        signatures = [calls[number].signature for number in ran]
        for key, outputs in self._differences(calls, got, want, ran).items():
            status, reason = _verdict(outputs)
            checks.setdefault(key, SignatureCheck(key, status, signatures.count(key), outputs, reason))
        for call, theirs in zip(calls, want):
            if isinstance(theirs, Exception):
                reason = f"the original fails: {one_line(theirs)}"
                checks.setdefault(call.signature, SignatureCheck(call.signature, NOT_CHECKED, reason=reason))
        return checks

    def other_size(self, calls: Sequence[Recorded]) -> OtherSize | None:
        """The second call is the first at that size. After a failure of either model, their states may part."""
        try:
            want = self._wanted(self.original, calls)
        except CrashError:
            return None  # The original never promised to take this size.
        if _has_failure(want[:2]):
            return None
        inputs = described(calls[1].inputs)
        try:
            got = self._got(calls[: len(want)])
        except CrashError as error:
            return OtherSize(inputs, CRASHED, str(error))
        if errors := [x for x in got[:2] if isinstance(x, Exception)]:
            return OtherSize(inputs, REFUSED, one_line(errors[0]))
        ran = [number for number, pair in enumerate(zip(got, want)) if not _has_failure(pair)]
        outputs = worst_of(x for own in self._differences(calls, got, want, ran).values() for x in own)
        return OtherSize(inputs, *_verdict(outputs))

    def _differences(
        self, calls: Sequence[Recorded], got: list[Outcome], want: list[Outcome], ran: list[int]
    ) -> dict[str, list[Difference]]:
        ours, theirs = (succeeded([side[number] for number in ran]) for side in (got, want))
        return self._judge.differences([calls[number] for number in ran], ours, theirs)

    def _rerun(self, model: ModelFile, calls: Sequence[Recorded]) -> list[Arrays]:
        return succeeded(self._wanted(model, calls))

    def _wanted(self, model: ModelFile, calls: Sequence[Recorded], keeps_going: bool = False) -> list[Outcome]:
        """The original's outputs, in the dtypes that the result narrows them to."""
        outcomes = self._host.outcomes(model, _AS_IT_IS, calls, keeps_going)
        return [
            x if isinstance(x, Exception) else bridge.as_outputs(x, self.result.signatures[call.signature].outputs)
            for call, x in zip(calls, outcomes)
        ]

    def _got(self, calls: Sequence[Recorded], keeps_going: bool = False) -> list[Outcome]:
        try:
            return self._host.outcomes(self.result, _AS_IT_IS, self._translated(calls), keeps_going)
        except CrashError:
            raise
        except RUN_ERRORS as error:
            return [error for _ in calls]


def _has_failure(outcomes: Sequence[Outcome]) -> bool:
    return any(isinstance(outcome, Exception) for outcome in outcomes)


def _verdict(outputs: Sequence[Difference]) -> tuple[str, str | None]:
    if wrong := [str(output) for output in outputs if not output.passed and not output.doubt]:
        return DIFFERS, "; ".join(wrong)
    if doubts := [f"the original's {output.output} is {output.doubt}" for output in outputs if output.doubt]:
        return NOT_CHECKED, "; ".join(doubts)
    return SAME, None
