"""Putting our Interpreter in the place of the stock ones, for code that cannot be edited."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from flexdelegate import experimental
from flexdelegate.interpreter import Interpreter, InterpreterWithCustomOps, SignatureRunner

_CLASSES = {"Interpreter": Interpreter, "InterpreterWithCustomOps": InterpreterWithCustomOps}
_WHOLE_MODULE = {
    **_CLASSES,
    "SignatureRunner": SignatureRunner,
    "OpResolverType": experimental.OpResolverType,
    "Delegate": experimental.Delegate,
    "load_delegate": experimental.load_delegate,
}


def install(tensorflow: bool = False) -> None:
    """Make `Interpreter` ours in `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`, installed or not.

    tensorflow: also in `tensorflow.lite`. Where TensorFlow is not installed, `import tensorflow` then gives only that.

    A name that was imported with `from … import Interpreter` before this call stays the stock class.
    """
    vars(import_module("ai_edge_litert.interpreter")).update(_CLASSES)
    if "tflite_runtime.interpreter" in sys.modules:
        vars(sys.modules["tflite_runtime.interpreter"]).update(_CLASSES)
    else:
        # The real one is not loaded, as it fails under NumPy 2 and nothing of it is needed.
        if find_spec("tflite_runtime"):
            import_module("tflite_runtime")
        else:
            _stand_in("tflite_runtime", __version__="2.14.0")
        _stand_in("tflite_runtime.interpreter", **_WHOLE_MODULE)
    if tensorflow:
        _serve_tensorflow()


def _serve_tensorflow() -> None:
    if find_spec("tensorflow") is None:
        _stand_in("tensorflow", __version__="2.19.1", __getattr__=_only_lite)
        _stand_in("tensorflow.lite", Interpreter=Interpreter, experimental=experimental)
        sys.modules["tensorflow.lite.experimental"] = experimental
        _stand_in("tensorflow.lite.python")
        _stand_in("tensorflow.lite.python.interpreter", **_WHOLE_MODULE)
    tf: Any = import_module("tensorflow")
    vars(import_module("tensorflow.lite.python.interpreter")).update(_CLASSES)
    # TensorFlow's `tf.lite` and the module that `import tensorflow.lite` finds are not always one object.
    for lite in tf.lite, import_module("tensorflow.lite"):
        vars(lite)["Interpreter"] = Interpreter


def _only_lite(name: str) -> Any:
    raise AttributeError(f"TensorFlow is not installed, and flexdelegate stands in for tf.lite alone, not tf.{name}")


def _stand_in(name: str, /, **contents: Any) -> ModuleType:
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(contents)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module
