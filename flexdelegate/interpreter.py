"""The drop-in Interpreter."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flexdelegate.engine import processes
from flexdelegate.engine.engine import Engine, Entry
from flexdelegate.engine.program import Settings, read_tensor
from flexdelegate.engine.turns import Turns
from flexdelegate.errors import Error, ModelError, StateError, UsageError
from flexdelegate.kernels.file_policy import FilePolicy, Folders
from flexdelegate.models.sources import Source, read_model, source_name
from flexdelegate.runtime.stock import RUNTIMES, runtime_module
from flexdelegate.runtime.values import for_runtime


class Interpreter:
    """The stock TFLite interpreter's API, for models with Flex ops.

    It lowers what it can in memory and gives the rest to the delegate. Beyond the stock arguments:

    runtime: "ai-edge-litert" (the default) or "tflite-runtime".
    lower: False runs the file as it is, with every Flex op delegated.
    allow_files: folders in which the model may read and write, beside the paths that a call passes as inputs.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Any = None,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        runtime: str | None = None,
        lower: bool = True,
        allow_files: Folders = (),
    ) -> None:
        # Only what is set goes on, since tflite-runtime knows fewer options.
        stock = {name: value for name, value in locals().items() if name.startswith("experimental_") and value}
        if model_path and model_content:
            raise UsageError("Can't both provide `model_path` and `model_content`")
        if (source := model_path or (model_path if model_content is None else model_content)) is None:
            raise UsageError("`model_path` or `model_content` must be specified.")
        if num_threads is not None:
            if not isinstance(num_threads, int) or num_threads < 1:
                raise UsageError(f"num_threads should be an int >= 1, not {num_threads!r}")
            stock["num_threads"] = num_threads
        module = runtime_module(runtime)
        if resolver := getattr(experimental_op_resolver_type, "name", None):  # It may be another package's enum.
            stock["experimental_op_resolver_type"] = module.OpResolverType[resolver]
        if unknown := stock.keys() - module.Interpreter.__init__.__code__.co_varnames:
            raise UsageError(f"{runtime} has no option {min(unknown)}")
        # Tensors that are kept for debugging must be the file's own.
        lower = lower and not experimental_preserve_all_tensors
        settings = Settings(runtime or RUNTIMES[0], lower, tuple(FilePolicy(allow_files).folders), stock)
        self._start(_load(source, settings))

    def _start(self, engine: Engine) -> None:
        self._loaded: Engine | None = engine
        self._recipe = engine.content, engine.settings
        self._lock = threading.RLock()
        self._turns = Turns([tensor.index or 0 for tensor in engine.model.subgraphs[0].outputs])
        processes.watch_forks(self)

    @property
    def _engine(self) -> Engine:
        return self._loaded or self._reload()

    @property
    def _main(self) -> Entry:
        return (self._loaded or self._reload()).entries[0]

    def allocate_tensors(self) -> None:
        with self._lock:
            entry = self._main
            entry.program.stock._ensure_safe()
            if not entry.is_allocated:
                entry.resize(entry.shapes)
                entry.allocate_if_possible()

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        with self._lock:
            entry = self._main
            entry.program.stock._ensure_safe()
            if input_index not in entry.inputs:
                raise UsageError(f"tensor {input_index} is not an input; the inputs are {entry.inputs}")
            position, shape = entry.inputs.index(input_index), tuple(np.array(tensor_size, np.int32).tolist())
            if strict and not entry.graph.inputs[position].accepts(shape):
                entry.engine.general.stock.resize_tensor_input(input_index, shape, strict)  # For its error.
            if shape != entry.shapes[position]:
                entry.resize((*entry.shapes[:position], shape, *entry.shapes[position + 1 :]))
                entry.program.resize(entry.subgraph, entry.inputs, entry.shapes)
                self._turns.overwritten()

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        with self._lock:
            entry = self._main
            if entry.is_postponed:
                entry.allocate()
            entry.set(tensor_index, value)
            self._turns.wrote(tensor_index)

    def invoke(self) -> None:
        with self._lock:
            entry = self._main
            entry.program.stock._ensure_safe()
            if not entry.is_allocated:
                if entry.is_postponed:
                    entry.allocate()
                raise StateError("Invoke called on model that is not ready: call allocate_tensors() first")
            self._turns.invoking()
            entry.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        with self._lock:
            if subgraph_index == 0:
                self._turns.reading(tensor_index)
            stock, subgraph = self._locate(subgraph_index)
            return read_tensor(stock, tensor_index, subgraph)

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        def view() -> np.ndarray:
            with self._lock:
                return self._main.program.stock.tensor(tensor_index)()

        return view

    def _locate(self, subgraph_index: int) -> tuple[Any, int]:
        """The stock interpreter that holds a subgraph's current tensors, and the subgraph's index there."""
        entry = self._engine.entries.get(subgraph_index)
        return (entry.program.stock, entry.subgraph) if entry else (self._engine.general.stock, subgraph_index)

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        with self._lock:
            stock, subgraph = self._locate(subgraph_index)
            return stock._get_tensor_details(tensor_index, subgraph)

    def get_input_details(self) -> list[dict[str, Any]]:
        with self._lock:
            return self._main.program.stock.get_input_details()

    def get_output_details(self) -> list[dict[str, Any]]:
        with self._lock:
            return self._main.program.stock.get_output_details()

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """Apart from inputs and outputs, these are the tensors of the lowered graph; `lower=False` gives the file's."""
        with self._lock:
            stock, subgraph = self._locate(subgraph_index)
            details = stock.get_tensor_details(*[subgraph] * bool(subgraph))
        return [tensor for tensor in details if tensor["name"] or tensor["shape"].tolist() != [0]]

    def _get_ops_details(self) -> list[dict[str, Any]]:
        with self._lock:
            return self._main.program.stock._get_ops_details()

    def num_subgraphs(self) -> int:
        return self._engine.general.subgraph_count

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return self._engine.general.stock.get_signature_list()

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return self._engine.general.stock._get_full_signature_list()

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        keys = list(self._engine.model.signatures)
        if signature_key is None and len(keys) != 1:
            raise UsageError(f"SignatureDef signature_key is None and model has {len(keys)} Signatures: {keys}")
        if signature_key is not None and signature_key not in keys:
            raise UsageError(f'Invalid signature_key provided: "{signature_key}". The model has {keys}')
        return SignatureRunner(self, keys[0] if signature_key is None else signature_key)

    def reset_all_variables(self) -> None:
        with self._lock:
            self._engine.general.stock.reset_all_variables()

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return "experimental_compress_quantization_zero_points" in self._recipe[1].stock

    def __reduce__(self) -> tuple[Any, ...]:
        if self._engine.state_has_changed():
            raise StateError(
                "this interpreter has run a signature that changes its state, and a pickle holds only the model; "
                "save a checkpoint, and restore it in a fresh Interpreter"
            )
        if self._recipe[1].stock.get("experimental_delegates"):
            raise StateError("an interpreter with experimental_delegates cannot be pickled")
        return _unpickle, self._recipe

    def _after_fork(self) -> None:
        """A runtime's worker threads, and any thread that was in a call, do not exist in the child."""
        engine, was_idle = self._loaded, self._lock.acquire(blocking=False)
        self._lock = threading.RLock()
        if engine and (not was_idle or engine.settings.stock.get("num_threads", 1) > 1):
            processes.abandon(engine)
            self._loaded, self._forked_from = None, engine

    def _reload(self) -> Engine:
        old = self._forked_from
        if old.state_has_changed():
            raise StateError(
                "the state that this interpreter gained cannot cross a fork with num_threads > 1 or during a call; "
                "use one thread, or restore a checkpoint in a fresh Interpreter"
            )
        self._loaded = engine = _load(*self._recipe)
        for number, entry in engine.entries.items():
            entry.follow(old.entries[number])
        return engine


def _load(source: Source, settings: Settings) -> Engine:
    model, content = read_model(source)
    try:
        return Engine(model, content, settings)
    except Error:
        raise
    except ValueError as error:
        raise ModelError(
            f"{settings.runtime} cannot load {source_name(source)}: {' '.join(str(error).split())}"
        ) from None


def _unpickle(content: bytes, settings: Settings) -> Interpreter:
    interpreter = Interpreter.__new__(Interpreter)
    interpreter._start(processes.borrow((content, settings), lambda: _load(content, settings), interpreter))
    return interpreter


class SignatureRunner:
    """Calls one signature. Several threads may share it; they take turns."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        model = interpreter._engine.model
        signature = model.signatures[signature_key]
        self._interpreter, self._key = interpreter, signature_key
        self._number = model.subgraphs.index(signature.subgraph)
        self._inputs, self._outputs = (
            [(name, tensor.index or 0) for name, tensor in sorted(side.items())]
            for side in (signature.inputs, signature.outputs)
        )
        names = {tensor: name for name, tensor in signature.inputs.items()}
        self._order = [names.get(tensor, "") for tensor in signature.subgraph.inputs]
        self._text = [name for name, tensor in signature.inputs.items() if tensor.dtype == "string"]

    def __reduce__(self) -> tuple[Any, ...]:
        return SignatureRunner, (self._interpreter, self._key)

    def __call__(self, /, **inputs: Any) -> dict[str, np.ndarray]:
        interpreter = self._interpreter
        with interpreter._lock:
            entry = (interpreter._loaded or interpreter._reload()).entries[self._number]
            try:
                for name in self._text:
                    inputs[name] = for_runtime(inputs[name])
                shapes = tuple([inputs[name].shape for name in self._order])
            except (KeyError, AttributeError):
                shapes = self._checked_shapes(entry, inputs)
            if len(inputs) != len(self._inputs):
                self._checked_shapes(entry, inputs)
            if shapes != entry.shapes or not entry.is_allocated:
                entry.program.stock._ensure_safe()  # Allocating would leave a view from `tensor()` dangling.
                entry.resize(shapes)
                entry.allocate()
            if not self._number:
                interpreter._turns.overwritten()
            write, subgraph = entry.program.stock._interpreter.SetTensor, entry.subgraph
            for name, index in self._inputs:
                write(index, inputs[name], subgraph)
            del write
            entry.invoke()
            stock, subgraph = entry.program.stock, entry.subgraph
            return {name: read_tensor(stock, index, subgraph) for name, index in self._outputs}

    def _checked_shapes(self, entry: Entry, inputs: dict[str, Any]) -> tuple[tuple[int, ...], ...]:
        names = [name for name, _ in self._inputs]
        if len(inputs) != len(names):
            count = f"expected {len(names)} vs provided {len(inputs)}"
            raise UsageError(f"Invalid number of inputs provided for running a SignatureDef, {count}: it takes {names}")
        for name, value in inputs.items():
            if name not in names:
                raise UsageError(f"Invalid Input name ({name}) for SignatureDef: it takes {names}")
            inputs[name] = np.asarray(for_runtime(value))
        return tuple(inputs[name].shape if name else shape for name, shape in zip(self._order, entry.shapes))

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._get_tensor_details(index, self._number) for name, index in self._inputs}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._get_tensor_details(index, self._number) for name, index in self._outputs}
