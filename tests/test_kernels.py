"""Every kernel against the results recorded from TensorFlow."""

from functools import cache

import pytest

from tests.oracle.check import RECORDED, describe, recorded_cases, verdict


@cache
def cases_by_op():
    table = {}
    for path in sorted(RECORDED.glob("*.json.xz")):
        family = path.name.split(".")[0]
        for case in recorded_cases(family):
            table.setdefault(f"{family}-{case.op}", []).append(case)
    return table


@pytest.mark.parametrize("name", cases_by_op())
def test_kernel_agrees_with_tensorflow(name):
    for case in cases_by_op()[name]:
        outcome, why = verdict(case)
        assert outcome == "right", f"{why}\n{describe(case)}"
