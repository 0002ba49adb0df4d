"""TensorFlow 1's conditionals and loops, as tasks that an ordinary plan can run.

A node downstream of a Switch is guarded: if an input is dead, so are its outputs. The nodes between a loop's Enter
and Exit nodes, its frame, become a plan for one iteration, and the whole loop one task of the frame around it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from flexdelegate import limits
from flexdelegate.eager.graphs.nodes import CONTROL, NEXT_ITERATIONS, Graph, Tensor, postorder
from flexdelegate.eager.graphs.scheduling import GraphPlan, Run, Task
from flexdelegate.errors import InvalidArgumentError, LimitError, UsageError
from flexdelegate.kernels.graph.dataflow import DEAD
from flexdelegate.kernels.values import Value

Frame = tuple[str, ...]
"""The names of the loops around a node, outermost first."""

_HAS_RUN = np.array(True)
_ENTERS = frozenset({"Enter", "RefEnter"})
_EXITS = frozenset({"Exit", "RefExit"})
_MERGES = frozenset({"Merge", "RefMerge"})
_SWITCHES = frozenset({"Switch", "RefSwitch", "_SwitchN"})
DATAFLOW_OPS = _ENTERS | _EXITS | _MERGES | _SWITCHES | NEXT_ITERATIONS


def structured(graph: Graph, tasks: list[Task], fetches: list[Tensor]) -> list[Task]:
    """The tasks of the outermost frame, for tasks in the order of `Graph.needed`."""
    ops = {task.name: graph.nodes[task.name].op for task in tasks}
    members: dict[Frame, list[Task]] = defaultdict(list)
    frames = _frames(graph, tasks, ops)
    for name, index in fetches:
        if index != CONTROL and name in frames and frames[name][1]:
            raise UsageError(f"cannot fetch {graph.label(name)}: it is inside the loop {frames[name][1][-1]!r}")
    entries: dict[Frame, list[Task]] = defaultdict(list)
    for task in _guarded(tasks, ops):
        own, inner = frames[task.name]
        members[own].append(task)
        if ops[task.name] in _ENTERS:
            entries[inner].append(task)
    for frame in sorted(entries, key=len, reverse=True):
        members[frame[:-1]].append(_loop(graph, frame, entries[frame], _in_order(members[frame]), ops))
    return _in_order(members[()])


def nesting_depths(graph: Graph, names: list[str]) -> dict[str, int]:
    """How many branches and loops are around the outputs of the named nodes, and of all that they need."""
    depths: dict[str, int] = {}
    for name in graph.needed([(name, CONTROL) for name in names]):
        op, (data, control) = graph.nodes[name].op, graph.edges(name)
        sources = [*[source for source, _ in data], *control]
        # A loop's own Switch and Merge nodes neither start nor end a branch.
        is_branch = not any(graph.nodes[source].op in ("LoopCond", *NEXT_ITERATIONS) for source, _ in data)
        depths[name] = max((depths.get(source, 0) for source in sources), default=0)
        if op in _ENTERS or (op in _SWITCHES and is_branch):
            depths[name] += 1
        elif op in _EXITS or (op in _MERGES and is_branch):
            depths[name] -= 1
    return depths


def _frames(graph: Graph, tasks: list[Task], ops: Mapping[str, str]) -> dict[str, tuple[Frame, Frame]]:
    """For each node, the frame in which it runs and the frame of its outputs."""
    frames: dict[str, tuple[Frame, Frame]] = {}

    def sources(task: Task) -> list[str]:
        return [*[name for name, _ in task.inputs], *task.after]

    def frame_of(name: str) -> Frame:
        return frames[name][1] if name in frames else ()

    for task in tasks:
        own = inner = max(map(frame_of, sources(task)), key=len, default=())
        op = ops[task.name]
        if op in _ENTERS:
            inner = (*own, graph.attrs(task.name).get("frame_name", ""))
            if len(inner) > limits.MAX_NESTING:
                raise LimitError(f"loops nest deeper than limits.MAX_NESTING at {task.label}")
        elif op in _EXITS or op in NEXT_ITERATIONS:
            if not own:
                raise InvalidArgumentError(f"{task.label} is in no loop; a tensor inside a loop cannot be fed")
            inner = own[:-1] if op in _EXITS else own
        frames[task.name] = own, inner
    for task in tasks:
        for name in sources(task):
            if frame_of(name) != frames[task.name][0]:
                raise InvalidArgumentError(
                    f"{task.label} is inside a loop that its input {name!r} is not; a tensor there cannot be fed"
                )
            if ops.get(name) in NEXT_ITERATIONS and (ops[task.name] not in _MERGES or name in task.after):
                raise InvalidArgumentError(f"{task.label} reads {name!r}, which only a Merge may read")
    return frames


def _guarded(tasks: list[Task], ops: Mapping[str, str]) -> list[Task]:
    """The tasks, where those that may be dead take their control inputs, and give their control output, as tensors."""
    mortal: set[str] = set()
    awaited = {name for task in tasks for name in task.after}
    result = []
    for task in tasks:
        op = ops[task.name]
        tokens = [(name, CONTROL) for name in task.after if name in mortal]
        may_die = bool(tokens) or any(name in mortal for name, _ in task.inputs)
        if may_die or op in DATAFLOW_OPS:
            mortal.add(task.name)
            inputs, token = task.inputs, [(task.name, CONTROL)] if task.name in awaited else []
            if op in _MERGES:
                run, tokens = _merging(task.run) if token else task.run, []
                inputs = [_previous(tensor) if ops.get(tensor[0]) in NEXT_ITERATIONS else tensor for tensor in inputs]
            elif op == "ControlTrigger":
                run, tokens = _guard(task.run, 0, 0, bool(token)), []
            else:
                run = _guard(task.run, len(task.inputs), len(task.outputs), bool(token))
            task = task._replace(run=run, inputs=inputs + tokens, outputs=task.outputs + token)
        result.append(task)
    return result


def _guard(run: Run, input_count: int, output_count: int, has_token: bool) -> Run:
    dead = [DEAD] * (output_count + 1 if has_token else output_count)

    def guarded(*inputs: Value) -> list[Value]:
        for value in inputs:
            if value is DEAD:
                return dead
        outputs = run(*inputs[:input_count])
        return [*outputs, _HAS_RUN] if has_token else outputs

    return guarded


def _merging(run: Run) -> Run:
    def with_token(*inputs: Value) -> list[Value]:
        value, index = run(*inputs)
        return [value, index, index]

    return with_token


def _in_order(tasks: list[Task]) -> list[Task]:
    """The tasks of one frame, with each inner loop after its inputs and before the readers of its outputs."""
    by_name = {task.name: task for task in tasks}
    makers = {name: task.name for task in tasks for name, _ in task.outputs}

    def sources(name: str) -> list[str]:
        task = by_name[name]
        return [makers[source] for source, _ in task.inputs if source in makers] + [
            source for source in task.after if source in by_name
        ]

    return [by_name[name] for name in postorder(by_name, sources)]


def _loop(graph: Graph, frame: Frame, entries: list[Task], body: list[Task], ops: Mapping[str, str]) -> Task:
    """One task that runs a frame until no value passes to a next iteration."""
    entered = [tensor for task in entries for tensor in task.outputs]
    lasts = [graph.attrs(name).get("is_constant") for name, _ in entered]
    carried = [task.outputs[0] for task in body if ops.get(task.name) in NEXT_ITERATIONS]
    exits = [tensor for task in body if ops.get(task.name) in _EXITS for tensor in task.outputs]
    plan = GraphPlan([*entered, *map(_previous, carried)], body, [*exits, *carried], {})

    def run(*inputs: Value) -> list[Value]:
        invariants = [value if keep else DEAD for value, keep in zip(inputs, lasts)]
        results = [DEAD] * len(exits)
        feeds = [*inputs, *[DEAD] * len(carried)]
        while True:
            values = plan.run(feeds)
            results = [old if new is DEAD else new for old, new in zip(results, values)]
            del values[: len(exits)]
            if all(value is DEAD for value in values):
                return results
            feeds = invariants + values

    name = f"^loop {frame}"  # No node's name starts with a caret.
    return Task(name, f"loop {frame[-1]!r}", run, entered, exits, [], any(task.is_ordered for task in body))


def _previous(tensor: Tensor) -> Tensor:
    """The key of what a NextIteration node gave in the iteration before."""
    return f"^{tensor[0]}", 0
