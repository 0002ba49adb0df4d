"""The drop-in Interpreter."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flexdelegate.engine import processes
from flexdelegate.engine.entry import Entry
from flexdelegate.engine.forms import Settings, Shapes
from flexdelegate.engine.instance import Instance
from flexdelegate.engine.turns import Turns
from flexdelegate.errors import StateError, UsageError
from flexdelegate.kernels.file_policy import FilePolicy, Folders
from flexdelegate.models.mapping import open_model, reopen
from flexdelegate.runtime.stock import RUNTIMES, Stock, unknown_options
from flexdelegate.runtime.values import for_runtime, text_for_runtime


class Interpreter:
    """The stock TFLite interpreter's API, for models with Flex ops.

    It lowers what it can in memory and gives the rest to the delegate. Beyond the stock arguments:

    runtime: "ai-edge-litert" (the default) or "tflite-runtime".
    lower: False runs the file as it is, with every Flex op delegated.
    specialize: False makes no faster form after loading, so that no call stalls for one.
    allow_files: folders in which the model may read and write, beside the paths that a call passes as inputs.
    """

    serves_flex_ops = True
    _registerers: tuple[Any, ...] = ()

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
        specialize: bool = True,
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
        if experimental_op_resolver_type:  # By name, since it may be another package's enum.
            stock["experimental_op_resolver_type"] = getattr(experimental_op_resolver_type, "name", "")
        runtime = runtime or RUNTIMES[0]
        if unknown := unknown_options(runtime, stock):
            raise UsageError(f"{runtime} has no option {min(unknown)}")
        if self._registerers:
            stock["registerers"] = self._registerers
        delegates = tuple(stock.pop("experimental_delegates", ()))
        # Tensors that are kept for debugging must be the file's own.
        lower = lower and not experimental_preserve_all_tensors
        settings = Settings(runtime, lower, specialize, tuple(FilePolicy(allow_files).folders), delegates, stock)
        self._start(Instance(open_model(source), _without_flex_delegates(settings)))

    def _start(self, instance: Instance) -> None:
        self._loaded: Instance | None = instance
        self._source, self._settings = instance.source, instance.settings
        main = self._source.model.subgraphs[0]
        self._text_inputs = {tensor.index for tensor in main.inputs if tensor.dtype == "string"}
        self._outputs = [tensor.index or 0 for tensor in main.outputs]
        self._lock = threading.RLock()
        self._turns = Turns()
        processes.watch_forks(self)

    @property
    def _instance(self) -> Instance:
        return self._loaded or self._reload()

    @property
    def _main(self) -> Entry:
        return (self._loaded or self._reload()).entries[0]

    def allocate_tensors(self) -> None:
        with self._lock:
            entry = self._main
            entry.form.stock.require_no_views()
            entry.allocate_tensors()

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        with self._lock:
            entry, shape = self._main, tuple(np.array(tensor_size, np.int32).tolist())
            entry.form.stock.require_no_views()
            tensor = self._instance.tensor(input_index, 0)
            if strict and not tensor.accepts(shape):
                raise StateError(f"ResizeInputTensorStrict changes only dynamic sizes, and {tensor!r} is not {shape}")
            if input_index in entry.inputs:
                if entry.resize_input(input_index, shape):
                    self._turns.overwritten()
            elif self._is_settable(input_index):
                entry.resize_state(input_index, shape)
            else:
                raise UsageError(f"tensor {input_index} is neither an input nor a state; the inputs are {entry.inputs}")

    def _is_settable(self, index: int) -> bool:
        tensor = self._instance.tensor(index, 0)
        return (tensor.data is None or tensor.is_variable) and self._instance.live(index, 0) is not None

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        with self._lock:
            entry = self._main
            if tensor_index in self._text_inputs:
                value = text_for_runtime(value)
            elif tensor_index not in entry.inputs and not self._is_settable(tensor_index):
                raise UsageError(
                    f"tensor {tensor_index} is neither an input nor a state; the inputs are {entry.inputs}"
                )
            entry.set(tensor_index, value)
            if self._turns.is_watching:
                self._turns.wrote(tensor_index)

    def invoke(self) -> None:
        with self._lock:
            entry = self._main
            entry.form.stock.require_no_views()
            if self._turns.is_watching:
                self._turns.invoking()
            entry.invoke_allocated()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        with self._lock:
            if subgraph_index == 0 and tensor_index in self._outputs:
                if self._turns.is_watching:
                    self._turns.reading()
                entry = self._main
                return entry.form.stock.get(tensor_index, entry.subgraph)
            stock, subgraph = self._instance.readable(tensor_index, subgraph_index)
            return stock.get(tensor_index, subgraph)

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        def view() -> np.ndarray:
            with self._lock:
                instance = self._instance
                array = instance.readable(tensor_index, 0)[0].view(tensor_index)
                if tensor_index in instance.entries[0].inputs:
                    instance.entries[0].note_new_inputs()
                elif tensor_index not in self._outputs and not self._is_settable(tensor_index):
                    array.flags.writeable = False  # Weights are mapped read-only, and shared.
                return array

        return view

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        with self._lock:
            return self._instance.details(tensor_index, subgraph_index)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(index) for index in self._main.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(index) for index in self._outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """The tensors of the file."""
        with self._lock:
            indices = self._instance.indices(subgraph_index)
            return [self._instance.details(index, subgraph_index) for index in indices]

    def _get_ops_details(self) -> list[dict[str, Any]]:
        with self._lock:
            engine = self._instance.engine
            return (engine.catalogue if engine.is_lowered else engine.general.stock).ops_details()

    def _serving(self, signature_key: str) -> Stock:
        """The stock interpreter on which a signature runs now; with no key, the first subgraph."""
        entry = self._instance.entries[self.get_signature_runner(signature_key)._number if signature_key else 0]
        return entry.form.stock

    def num_subgraphs(self) -> int:
        return len(self._source.model.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        full = self._get_full_signature_list()
        return {key: {side: list(names) for side, names in signature.items()} for key, signature in full.items()}

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return self._instance.engine.general.stock.signatures()

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        keys = list(self._source.model.signatures)
        if signature_key is None and len(keys) != 1:
            raise UsageError(f"SignatureDef signature_key is None and model has {len(keys)} Signatures: {keys}")
        if signature_key is not None and signature_key not in keys:
            raise UsageError(f'Invalid signature_key provided: "{signature_key}". The model has {keys}')
        return SignatureRunner(self, keys[0] if signature_key is None else signature_key)

    def reset_all_variables(self) -> None:
        with self._lock:
            self._instance.engine.general.stock.reset_variables()

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return "experimental_compress_quantization_zero_points" in self._settings.stock

    def __reduce__(self) -> tuple[Any, ...]:
        if self._instance.state_has_changed():
            raise StateError(
                "this interpreter has run a signature that changes its state, and a pickle holds only the model; "
                "save a checkpoint, and restore it in a fresh Interpreter"
            )
        if self._settings.delegates:
            raise StateError("an interpreter with experimental_delegates cannot be pickled")
        return _unpickle, (self._source.recipe(), self._settings)

    def _after_fork(self) -> None:
        """A runtime's worker threads, and any thread that was in a call, do not exist in the child."""
        instance, was_idle = self._loaded, self._lock.acquire(blocking=False)
        self._lock = threading.RLock()
        if instance and (not was_idle or self._settings.threads > 1):
            processes.abandon(instance)
            self._loaded, self._forked_from = None, instance

    def _reload(self) -> Instance:
        old = self._forked_from
        if old.state_has_changed():
            raise StateError(
                "the state that this interpreter gained cannot cross a fork with num_threads > 1 or during a call; "
                "use one thread, or restore a checkpoint in a fresh Interpreter"
            )
        self._loaded = instance = Instance(self._source, self._settings)
        for number, entry in instance.entries.items():
            entry.follow(old.entries[number])
        return instance


class InterpreterWithCustomOps(Interpreter):
    """As the stock class: each registerer is a symbol's name, or a function of the op resolver's address."""

    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **kwargs: Any) -> None:
        self._registerers = tuple(custom_op_registerers or ())
        super().__init__(**kwargs)


def _without_flex_delegates(settings: Settings) -> Settings:
    """A program that embeds a FlexDelegate gets this class once it is installed. Only the folders still matter."""
    module = sys.modules.get("flexdelegate.delegate.flex_delegate")
    ours = [delegate for delegate in settings.delegates if module and isinstance(delegate, module.FlexDelegate)]
    folders = [folder for delegate in ours for folder in FilePolicy(delegate.options.allow_files).folders]
    others = tuple(delegate for delegate in settings.delegates if delegate not in ours)
    return replace(settings, delegates=others, allow_files=(*settings.allow_files, *folders))


def _unpickle(recipe: tuple[Any, ...], settings: Settings) -> Interpreter:
    content, path, identity = recipe
    interpreter = Interpreter.__new__(Interpreter)
    key = (path, identity, settings) if path else (content, settings)
    interpreter._start(processes.borrow(key, lambda: Instance(reopen(*recipe), settings), interpreter))
    return interpreter


class SignatureRunner:
    """Calls one signature. Several threads may share it; they take turns."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        model = interpreter._source.model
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
                    inputs[name] = text_for_runtime(inputs[name])
                values = [inputs[name] for name in self._order]
                shapes = tuple([value.shape for value in values])
            except (KeyError, AttributeError):
                values, shapes = self._checked(entry, inputs)
            if len(inputs) != len(self._inputs):
                self._checked(entry, inputs)
            if not self._number:
                interpreter._turns.overwritten()
            entry.call(values, shapes)
            read, subgraph = entry.form.stock.get, entry.subgraph
            return {name: read(index, subgraph) for name, index in self._outputs}

    def warm_up(self, /, **inputs: Any) -> None:
        """Pay now for all that calls with inputs of these shapes would stall for. The model's state stays as it is."""
        interpreter = self._interpreter
        with interpreter._lock:
            entry = interpreter._instance.entries[self._number]
            values, shapes = self._checked(entry, inputs)
            if not self._number:
                interpreter._turns.overwritten()
            entry.warm_up(values, shapes)

    def _checked(self, entry: Entry, inputs: dict[str, Any]) -> tuple[list[Any], Shapes]:
        """A value and a shape for each input of the subgraph. One that the signature does not name stays as it is."""
        names = [name for name, _ in self._inputs]
        if len(inputs) != len(names):
            count = f"expected {len(names)} vs provided {len(inputs)}"
            raise UsageError(f"Invalid number of inputs provided for running a SignatureDef, {count}: it takes {names}")
        arrays = {}
        for name, value in inputs.items():
            if name not in names:
                raise UsageError(f"Invalid Input name ({name}) for SignatureDef: it takes {names}")
            arrays[name] = text_for_runtime(value) if name in self._text else np.asarray(for_runtime(value))
        shapes = tuple(arrays[name].shape if name else shape for name, shape in zip(self._order, entry.shapes))
        return [arrays.get(name) for name in self._order], shapes

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._get_tensor_details(index, self._number) for name, index in self._inputs}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._get_tensor_details(index, self._number) for name, index in self._outputs}
