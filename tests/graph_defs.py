"""The GraphDefs that TensorFlow made and ran, and a short way to write others."""

from functools import cache
from pathlib import Path

import numpy as np

from flexdelegate import protos
from flexdelegate.protos.convert import make_node
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def
from tests.oracle.check import difference

GRAPHS = Path(__file__).parent.parent / "fixtures" / "graphs"
POOLS = ["no_threads", "session", "shared"]
FLOAT = DType.FLOAT32


@cache
def recorded_runs():
    """For each file, its runs in order, as {"feed": values by name, "fetch": values by name}."""
    files = {}
    with np.load(GRAPHS / "expected.npz") as entries:
        for key, value in entries.items():
            file, run, role, name = key.split("|")
            files.setdefault(file, {}).setdefault(run, {"feed": {}, "fetch": {}})[role][name] = value
    return {file: list(runs.values()) for file, runs in files.items()}


def check_runs(session, file, **options):
    """Repeat TensorFlow's runs of a file, and give all the results."""
    results = []
    for run in recorded_runs()[file]:
        values = session.run(list(run["fetch"]), run["feed"], **options)
        for (name, want), got in zip(run["fetch"].items(), values, strict=True):
            if want.dtype.kind == "U":
                assert got is None
            else:
                assert difference(got, want, 1e-4) is None, name
                results.append(got)
    return results


def node(name, op, *inputs, **attrs):
    """A node, whose types are float32 unless given."""
    kinds = op_def(op).kinds if op_def(op) else {}
    types = {key: FLOAT for key in ("T", "dtype") if kinds.get(key) == "type"}
    count = {"N": sum(not text.startswith("^") for text in inputs)} if "N" in kinds else {}
    return make_node(op, types | count | attrs, kinds, name=name, input=inputs)


def const(name, value, *control, dtype=np.float32):
    return node(name, "Const", *control, value=np.array(value, dtype), dtype=dtype)


def call(name, function, *inputs):
    return node(name, "StatefulPartitionedCall", *inputs, f=function, Tin=[FLOAT] * len(inputs), Tout=[FLOAT])


def function(name, nodes, result, result_type=FLOAT):
    """A function of one float32, `x`."""
    signature = {
        "name": name,
        "input_arg": [{"name": "x", "type": FLOAT}],
        "output_arg": [{"name": "y", "type": result_type}],
    }
    return protos.FunctionDef(signature=signature, node_def=nodes, ret={"y": result})


def graph_of(*nodes, functions=()):
    return protos.GraphDef(node=nodes, library={"function": functions}, versions={"producer": 2129})
