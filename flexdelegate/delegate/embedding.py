"""Putting the delegate into an interpreter of our own."""

from __future__ import annotations

from flexdelegate.delegate.binding import Binding
from flexdelegate.delegate.data import DelegateData
from flexdelegate.delegate.functions import attach_model, keep_strings_in_python
from flexdelegate.eager.context import SessionOptions
from flexdelegate.kernels.file_policy import Folders
from flexdelegate.runtime.stock import Stock
from subgraphs import Model


def serve(stock: Stock, model: Model, threads: int, allow_files: Folders, relays_strings: bool) -> Binding:
    """With `relays_strings`, the runtime never sees a string that only Flex ops read."""
    data = DelegateData()
    data.prepare(SessionOptions(threads, allow_files=allow_files))
    binding = Binding.applied(data, stock)
    attach_model(binding, model)
    if relays_strings:
        keep_strings_in_python(binding, model)
    return binding
