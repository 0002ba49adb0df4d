import pytest

from tests.passes.nets import Net


@pytest.fixture
def net():
    return Net()
