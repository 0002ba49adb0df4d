"""Opening, calling and timing a model. As a script it does so for `hosts`, in a process of its own.

It imports flexdelegate only to run a model on it, since the Python that has TensorFlow need not have this package,
nor the same NumPy.
"""

from __future__ import annotations

import math
import os
import pickle
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

Job = dict[str, Any]
Call = Callable[[Mapping[str, Any]], dict[str, Any]]

READY = b"flexdelegate's worker is ready\n"

_WARM_UP_SECONDS = 0.2
_MEASURED_SECONDS = 1.0
_FEWEST_RUNS, _MOST_RUNS = 5, 10_000


def open_interpreter(way: str, source: str | bytes, **options: Any) -> Any:
    """`way` is "tensorflow" or "flexdelegate"; `source` is a path or a model's bytes."""
    options["model_path" if isinstance(source, str) else "model_content"] = source
    if way == "tensorflow" and (text := sys.modules.get("tensorflow_text")):
        from tensorflow.lite.python.interpreter import InterpreterWithCustomOps

        return InterpreterWithCustomOps(text.tflite_registrar.SELECT_TFTEXT_OPS, **options)
    if way == "tensorflow":
        import tensorflow as tf

        return tf.lite.Interpreter(**options)
    import flexdelegate

    return flexdelegate.Interpreter(**options)


def interpreter_call(interpreter: Any, signature: str, outputs: list[str]) -> Call:
    """Calls any interpreter with the stock API. With no signature, inputs and outputs go by position."""
    if signature:
        runner = interpreter.get_signature_runner(signature)
        return lambda inputs: runner(**inputs)
    results = {name: tensor["index"] for name, tensor in zip(outputs, interpreter.get_output_details())}
    return tensor_call(interpreter, [tensor["index"] for tensor in interpreter.get_input_details()], results)


def tensor_call(interpreter: Any, sources: list[int], results: Mapping[str, int]) -> Call:
    """By set_tensor, invoke and get_tensor. The inputs of a call come in the order of `sources`."""
    allocated = None

    def call(inputs: Mapping[str, Any]) -> dict[str, Any]:
        nonlocal allocated
        if (shapes := [value.shape for value in inputs.values()]) != allocated:
            allocated = None
            for index, shape in zip(sources, shapes):
                if shape:  # On ARM the runtimes crash when an input is resized to rank 0.
                    interpreter.resize_tensor_input(index, shape)
            interpreter.allocate_tensors()
            allocated = shapes
        for index, value in zip(sources, inputs.values()):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in results.items()}

    return call


def _our_session(graph: bytes, outputs: list[str], options: Job) -> Call:
    from flexdelegate import Session, SessionOptions

    settings = SessionOptions(intra_op_threads=options["num_threads"], allow_files=options["allow_files"])
    session = Session(graph, settings)
    return lambda inputs: {name: x for name, x in zip(outputs, session.run(outputs, inputs)) if x is not None}


def _tensorflow_session(content: bytes, outputs: list[str], options: Job) -> Call:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(content), name="")
    threads = options["num_threads"]
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads)
    session = tf.compat.v1.Session(graph=graph, config=config)

    def tensor(name: str) -> str:
        return name if ":" in name else f"{name}:0"

    fetches = {name: tensor(name) for name in outputs}
    return lambda inputs: session.run(fetches, {tensor(name): value for name, value in inputs.items()})


def _gpu_call(job: Job, notes: Job) -> Call:
    import numpy as np
    from ai_edge_litert import compiled_model as litert

    options = litert.Options(
        hardware_accelerators=litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU,
        gpu_options=litert.GpuOptions(enforce_f32=not job["options"]["float16"]),
    )
    model: Any = litert.CompiledModel.from_buffer(job["source"], options=options)
    notes["is_fully_accelerated"] = model.is_fully_accelerated()
    key, first = job["calls"][0]
    sources = {name: model.create_input_buffer_by_name(key, name) for name in first}
    results = {name: model.create_output_buffer_by_name(key, name) for name in job["outputs"][key]}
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


def _open(job: Job, notes: Job) -> tuple[Callable[[str], Call], Any]:
    """The way to call each signature, and the interpreter if there is one."""
    way, source, outputs, options = job["way"], job["source"], job["outputs"], job["options"]
    if way == "tensorflow":
        import tensorflow as tf

        notes["version"] = tf.__version__
        if job.get("needs_text"):
            import tensorflow_text  # noqa: F401  It registers its ops.
    if way == "gpu":
        call = _gpu_call(job, notes)
    elif job["is_graph"]:
        open_session = _tensorflow_session if way == "tensorflow" else _our_session
        call = open_session(source, outputs[""], options)
    else:
        interpreter = open_interpreter(way, source, **options)
        return cache(lambda key: interpreter_call(interpreter, key, outputs[key])), interpreter
    return lambda key: call, None


def durations(call: Callable[[], Any], seconds: float, fewest: int = 1, most: float = math.inf) -> Iterator[float]:
    """The time of each call, for as many as fit into `seconds`."""
    end, count = time.perf_counter() + seconds, 0
    while count < fewest or (count < most and time.perf_counter() < end):
        start = time.perf_counter()
        call()
        yield time.perf_counter() - start
        count += 1


def peak_bytes() -> int | None:
    if sys.platform == "linux":  # Its ru_maxrss starts from the parent's.
        with open("/proc/self/status") as file:
            return next((int(line.split()[1]) * 1024 for line in file if line.startswith("VmHWM")), None)
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def _measure(caller: Callable[[str], Call], interpreter: Any, job: Job, notes: Job) -> None:
    key, inputs = job["calls"][0]
    call = partial(caller(key), inputs)
    notes["load"] = time.perf_counter() - job["started"]
    [notes["first_call"]] = durations(call, 0)
    seconds = _WARM_UP_SECONDS
    if job["way"] == "flexdelegate" and key:
        interpreter.get_signature_runner(key).warm_up(**inputs)
    elif job["way"] == "flexdelegate":
        # A shape gets its own form once its calls have paid for a rewrite, such as loading and the first call hold.
        seconds += 2 * (notes["load"] + notes["first_call"])
    notes["warm_up_runs"] = len(list(durations(call, seconds, 4)))
    fewest, most = (job["repeat"], job["repeat"]) if job["repeat"] else (_FEWEST_RUNS, _MOST_RUNS)
    notes["times"] = list(durations(call, _MEASURED_SECONDS, fewest, most))
    notes["peak_bytes"] = peak_bytes()
    if job.get("profile"):
        _profile(call, interpreter._serving(key), notes)


def _profile(call: Callable[[], Any], stock: Any, notes: Job) -> None:
    """One run for the kernels and one for the rest, so that neither counts the other's cost of measuring."""
    from flexdelegate.delegate.profiling import profile_ops
    from flexdelegate.engine.profiling import profile_nodes

    notes["profile"] = {}
    for profiler in profile_ops(), profile_nodes(stock):
        with profiler as totals:
            sum(durations(call, 0, len(notes["times"])))
        notes["profile"] |= totals


def perform(job: Job) -> Job:
    """Make the calls on a fresh interpreter or, with `repeat`, time the first.

    `outcomes` has each call's outputs or its error, up to the first error unless the job `keeps_going`. Any other
    failure is under `error`.
    """
    notes: Job = {"outcomes": []}
    try:
        caller, interpreter = _open(job, notes)
        if "repeat" in job:
            _measure(caller, interpreter, job, notes)
            return notes
    except Exception as error:
        return notes | {"error": error}
    for key, inputs in job["calls"]:
        try:
            notes["outcomes"].append(caller(key)(inputs))
        except Exception as error:
            notes["outcomes"].append(error)
            if not job.get("keeps_going"):
                break
    return notes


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


def _portable(outcome: Any) -> Any:
    """The parent lacks the classes of TensorFlow's errors, and a pickle holds no traceback."""
    if not isinstance(outcome, Exception):
        return packed(outcome)
    is_known = type(outcome).__module__.partition(".")[0] in ("builtins", "flexdelegate")
    error = outcome if is_known else RuntimeError(str(outcome) or type(outcome).__name__)
    vars(error)["__notes__"] = ["In the worker:", *traceback.format_tb(outcome.__traceback__)]
    return error


def _adopt(settings: Job) -> None:
    """What the parent has changed holds here too."""
    sys.path[:] = settings["path"]
    from flexdelegate import bugs, limits

    bugs.strict = settings["strict"]
    vars(limits).update(settings["limits"])


def _serve() -> None:
    """Jobs come on standard input until it ends. Whatever else is printed goes to standard error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and ends this process.
    warnings.filterwarnings("ignore", "ai-edge-litert support for Python", FutureWarning)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    replies.write(READY)
    replies.flush()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job = pickle.load(sys.stdin.buffer)
        job["started"] = time.perf_counter()
        if job["way"] == "flexdelegate":
            _adopt(job["settings"])
        job["calls"] = [(key, unpacked(inputs)) for key, inputs in job["calls"]]
        notes = perform(job)
        notes["outcomes"] = [_portable(outcome) for outcome in notes["outcomes"]]
        if "error" in notes:
            notes["error"] = _portable(notes["error"])
        sys.stdout.flush()
        pickle.dump(notes, replies, protocol=4)
        replies.flush()


if __name__ == "__main__":
    _serve()
