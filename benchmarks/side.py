"""One side of the race, in a process of its own. It reads requests and writes answers as lines of JSON.

The peer's process imports TensorFlow and never flexdelegate, and ours the reverse: with TensorFlow loaded, its
delegate would take every Flex op.
"""

import itertools
import json
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

# By its path, as the peer's Python does not have the package.
worker = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent.parent / "flexdelegate" / "tools" / "worker.py")))


def flex(path, threads, signature):
    return worker.open_interpreter("tensorflow", path, num_threads=threads)


def interpreter(path, threads, signature):
    return worker.open_interpreter("flexdelegate", path, num_threads=threads)


def delegate(path, threads, signature):
    from ai_edge_litert.interpreter import Interpreter

    import flexdelegate

    ours = flexdelegate.FlexDelegate()
    stock = Interpreter(model_path=path, num_threads=threads, experimental_delegates=[ours])
    ours.attach(stock, path)
    return stock


def lowered(path, threads, signature):
    """The stock runtime, on the file that `Side.lower` wrote."""
    from ai_edge_litert.interpreter import Interpreter

    file = lowered_path(path)
    return Interpreter(model_path=str(file), num_threads=threads) if file.exists() else None


def onnx(path, threads, signature):
    from onnx_twin import Twin

    return Twin(Path(path).with_suffix(".npz"), threads)


OPENERS = {function.__name__: function for function in (flex, interpreter, delegate, lowered, onnx)}


def lowered_path(path):
    return Path(path).with_suffix(".lowered.tflite")


def by_tensors(model, signature, names):
    """The older way to call: set_tensor, invoke and get_tensor."""
    runner = model.get_signature_runner(signature)
    sources = [runner.get_input_details()[name]["index"] for name in names]
    results = {name: tensor["index"] for name, tensor in runner.get_output_details().items()}
    del runner  # A stock interpreter does not allocate while a runner lives.
    return worker.tensor_call(model, sources, results)


def read_calls(path):
    calls = {}
    for key, array in np.load(path).items():
        number, name = key.split("/")
        calls.setdefault(number, {})[name] = array
    return list(calls.values())


def private_bytes():
    """Pages of a mapped file are left out: processes share them, and the system can drop them."""
    with open("/proc/self/status") as status:
        return sum(int(line.split()[1]) for line in status if line.startswith(("RssAnon", "RssShmem"))) * 1024


class Side:
    def __init__(self):
        self.opened = {}

    def lower(self, model, signature):
        """Write the lowered file, if no Flex op remains in it."""
        import flexdelegate

        result = flexdelegate.lower(model, signatures=[signature])
        lowered_path(model).unlink(missing_ok=True)
        if not result.remaining:
            lowered_path(model).write_bytes(result.content)

    def open(self, side, model, inputs, signature, threads):
        """Load a model and make the first call. The answer is whether it can be run this way."""
        way, _, style = side.partition("+")
        if (loaded := OPENERS[way](model, threads, signature)) is None:
            return False
        calls = read_calls(inputs)
        call = by_tensors(loaded, signature, calls[0]) if style else worker.interpreter_call(loaded, signature, [])
        self.opened[side] = call, calls
        self.results = call(calls[0])
        return True

    def last_results(self):
        return {name: x.tolist() for name, x in self.results.items()}

    def time(self, side, seconds):
        """The mean seconds a call, over whole passes through the calls."""
        (call, calls), count, start = self.opened[side], 0, time.perf_counter()
        while True:
            for inputs in calls:
                self.results = call(inputs)
            count += len(calls)
            if (elapsed := time.perf_counter() - start) >= seconds:
                return elapsed / count

    def time_each(self, side, count):
        """The seconds of each of the next calls."""
        call, calls = self.opened[side]
        inputs = itertools.cycle(calls)

        def step():
            self.results = call(next(inputs))

        return list(worker.durations(step, 0, count))

    def private(self, module=None):
        """After importing a module, if one is named."""
        if module:
            __import__(module)
        return private_bytes()

    def peak(self):
        return worker.peak_bytes()

    def clear(self):
        self.opened.clear()


if __name__ == "__main__":
    side = Side()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(side, method)(*arguments)), flush=True)
