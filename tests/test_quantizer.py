"""Lowered files go through Google's quantizer, where it is installed."""

import numpy as np
import pytest

import flexdelegate
from subgraphs import Model
from tests import model_fixtures
from tests.oracle.models import stock

quantizer = pytest.importorskip("ai_edge_quantizer.quantizer")
recipe = pytest.importorskip("ai_edge_quantizer.recipe")


def test_a_lowered_lstm_is_quantized_and_stays_close():
    fixture = model_fixtures.load("keras3_masked_bilstm")
    lowered = flexdelegate.lower(fixture.path).content
    quantized = bytes(quantizer.Quantizer(bytearray(lowered), recipe.dynamic_wi8_afp32()).quantize().quantized_model)
    interpreter = stock(quantized, None)
    assert any(x.dtype == "int8" for graph in Model.read(quantized).subgraphs for x in graph.tensors())
    for _, inputs, outputs in fixture.calls:
        for name, got in interpreter.get_signature_runner()(**inputs).items():
            np.testing.assert_allclose(got, outputs[name], atol=0.02)
