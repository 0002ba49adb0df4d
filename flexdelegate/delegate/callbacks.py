"""The functions that the runtime calls. They last as long as the process, and no exception leaves them."""

from __future__ import annotations

import ctypes
import sys
import warnings
from collections.abc import Callable
from typing import Any, Protocol

from flexdelegate.delegate.partition import Partition
from flexdelegate.errors import Error, StateError
from flexdelegate.runtime import abi
from flexdelegate.runtime.context import Context


class Served(Protocol):
    """The delegate of one interpreter."""

    address: int
    contexts: list[Context]
    keeps_errors: bool
    error: BaseException | None

    def claim(self, address: int) -> None: ...

    def add_partition(self, address: int, params: abi.TfLiteDelegateParams) -> int: ...

    def lone_partition(self, address: int, number: int) -> Partition: ...


bindings: dict[int, Served] = {}
"""By the address of the TfLiteDelegate."""
partitions: dict[int, Partition] = {}
"""By the node's `user_data`."""
lone_nodes: dict[int, tuple[Served, int]] = {}
"""The binding and the number of each of the file's own Flex nodes, by its `user_data`."""

_node_at = abi.TfLiteNode.from_address


def _prepare_delegate(context: int, delegate: int) -> int:
    bindings[delegate].claim(context)
    return abi.OK


def _init(context: int, params: int) -> int:
    fields = abi.TfLiteDelegateParams.from_address(params)
    return bindings[fields.delegate].add_partition(context, fields)


def _prepare(context: int, node: int) -> int:
    # `init` has no portable way to fail, so its failure shows here.
    if (partition := partitions.get(_node_at(node).user_data)) is None:
        raise StateError("a partition of Flex ops could not be set up")
    partition.prepare()
    return abi.OK


def _invoke(context: int, node: int) -> int:
    partitions[_node_at(node).user_data].invoke()
    return abi.OK


def _prepare_lone(context: int, node: int) -> int:
    binding, number = lone_nodes[_node_at(node).user_data]
    binding.lone_partition(context, number).prepare()
    return abi.OK


def _invoke_lone(context: int, node: int) -> int:
    binding, number = lone_nodes[_node_at(node).user_data]
    binding.lone_partition(context, number).invoke()
    return abi.OK


def _delegate_of_lone(node: int) -> int:
    return lone_nodes[_node_at(node).user_data][0].address


def _fail(context: int, delegate: int, error: BaseException) -> None:
    binding = bindings.get(delegate)
    if binding and binding.keeps_errors and binding.error is None:
        binding.error = error
    message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    if binding and binding.contexts:
        Context(context).report(message)
    elif binding and not binding.keeps_errors:  # The context's layout is in doubt, so it cannot carry the message.
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _guarded(kind: Any, step: Callable[[int, int], int], delegate_of: Callable[[int], int], failure: int) -> int:
    def callback(context: int, argument: int) -> int:
        try:
            return step(context, argument)
        except BaseException as error:  # Left to ctypes, it is printed and C gets an arbitrary status.
            try:
                _fail(context, delegate_of(argument), error)
            except BaseException:
                return failure
            return failure

    _catch_from_entry(callback)
    thunk = kind(callback)
    abi.keep_for_ever(thunk)
    return ctypes.cast(thunk, ctypes.c_void_p).value or 0


def _catch_from_entry(function: Any) -> None:
    """Stretch a function's opening `try` back over its entry.

    A Ctrl-C that arrives while native code runs is raised at the entry of the next Python function, which since
    Python 3.11 lies before any `try`. The runtime would then carry on with a node that never ran.
    """
    if sys.version_info >= (3, 11):
        first, length, *rest = function.__code__.co_exceptiontable
        end = (first & 0x7F) + length
        if first & 0x80 and end < 64:  # An entry begins here, and both numbers fit one byte of the table's varints.
            function.__code__ = function.__code__.replace(co_exceptiontable=bytes([0x80, end, *rest]))
        else:
            message = "this Python lays out exception tables in a new way, so Ctrl-C may be lost during a Flex op"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


PREPARE_DELEGATE = _guarded(abi.StatusCallback, _prepare_delegate, lambda delegate: delegate, abi.ERROR)
# `free` stays NULL: a view of a tensor can keep the native interpreter alive until Python itself is gone.
REGISTRATION = abi.TfLiteRegistration(
    init=_guarded(abi.InitCallback, _init, lambda params: abi.TfLiteDelegateParams.from_address(params).delegate, 0),
    prepare=_guarded(abi.StatusCallback, _prepare, lambda node: _node_at(node).delegate, abi.ERROR),
    invoke=_guarded(abi.StatusCallback, _invoke, lambda node: _node_at(node).delegate, abi.ERROR),
    builtin_code=abi.BUILTIN_DELEGATE,
    custom_name=b"FlexDelegate",
    version=1,
)
PREPARE_LONE = _guarded(abi.StatusCallback, _prepare_lone, _delegate_of_lone, abi.ERROR)
INVOKE_LONE = _guarded(abi.StatusCallback, _invoke_lone, _delegate_of_lone, abi.ERROR)
