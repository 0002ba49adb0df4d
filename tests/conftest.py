import os
import signal
import sys

import pytest

from flexdelegate import bugs
from flexdelegate.kernels import registry
from tests.oracle.models import INSTALLED_RUNTIMES

# No fallback may hide a bug of ours, here or in a process that a test starts.
bugs.strict = True
os.environ["FLEXDELEGATE_STRICT"] = "1"
# A shell starts background jobs deaf to Ctrl-C, and the tests of it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def fallbacks(monkeypatch):
    """Behave as for users."""
    monkeypatch.setattr(bugs, "strict", False)
    monkeypatch.setattr(bugs, "_logged", set())
    monkeypatch.setenv("FLEXDELEGATE_STRICT", "0")


@pytest.fixture(params=INSTALLED_RUNTIMES)
def runtime(request):
    return request.param


@pytest.fixture
def own_kernels(monkeypatch):
    """Kernels that a test registers last only as long as it does."""
    monkeypatch.setattr(registry, "_users", {})


@pytest.fixture(autouse=True)
def no_tensorflow():
    """With TensorFlow loaded, its own delegate would take the Flex ops and a test would prove nothing."""
    yield
    assert "tensorflow" not in sys.modules
