"""When a further form is worth its time and its memory. `benchmarks/large.py` tests these bounds."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from flexdelegate.engine.forms import Shapes

MAX_BYTES = 24 << 20
"""For all the forms that only gain speed. None is dropped to make room, as that would never end."""
CALLS_BETWEEN_STALLS = 400
"""The call that makes a form is slow. At this distance, fewer than one call in 200 is."""

_TRIAL_CALLS, _TRIAL_CALLS_A_SHAPE, _TRIAL_SECONDS = 16, 4, 0.25
_LEAST_GAIN = 0.02
_BYTES_FOR_ALL_THE_TIME = 100 << 20
_MAX_ACCOUNTS = 1024


@dataclass
class Account:
    """Of the calls with one set of shapes."""

    calls: int = 0
    seconds: float = 0.0
    quickest: float = math.inf
    """The least time is the one that other work on the machine spoils least."""


@dataclass
class Book:
    """Of the calls that one form has served."""

    accounts: dict[Shapes, Account] = field(default_factory=dict)
    calls: int = 0
    seconds: float = 0.0

    def add(self, key: Shapes, seconds: float) -> None:
        if (account := self.accounts.get(key)) is None:
            if len(self.accounts) >= _MAX_ACCOUNTS:
                self.accounts.clear()
            account = self.accounts[key] = Account()
        # A first call pays for one-off work, which no other form would save.
        account.seconds += seconds if account.calls else 0
        self.seconds += seconds if self.calls else 0
        account.quickest = min(account.quickest, seconds)
        account.calls += 1
        self.calls += 1


class Ledger:
    """A form is made once it would have saved the time that making it takes. It stays if it then proves quicker."""

    def __init__(self) -> None:
        self.free_bytes = MAX_BYTES
        self.calls_to_wait = 0

    def has_room(self, size: int) -> bool:
        return size <= self.free_bytes

    def has_earned(self, seconds_saved: float, cost: float) -> bool:
        return self.calls_to_wait <= 0 and seconds_saved > cost

    def note_stall(self) -> None:
        self.calls_to_wait = CALLS_BETWEEN_STALLS

    def gain(self, trial: Book, before: Book) -> float | None:
        """The share of a call's time that a form saves; None while its trial lasts."""
        # The least of a few times cannot be set beside the least of hundreds, so more shapes need more calls.
        wanted = max(_TRIAL_CALLS, _TRIAL_CALLS_A_SHAPE * len(trial.accounts))
        if trial.calls <= min(wanted, CALLS_BETWEEN_STALLS) and trial.seconds < _TRIAL_SECONDS:
            return None
        shared = trial.accounts.keys() & before.accounts.keys()
        ratios = [trial.accounts[key].quickest / before.accounts[key].quickest for key in shared]
        return 1 - statistics.median(ratios) if ratios else 1.0

    def keeps(self, gain: float, size: int) -> bool:
        return gain >= max(_LEAST_GAIN, size / _BYTES_FOR_ALL_THE_TIME)
