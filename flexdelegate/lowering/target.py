"""What a rewrite is for, as data that rules and passes ask, and how it says no."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from flexdelegate.lowering.builtins.table import BUILTINS, UNKNOWN, Builtin
from subgraphs import Operator, Subgraph, Tensor


class Declined(Exception):
    """A rewrite cannot show that builtins are equivalent here. The text says why, and what would help."""


class Fault(enum.Flag):
    """Bugs that only some runtimes have."""

    NONE = 0
    TANH_LOSES_NAN = enum.auto()
    PRODUCTS_LOSE_NAN = enum.auto()
    CLAMPS_INFINITY = enum.auto()
    """It often runs arithmetic without XNNPACK, and then gives the largest float."""
    FLOAT16_IS_WEIGHTS = enum.auto()
    """Its XNNPACK takes every float16 tensor for a constant."""
    OUTPUTS_MOVE = enum.auto()
    """After a variable is read, the first call's outputs are not where the caller looks."""


@dataclass(frozen=True)
class Costs:
    """What is quick. `benchmarks/thresholds.py` times each of these beside other values."""

    prefers_kernels: bool = False
    """The delegate is at hand, so a Flex op may stay where its kernel is faster."""
    keeps_partitions_whole: bool = False
    """A builtin that the accelerator lacks is worth several that it has."""
    xnnpack_is_recent: bool = False
    """It takes CEIL, LOG, reductions, and products with weights that are not constant."""
    folds_freely: bool = False
    """The model may grow by folding constants."""
    copies_weights: bool = False
    """Weights may be scaled, merged or spread out, though the originals are still needed."""
    longest_one_step_transform: int = 64
    """A longer Fourier transform is split, for less arithmetic and smaller constants."""
    radix: int = 8
    largest_unrolled_matrix: int = 32
    """Of those that are factorized."""


Release = tuple[int, int]
"""Of TensorFlow Lite."""


@dataclass(frozen=True)
class Platform:
    """Where a file is to run. `platforms.gaps` tells from this what it lacks."""

    name: str = "the runtime"
    runtime: Release | None = None
    """The newest release whose ops may be used."""
    is_static: bool = False
    """No tensor may change its shape, and no input is ever resized."""
    is_micro: bool = False
    passes_as: Mapping[str, str] = field(default_factory=dict)
    """For each dtype that an input or an output cannot have, the one to use."""
    has_scalar_outputs: bool = True
    has_state_tensors: bool = True


class Generator(Protocol):
    """Makes machine code of what it can."""

    def takes_as_it_is(self, op: Operator) -> bool:
        """Of a Flex op, which then needs no rule."""

    def builtins_for(self, op: str) -> Mapping[str, Builtin] | None:
        """Wider limits for one op's rule, if all that it emits can be left to generated code."""

    def shape_of_variable(self, handle: Tensor) -> tuple[int, ...] | None: ...

    def rebuild_loop(self, tracer: Any, b: Any, op: Operator, inputs: list[Any], scope: Any) -> list[Any] | None: ...

    def generate(self, roots: list[Subgraph]) -> None: ...


@dataclass(frozen=True)
class Target:
    builtins: Mapping[str, Builtin] = field(default_factory=lambda: BUILTINS)
    """With the limits that each new op is held to."""
    platform: Platform | None = None
    """None is this process."""
    avoids: tuple[str, ...] = ()
    """Builtins that are used only where there is no other way."""
    faults: Fault = Fault.NONE
    costs: Costs = Costs()
    extra_peepholes: tuple[str, ...] = ()
    """The groups of `peepholes.groups` that are for this target only."""
    unrolls: bool = False
    """Every counted loop is unrolled."""
    fixes_shapes: bool = False
    """The result declares the shapes that it was made for. If it cannot be made, the original will not do."""
    generator: Generator | None = None

    trust_shapes: bool = True
    """Inputs keep to the dimensions that the file declares. If not, only their ranks are relied on."""
    trust_stored: bool = True
    """The sizes that the file stores for other tensors are real ones."""
    variables: bool = False
    """Flex variables may become builtin ones. The two kinds share no state, so the result counts only if Flex-free."""

    def supports(self, name: str, dtype: str, rank: int = 0) -> bool:
        builtin = self.builtins.get(name, UNKNOWN)
        return dtype in builtin.dtypes and rank <= builtin.top_rank

    def top_rank(self, name: str) -> int:
        return self.builtins[name].top_rank


FILE = Target(platform=Platform(), faults=Fault.TANH_LOSES_NAN | Fault.PRODUCTS_LOSE_NAN)
"""A file to ship, for any runtime."""

GPU = replace(
    FILE,
    avoids=("DYNAMIC_UPDATE_SLICE", "SELECT"),
    costs=Costs(keeps_partitions_whole=True, folds_freely=True),
    extra_peepholes=("peepholes.gpu",),
    unrolls=True,
    fixes_shapes=True,
)
"""For GPU delegates, which leave to the CPU whatever they lack."""

_STATIC = replace(FILE, costs=Costs(folds_freely=True), fixes_shapes=True)
_IN_BROWSERS = dict.fromkeys(["bool", "int8", "int16", "uint16", "uint32", "int64"], "int32") | {"float16": "float32"}
# tfjs-tflite is the older of the two browser runtimes.
WEB = replace(
    _STATIC,
    faults=FILE.faults | Fault.OUTPUTS_MOVE,
    platform=Platform(
        "the web", (2, 9), True, passes_as=_IN_BROWSERS, has_scalar_outputs=False, has_state_tensors=False
    ),
)
MICRO = replace(
    _STATIC,
    platform=Platform("TFLite Micro", is_static=True, is_micro=True, passes_as={"int64": "int32"}),
    avoids=("SELECT",),
    extra_peepholes=("rules.signal.fourier",),
)
FILES = {"mobile": FILE, "web": WEB, "micro": MICRO, "gpu": GPU}

_HERE = Costs(
    prefers_kernels=True,
    keeps_partitions_whole=True,
    folds_freely=True,
    copies_weights=True,
    longest_one_step_transform=128,
    radix=32,
    largest_unrolled_matrix=8,
)
_FOURIER = ("rules.signal.fourier",)
_RUNTIMES = {
    "ai-edge-litert": Target(costs=replace(_HERE, xnnpack_is_recent=True), extra_peepholes=_FOURIER),
    "tflite-runtime": Target(
        faults=FILE.faults | Fault.CLAMPS_INFINITY | Fault.FLOAT16_IS_WEIGHTS, costs=_HERE, extra_peepholes=_FOURIER
    ),
}


def in_process(runtime: str, **changes: Any) -> Target:
    """A form that runs here, on this runtime."""
    target = replace(_RUNTIMES[runtime], **changes)
    return replace(target, costs=_HERE) if target.generator else target  # No op then needs to suit XNNPACK.
