"""Time each tuning threshold beside a smaller and a larger value, and what compiling costs.

Each figure is a call's time relative to that with the present value, as the geometric mean over the cases that suit
the threshold. The present value is right if no figure is clearly below 1.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import harness
from cases import CASES, RECURRENT, Case
from side import read_calls

import flexdelegate
from flexdelegate.lowering import target
from flexdelegate.tools.worker import durations

ROUNDS, SECONDS = 3, 0.03
LOOPS, LAYERS = ("LSTM", "GRU"), ("transformer", "3-D", "convolutions", "detector")


class Threshold(NamedTuple):
    module: str
    """Under `flexdelegate`. With `costs`, it is a field of `lowering.target.Costs`."""
    name: str
    words: tuple[str, ...]
    """The cases whose titles hold one of these suit it."""
    others: tuple[Any, ...] = ()
    """By default, a quarter of the value and four times it."""
    threads: int = 1


THRESHOLDS = [
    Threshold("costs", "longest_one_step_transform", ("audio",)),
    Threshold("costs", "radix", ("audio",)),
    Threshold("costs", "largest_unrolled_matrix", ("Kalman",), (2, 32)),
    Threshold("lowering.loops.batching", "_MOST_ELEMENTS_A_TRIP", LOOPS),
    Threshold("lowering.loops.batching", "_MOST_ELEMENTS_AT_ONCE", LOOPS),
    Threshold("lowering.loops.batching", "_MOST_SMALL_WEIGHTS", LOOPS),
    Threshold("lowering.loops.scan", "RADIX", LOOPS, (4, 16)),
    Threshold("lowering.loops.scan", "UNROLLED_TRIPS", LOOPS),
    Threshold("lowering.loops.scan", "REPEATED_BYTES", LOOPS),
    Threshold("lowering.loops.scan", "CHUNK_TRIPS", LOOPS),
    Threshold("lowering.passes.siblings", "_MAX_CHANNELS", ("detector",), ({},)),
    Threshold("lowering.rules.image.detection", "_FEW_SCORES", ("detector",)),
    Threshold("lowering.rules.image.detection", "_CANDIDATES_A_RESULT", ("detector",)),
    Threshold("lowering.rules.image.crop", "_MOST_PRODUCTS", ("crops",)),
    Threshold("native.generator", "_MOST_WORK", LAYERS, (1 << 22, 1 << 25)),
    Threshold("native.generator", "_MOST_WORK_BESIDE_THREADS", LAYERS, threads=2),
    Threshold("native.generator", "_MOST_QUANTIZED_WEIGHTS", ("int8",)),
    Threshold("native.generator", "_FEWEST_OPS", LAYERS, threads=2),
    Threshold("native.loops", "_CHUNK_TRIPS", LOOPS),
    Threshold("native.loops", "_ENOUGH_ROWS", LOOPS),
    Threshold("native.nests", "_LEAST_COST_TO_GATHER", LAYERS),
    Threshold("native.nests", "_MOST_UNROLLED", LAYERS),
    Threshold("native.products", "_MOST_ROWS", LAYERS, (4, 24)),
    Threshold("native.products", "_FIRST_CACHE_BYTES", LOOPS + LAYERS),
    Threshold("native.products", "_SECOND_CACHE_BYTES", LOOPS + LAYERS),
    Threshold("native.rows.layers", "_MOST_ROWS_BY_DOTS", ("training",)),
    Threshold("native.rows.suppression", "_MOST_BLOCK", ("detector",)),
    Threshold("native.translator", "_MOST_RECOMPUTED", LAYERS),
    Threshold("native.translator", "_MOST_FUSED", LAYERS),
]


def value_of(threshold: Threshold) -> Any:
    is_cost = threshold.module == "costs"
    return getattr(target._HERE if is_cost else import_module(f"flexdelegate.{threshold.module}"), threshold.name)


@contextmanager
def set_to(threshold: Threshold, value: Any) -> Iterator[None]:
    if threshold.module == "costs":
        changed = {
            k: replace(x, costs=replace(x.costs, **{threshold.name: value})) for k, x in target._RUNTIMES.items()
        }
        patch = mock.patch.dict(target._RUNTIMES, changed)
    else:
        patch = mock.patch(f"flexdelegate.{threshold.module}.{threshold.name}", value)
    with patch:
        yield


def warmed(case: Case, folder: Path, compiles: bool, threads: int = 1) -> tuple[Any, int, float]:
    """A call on the form that was asked for, the ops of the general form, and the seconds that warming up took."""
    interpreter = flexdelegate.Interpreter(case.model_path(folder), num_threads=threads)
    engine, inputs = interpreter._instance.engine, read_calls(case.inputs_path(folder))[0]
    engine.may_compile, engine.ledger.gain = compiles, lambda *_: 1.0
    run, start = interpreter.get_signature_runner(case.signature), time.perf_counter()
    run.warm_up(**inputs)
    ops = sum(len(graph.ops) for graph in engine.general.model.subgraphs)
    return partial(run, **inputs), ops, time.perf_counter() - start


def relative_times(threshold: Threshold, values: list[Any], case: Case, folder: Path) -> list[float]:
    calls = []
    for value in values:
        with set_to(threshold, value):
            calls.append(warmed(case, folder, threshold.module.startswith("native"), threshold.threads)[0])
    rounds = [[statistics.median(durations(call, SECONDS, 3)) for call in calls] for _ in range(ROUNDS)]
    times = [min(column) for column in zip(*rounds)]
    return [seconds / times[0] for seconds in times[1:]]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", default="", help="only the thresholds whose modules or names hold this word")
    options = parser.parse_args()
    cases, _, folder = harness.prepare(options, [case for case in CASES + RECURRENT[3::4] if len(case.lengths) == 1])
    for threshold in THRESHOLDS:
        suited = [case for case in cases if any(word in case.title for word in threshold.words)]
        if suited and options.only in f"{threshold.module}.{threshold.name}":
            value = value_of(threshold)
            others = threshold.others or (max(value // 4, 1), value * 4)
            columns = zip(*(relative_times(threshold, [value, *others], case, folder) for case in suited))
            figures = [
                f"{other if type(other) is int else 'off'}: {statistics.geometric_mean(column):.2f}"
                for other, column in zip(others, columns)
            ]
            shown = value if type(value) is int else "on"
            print(f"{threshold.module}.{threshold.name} = {shown}", *figures, sep="   ", flush=True)
    for case in cases if not options.only else ():
        _, ops, seconds = warmed(case, folder, compiles=True)
        print(f"{case.title}: {ops} ops compile in {seconds * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
