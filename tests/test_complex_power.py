"""Complex powers of zero, which the samplers seldom draw. The answers are TensorFlow 2.19.1's."""

import numpy as np
import pytest

import flexdelegate
from subgraphs import Subgraph
from tests.graphs import finished, flex
from tests.oracle.models import INSTALLED_RUNTIMES, stock


@pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)
def test_powers_of_zero_and_of_the_negative_axis(runtime):
    graph = Subgraph("main")
    z, w = graph.add_input("z", "complex64", (2, 1)), graph.add_input("w", "complex64", (None,))
    lowered = flexdelegate.lower(finished(graph, y=flex(graph, "Pow", z, w)))
    assert not lowered.remaining
    run = stock(lowered.content, runtime).get_signature_runner("run")
    of_zero, of_minus_four = run(z=np.complex64([[0], [-4]]), w=np.complex64([2, 0.5, 1 + 1j, 0, -1]))["y"]
    assert of_zero[:3].tolist() == [0, 0, 0] and np.isnan(of_zero[3:]).all()
    np.testing.assert_allclose(of_minus_four[[0, 1, 3, 4]], [16, 2j, 1, -0.25], atol=1e-5)
