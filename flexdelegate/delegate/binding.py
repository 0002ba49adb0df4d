"""The delegate as one interpreter sees it: a struct, and all the state behind it."""

from __future__ import annotations

import ctypes
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from flexdelegate.delegate import callbacks, custom_ops
from flexdelegate.delegate.data import DelegateData
from flexdelegate.delegate.handles import HandleTable
from flexdelegate.delegate.partition import BoundNode, Partition
from flexdelegate.eager.executor import located
from flexdelegate.errors import MissingKernelError, NotFoundError
from flexdelegate.kernels import registry
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.models import flex_ops
from flexdelegate.runtime import abi
from flexdelegate.runtime.context import Context, NativeNode, read_ints
from flexdelegate.runtime.loading import HIDDEN_PREFIX
from flexdelegate.runtime.wrapper import Wrapper


class Binding:
    def __init__(self, data: DelegateData, native: Any = None) -> None:
        """`native` is the runtime's wrapper object. The binding lives exactly as long as it does."""
        self.data = data
        self.native: Callable[[], Any] = lambda: None
        self.contexts: list[Context] = []
        self.handles = HandleTable([])
        self.partitions: dict[int, Partition] = {}
        self.private: dict[Context, set[int]] = {}
        """String tensors that only Flex ops read. Only someone who has the model can know."""
        self._flex_outputs: dict[Context, set[int]] = {}
        self.running: Context | None = None
        self.function_lock = threading.RLock()
        self.keeps_errors = False
        self.error: BaseException | None = None
        """With `keeps_errors`, what made the last callback fail, for the caller to raise in place of the runtime's."""
        self._nodes: dict[tuple[int, int], BoundNode] = {}
        self.struct = abi.TfLiteDelegate(Prepare=callbacks.PREPARE_DELEGATE, flags=abi.ALLOW_DYNAMIC_TENSORS)
        self.address = ctypes.addressof(self.struct)
        callbacks.bindings[self.address] = self
        if native is not None:
            self.tie_to(native)

    @classmethod
    def applied(cls, data: DelegateData, stock: Wrapper) -> Binding:
        """For an interpreter of our own, whose caller gets a kernel's own exception."""
        binding = cls(data, stock.native)
        binding.keeps_errors = True
        try:
            stock.apply_delegate(binding.address)
        except RuntimeError as error:
            raise binding.take_error() or error from None
        return binding

    def tie_to(self, native: Any) -> None:
        # A strong reference would make the interpreter believe that a view of a tensor is alive.
        self.native = weakref.ref(native)
        weakref.finalize(native, self._release).atexit = False

    def take_error(self) -> BaseException | None:
        error, self.error = self.error, None
        return error

    def _release(self) -> None:
        del callbacks.bindings[self.address]
        self._drop_partitions(list(self.partitions))
        for node in self._nodes.values():
            callbacks.lone_nodes.pop(id(node), None)
        self.data.forget(context.address for context in self.contexts)
        self.contexts, self._nodes, self.handles = [], {}, HandleTable([])

    def _drop_partitions(self, keys: list[int]) -> None:
        for key in keys:
            del self.partitions[key], callbacks.partitions[key]

    def claim(self, address: int) -> None:
        """Take the Flex nodes of one subgraph. Some runtimes ask again after an input is resized."""
        context = Context(address)
        if not self.contexts:
            native = self.native()
            context.check_layout(native and Wrapper(native).tensor_count())
            self._survey(context)
        self._drop_partitions([key for key, old in self.partitions.items() if old.context.address == address])
        context = self._context(address)
        claimed = [node for node in context.nodes() if _flex_op(node)]
        for node in claimed:
            # Without this flag the partitioner may move a Restore ahead of the Save before it.
            node.node.might_have_side_effect |= self._bound(context, node).kernel.is_stateful
            self._stand_by(context, node)
        self._flex_outputs[context] = {index for node in claimed for index in self._bound(context, node).outputs}
        if claimed:
            context.replace([node.number for node in claimed], callbacks.REGISTRATION, self.address)

    def _stand_by(self, context: Context, node: NativeNode) -> None:
        """When XNNPACK fails on a graph, the runtime drops every delegate and goes back to the file's own nodes."""
        if node.registration.init or node.registration.free:  # The runtime has a kernel for it, which owns `user_data`.
            return
        key = id(self._bound(context, node))
        callbacks.lone_nodes[key] = self, node.number
        node.node.user_data = key
        node.registration.prepare, node.registration.invoke = callbacks.PREPARE_LONE, callbacks.INVOKE_LONE

    def lone_partition(self, address: int, number: int) -> Partition:
        node = self._nodes[address, number]
        if id(node) not in self.partitions:
            inputs = list(dict.fromkeys(node.inputs))
            partition = Partition(self, self._context(address), [node], inputs, node.outputs)
            self.partitions[id(node)] = callbacks.partitions[id(node)] = partition
        return self.partitions[id(node)]

    def _context(self, address: int) -> Context:
        return next(known for known in self.contexts if known.address == address)

    def flex_outputs(self, context: Context) -> set[int]:
        return self._flex_outputs[context]

    def _survey(self, first: Context) -> None:
        """Learn every subgraph's context, and name all the ops that we lack at once."""
        contexts, missing, taken = [], dict[str, str](), False
        for index, context in enumerate(first.subgraph_contexts()):
            contexts.append(context)
            for node in context.nodes():
                taken |= node.name == "TfLiteFlexDelegate"
                if (op := _flex_op(node)) and not registry.has_kernel(op):
                    missing.setdefault(op, f"subgraph {index}")
        self.contexts, self.handles = contexts, HandleTable(contexts)
        if missing:
            raise MissingKernelError.listing(missing)
        if taken:
            message = "TensorFlow is imported, so its own Flex delegate took this model; use flexdelegate.Interpreter"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _bound(self, context: Context, node: NativeNode) -> BoundNode:
        """Kernels outlive partitions, so that a random op's counter survives a second claim."""
        key = context.address, node.number
        if key not in self._nodes:
            label = f"{_flex_op(node)} (node {node.number} of subgraph {self.contexts.index(context)})"
            inputs, outputs = read_ints(node.node.inputs), read_ints(node.node.outputs)
            try:
                if _flex_op(node) == node.name:
                    stored = custom_ops.decode(node.name, node.options())
                else:
                    stored = flex_ops.decode(node.options())
                kernel = BoundKernel(stored.op, stored.attrs, self.data.eager_context)
                kernel.check_counts(len(inputs), len(outputs))
                if -1 in inputs + outputs:
                    raise NotFoundError("a tensor is left out")
            except Exception as error:
                raise located(error, label) from error
            self._nodes[key] = BoundNode(label, kernel, inputs, outputs)
        return self._nodes[key]

    def add_partition(self, address: int, params: abi.TfLiteDelegateParams) -> int:
        context = self._context(address)
        nodes = [self._nodes[address, number] for number in read_ints(params.nodes_to_replace)]
        partition = Partition(self, context, nodes, read_ints(params.input_tensors), read_ints(params.output_tensors))
        self.partitions[id(partition)] = callbacks.partitions[id(partition)] = partition
        return id(partition)


def _flex_op(node: NativeNode) -> str | None:
    """The op of a node that is ours to run: a Flex op, or a custom op that has a kernel."""
    if node.code != abi.BUILTIN_CUSTOM:
        return None
    if (name := node.name.removeprefix(HIDDEN_PREFIX)).startswith("Flex"):
        return name[4:]
    return node.name if custom_ops.is_served(node.name) else None
