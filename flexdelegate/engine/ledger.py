"""When a form for one set of shapes is worth its time and its memory. `benchmarks/large.py` tests these bounds."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

MAX_BYTES = 24 << 20
"""For all the forms that only gain speed. None is dropped to make room, as that would never end."""
CALLS_BETWEEN_STALLS = 400
"""The call that makes a form is slow. At this distance, fewer than one call in 200 is."""
TRIAL_CALLS = 16

_LEAST_GAIN = 0.02
_BYTES_FOR_ALL_THE_TIME = 100 << 20
_MAX_ACCOUNTS = 1024


@dataclass
class _Account:
    calls: int = 0
    seconds: float = 0.0
    quickest: float = math.inf
    """The least time is the one that other work on the machine spoils least."""

    def add(self, seconds: float) -> None:
        if self.calls:  # The first call pays for one-off work.
            self.seconds += seconds
            self.quickest = min(self.quickest, seconds)
        self.calls += 1


class Ledger:
    """A form is made once it would have saved the time that making it takes. It stays if it then proves quicker."""

    def __init__(self) -> None:
        self.cost = 0.0
        """The seconds that the last form took to make."""
        self.gain = 1.0
        """The share of a call's time that the last form saved."""
        self.free_bytes = MAX_BYTES
        self._calls_to_wait = 0
        self._accounts: dict[Hashable, _Account] = {}
        self._trials: dict[Hashable, tuple[_Account, float, int]] = {}

    def has_room(self, size: int) -> bool:
        return size <= self.free_bytes

    def record(self, key: Hashable, seconds: float) -> None:
        self._calls_to_wait -= 1
        if key in self._trials:
            self._trials[key][0].add(seconds)
            return
        if key not in self._accounts and len(self._accounts) >= _MAX_ACCOUNTS:
            self._accounts.clear()
        self._accounts.setdefault(key, _Account()).add(seconds)

    def has_earned(self, key: Hashable) -> bool:
        account = self._accounts.get(key)
        return account is not None and self._calls_to_wait <= 0 and account.seconds * self.gain > self.cost

    def note_stall(self, seconds: float) -> None:
        self.cost, self._calls_to_wait = seconds, CALLS_BETWEEN_STALLS

    def start_trial(self, key: Hashable, size: int) -> None:
        self.free_bytes -= size
        self._trials[key] = _Account(), self._accounts.pop(key, _Account()).quickest, size

    def is_on_trial(self, key: Hashable) -> bool:
        return key in self._trials

    def end_trial(self, key: Hashable) -> None:
        """The form stays, since the caller asked for it."""
        self._trials.pop(key, None)

    def verdict(self, key: Hashable) -> bool | None:
        """Whether the form stays; None while its trial lasts."""
        account, before, size = self._trials[key]
        if account.calls <= TRIAL_CALLS:
            return None
        del self._trials[key]
        gain = 1 - account.quickest / before
        self.gain = max(gain, _LEAST_GAIN)
        if gain >= max(_LEAST_GAIN, size / _BYTES_FOR_ALL_THE_TIME):
            return True
        self.free_bytes += size
        return False
