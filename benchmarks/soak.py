"""Long runs: memory over many calls and interpreters, growth with the size of the job, and threads.

python benchmarks/soak.py [memory | growth | threads | pickles]...      (Linux: it reads /proc)
"""

import gc
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

import flexdelegate
from flexdelegate.tools.worker import durations
from subgraphs import Subgraph
from tests.graphs import ROOT, builtin, const, finished, flex, running_sum, summing_model
from tests.oracle.models import delegated

DEMO = (ROOT / "flexdelegate" / "demo_lstm.tflite").read_bytes()
WAYS = {
    "Interpreter": lambda content: flexdelegate.Interpreter(model_content=content),
    "delegate": lambda content: delegated(content, None),
}


def resident_mb():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def growth_mb(step, count):
    """Resident memory gained over `count` steps, after a tenth as many to warm up."""
    for _ in range(count // 10):
        step()
    before = resident_mb()
    for _ in range(count):
        step()
    return resident_mb() - before


def best_seconds(step, repeat=5):
    return min(durations(step, 0, repeat))


def memory():
    models = {"list": (running_sum(), np.ones((5, 3), np.float32)), "dataset": (summing_model(), np.ones(5, np.int32))}
    for name, (content, x) in models.items():
        for way, load in WAYS.items():
            run = load(content).get_signature_runner()
            calls = growth_mb(lambda run=run, x=x: run(x=x), 100_000)
            loads = growth_mb(lambda load=load, content=content, x=x: load(content).get_signature_runner()(x=x), 1000)
            print(f"{name:8}{way:12} 100,000 calls {calls:+.1f} MB   1,000 interpreters {loads:+.1f} MB")


def chain(count):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (None, 8))
    for _ in range(count // 2):
        x = builtin(graph, "TANH", flex(graph, "Sin", x))
    return finished(graph, y=x)


def dense(megabytes):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (None, 1024))
    for layer in range(megabytes // 4):
        weights = const(np.full((1024, 1024), 1 / (1024 + layer), np.float32), "float32")
        x = flex(graph, "Erf", builtin(graph, "FULLY_CONNECTED", x, weights, None, shape=(None, 1024)))
    return finished(graph, y=x)


def first_result(load, content, width):
    return lambda: load(content).get_signature_runner()(x=np.ones((1, width), np.float32))


def growth():
    def row(label, sizes, unit, step_for):
        times = [best_seconds(step_for(size)) for size in sizes]
        print(f"{label:40}", "   ".join(f"{n} {unit} {t * 1e3:.2f} ms" for n, t in zip(sizes, times)))

    for way, load in WAYS.items():
        run = load(running_sum(64)).get_signature_runner()
        row(
            f"{way}: a call, by length",
            [100, 1000, 10_000],
            "steps",
            lambda n, r=run: lambda: r(x=np.ones((n, 64), "f")),
        )
        row(f"{way}: first result, by ops", [100, 1000, 10_000], "ops", lambda n, f=load: first_result(f, chain(n), 8))
        row(f"{way}: first result, by size", [20, 200], "MB", lambda n, f=load: first_result(f, dense(n), 1024))


def threads():
    def work(run):
        x = np.ones((8, 200, run.get_input_details()["readings"]["shape"][-1]), np.float32)
        for _ in range(1000):
            run(readings=x)

    runs = [WAYS["Interpreter"](DEMO).get_signature_runner() for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        one, two = (best_seconds(lambda n=n: list(pool.map(work, runs[:n])), 3) for n in (1, 2))
    print(f"two interpreters on two threads do {2 * one / two:.2f} times the work of one")


def pickles():
    """A cluster unpickles the interpreter for each task."""
    content = pickle.dumps(WAYS["Interpreter"](DEMO))
    x = np.ones((8, 200, 6), np.float32)
    ways = {
        "unpickled, with the loaded model reused": lambda: pickle.loads(content),
        "loaded anew": lambda: WAYS["Interpreter"](DEMO),
    }
    for name, load in ways.items():
        seconds = best_seconds(lambda load=load: load().get_signature_runner()(readings=x), 1000)
        print(f"a task, {name}: {seconds * 1e3:.2f} ms")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["memory", "growth", "threads", "pickles"]:
        globals()[part]()
