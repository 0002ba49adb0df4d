"""One side of the race, in a process of its own. It reads requests and writes answers as lines of JSON.

The peer's process imports TensorFlow and never flexdelegate, and ours the reverse: with TensorFlow loaded, its
delegate would take every Flex op.
"""

import json
import sys
import time

import numpy as np


def flex(path, threads):
    import tensorflow as tf

    return tf.lite.Interpreter(model_path=path, num_threads=threads)


def interpreter(path, threads):
    import flexdelegate

    return flexdelegate.Interpreter(model_path=path, num_threads=threads)


def delegate(path, threads):
    from ai_edge_litert.interpreter import Interpreter

    import flexdelegate

    ours = flexdelegate.FlexDelegate()
    stock = Interpreter(model_path=path, num_threads=threads, experimental_delegates=[ours])
    ours.attach(stock, path)
    return stock


def lowered(path, threads, signature):
    from ai_edge_litert.interpreter import Interpreter

    import flexdelegate

    result = flexdelegate.lower(path, signatures=[signature])
    return None if result.remaining else Interpreter(model_content=result.content, num_threads=threads)


def by_tensors(model, signature, first_call):
    """The older way to call: set_tensor, invoke and get_tensor, with the shapes set once."""
    runner = model.get_signature_runner(signature)
    inputs, outputs = (
        {name: tensor["index"] for name, tensor in details.items()}
        for details in (runner.get_input_details(), runner.get_output_details())
    )
    del runner  # A stock interpreter does not allocate while a runner lives.
    for name, index in inputs.items():
        model.resize_tensor_input(index, first_call[name].shape)
    model.allocate_tensors()

    def call(**values):
        for name, index in inputs.items():
            model.set_tensor(index, values[name])
        model.invoke()
        return {name: model.get_tensor(index) for name, index in outputs.items()}

    return call


def read_calls(path):
    calls = {}
    for key, array in np.load(path).items():
        number, name = key.split("/")
        calls.setdefault(number, {})[name] = array
    return list(calls.values())


def peak_bytes():
    """Linux's getrusage would include what the parent process held when it started this one."""
    try:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    except OSError:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Worker:
    def __init__(self):
        self.sides = {}

    def open(self, side, model, inputs, signature, threads):
        """Load a model and make the first call. The answer is whether it can be run this way."""
        way, _, style = side.partition("+")
        openers = {"flex": flex, "interpreter": interpreter, "delegate": delegate}
        loaded = lowered(model, threads, signature) if way == "lowered" else openers[way](model, threads)
        if loaded is None:
            return False
        calls = read_calls(inputs)
        call = by_tensors(loaded, signature, calls[0]) if style else loaded.get_signature_runner(signature)
        self.sides[side] = call, calls
        self.results = call(**calls[0])
        return True

    def last_results(self):
        return {name: x.tolist() for name, x in self.results.items()}

    def time(self, side, seconds):
        """The mean seconds a call, over whole passes through the calls."""
        (call, calls), count, start = self.sides[side], 0, time.perf_counter()
        while True:
            for inputs in calls:
                self.results = call(**inputs)
            count += len(calls)
            if (elapsed := time.perf_counter() - start) >= seconds:
                return elapsed / count

    def peak(self):
        return peak_bytes()

    def clear(self):
        self.sides.clear()


if __name__ == "__main__":
    worker = Worker()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), flush=True)
