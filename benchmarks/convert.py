"""Make the models and inputs of some cases, in TensorFlow's environment: convert.py FOLDER TITLE..."""

import sys
from pathlib import Path

import numpy as np
from cases import CASES, LARGE, RECURRENT

sys.path.insert(0, str(Path(__file__).parent.parent / "fixtures"))

import timed_models  # noqa: F401
from definitions import build

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for case in (case for case in [*CASES, *RECURRENT, *LARGE] if case.title in sys.argv[2:]):
        definition = build(case.model, case.width)
        if not case.model_path(folder).exists():
            case.model_path(folder).write_bytes(definition.convert())
        if case.has_twin:
            np.savez(case.model_path(folder).with_suffix(".npz"), *definition.holds[0].get_weights())
        definition.order = [case.signature]
        calls = definition.calls([(case.batch, length) for length in case.lengths])
        arrays = {f"{number}/{name}": x for number, (_, inputs) in enumerate(calls) for name, x in inputs.items()}
        np.savez(case.inputs_path(folder), **arrays)
