"""The script that breaks the rewriter. It also fails if its list of passes names one that is gone."""

import os
import subprocess
import sys

import pytest

from tests.graphs import ROOT


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the script forks")
def test_a_pass_that_does_nothing_survives_a_test_that_wants_nothing_done():
    test = "tests/passes/test_layers.py::test_wide_layers_stay_apart"
    command = [sys.executable, "scripts/break_rewriter.py", "--only", "merge_siblings", test]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    (survivor,) = [line for line in done.stdout.splitlines() if line.startswith("survives")] or [done.stderr]
    assert "merge_siblings" in survivor and "does nothing" in survivor
    assert done.returncode == 1 and done.stdout.endswith("survivors: 1\n")
