"""One form of a model, loaded in a stock interpreter."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from flexdelegate.kernels.file_policy import Folders
from flexdelegate.kernels.values import Shape
from flexdelegate.models.flex_ops import has_flex
from flexdelegate.runtime.stock import runtime_module
from subgraphs import Model

if TYPE_CHECKING:
    from flexdelegate.delegate.binding import Binding


@dataclass(frozen=True)
class Settings:
    runtime: str
    lower: bool
    allow_files: Folders
    stock: dict[str, Any] = field(default_factory=dict)
    """Arguments for the stock interpreter."""


class Program:
    def __init__(self, model: Model, content: bytes, settings: Settings, is_rewritten: bool) -> None:
        self.size, self.is_rewritten = len(content), is_rewritten
        self.subgraph_count = len(model.subgraphs)
        self.binding: Binding | None = None
        self._allocated: dict[int, tuple[Shape, ...]] = {}
        if not has_flex(model):
            self.stock = runtime_module(settings.runtime).Interpreter(model_content=content, **settings.stock)
            return
        from flexdelegate.delegate.data import DelegateData
        from flexdelegate.delegate.functions import attach_model, keep_strings_in_python
        from flexdelegate.delegate.native import open_native
        from flexdelegate.eager.context import SessionOptions

        data = DelegateData()
        data.prepare(SessionOptions(settings.stock.get("num_threads") or 1, allow_files=settings.allow_files))
        self.stock, self.binding = open_native(content, data, settings.runtime, **settings.stock)
        attach_model(self.binding, model)
        if is_rewritten:
            keep_strings_in_python(self.binding, model)

    def allocate(self, subgraph: int, inputs: list[int], shapes: tuple[Shape, ...], as_primary: bool) -> None:
        """tflite-runtime brings in XNNPACK only `as_primary`, the way of `allocate_tensors` but not of signatures."""
        if self._allocated.get(subgraph) != shapes:
            self.resize(subgraph, inputs, shapes)
            self.stock._interpreter.AllocateTensors(*[] if as_primary else [subgraph])
            self._allocated[subgraph] = shapes

    def resize(self, subgraph: int, inputs: list[int], shapes: tuple[Shape, ...], strict: bool = False) -> None:
        self._allocated.pop(subgraph, None)
        for index, shape in zip(inputs, shapes):
            self.stock._interpreter.ResizeInputTensor(index, np.array(shape, np.int32), strict, subgraph)

    def own_error(self) -> BaseException | None:
        """What a kernel raised, if that is why the runtime just failed."""
        return self.binding.take_error() if self.binding else None


def read_tensor(stock: Any, index: int, subgraph: int) -> np.ndarray:
    try:
        return stock._interpreter.GetTensor(index, subgraph)
    except ValueError as error:
        # The runtimes refuse to hand over a dynamic tensor that turned out to have no elements.
        if (
            "Invalid tensor size" in str(error)
            and 0 in (details := stock._get_tensor_details(index, subgraph))["shape"]
        ):
            return np.empty(details["shape"], object if details["dtype"] is np.bytes_ else details["dtype"])
        raise
