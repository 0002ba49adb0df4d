import pytest

from tests.native.running import MACHINES
from tests.passes.nets import Net


@pytest.fixture(params=MACHINES)
def level(request):
    return request.param


@pytest.fixture
def net():
    return Net()
