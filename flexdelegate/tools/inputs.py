"""The inputs of a call: those that the user gave, and seeded ones for the rest."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import FileAccessError, MissingKernelError, UsageError
from flexdelegate.kernels.registry import effects_of
from flexdelegate.kernels.values import strings
from flexdelegate.models.atomic import require_separate
from flexdelegate.ops.effects import Effect
from flexdelegate.tools import one_line
from flexdelegate.tools.given_values import InputsNeededError, conformed, numpy_dtype
from flexdelegate.tools.hosts import Host
from flexdelegate.tools.input_files import read_feed, read_input
from flexdelegate.tools.models import Arrays, Interface, ModelFile, Recorded, Runtime, Spec, type_text

_WORDS = "the a good bad film day we you very not big small runs on in river light seven Paris café".split()
_STEPS, _PIXELS, _SAMPLES = 16, 96, 16_000
_MOST_GUESSED_ELEMENTS = 1 << 23


@dataclass(frozen=True)
class InputOptions:
    signature: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    """Arrays by input name, or text: JSON, or for a string input itself, unless that is a list in JSON."""
    files: Mapping[str, str] = field(default_factory=dict)
    """A .npy, .npz, .json or .csv file. For a string input, any but a .npy stands for its bytes."""
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    batch_size: int | None = None
    seed: int = 0
    fetches: Sequence[str] = ()
    """The outputs of a GraphDef, in place of the nodes that nothing reads."""
    feeds: Sequence[str] = ()
    """Files that name their inputs: a .npz, or a JSON object. For a model with one input, any that `files` takes."""

    def paths(self) -> list[str]:
        return [*self.files.values(), *self.feeds]

    def for_signature(self, key: str, interface: Interface) -> InputOptions:
        """Without what is meant for the inputs of others."""

        def own(named: Mapping[str, Any]) -> dict[str, Any]:
            return {spec.name: named[spec.name] for spec in interface.inputs if spec.name in named}

        return replace(self, signature=key, values=own(self.values), files=own(self.files), shapes=own(self.shapes))


def with_feeds_read(options: InputOptions, specs: Sequence[Spec], model: str) -> InputOptions:
    """An input that is given by name takes the place of a feed's."""
    values: dict[str, Any] = {}
    files: dict[str, str] = {}
    names = [spec.name for spec in specs]
    for path in options.feeds:
        named = read_feed(path)
        if named is None and len(names) != 1:
            raise UsageError(f"{path} names no input, and {model} has {', '.join(names) or 'none'}; pass NAME={path}")
        for name in named or names:
            if name not in names:
                raise UsageError(f"{model} has no input {name!r}, which {path} holds; it has {', '.join(names)}")
            if name in values or name in files:
                raise UsageError(f"{path} gives {name!r} a second time")
        if named is None:
            files[names[0]] = path
        else:
            values |= named
    values = {name: value for name, value in values.items() if name not in options.files}
    return replace(options, values={**values, **options.values}, files={**files, **options.files}, feeds=())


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
        chosen, paths = {*options.values, *options.files}, [model.name, *options.paths()]
        options = with_feeds_read(options, interface.inputs, model.name)
        if unknown := {*options.values, *options.files, *options.shapes} - specs.keys():
            raise UsageError(f"{model.name} has no input {min(unknown)!r}; it has {', '.join(specs) or 'none'}")
        if options.batch_size is not None and options.batch_size < 1:
            raise UsageError(f"the batch size must be at least 1, not {options.batch_size}")
        read = {name: read_input(path, specs[name], options.shapes.get(name)) for name, path in options.files.items()}
        self.given = {name: conformed(specs[name], value) for name, value in {**read, **options.values}.items()}
        self.shapes = {name: tuple(shape) for name, shape in options.shapes.items()}
        for name, value in self.given.items():
            if self.shapes.setdefault(name, value.shape) != value.shape:
                raise UsageError(f"the value of {name!r} has shape {list(value.shape)}, not that of its --shape")
        for name, shape in self.shapes.items():
            require_fit(specs[name], shape)
        self.specs = [spec for spec in interface.inputs if not spec.is_optional or spec.name in self.shapes]
        self.generated = [spec for spec in self.specs if spec.name not in self.given]
        self._texts = [spec.name for spec in self.generated if spec.dtype == "string"]
        self.passed_paths = self._passed_paths(interface.file_ops, chosen) if interface.file_ops else []
        if any(Effect.WRITES_FILES in effects_of(op) for op in interface.file_ops):
            require_separate(filter(os.path.isfile, self.passed_paths), paths)
        self._free = self._free_sizes()
        self.guess = _GUESSES[0]

    @property
    def _place(self) -> str:
        return f"signature {self.signature!r} of {self.model.name}" if self.signature else self.model.name

    def _passed_paths(self, file_ops: list[str], chosen: set[str]) -> list[str]:
        """A model may touch any path that a call passes to it, so the user must have chosen each."""
        texts = [spec.name for spec in self.specs if spec.dtype == "string"]
        if others := [name for name in texts if name not in chosen]:
            raise InputsNeededError(
                f"{self._place} touches files ({', '.join(file_ops)}), so text is not generated for it, nor taken "
                f"from a feed; pass {' '.join(f'--value {name}=TEXT' for name in others)}"
            )
        return [text.decode(errors="surrogateescape") for name in texts for text in self.given[name].flat]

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

    def first_call(self, runtime: Runtime, host: Host | None = None) -> Recorded:
        """The first call that runs on a fresh interpreter. Later draws keep to its guess."""
        failure, hollow = None, None
        for guess in self._guesses():
            inputs = self.draw(guess=guess)
            [outcome] = (host or Host()).outcomes(self.model, runtime, [Recorded(self.signature, inputs, {})])
            if isinstance(outcome, Exception):
                if not self.generated or _is_final(outcome):
                    raise outcome
                failure = failure or self._needed(inputs, outcome)
                continue
            call = Recorded(self.signature, inputs, outcome)
            if all(value.size for value in outcome.values()):
                self.guess = guess
                return call
            hollow = hollow or (guess, call)  # An input too short for a window gives no elements.
        if hollow is None:
            raise failure or AssertionError("there is always a first guess")
        self.guess, call = hollow
        return call

    def _needed(self, inputs: Arrays, error: Exception) -> InputsNeededError:
        tried = ", ".join(f"{s.name} {type_text(s.dtype, inputs[s.name].shape)}" for s in self.generated)
        advice = [f"--input {name}=FILE" for name in self._texts] or ["--input NAME=FILE.npy or --shape NAME=SIZES"]
        return InputsNeededError(
            f"{self._place} does not run on generated inputs ({tried}): {one_line(error)}; pass {' '.join(advice)}"
        )


def _is_final(error: Exception) -> bool:
    """Whether no other input would help."""
    is_lacking = "custom op" in str(error) or "placeholder must be fed" in str(error)
    return is_lacking or isinstance(error, MissingKernelError | FileAccessError)


def _plausible_size(spec: Spec) -> int:
    shape = spec.shape or ()
    if len(shape) == 4 and shape[1:3] == (None, None) and shape[3] in (1, 3, 4):
        return _PIXELS
    is_sound = any(word in spec.name.lower() for word in ("wave", "audio", "pcm"))
    return _SAMPLES if is_sound and spec.dtype.startswith("float") and shape[1:] in ((None,), (None, 1)) else _STEPS


def _generate(spec: Spec, shape: tuple[int, ...], random: np.random.Generator, guess: Guess, steps: int) -> np.ndarray:
    dtype, name = numpy_dtype(spec), spec.name.lower()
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


def require_fit(spec: Spec, shape: tuple[int, ...]) -> None:
    """A stored 1 fits any size, since older files mark no dimension as dynamic."""
    declared = shape if spec.shape is None else spec.shape
    if len(declared) != len(shape) or any(want not in (None, 1, size) for want, size in zip(declared, shape)):
        raise UsageError(f"shape {list(shape)} does not fit input {spec.name!r}, which is {spec}")
