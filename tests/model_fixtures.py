"""The converted models in fixtures/models, with what TensorFlow gave for them. fixtures/make_models.py makes both."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.oracle.check import difference

FOLDER = Path(__file__).parent.parent / "fixtures" / "models"
NAMES = sorted(path.stem for path in FOLDER.glob("*.npz"))


class Call(NamedTuple):
    signature: str
    inputs: dict
    outputs: dict


class Fixture(NamedTuple):
    path: Path
    calls: list[Call]
    """In order: a model with state gives these outputs only if a fresh interpreter gets them one after another."""
    tolerance: float
    lowers: bool
    """No Flex op should remain in the lowered file."""

    def check(self, interpreter, calls=None):
        for number, (signature, inputs, outputs) in enumerate(calls or self.calls):
            got = interpreter.get_signature_runner(signature)(**inputs)
            assert got.keys() == outputs.keys()
            for name, want in outputs.items():
                found = difference(np.asarray(got[name]), want, self.tolerance)
                assert found is None, f"call {number} of {self.path.stem}, output {name}: {found}"


def load(name, checkpoint="checkpoint"):
    """`checkpoint` is the file that save and restore signatures are given."""
    with np.load(FOLDER / f"{name}.npz") as stored:
        arrays = dict(stored)
    about = json.loads(arrays.pop("about").item())
    calls = [Call(signature, {}, {}) for signature in about["calls"]]
    for key, array in arrays.items():
        number, side, tensor = key.split("/")
        if array.tolist() == b"CHECKPOINT":
            array = np.array(bytes(Path(checkpoint)))
        call = calls[int(number)]
        (call.inputs if side == "in" else call.outputs)[tensor] = array
    return Fixture(FOLDER / f"{name}.tflite", calls, about["tolerance"], about["lowers"])
