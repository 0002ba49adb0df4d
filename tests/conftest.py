import sys

import pytest

from flexdelegate.kernels import registry
from tests.oracle.models import INSTALLED_RUNTIMES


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
