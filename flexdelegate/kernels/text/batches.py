"""Reading a feature of many Examples at once.

Touching a message from Python costs far more than parsing it. But parsing joined messages merges them and joins their
repeated fields, so one parse gives a feature's values in all the records, with a marker of ours after each record's.
"""

from __future__ import annotations

from itertools import repeat
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from flexdelegate.kernels.values import Array, strings
from flexdelegate.protos.example import MESSAGES

_END_KEY = b"\xff"  # Not UTF-8, so it is no feature's name.
_END_OF_RECORD = MESSAGES.MergedExample(features={"entries": {"keys": [_END_KEY], "values": [b""]}}).SerializeToString()
_MARKERS = {"bytes_list": b"\xfe end \xff", "float_list": -0x9E3779 * 2.0**90, "int64_list": -0x61C8864680B583EB}
_ENDS = {
    field: MESSAGES.Feature(**{field: {"value": [marker]}}).SerializeToString() for field, marker in _MARKERS.items()
}


class Irregular(Exception):
    """Something in the records is odd or wrong, so they must be read one by one."""


class Batch:
    def __init__(self, records: list[bytes]) -> None:
        self._count = len(records)
        data = _END_OF_RECORD.join([*records, b""])
        try:
            entries = MESSAGES.MergedExample.FromString(data).features.entries
            listed = len(MESSAGES.ListedExample.FromString(data).features.entries)
        except DecodeError:
            raise Irregular from None
        keys, self._values = entries.keys[:], strings(entries.values[:])
        self._codes = {key: code for code, key in enumerate(dict.fromkeys([_END_KEY, *keys]))}
        self._keys = np.fromiter(map(self._codes.__getitem__, keys), np.intp, len(keys))
        self._rows = np.add.accumulate(self._keys == 0, dtype=np.intp)
        # A record that is cut short swallows the marker after it.
        if not listed == len(keys) == len(self._values) or self._rows[-1:].tolist() != [self._count]:
            raise Irregular

    def column(self, key: str, field: str, dtype: np.dtype[Any]) -> tuple[Array, Array, list[int]]:
        """The feature's values, their number in each record, and the records that hold no list for it."""
        places = (self._keys == self._codes.get(key.encode(), -1)).nonzero()[0]
        features = strings(list(repeat(b"", self._count)))
        features[self._rows[places]] = self._values[places]
        try:
            merged = MESSAGES.MergedFeature.FromString(_ENDS[field].join([*features.tolist(), b""]))
        except DecodeError:
            raise Irregular from None
        [(_, found), *others] = merged.ListFields() or [(None, None)]
        if others or not merged.HasField(field):
            raise Irregular
        values = strings(found.value[:]) if dtype.hasobject else np.array(found.value, dtype)
        is_end = values == np.array(_MARKERS[field], dtype)
        ends = is_end.nonzero()[0]
        if len(ends) != self._count:
            raise Irregular
        lengths = ends.copy()
        lengths[1:] -= ends[:-1] + 1
        empty = (lengths == 0).nonzero()[0].tolist()
        if any(len(features[row]) > 4 for row in empty):  # It may hold only fields that we do not know.
            raise Irregular
        return values[~is_end], lengths, [row for row in empty if not features[row]]
