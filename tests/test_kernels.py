"""Every kernel against the results recorded from TensorFlow."""

import pytest

from tests.oracle.check import cases_by_op, describe, verdict


@pytest.mark.parametrize("name", cases_by_op())
def test_kernel_agrees_with_tensorflow(name):
    for case in cases_by_op()[name]:
        outcome, why = verdict(case)
        assert outcome == "right", f"{why}\n{describe(case)}"
