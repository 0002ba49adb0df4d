"""Break each rule, peephole, shape rule and pass in turn, and list the breaks that no test notices.

python scripts/break_rewriter.py [--only PATTERN] [PYTEST ARGUMENTS]

Each part is broken in two ways: it raises IndexError, or it silently does nothing. One run of the tests records which
of them reach each part. For each break a forked child then runs only those, the quickest first, until one fails.
"""

import argparse
import faulthandler
import functools
import inspect
import multiprocessing
import os
import pkgutil
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol

from flexdelegate import lowering
from flexdelegate.lowering import registry
from flexdelegate.lowering.builtins import shapes
from flexdelegate.lowering.peepholes.groups import GROUPS
from flexdelegate.lowering.target import Declined

Function = Callable[..., Any]
Break = tuple[str, str]
"""A part's name, and the way in which it is broken."""
RAISES, IDLE = "raises", "does nothing"
# A test that takes this many times as long as it did, and this many seconds more, is taken to hang.
PATIENCE, GRACE = 20, 30


class Outcome(NamedTuple):
    passed: bool
    seconds: float
    reached: set[Break]


def gives(value: Any) -> Function:
    return lambda *_, **__: value


def declines(*_: Any, **__: Any) -> None:
    raise Declined("it is broken on purpose")


def without_sharing(emit: Function, b: Any, *args: Any, **keywords: Any) -> Any:
    b.emitted.clear()
    return emit(b, *args, **keywords)


# Each by its name, in whichever module, with what stands in for it when it does nothing. That gets the function first.
PASSES: dict[str, Function] = {
    # As each op is emitted.
    "Emitter.emit": without_sharing,
    "Emitter._is_invariant": gives(False),
    "folded": gives(None),
    "_folded_sizes": gives(None),
    "Values.worth_folding": gives(True),
    "Builder.prefer_kernel": gives(None),
    "Drafter._folded": gives(None),
    "Drafter._foreseen": lambda _, drafter, b, op, *rest: op.outputs,
    "_selected": gives(None),
    "_common_shape": gives(None),
    # Loops.
    "LoopOptimizer._faster_loop": declines,
    "counted_loop": gives(None),
    "walks_in": lambda _, b, body, counters: {body.inputs[i]: walk for i, walk in counters.items()},
    "hoist_sequences": gives({}),
    "_rows_read": declines,
    "_batched": declines,
    "outgrows_the_data": gives(False),
    "has_small_weights": gives(False),
    "Scan._is_map": gives(False),
    "_row_writes": gives({}),
    "Scan.unrolls": gives(False),
    "Scan._trips_at_once": gives(1),
    "_growing_rows": gives([]),
    # Whole graphs.
    "optimize_loops": gives(None),
    "generate_code": gives(None),
    "merge_siblings": gives(None),
    "prune": gives(None),
    "_prune_control_flow": gives(None),
    "close": gives(None),
    "restore_interfaces": gives(None),
    "_in_place": lambda _, graphs, places: graphs,
    # Files.
    "loosest": lambda _, model, attempt: (*attempt(None), []),
    "_tied_to_weights": gives([]),
    "check_sizes": gives(None),
    "name_tensors": gives(None),
    "keep_integer": gives(None),
    "port": gives(None),
    "mark_versions": gives(None),
    "freeze_variables": gives(None),
    # Workarounds.
    "delay_branch_outputs": gives(None),
    "_dequantize_in_place": gives(None),
    "widen_operands": gives(None),
    "own_outputs": gives(None),
    "pin_outputs": gives(None),
    "separate_overwritten_views": gives(None),
    "_needs_placeholder": gives(False),
    "_would_keep": gives(False),
}


class Parts:
    """Wraps every part of the rewriter, to note when it is reached and to break it on request."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.broken: Break | None = None
        self.reached: set[Break] = set()
        """The breaks that would have changed a call."""
        found = pkgutil.walk_packages(lowering.__path__, f"{lowering.__name__}.")
        modules = [import_module(module.name) for module in found]
        for op, rules in registry._rules.items():
            for i, rule in enumerate(rules):
                rules[i] = rule._replace(function=self._wrapped("rule", op, rule.function, declines))
        for group in GROUPS:
            entries = import_module(f"{lowering.__name__}.{group.module}").simplifies.entries
            entries[:] = [(op, self._wrapped("peephole", op, function, gives(None))) for op, function in entries]
        for op, shape in shapes.RULES.items():
            shapes.RULES[op] = shape._replace(function=self._wrapped("shape rule", op, shape.function, declines))
        for name, stand_in in PASSES.items():
            self._wrap_pass(name, stand_in, modules)

    def _wrap_pass(self, name: str, stand_in: Function, modules: list[ModuleType]) -> None:
        owner, _, attribute = name.rpartition(".")
        holders = [getattr(module, owner, None) for module in modules] if owner else modules
        homes = {home: vars(home)[attribute] for home in holders if home and attribute in vars(home)}
        functions = {x for x in homes.values() if inspect.isfunction(x) and ".rules." not in x.__module__}
        if len(functions) != 1:
            sys.exit(f"PASSES names {name}, which {len(functions)} functions are called")
        wrapper = self._wrapped("pass", name, *functions, stand_in)
        for home in [home for home, function in homes.items() if function in functions]:
            setattr(home, attribute, wrapper)

    def _wrapped(self, kind: str, subject: str, function: Function, stand_in: Function) -> Function:
        plain = getattr(function, "func", function)
        name = f"{kind}: {subject} ({plain.__module__.removeprefix(f'{lowering.__name__}.')}.{plain.__name__})"
        self.names.append(name)

        @functools.wraps(function)
        def wrapper(*args: Any, **keywords: Any) -> Any:
            if self.broken == (name, RAISES):
                raise IndexError("it is broken on purpose")
            if self.broken == (name, IDLE):
                return stand_in(function, *args, **keywords)
            self.reached.add((name, RAISES))
            result = function(*args, **keywords)
            if result is not None or kind != "peephole":
                self.reached.add((name, IDLE))
            return result

        wrapper.__dict__["keywords"] = getattr(function, "keywords", {})  # Those of a partial are no attributes.
        return wrapper


class Hunt:
    """A pytest plugin that takes over once the tests are collected. This process runs none, so children start alike."""

    def __init__(self, parts: Parts, only: str) -> None:
        self.parts = parts
        self.breaks = [(name, way) for name in parts.names if re.search(only, name) for way in (RAISES, IDLE)]
        self.seconds: dict[int, float] = {}
        self.survivors: list[str] | None = None

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed or not session.items:
            pytest.exit("the tests cannot be collected", 2)
        self.items = session.items
        reaching = self._reaching()
        self.survivors = []
        for name, way in self.breaks:
            tests = sorted(reaching[name, way], key=self.seconds.__getitem__)
            if not self._is_noticed((name, way), tests):
                self.survivors.append(name)
                print(f"survives: {name} {way}; {len(tests)} tests reach it", flush=True)
        return True

    def _reaching(self) -> dict[Break, list[int]]:
        """For each break, the tests that reach it and pass without it."""
        outcomes: list[Outcome] = []
        while len(outcomes) < len(self.items):
            outcomes += self._run(range(len(outcomes), len(self.items)))
            if len(outcomes) < len(self.items):
                outcomes.append(Outcome(False, 0, set()))  # This one ended its process.
        reaching = defaultdict(list)
        for number, (passed, seconds, reached) in enumerate(outcomes):
            self.seconds[number] = seconds
            if not passed:
                print(f"fails with nothing broken: {self.items[number].nodeid}", flush=True)
            for broken in reached if passed else ():
                reaching[broken].append(number)
        return reaching

    def _is_noticed(self, broken: Break, tests: list[int]) -> bool:
        while (failed := self._first_failure(tuple(tests), broken)) is not None:
            # It counts only if the same tests, in the same order, pass with nothing broken.
            flawed = self._first_failure(tuple(tests[: failed + 1]), None)
            if flawed is None:
                return True
            del tests[flawed]
        return False

    @functools.cache  # noqa: B019
    def _first_failure(self, tests: tuple[int, ...], broken: Break | None) -> int | None:
        """Its position among these tests. A test that ends the process, or hangs, has failed."""
        passes = len([outcome for outcome in self._run(tests, broken, stop=True) if outcome.passed])
        return passes if passes < len(tests) else None

    def _run(self, tests: Sequence[int], broken: Break | None = None, stop: bool = False) -> Iterator[Outcome]:
        """In a child. With `stop`, it ends at the first failure."""
        reader, writer = multiprocessing.Pipe(duplex=False)
        if not (child := os.fork()):
            try:
                self.parts.broken = broken
                for number, following in zip(tests, [*(self.items[i] for i in tests[1:]), None]):
                    outcome = self._outcome(number, following)
                    writer.send(outcome)
                    if stop and not outcome.passed:
                        break
            finally:
                os._exit(0)
        writer.close()
        try:
            while True:
                yield reader.recv()
        except EOFError:
            os.waitpid(child, 0)

    def _outcome(self, number: int, following: pytest.Item | None) -> Outcome:
        if number in self.seconds:
            faulthandler.dump_traceback_later(PATIENCE * self.seconds[number] + GRACE, exit=True, file=sys.__stderr__)
        self.parts.reached.clear()
        start = time.perf_counter()
        reports = runtestprotocol(self.items[number], log=False, nextitem=following)
        return Outcome(not any(report.failed for report in reports), time.perf_counter() - start, self.parts.reached)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="PATTERN", help="such as '^pass' or 'peephole: ADD '")
    args, for_pytest = parser.parse_known_args()
    hunt = Hunt(Parts(), args.only)
    with tempfile.TemporaryDirectory() as folder:  # The children end without tidying up.
        options = ["-q", "--disable-warnings", "-p", "no:cacheprovider", f"--basetemp={folder}/tests"]
        pytest.main([*options, *for_pytest], [hunt])
    if hunt.survivors is None:
        return 2
    survivors = Counter(name.partition(":")[0] for name in hunt.survivors)
    for kind, count in Counter(name.partition(":")[0] for name, _ in hunt.breaks).items():
        print(f"{survivors[kind]} of {count} breaks of a {kind} survive")
    print(f"survivors: {len(hunt.survivors)}")
    return 1 if hunt.survivors else 0


if __name__ == "__main__":
    sys.exit(main())
