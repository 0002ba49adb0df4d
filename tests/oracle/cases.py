"""A case is a short program of ops. This module is shared with the TensorFlow process, so it needs only NumPy."""

import base64
import lzma
import zlib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

_MOST_SPELLED_OUT = 16


@dataclass(frozen=True)
class Ref:
    """An output of an earlier step, counted flat. `ref[i]` is another output of that step."""

    step: int
    output: int = 0

    def __getitem__(self, output):
        return Ref(self.step, output)

    __iter__ = None


@dataclass
class Case:
    """Steps, each (op, inputs, attrs). Every output that is neither a resource nor a variant is compared."""

    op: str
    steps: list = field(default_factory=list)
    tolerance: float | None = None
    """Relative and absolute, for floats; None takes it from the dtype."""
    beyond_tensorflow: bool = False
    """TensorFlow's CPU kernel refuses this valid case, so its error does not oblige us to refuse."""
    unchecked: list = field(default_factory=list)
    """Refs whose values the op's definition leaves open. Their dtypes still count."""
    want: list | None = None
    """TensorFlow's outputs for each step (None for a handle), or None if it raised."""
    error: str = ""

    def run(self, op, /, *inputs, **attrs):
        """Add a step. Inputs are arrays, NumPy scalars, bytes or refs; a list argument is a list of them."""
        self.steps.append([op, [_tensor(value) for value in inputs], {k: _attr(v) for k, v in attrs.items()}])
        return Ref(len(self.steps) - 1)

    def execute(self, run_op):
        """Each step's flat outputs, where `run_op(op, inputs, attrs)` runs one."""
        results = []

        def resolve(value):
            if isinstance(value, list):
                return [resolve(item) for item in value]
            return results[value.step][value.output] if isinstance(value, Ref) else value

        for op, inputs, attrs in self.steps:
            results.append(run_op(op, resolve(inputs), attrs))
        return results


def _tensor(value):
    if isinstance(value, list):
        return [_tensor(item) for item in value]
    if isinstance(value, Ref):
        return value
    if isinstance(value, bytes):
        return np.array(value, object)
    assert isinstance(value, np.ndarray | np.generic), f"give {value!r} a dtype"
    return np.array(value, object if value.dtype.kind == "S" else value.dtype)


def _attr(value):
    if isinstance(value, list | tuple):
        return [_attr(item) for item in value]
    if isinstance(value, np.dtype | type):
        return "string" if np.dtype(value).kind in "OS" else np.dtype(value).name
    return value.item() if isinstance(value, np.generic) else value


@cache
def tokenizer_models():
    """By name. They are too large to repeat in every case, so a stored case names them."""
    paths = (Path(__file__).parents[2] / "fixtures" / "tokenizers").glob("*.xz")
    return {path.stem: lzma.decompress(path.read_bytes()) for path in sorted(paths)}


def to_json(value):
    """The `default` hook of json.dumps."""
    if isinstance(value, Case):
        blank = vars(Case(""))
        return {"case": {name: x for name, x in vars(value).items() if name == "op" or x != blank[name]}}
    if isinstance(value, Ref):
        return {"ref": [value.step, value.output]}
    content = value if isinstance(value, bytes) else value.tobytes()
    if name := next((name for name, model in tokenizer_models().items() if model == content), None):
        return {"model_bytes" if isinstance(value, bytes) else "model_array": name}
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    # Sizes, axes and indices can be read in a diff. Other numbers keep their exact bits.
    if value.dtype.hasobject or (value.dtype.kind in "biu" and value.size <= _MOST_SPELLED_OUT):
        return {"array": [value.dtype.name, value.shape, value.ravel().tolist()]}
    kind, data = min([("array", value.tobytes()), ("zlib", zlib.compress(value.tobytes(), 9))], key=lambda x: len(x[1]))
    return {kind: [value.dtype.name, value.shape, base64.b64encode(data).decode()]}


def from_json(entry):
    """The `object_hook` of json.loads."""
    match entry:
        case {"case": fields}:
            return Case(**fields)
        case {"ref": ref}:
            return Ref(*ref)
        case {"model_bytes": name}:
            return tokenizer_models()[name]
        case {"model_array": name}:
            return np.frombuffer(tokenizer_models()[name], np.uint8)
        case {"bytes": text}:
            return text.encode("latin-1")
        case {"array": [dtype, shape, list(items)]}:
            array = np.array(items, dtype).reshape(shape)
            array.flags.writeable = False
            return array
        case {"array": [dtype, shape, data]}:
            return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
        case {"zlib": [dtype, shape, data]}:
            return np.frombuffer(zlib.decompress(base64.b64decode(data)), dtype).reshape(shape)
    return entry
