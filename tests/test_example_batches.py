"""Many Examples are parsed as one message. That must agree with parsing them one by one, damaged or not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flexdelegate import Error
from flexdelegate.kernels.text import batches, features
from flexdelegate.kernels.values import strings
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.example import Example
from tests.test_bad_models import EDITS, mutated

KINDS = {"b": DType.STRING, "f": DType.FLOAT32, "i": DType.INT64}


def record(b=(b"x", b""), f=(0.5,), i=(-1, 300)):
    lists = {"b": {"bytes_list": {"value": b}}, "f": {"float_list": {"value": f}}, "i": {"int64_list": {"value": i}}}
    return Example(features={"feature": lists}).SerializeToString(deterministic=True)


def columns(records, fewest):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "_FEWEST_FOR_BATCH", fewest)
        try:
            examples = features.Examples(strings(records))
            found = [examples.column(key, dtype) for key, dtype in KINDS.items()]
        except Error:
            return None
    return repr([(column.values.tolist(), column.lengths.tolist(), column.absent) for column in found])


def test_values_that_equal_our_markers_are_kept():
    markers = batches._MARKERS
    records = [record([markers["bytes_list"]], [markers["float_list"]], [markers["int64_list"]]), b"", record(i=())]
    assert columns(records, 1) == columns(records, np.inf)
    assert str(markers["int64_list"]) in columns(records, 1)


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(EDITS, st.integers(0, 80))
def test_a_damaged_record_spoils_no_other(edits, length):
    records = [record(), mutated(record(), edits[: length % 3])[: length + 20], record(i=(7,))]
    one_by_one = columns(records, np.inf)
    # Damage inside a feature that is not asked for may go unseen in a batch, as it does in TensorFlow.
    assert one_by_one is None or columns(records, 1) == one_by_one
