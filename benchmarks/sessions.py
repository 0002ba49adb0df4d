"""Time Session beside TensorFlow's, and measure what threads and the AddN rewrite gain.

    python benchmarks/sessions.py --tensorflow PYTHON

PYTHON is an interpreter that has TensorFlow 2.19.1. Without it, only our own figures are printed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import flexdelegate
from flexdelegate import protos
from flexdelegate.protos.convert import make_node
from flexdelegate.protos.dtypes import DType

GRAPHS = Path(__file__).parent.parent / "fixtures" / "graphs"
FLOAT = {"T": DType.FLOAT32}
RNG = np.random.default_rng(0)

# Each side is a fresh process with one thread. It loads a graph, saves the first result, and then times warm runs.
OPEN = {
    "flexdelegate": """
import flexdelegate
options = flexdelegate.SessionOptions(intra_op_threads=1, inter_op_threads=1)
session = flexdelegate.Session(flexdelegate.load_graph_def(path), options)
""",
    "tensorflow": """
import tensorflow as tf
v1 = tf.compat.v1
with tf.Graph().as_default() as graph, open(path, "rb") as file:
    tf.import_graph_def(v1.GraphDef.FromString(file.read()), name="")
session = v1.Session(graph=graph, config=v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1))
""",
}
WORKER = """
import sys, time
import numpy as np
path, fetch, seconds = sys.argv[1:]
feeds = dict(np.load(path + ".npz"))
{open}
[result] = session.run([fetch], feeds)
report = dict(first=time.time(), result=result.tolist(), times=[])
end = time.perf_counter() + float(seconds)
while (start := time.perf_counter()) < end:
    session.run([fetch], feeds)
    report["times"].append(time.perf_counter() - start)
import json
print(json.dumps(report))
"""


def constant(name, value):
    return make_node("Const", {"dtype": DType.FLOAT32, "value": np.asarray(value, np.float32)}, name=name)


def placeholder():
    return make_node("Placeholder", {"dtype": DType.FLOAT32}, name="x")


def deep_network(layers=48, width=512):
    nodes, last = [placeholder()], "x"
    for i in range(layers):
        nodes += [
            constant(f"w{i}", RNG.standard_normal([width, width]) / width**0.5),
            constant(f"b{i}", RNG.standard_normal(width)),
            make_node("MatMul", FLOAT, name=f"product{i}", input=[last, f"w{i}"]),
            make_node("BiasAdd", FLOAT, name=f"biased{i}", input=[f"product{i}", f"b{i}"]),
            make_node("Relu", FLOAT, name=(last := f"layer{i}"), input=[f"biased{i}"]),
        ]
    return protos.GraphDef(node=[*nodes, make_node("Identity", FLOAT, name="y", input=[last])])


def sum_of_terms(op, operands):
    """y = AddN(op(x, operand) for each operand)."""
    nodes = [placeholder()]
    for i, operand in enumerate(operands):
        nodes += [constant(f"k{i}", operand), make_node(op, FLOAT, name=f"term{i}", input=["x", f"k{i}"])]
    terms = [f"term{i}" for i in range(len(operands))]
    return protos.GraphDef(node=[*nodes, make_node("AddN", FLOAT | {"N": len(terms)}, name="y", input=terms)])


def race_cases():
    yield "small (7 nodes)", GRAPHS / "scaled_sum.pbtxt", "output:0", {"input:0": [range(10)], "scale:0": 1}
    yield "Keras dense", GRAPHS / "keras3_dense.pb", "Identity:0", {"x:0": RNG.random([1, 6])}
    yield "Keras LSTM, 50 steps", GRAPHS / "keras3_lstm_lowered.pb", "Identity:0", {"x:0": RNG.random([1, 50, 3])}
    large = deep_network().SerializeToString()
    yield "large (48 layers of 512, batch 64)", large, "y:0", {"x:0": RNG.random([64, 512])}


def in_a_process(python, side, path, fetch, seconds):
    """The seconds from the start of a process to its first result, that result, and the times of later runs."""
    start = time.time()
    command = [python, "-c", WORKER.format(open=OPEN[side]), str(path), fetch, str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    report = json.loads(done.stdout.splitlines()[-1])
    return report["first"] - start, report["result"], report["times"]


def race(pythons, seconds, starts):
    print(f"{'graph':36}{'side':14}{'warm run':>14}{'cold start':>14}")
    for name, source, fetch, feeds in race_cases():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.pb")
            path.write_bytes(flexdelegate.load_graph_def(source).SerializeToString())
            np.savez(f"{path}.npz", **{key: np.array(value, np.float32) for key, value in feeds.items()})
            figures, results = [], []
            for side, python in pythons.items():
                _, result, times = in_a_process(python, side, path, fetch, seconds)
                cold = statistics.median(in_a_process(python, side, path, fetch, 0)[0] for _ in range(starts))
                figures.append(np.array([statistics.median(times), cold]))
                results.append(result)
                print(f"{name:36}{side:14}{figures[-1][0] * 1e6:11.1f} µs{cold * 1e3:11.0f} ms")
        if len(results) == 2:
            np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-4)
            warm_gain, cold_gain = figures[1] / figures[0]
            print(f"{name:36}{'speed-up':14}{warm_gain:12.2f} x{cold_gain:12.1f} x")


def threads():
    graph = sum_of_terms("MatMul", RNG.random([16, 512, 512]))
    feeds = {"x": RNG.random([512, 512], np.float32)}
    with flexdelegate.Session(graph, flexdelegate.SessionOptions(intra_op_threads=1, inter_op_threads=2)) as session:
        one, two = (
            statistics.median(timeit.repeat(partial(session.run, "y", feeds, pool), number=1, repeat=21))
            for pool in ("no_threads", "session")
        )
    print(f"\n16 independent 512 x 512 products: {one * 1e3:.1f} ms on one thread, {two * 1e3:.1f} ms on two", end="")
    print(f" ({one / two:.2f} x)")


def memory():
    graph, feeds = sum_of_terms("Mul", range(32)), {"x": RNG.random([1024, 1024], np.float32)}
    for label, form in (("AddN", graph), ("optimized", flexdelegate.optimize(graph, ["y"]))):
        for pool in ("no_threads", "session"):
            with flexdelegate.Session(form, flexdelegate.SessionOptions(inter_op_threads=2)) as session:
                session.run("y", feeds, pool)
                tracemalloc.start()
                session.run("y", feeds, pool)
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
            print(f"sum of 32 tensors of 4 MiB, {label}, pool {pool}: peak {peak / 2**20:.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tensorflow", metavar="PYTHON")
    parser.add_argument("--seconds", type=float, default=2, help="how long to time the warm runs of each graph")
    parser.add_argument("--starts", type=int, default=3, help="how many cold starts to take the median of")
    args = parser.parse_args()
    sides = {"flexdelegate": sys.executable} | ({"tensorflow": args.tensorflow} if args.tensorflow else {})
    race(sides, args.seconds, args.starts)
    threads()
    memory()
