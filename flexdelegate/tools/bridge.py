"""Calling a lowered model whose inputs and outputs are not the original's, so that the two can be compared."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from flexdelegate.tools.given_values import conformed
from flexdelegate.tools.models import Arrays, Spec, TfliteFile


def at_the_sizes_of(original: TfliteFile, result: TfliteFile) -> TfliteFile:
    """The original, declaring the sizes that the result has fixed, so that inputs are generated to fit both."""

    def narrowed(spec: Spec, twins: dict[str, Spec]) -> Spec:
        if spec.name not in twins or (shape := twins[spec.name].shape) is None:
            return spec
        return replace(spec, shape=shape[:-1] if _is_text_as_bytes(spec.dtype, twins[spec.name]) else shape)

    twin = copy.copy(original)
    twin.signatures = dict(original.signatures)
    for key in original.signatures.keys() & result.signatures.keys():
        face, twins = original.signatures[key], {spec.name: spec for spec in result.signatures[key].inputs}
        twin.signatures[key] = replace(face, inputs=[narrowed(spec, twins) for spec in face.inputs])
    return twin


def _is_text_as_bytes(dtype: str, spec: Spec) -> bool:
    return dtype == "string" and spec.dtype == "uint8"


def as_input(spec: Spec, value: np.ndarray) -> np.ndarray:
    if _is_text_as_bytes("string" if value.dtype.kind in "OSU" else "", spec):
        from flexdelegate.lowering.files.text_bytes import as_bytes

        return as_bytes(value, (spec.shape or [None])[-1])
    return conformed(spec, _unsigned(value, spec))


def as_outputs(outputs: Arrays, specs: list[Spec]) -> Arrays:
    """The original's, in the dtypes and ranks that the result gives them."""
    changed = {}
    for spec in specs:
        if spec.name in outputs and spec.dtype != "string":
            value = _unsigned(outputs[spec.name], spec)
            with np.errstate(over="ignore"):
                # An integer that does not fit stays as it is, and then differs.
                narrow = value.astype(spec.dtype) if value.dtype.kind in "biufc" else value
            value = narrow if value.dtype.kind in "fc" or np.array_equal(narrow, value) else value
            changed[spec.name] = value.reshape(1) if value.shape == () and spec.shape == (1,) else value
    return outputs | changed


def _unsigned(value: np.ndarray, spec: Spec) -> np.ndarray:
    """Quantized int8 becomes uint8 with the zero point moved along."""
    return np.asarray(value.view(np.uint8) ^ 128) if (value.dtype.name, spec.dtype) == ("int8", "uint8") else value
