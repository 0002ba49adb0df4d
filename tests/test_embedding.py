"""Life inside another program: teardown in any order, threads, forks, signals, and TensorFlow beside us."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import flexdelegate
from tests.graphs import ROOT, one_op, python, running_sum
from tests.oracle.models import delegated

f32 = np.float32
PRELUDE = """
import gc, itertools, os, signal, sys
import numpy as np
import flexdelegate
from tests.graphs import *
from tests.oracle.models import stock
runtime, x = sys.argv[1], np.ones((4, 3), np.float32)
"""


def test_things_may_be_dropped_in_any_order_or_left_to_exit(runtime):
    script = """
def parts(kind):
    delegate = flexdelegate.FlexDelegate()
    if kind == "delegate":
        interpreter = stock(running_sum(), runtime, experimental_delegates=[delegate])
        delegate.attach(interpreter, running_sum())
    else:
        interpreter = flexdelegate.Interpreter(model_content=running_sum(), runtime=runtime, lower=kind == "lowered")
    runner = interpreter.get_signature_runner()
    runner(x=x)
    view = interpreter.tensor(interpreter.get_input_details()[0]["index"])()
    return dict(delegate=delegate, interpreter=interpreter, runner=runner, view=view)

for kind in "delegate", "lowered", "plain":
    for order in itertools.permutations(parts(kind)):
        alive = parts(kind)
        for name in order:
            del alive[name]
            gc.collect(1)
            assert "view" not in alive or alive["view"].sum() == 12
            assert "runner" not in alive or alive["runner"](x=x)["y"][-1, 0] == 4
left = [parts("delegate"), parts("plain"), parts("delegate")["view"]]
print("done")
"""
    assert python(PRELUDE + script, runtime) == "done\n"


@pytest.mark.parametrize("lower", [True, False])
def test_threads_with_their_own_or_a_shared_interpreter_get_right_answers(runtime, lower):
    def load():
        return flexdelegate.Interpreter(
            model_content=running_sum(), runtime=runtime, lower=lower
        ).get_signature_runner()

    def work(number):
        run = shared if number % 2 else load()
        return all(run(x=np.full((n, 3), number, f32))["y"][-1, 0] == n * number for n in [3, 40, 7] * 20)

    shared = load()
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def in_thread(function, *args):
    thread = threading.Thread(target=function, args=args)
    thread.start()
    thread.join()


def test_a_thread_is_told_when_another_spoils_its_turn(runtime):
    interpreter = flexdelegate.Interpreter(model_content=running_sum(), runtime=runtime)
    interpreter.allocate_tensors()
    x, y = (side[0]["index"] for side in (interpreter.get_input_details(), interpreter.get_output_details()))

    def turn(value):
        interpreter.set_tensor(x, np.full((1, 3), value, f32))
        interpreter.invoke()

    interpreter.set_tensor(x, np.ones((1, 3), f32))
    in_thread(turn, 2)
    with pytest.raises(flexdelegate.Error, match="replaced this thread's inputs"):
        interpreter.invoke()
    turn(3)
    in_thread(turn, 4)
    with pytest.raises(flexdelegate.Error, match="replaced this thread's outputs"):
        interpreter.get_tensor(y)
    # Handing the invoke to a worker, as asyncio programs do, is no clash.
    for value in 5, 6:
        interpreter.set_tensor(x, np.full((1, 3), value, f32))
        in_thread(interpreter.invoke)
        assert interpreter.get_tensor(y)[0, 0] == value


@pytest.mark.parametrize("seed", range(10))
def test_steps_that_come_one_after_another_may_come_from_any_threads(seed):
    interpreter = flexdelegate.Interpreter(model_content=running_sum())
    interpreter.allocate_tensors()
    x, y = (side[0]["index"] for side in (interpreter.get_input_details(), interpreter.get_output_details()))
    threads, random = [ThreadPoolExecutor(1) for _ in range(3)], np.random.default_rng(seed)

    def somewhere(function, *args):
        return threads[random.integers(3)].submit(function, *args).result()

    for value in range(50):
        somewhere(interpreter.set_tensor, x, np.full((1, 3), value, f32))
        somewhere(interpreter.invoke)
        assert somewhere(interpreter.get_tensor, y)[0, 0] == value


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_forked_child_can_go_on(runtime, threads):
    script = f"""
graph = Subgraph("main")
big = np.ones((512, 512), np.float32)
x = graph.add_input("x", "float32", big.shape)
product = builtin(graph, "FULLY_CONNECTED", x, const(big, "float32"), None, shape=big.shape)
content = finished(graph, y=flex(graph, "MatMul", product, product))
options = dict(model_content=content, runtime=runtime, num_threads={threads})
runs = [flexdelegate.Interpreter(lower=lower, **options).get_signature_runner() for lower in (True, False)]
check = lambda: all(run(x=big)["y"][0, 0] == 512**3 for run in runs)
assert check()
if not (child := os.fork()):
    signal.alarm(30)
    sys.exit(0 if check() else 1)
print(os.waitpid(child, 0)[1], check())
"""
    assert python(PRELUDE + script, runtime) == "0 True\n"


def test_ctrl_c_in_a_kernel_arrives_as_itself(runtime, own_kernels):
    flexdelegate.kernel("Wait")(lambda x: signal.raise_signal(signal.SIGINT) if x[0] else x)
    content = one_op("Wait", output_dtypes=["float32"])
    run = flexdelegate.Interpreter(model_content=content, runtime=runtime).get_signature_runner()
    with pytest.raises(KeyboardInterrupt):
        run(x=f32([1]))
    assert run(x=f32([0]))["y"] == 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_ctrl_c_at_any_moment_stops_the_call_and_spoils_no_later_one(runtime):
    script = """
run = flexdelegate.Interpreter(model_content=running_sum(2000), runtime=runtime, lower=False).get_signature_runner()
x = np.ones((100, 2000), np.float32)
run(x=x)
lost = []
sys.unraisablehook = lost.append
signal.signal(signal.SIGALRM, signal.default_int_handler)
# In a function, since Python 3.14 leaves the jump back of such a loop outside the `try` around it.
def until_interrupted():
    while not lost:
        assert run(x=x)["y"][-1, 0] == 100
for attempt in range(200):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0002 + attempt * 1e-5)
        until_interrupted()
    except KeyboardInterrupt:
        pass
print(len(lost), run(x=x)["y"][-1, 0])
"""
    assert python(PRELUDE + script, runtime) == "0 100.0\n"


def test_blas_threads_are_bounded_during_a_kernel_and_restored_after(runtime, own_kernels):
    def counts():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]

    flexdelegate.kernel("Threads")(lambda x: f32(max(counts(), default=1)))
    content = one_op("Threads", output_dtypes=["float32"])
    with threadpoolctl.threadpool_limits(3, "blas"):
        before = counts()
        for interpreter in (
            delegated(content, runtime, intra_op_threads=1),
            flexdelegate.Interpreter(model_content=content),
        ):
            assert interpreter.get_signature_runner()(x=f32([0]))["y"] == 1
        assert counts() == before


BESIDE_TENSORFLOW = """
import sys
if sys.argv[1] == "before":
    import tensorflow
import numpy as np
import flexdelegate
from flexdelegate.delegate.profiling import profile_ops
from tests.graphs import running_sum
runs = [flexdelegate.Interpreter(model_content=running_sum(), lower=False).get_signature_runner()]
import tensorflow
from tensorflow.core.framework import function_pb2
runs.append(flexdelegate.Interpreter(model_content=running_sum(), lower=False).get_signature_runner())
with profile_ops() as ours:
    print([run(x=np.ones((4, 3), np.float32))["y"][-1, 0].item() for run in runs], ours["TensorListSetItem"][0])

from google.protobuf import text_format
import subgraphs
from flexdelegate.delegate.functions import function_def_for
theirs = text_format.Parse(open("fixtures/add_subgraph.pbtxt").read(), function_pb2.FunctionDef())
print(function_pb2.FunctionDef.FromString(function_def_for(subgraphs.build_add()).SerializeToString()) == theirs)
"""


@pytest.mark.skipif(
    "FLEXDELEGATE_TEST_TENSORFLOW" not in os.environ,
    reason="set FLEXDELEGATE_TEST_TENSORFLOW to a Python that has both TensorFlow 2.19.1 and this package",
)
@pytest.mark.parametrize("order", ["before", "after"])
def test_our_code_runs_with_tensorflow_in_the_process(order):
    command = [os.environ["FLEXDELEGATE_TEST_TENSORFLOW"], "-c", BESIDE_TENSORFLOW, order]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "[4.0, 4.0] 8\nTrue\n", done.stderr[-2000:]


def test_flex_ops_are_hidden_once_tensorflow_is_loaded(runtime):
    script = """
sys.modules["tensorflow"] = sys
interpreter = flexdelegate.Interpreter(model_content=running_sum(), runtime=runtime, lower=False)
print(interpreter.get_signature_runner()(x=x)["y"][-1, 0])
print([op["op_name"] for op in interpreter._get_ops_details() if "List" in op["op_name"]])
"""
    assert python(PRELUDE + script, runtime) == "4.0\n['PyFlexTensorListReserve', 'PyFlexTensorListStack']\n"
