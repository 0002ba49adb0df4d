"""Pieces of models that work on strings."""

import numpy as np

from subgraphs import Subgraph, Tensor
from tests.graphs import builtin, const, flex


def string(value):
    return Tensor.constant(np.array(value, object))


def with_text(shape=(None,)):
    graph = Subgraph("main")
    return graph, graph.add_input("text", "string", shape)


def table(graph, keys, values, kind="builtin"):
    """A handle, and the subgraph that fills its table."""
    setup = Subgraph("setup")

    def handle(graph):
        if kind == "flex":
            return flex(graph, "HashTableV2", shared_name="words", key_dtype="string", value_dtype=values.dtype)
        return builtin(graph, "HASHTABLE", dtype="resource", shape=(1,), tableId=7, keyDtype=5, valueDtype=4)

    entries = handle(setup), string(keys), Tensor.constant(values)
    if kind == "flex":
        flex(setup, "LookupTableImportV2", *entries)
    else:
        setup.add_op("HASHTABLE_IMPORT", entries, [])
    graph.add_op("CALL_ONCE", [], [], initSubgraphIndex=setup)
    return handle(graph), setup


def find(graph, handle, keys, default=-1, dtype="int64"):
    if handle.producer.is_flex:
        return flex(graph, "LookupTableFindV2", handle, keys, const(default, dtype))
    return builtin(graph, "HASHTABLE_FIND", handle, keys, const(default, dtype), dtype=dtype)


def dense(graph, values, splits, width, default=0):
    shape, default = const([-1, width], "int64"), const(default, values.dtype)
    return flex(graph, "RaggedTensorToTensor", shape, values, default, [splits], row_partition_types=["ROW_SPLITS"])
