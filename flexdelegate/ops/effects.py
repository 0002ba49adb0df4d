"""What an op does besides computing its outputs from its inputs, and what follows from that."""

from __future__ import annotations

from enum import Flag, auto
from functools import cached_property


class Effect(Flag):
    """Declared with an op's kernel, as `effects=`. Several combine with `|`."""

    PURE = 0
    SEEDED = auto()
    """It draws numbers, which its inputs fix."""
    RANDOM = auto()
    """It draws from a stream of the node's own, which each run advances."""
    READS_STATE = auto()
    """It finds or reads a variable, table, queue or file that other ops may change."""
    WRITES_STATE = auto()
    """It changes something that a later call of the model can see."""
    LOCAL_STATE = auto()
    """It makes, reads or changes state that ends with the call, such as a tensor array."""
    READS_FILES = auto()
    WRITES_FILES = auto()
    REPORTS = auto()
    """It prints, checks or tells the time, and leaves no trace in the model."""
    CALLS = auto()
    """It runs functions of the library, whose effects are theirs."""
    MARKED = auto()
    """TensorFlow marks it stateful, to no effect of its own: it is never folded, and a function always runs it."""
    UNDECLARED = auto()
    """A user's kernel that does not say. It runs as often as it is written, and is taken to hold no model state."""

    @cached_property
    def touches_files(self) -> bool:
        return bool(self & _FILES)

    @cached_property
    def is_foldable(self) -> bool:
        """Constant inputs make its outputs constants."""
        return self in Effect.SEEDED

    @cached_property
    def must_run(self) -> bool:
        """It may be neither dropped when nothing reads it, nor merged with a twin, nor moved past its like."""
        return self not in Effect.SEEDED | Effect.MARKED

    @cached_property
    def is_stateful(self) -> bool:
        """In TensorFlow's sense: a function runs it though nothing reads it."""
        return self not in Effect.SEEDED | Effect.CALLS | _FILES

    @cached_property
    def has_state(self) -> bool:
        """The node itself holds or uses state, so two copies of it may differ from one that runs twice."""
        return self not in Effect.SEEDED | Effect.MARKED | Effect.CALLS | _FILES

    @cached_property
    def shares_state(self) -> bool:
        """Other nodes can reach what it reads or writes, so their order matters."""
        return bool(self & (Effect.READS_STATE | Effect.WRITES_STATE | Effect.LOCAL_STATE | _FILES))

    @cached_property
    def changes_later_calls(self) -> bool:
        return bool(self & (Effect.RANDOM | Effect.WRITES_STATE))

    @cached_property
    def may_store_inputs(self) -> bool:
        return bool(self & (Effect.WRITES_STATE | Effect.LOCAL_STATE | Effect.CALLS))

    @property
    def text(self) -> str:
        """As the index of kernels spells it."""
        return "|".join(name for name, one in Effect.__members__.items() if one and one in self) or "PURE"

    @staticmethod
    def parse(text: str) -> Effect:
        return Effect(sum(Effect[name].value for name in text.split("|")))


_FILES = Effect.READS_FILES | Effect.WRITES_FILES
