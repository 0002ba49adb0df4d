"""The object that goes into a stock interpreter's `experimental_delegates`."""

from __future__ import annotations

import warnings
import weakref
from typing import Any

from flexdelegate.delegate.binding import Binding
from flexdelegate.delegate.data import DelegateData
from flexdelegate.eager.context import SessionOptions
from flexdelegate.errors import UsageError
from flexdelegate.kernels.file_policy import Folders
from flexdelegate.models.mapping import open_model
from flexdelegate.models.sources import Source
from flexdelegate.runtime.wrapper import native_of, native_under_construction


class FlexDelegate:
    """Runs a model's Flex ops on NumPy. One delegate can serve several interpreters; each gets state of its own."""

    def __init__(self, *, allow_files: Folders = (), intra_op_threads: int = 0) -> None:
        """With no `intra_op_threads`, kernels keep to the interpreter's `num_threads`."""
        self.options = SessionOptions(intra_op_threads=intra_op_threads, allow_files=allow_files)
        self._bindings: weakref.WeakKeyDictionary[Any, Binding] = weakref.WeakKeyDictionary()
        self._unowned: list[Binding] = []
        self.data = self._unused = self._new_data()
        """The state of the first interpreter that takes this delegate; `data_for` gives any interpreter's."""

    def _new_data(self) -> DelegateData:
        data = DelegateData()
        data.prepare(self.options)
        return data

    def _get_native_delegate_pointer(self) -> int:
        native = native_under_construction()
        binding = Binding(vars(self).pop("_unused", None) or self._new_data(), native)
        if native is None:
            self._unowned.append(binding)
            message = "FlexDelegate cannot tell which interpreter applies it, so its state is not freed before attach"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        else:
            self._bindings[native] = binding
        return binding.address

    def _binding(self, interpreter: Any) -> Binding:
        native = native_of(interpreter)
        if native is not None and native not in self._bindings and self._unowned:
            self._bindings[native] = self._unowned.pop()
            self._bindings[native].tie_to(native)
        if native is None or native not in self._bindings:
            raise UsageError("this interpreter was not made with this delegate in its experimental_delegates")
        return self._bindings[native]

    def data_for(self, interpreter: Any) -> DelegateData:
        return self._binding(interpreter).data

    def attach(self, interpreter: Any, model: Source) -> None:
        """Tell the delegate which model an interpreter runs, as subgraph functions and file ops need.

        The C API gives a delegate no subgraph names and no list of inputs. The interpreter is held weakly.
        """
        from flexdelegate.delegate.functions import attach_model

        if not getattr(interpreter, "serves_flex_ops", False):  # Ours, after `install`, has no need of the delegate.
            attach_model(self._binding(interpreter), open_model(model).model)
