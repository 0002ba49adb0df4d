"""Runs a model in a process of its own: in TensorFlow, on a GPU, or afresh to be timed. `processes` starts it.

It is a script, since the Python that has TensorFlow need not have this package, nor the same NumPy.
"""

from __future__ import annotations

import math
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Job = dict[str, Any]
Call = Callable[[Mapping[str, Any]], dict[str, Any]]

_WARM_UP_SECONDS = 0.2
_MEASURED_SECONDS = 1.0
_FEWEST_RUNS, _MOST_RUNS = 5, 10_000


def packed(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays as Python's own types, which any version unpickles."""
    import numpy as np

    values = {name: np.asarray(array) for name, array in arrays.items()}
    return {
        name: (x.dtype.name if x.dtype.kind == "V" else x.dtype.str, x.shape, x.tobytes())
        if not x.dtype.hasobject
        else ("O", x.shape, x.ravel().tolist())
        for name, x in values.items()
    }


def unpacked(arrays: Mapping[str, Any]) -> dict[str, Any]:
    import numpy as np

    if any(dtype == "bfloat16" for dtype, _, _ in arrays.values()):
        import ml_dtypes  # noqa: F401  It teaches NumPy the name.

    return {
        name: np.array(data, object).reshape(shape) if dtype == "O" else np.ndarray(shape, dtype, bytearray(data))
        for name, (dtype, shape, data) in arrays.items()
    }


def interpreter_call(interpreter: Any, signature: str, outputs: list[str]) -> Call:
    """Calls any interpreter with the stock API. With no signature, inputs and outputs go by position."""
    if signature:
        runner = interpreter.get_signature_runner(signature)
        return lambda inputs: runner(**inputs)
    sources = [tensor["index"] for tensor in interpreter.get_input_details()]
    results = [tensor["index"] for tensor in interpreter.get_output_details()]
    allocated: list[Any] = [None]

    def call(inputs: Mapping[str, Any]) -> dict[str, Any]:
        if (shapes := [value.shape for value in inputs.values()]) != allocated[0]:
            for index, shape in zip(sources, shapes):
                interpreter.resize_tensor_input(index, shape)
            interpreter.allocate_tensors()
            allocated[0] = shapes
        for index, value in zip(sources, inputs.values()):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in zip(outputs, results)}

    return call


def _open_ours(job: Job, notes: Job) -> Call:
    sys.path[:] = job["path"]
    from flexdelegate.tools.models import open_call

    return open_call(job["content"], job["is_graph"], job["signature"], job["outputs"], **job["options"])


def _open_tensorflow(job: Job, notes: Job) -> Call:
    import tensorflow as tf

    notes["version"], threads, outputs = tf.__version__, job["options"]["threads"], job["outputs"]
    if not job["is_graph"]:
        interpreter = tf.lite.Interpreter(model_content=job["content"], num_threads=threads)
        return interpreter_call(interpreter, job["signature"], outputs)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(job["content"]), name="")
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads)
    session = tf.compat.v1.Session(graph=graph, config=config)

    def tensor(name: str) -> str:
        return name if ":" in name else f"{name}:0"

    fetches = {name: tensor(name) for name in outputs}
    return lambda inputs: session.run(fetches, {tensor(name): value for name, value in inputs.items()})


def _open_gpu(job: Job, notes: Job) -> Call:
    import numpy as np
    from ai_edge_litert import compiled_model as litert

    options = litert.Options(
        hardware_accelerators=litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU,
        gpu_options=litert.GpuOptions(enforce_f32=not job["float16"]),
    )
    model = litert.CompiledModel.from_buffer(job["content"], options=options)
    notes["is_fully_accelerated"] = model.is_fully_accelerated()
    key = job["signature"]
    sources = {name: model.create_input_buffer_by_name(key, name) for name in job["calls"][0]}
    results = {name: model.create_output_buffer_by_name(key, name) for name in job["outputs"]}
    details = model.get_output_tensor_details(key)

    def read(name: str) -> Any:
        shape = details[name]["shape"]
        return results[name].read(math.prod(shape), np.dtype(details[name]["dtype"])).reshape(shape)

    def call(inputs: Mapping[str, Any]) -> dict[str, Any]:
        for name, value in inputs.items():
            sources[name].write(value.ravel())
        model.run_by_name(key, sources, results)
        return {name: read(name) for name in results}

    return call


_BACKENDS = {"flexdelegate": _open_ours, "tensorflow": _open_tensorflow, "gpu": _open_gpu}


def _durations(call: Callable[[], Any], seconds: float, fewest: int, most: float = math.inf) -> Iterator[float]:
    end, count = time.perf_counter() + seconds, 0
    while count < fewest or (count < most and time.perf_counter() < end):
        start = time.perf_counter()
        call()
        yield time.perf_counter() - start
        count += 1


def _measure(call: Callable[[], Any], job: Job, notes: Job) -> None:
    [notes["first_call"]] = _durations(call, 0, 1)
    # A shape gets its own form once its calls have taken as long as a rewrite. Loading holds one rewrite, and the
    # first call may hold another; time spent around the runtime is not counted, hence the margin.
    rewriting = 2 * (notes["load"] + notes["first_call"]) if job["backend"] == "flexdelegate" else 0
    notes["warm_up_runs"] = sum(1 for seconds in (rewriting, _WARM_UP_SECONDS) for _ in _durations(call, seconds, 2))
    fewest, most = (job["repeat"],) * 2 if job["repeat"] else (_FEWEST_RUNS, _MOST_RUNS)
    notes["times"] = list(_durations(call, _MEASURED_SECONDS, fewest, most))
    notes["peak_bytes"] = _peak_bytes()
    if job["profile"]:
        from flexdelegate.delegate.profiling import profile_ops

        with profile_ops() as notes["profile"]:
            notes["profiled"] = sum(_durations(call, 0, len(notes["times"])))


def _peak_bytes() -> int | None:
    if sys.platform == "linux":  # Its ru_maxrss starts from the parent's.
        with open("/proc/self/status") as file:
            return next((int(line.split()[1]) * 1024 for line in file if line.startswith("VmHWM")), None)
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def _serve(job_path: str, reply_path: str) -> None:
    with open(job_path, "rb") as file:
        job = pickle.load(file)
    notes: Job = {}
    try:
        start = time.perf_counter()
        call = _BACKENDS[job["backend"]](job, notes)
        notes["load"] = time.perf_counter() - start
        calls = [unpacked(inputs) for inputs in job["calls"]]
        if "repeat" in job:
            _measure(lambda: call(calls[0]), job, notes)
        else:
            notes["results"] = [packed(call(inputs)) for inputs in calls]
    except Exception as error:
        notes["error"] = str(error) or type(error).__name__
    with open(reply_path, "wb") as reply:
        pickle.dump(notes, reply, protocol=4)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
