"""Running a GraphDef."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flexdelegate.eager.blas import blas_threads
from flexdelegate.eager.context import EagerContext, SessionOptions
from flexdelegate.eager.graphs.nodes import CONTROL, Tensor
from flexdelegate.eager.graphs.planner import Planner
from flexdelegate.eager.graphs.reading import as_graph_def, declared_shape, index
from flexdelegate.eager.graphs.scheduling import GraphPlan
from flexdelegate.eager.sessions import pools
from flexdelegate.errors import StateError, UsageError
from flexdelegate.kernels.values import Opaque, Value, from_user
from flexdelegate.protos.convert import PartialShape, fits
from flexdelegate.protos.dtypes import DType

if TYPE_CHECKING:
    from concurrent.futures import Executor

_PLANS_KEPT = 128

# Pool threads run in a copy of the caller's context, so concurrent runs each see their own feeds.
_running_feeds: ContextVar[Sequence[Value]] = ContextVar("feeds", default=())


class _Feed(NamedTuple):
    name: str
    dtype: DType | None
    shape: PartialShape


class _Request(NamedTuple):
    plan: GraphPlan
    feeds: list[_Feed]
    keeps_feeds: bool
    has_value: list[bool]
    """For each fetch, whether it is a tensor and not a node that only runs."""


class Session:
    """Runs parts of a GraphDef, and holds its variables. Several threads may call `run` at once.

    `graph` is a GraphDef, ours or TensorFlow's, or what `load_graph_def` takes. Leave it unchanged while in use.
    """

    def __init__(self, graph: Any, options: SessionOptions | None = None) -> None:
        self.options = options or SessionOptions()
        self._pool = pools.LazyPool("flexdelegate-session", self.options.inter_op_threads)
        self._requests: Any = lru_cache(_PLANS_KEPT)(_Requests(as_graph_def(graph), self.options).prepare)

    def run(
        self,
        fetches: str | Sequence[str],
        feeds: Mapping[str, Any] | None = None,
        thread_pool: str | Executor | None = None,
    ) -> Any:
        """The values of `fetches`: a list of new arrays, or one array for one name. A node without outputs gives None.

        thread_pool: "no_threads", "session", "shared" or an Executor. Left out, it is "session" where
        `inter_op_threads` is above 1, and otherwise "no_threads".
        """
        requests = self._requests
        if requests is None:
            raise StateError("the session is closed")
        pool = self._executor(thread_pool)
        feeds = {} if feeds is None else feeds
        try:
            key = (fetches,) if isinstance(fetches, str) else tuple(fetches), tuple(feeds.keys())
            hash(key)
        except (TypeError, AttributeError):
            raise UsageError("fetches must be a name or a list of names, and feeds a dict from names") from None
        request = requests(*key)
        values = [_fed(feed, value, request.keeps_feeds) for feed, value in zip(request.feeds, feeds.values())]
        token = _running_feeds.set(values)
        try:
            with blas_threads(self.options.intra_op_threads):
                results = request.plan.run(values) if pool is None else request.plan.run_on(pool, values)
        finally:
            _running_feeds.reset(token)
        # A result may be a constant, a variable's value or a feed, and the caller may write to it.
        copies = (value if isinstance(value, Opaque) else value.copy() for value in results)
        outputs = [next(copies) if has_value else None for has_value in request.has_value]
        return outputs[0] if isinstance(fetches, str) else outputs

    def _executor(self, choice: str | Executor | None) -> Executor | None:
        if choice is None:
            choice = "session" if self.options.inter_op_threads > 1 else "no_threads"
        if choice == "no_threads":
            return None
        if choice in ("session", "shared"):
            return (self._pool if choice == "session" else pools.SHARED).executor()
        from concurrent.futures import Executor

        if not isinstance(choice, Executor):
            valid = "'no_threads', 'session', 'shared' or a concurrent.futures.Executor"
            raise UsageError(f"unknown thread pool {choice!r}; use {valid}")
        return choice

    def close(self) -> None:
        """Free the variables, the plans and the session's threads. Closing again does nothing."""
        self._requests = None
        self._pool.close()

    def __enter__(self) -> Session:
        if self._requests is None:
            raise StateError("the session is closed")
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Requests:
    """Settles all that depends only on the names of the fetches and feeds."""

    def __init__(self, graph: Any, options: SessionOptions) -> None:
        context = EagerContext(options)
        context.files.call_inputs = _fed_strings
        # Of two functions with one name the last counts, as in `index`.
        for function in {function.signature.name: function for function in graph.library.function}.values():
            context.add_function_def(function)
        self._graph = index(graph)
        self._planner = Planner(self._graph, context)
        self._graph_def = graph

    def prepare(self, fetches: tuple[str, ...], feeds: tuple[str, ...]) -> _Request:
        fed: dict[Tensor, _Feed] = {}
        for name in feeds:
            node, number = tensor = self._graph.find(name, "feed")
            if number == CONTROL:
                raise UsageError(f"cannot feed {name!r}: it is a node, with no value")
            if tensor in fed:
                raise UsageError(f"the feeds {fed[tensor].name!r} and {name!r} are one tensor")
            dtypes = self._graph.output_dtypes(node)
            shape = declared_shape(self._graph_def, self._graph.nodes[node])
            fed[tensor] = _Feed(name, dtypes[number] if dtypes else None, shape)
        wanted = [self._graph.find(name, "fetch") for name in fetches]
        plan, keeps_feeds = self._planner.plan([*fed], wanted)
        return _Request(plan, [*fed.values()], keeps_feeds, [number != CONTROL for _, number in wanted])


def _fed_strings() -> list[bytes]:
    arrays = [value for value in _running_feeds.get() if isinstance(value, np.ndarray) and value.dtype.hasobject]
    return [item for array in arrays for item in array.flat]


def _fed(feed: _Feed, value: Any, copy: bool) -> Value:
    """The tensor for what a caller fed."""
    name, dtype, shape = feed
    if isinstance(value, Opaque):
        return value
    if type(value) is not np.ndarray or dtype is None or value.dtype != dtype.dtype or value.dtype.hasobject:
        try:
            value = from_user(value) if dtype is None else _converted(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"the feed {name!r} must be {dtype or 'a tensor'}: {error}") from None
    if shape is not None and shape != value.shape and not fits(value.shape, shape):
        wanted = ", ".join("?" if size < 0 else str(size) for size in shape)
        raise UsageError(f"the feed {name!r} has shape {list(value.shape)}, but the placeholder has shape [{wanted}]")
    return value.copy() if copy else value


def _converted(value: Any, dtype: DType) -> Value:
    """`value` as `dtype`. Floats may round; no other value may change."""
    if dtype.dtype.hasobject:
        array = from_user(value)
        if not all(isinstance(item, bytes if dtype is DType.STRING else Opaque) for item in array.flat):
            raise TypeError("it holds something else")
        return array.astype(object, copy=False)
    array = np.asarray(value)
    if array.dtype.kind in "OSUMm" or (array.dtype.kind == "c" and dtype.dtype.kind != "c"):
        raise TypeError(f"it is {'text' if array.dtype.kind in 'SU' else array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
        if dtype.dtype.kind in "biu" and not np.array_equal(converted, array):
            raise ValueError(f"converting it from {array.dtype} would change its values")
    return converted
