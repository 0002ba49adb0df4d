"""The inputs of a call: those that the user gave, and seeded ones for the rest."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import Error, FileAccessError, MissingKernelError, UsageError
from flexdelegate.kernels.values import from_user, strings
from flexdelegate.protos.dtypes import DType
from flexdelegate.tools import one_line
from flexdelegate.tools.models import Arrays, ModelFile, Runner, Runtime, Spec, dtype_name, type_text
from flexdelegate.tools.recordings import read_input

RUN_ERRORS = (Error, RuntimeError, ValueError)
"""The stock runtimes raise the last two."""

_WORDS = "the a good bad film day we you very not big small runs on in river light seven Paris café".split()
_STEPS, _PIXELS, _SAMPLES = 16, 96, 16_000
_MOST_GUESSED_ELEMENTS = 1 << 23


class InputsNeededError(Error, ValueError):
    """No generated value will do for an input. Pass one."""


@dataclass(frozen=True)
class InputOptions:
    signature: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    """Arrays by input name, or text: itself for a string input, JSON for any other."""
    files: Mapping[str, str] = field(default_factory=dict)
    """A .npy file; for a string input, also any file whose bytes are its value."""
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    batch_size: int | None = None
    seed: int = 0
    fetches: Sequence[str] = ()
    """The outputs of a GraphDef, in place of the nodes that nothing reads."""


class Guess(NamedTuple):
    """What a file does not say about its inputs."""

    size: int | None = None
    """Of the dynamic dimensions after the first. None goes by what the shape looks like."""
    rank: int = 2
    is_binary: bool = False
    """Integers are 0 or 1, which index any table, and text is digits."""


_GUESSES = [
    *(Guess(size, is_binary=binary) for size in (None, 4, 1, 64, 224, 1024, _SAMPLES) for binary in (False, True)),
    *(Guess(rank=rank, is_binary=binary) for rank in (1, 0, 3, 4) for binary in (False, True)),
]


class Inputs:
    """Makes the inputs of one signature."""

    def __init__(self, model: ModelFile, options: InputOptions) -> None:
        self.model, self.options, self.signature = model, options, model.signature(options.signature)
        interface = model.signatures[self.signature]
        specs = {spec.name: spec for spec in interface.inputs}
        if unknown := {*options.values, *options.files, *options.shapes} - specs.keys():
            raise UsageError(f"{model.name} has no input {min(unknown)!r}; it has {', '.join(specs) or 'none'}")
        if options.batch_size is not None and options.batch_size < 1:
            raise UsageError(f"the batch size must be at least 1, not {options.batch_size}")
        read = {name: read_input(path, specs[name].dtype == "string") for name, path in options.files.items()}
        self.given = {name: conformed(specs[name], value) for name, value in {**read, **options.values}.items()}
        self.shapes = {name: tuple(shape) for name, shape in options.shapes.items()}
        for name, value in self.given.items():
            if self.shapes.setdefault(name, value.shape) != value.shape:
                raise UsageError(f"the value of {name!r} has shape {list(value.shape)}, not that of its --shape")
        for name, shape in self.shapes.items():
            _require_fit(specs[name], shape)
        self.specs = [spec for spec in interface.inputs if not spec.is_optional or spec.name in self.shapes]
        self.generated = [spec for spec in self.specs if spec.name not in self.given]
        self._texts = [spec.name for spec in self.generated if spec.dtype == "string"]
        if self._texts and interface.file_ops:
            # A model may touch any path that a call passes to it, so none is made up.
            raise InputsNeededError(
                f"{self._place} touches files ({', '.join(interface.file_ops)}), so text is not generated for it; "
                f"pass {' '.join(f'--value {name}=TEXT' for name in self._texts)}"
            )
        self._free = self._free_sizes()
        self.guess = _GUESSES[0]

    @property
    def _place(self) -> str:
        return f"signature {self.signature!r} of {self.model.name}" if self.signature else self.model.name

    def _free_sizes(self) -> dict[int, int]:
        """By axis. Generated inputs take the batch and the length of those that were given."""
        free = {}
        for spec in self.specs:
            for axis, size in enumerate(self.shapes.get(spec.name, ())):
                if spec.shape is None or spec.shape[axis] is None:
                    free[axis] = size
        if (batch := self.options.batch_size) is not None:
            free[0] = batch
            firsts = [spec.shape[0] if spec.shape else None for spec in self.generated if spec.shape != ()]
            if firsts and None not in firsts and batch not in firsts:
                if 1 not in firsts:
                    raise UsageError(f"the batch size of {self._place} is fixed at {firsts[0]}")
                # The runtimes let a batch of 1 be resized.
                self.generated = [
                    replace(spec, shape=(None, *spec.shape[1:])) if spec.shape and spec.shape[0] == 1 else spec
                    for spec in self.generated
                ]
        return {0: 1} | free

    def _shape(self, spec: Spec, guess: Guess, stretch: int) -> tuple[int, ...]:
        if spec.name in self.shapes:
            return self.shapes[spec.name]
        declared = (None,) * guess.rank if spec.shape is None else spec.shape
        other = (guess.size or _plausible_size(spec)) * stretch
        return tuple(self._free.get(axis, other) if size is None else size for axis, size in enumerate(declared))

    def draw(self, number: int = 0, guess: Guess | None = None, stretch: int = 1) -> Arrays:
        """The inputs of the call with this number. `stretch` multiplies the sizes that were guessed."""
        guess, random = guess or self.guess, np.random.default_rng([self.options.seed, number])
        shapes = {spec.name: self._shape(spec, guess, stretch) for spec in self.generated}
        steps = min((s[1] for s in {**self.shapes, **shapes}.values() if len(s) > 1), default=_STEPS)
        made = {spec.name: _generate(spec, shapes[spec.name], random, guess, steps) for spec in self.generated}
        return {spec.name: (self.given | made)[spec.name] for spec in self.specs}

    def _guesses(self) -> Iterator[Guess]:
        """Those that differ for this signature."""
        seen: set[tuple[Any, bool]] = set()
        has_codes = any(spec.dtype == "string" or "int" in spec.dtype for spec in self.generated)
        for guess in _GUESSES:
            shapes = tuple(self._shape(spec, guess, 1) for spec in self.generated)
            key = shapes, has_codes and guess.is_binary
            if key not in seen and (not seen or sum(map(math.prod, shapes)) <= _MOST_GUESSED_ELEMENTS):
                seen.add(key)
                yield guess

    def first_call(self, runtime: Runtime) -> tuple[Runner, Arrays, Arrays]:
        """A fresh runner, and the inputs and outputs of its first call. Later draws keep to the guess that ran."""
        failure, hollow = None, None
        for guess in self._guesses():
            run, inputs = self.model.open(runtime), self.draw(guess=guess)
            try:
                outputs = run(self.signature, inputs)
            except RUN_ERRORS as error:
                is_final = isinstance(error, MissingKernelError | FileAccessError) or "custom op" in str(error)
                if is_final or not self.generated:
                    raise
                failure = failure or self._needed(inputs, error)
                continue
            if all(value.size for value in outputs.values()):
                self.guess = guess
                return run, inputs, outputs
            hollow = hollow or (guess, (run, inputs, outputs))  # An input too short for a window gives no elements.
        if hollow is None:
            raise failure or AssertionError("there is always a first guess")
        self.guess = hollow[0]
        return hollow[1]

    def _needed(self, inputs: Arrays, error: Exception) -> InputsNeededError:
        tried = ", ".join(f"{s.name} {type_text(s.dtype, inputs[s.name].shape)}" for s in self.generated)
        advice = [f"--input {name}=FILE" for name in self._texts] or ["--input NAME=FILE.npy or --shape NAME=SIZES"]
        return InputsNeededError(
            f"{self._place} does not run on generated inputs ({tried}): {one_line(error)}; pass {' '.join(advice)}"
        )


def _plausible_size(spec: Spec) -> int:
    shape = spec.shape or ()
    if len(shape) == 4 and shape[1:3] == (None, None) and shape[3] in (1, 3, 4):
        return _PIXELS
    is_sound = any(word in spec.name.lower() for word in ("wave", "audio", "pcm"))
    return _SAMPLES if is_sound and spec.dtype.startswith("float") and shape[1:] in ((None,), (None, 1)) else _STEPS


def _generate(spec: Spec, shape: tuple[int, ...], random: np.random.Generator, guess: Guess, steps: int) -> np.ndarray:
    dtype, name = _numpy_dtype(spec), spec.name.lower()
    count = math.prod(limits.checked_shape(shape, max(dtype.itemsize, 8)))
    if spec.dtype == "string":
        words = random.choice(list("0123456789") if guess.is_binary else _WORDS, (limits.checked_length(count), 6))
        return strings([("" if guess.is_binary else " ").join(row).encode() for row in words], shape)
    if "mask" in name:
        return np.ones(shape, dtype)
    if dtype.kind in "biu":
        low, high = 1, 8
        if guess.is_binary or dtype.kind == "b":
            low, high = 0, 1
        elif dtype.itemsize == 1:  # Pixels, or quantized values.
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        elif "len" in name:
            low, high = (steps + 1) // 2, steps
        return np.asarray(random.integers(low, high, shape, endpoint=True)).astype(dtype)
    # Every value is a float32, so that a model and its narrowed form can get the same ones.
    bits = {"float16": 11, "bfloat16": 8}.get(spec.dtype, 24)
    values = random.integers(0, 1 << bits, count * (2 if dtype.kind == "c" else 1)) / (1 << bits)
    return (values.view(np.complex128) if dtype.kind == "c" else values).astype(dtype).reshape(shape)


def _numpy_dtype(spec: Spec) -> np.dtype[Any]:
    if spec.dtype in ("variant", "resource") or spec.dtype.upper() not in DType.__members__:
        raise InputsNeededError(f"input {spec.name!r} is of type {spec.dtype}, which no array holds")
    return DType.of(spec.dtype).dtype


def conformed(spec: Spec, value: Any) -> np.ndarray:
    """A value as the input's dtype. Floats may round; nothing else may change."""
    dtype = _numpy_dtype(spec)
    if spec.dtype == "string" and isinstance(value, str | bytes):
        text = value.encode(errors="surrogateescape") if isinstance(value, str) else value
        return strings([text], (1,) * len(spec.shape or ()))
    try:
        array = np.asarray(json.loads(value) if isinstance(value, str) else value)
    except ValueError as error:
        raise UsageError(f"the value of {spec.name!r} is not a number or an even list of them: {error}") from None
    if spec.dtype == "string" and dtype_name(array) == "string":
        return from_user(value)
    if spec.dtype != "string" and dtype_name(array) != "string" and (array.dtype.kind != "c" or dtype.kind == "c"):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, order="C")
        if dtype.kind not in "biu" or np.array_equal(converted, array):
            return converted
    raise UsageError(f"input {spec.name!r} is {spec.dtype}, which cannot hold the {dtype_name(array)} values given")


def _require_fit(spec: Spec, shape: tuple[int, ...]) -> None:
    """A stored 1 fits any size, since older files mark no dimension as dynamic."""
    declared = shape if spec.shape is None else spec.shape
    if len(declared) != len(shape) or any(want not in (None, 1, size) for want, size in zip(declared, shape)):
        raise UsageError(f"shape {list(shape)} does not fit input {spec.name!r}, which is {spec}")
