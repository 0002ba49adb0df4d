"""An inspection as a Graphviz drawing: a table for each subgraph, a row for each partition, an arrow for each call."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterator

from flexdelegate.tools import plain
from flexdelegate.tools.inspection import DELEGATED, LOWERED, UNSUPPORTED, Inspection, Part, SubgraphInfo

_COLOURS = {None: "#ffffff", LOWERED: "#cdeccd", DELEGATED: "#ffe2a8", UNSUPPORTED: "#f6b3b3"}
_KINDS_SHOWN = 4
_LONGEST_NAME = 48
_LONGEST_PERIOD = 16


def to_dot(inspection: Inspection) -> str:
    lines = [
        "digraph model {",
        f'graph [rankdir=LR, ranksep=0.9, labelloc=t, fontname="Helvetica", label=<{_text(inspection.verdict, 120)}>];',
        'node [shape=plain, fontname="Helvetica", fontsize=11];',
        'edge [fontname="Helvetica", fontsize=10, color="#555555"];',
    ]
    for graph in inspection.subgraphs:
        lines += _subgraph(graph, "nodes" if inspection.is_graph else "builtin")
    return "\n".join([*lines, "}", ""])


def _text(text: str, longest: int = _LONGEST_NAME) -> str:
    """Graphviz reads backslash escapes even in an HTML label. A long name tells most by its end."""
    shown = plain(text)
    shown = shown if len(shown) <= longest else f"{shown[: longest // 3]}...{shown[-2 * longest // 3 :]}"
    return html.escape(shown).replace("\\", "\\\\")


def _subgraph(graph: SubgraphInfo, unmarked: str) -> Iterator[str]:
    entry = "".join(f"<br/>{_text(role)}" for role in graph.called_by if role.startswith("signature "))
    rows = [f'<td colspan="2" port="head" bgcolor="#d8dfea"><b>{graph.index}: {_text(graph.name)}</b>{entry}</td>']
    edges: dict[str, None] = {}
    for parts, times in _repeats(graph.parts):
        if times > 1:
            rows.append(f'<td colspan="2" bgcolor="#eeeeee"><i>the next {len(parts)} rows, {times} times</i></td>')
        for part in parts:
            port, cell = f"p{len(rows)}", f'<td align="left" balign="left" bgcolor="{_COLOURS[part.fate]}"'
            kind = f"{sum(part.ops.values())} {part.fate or unmarked}"
            rows.append(f'{cell}>{kind}</td>{cell} port="{port}">{_listing(part)}</td>')
            for role, callee in part.calls:
                edges[f"g{graph.index}:{port}:e -> g{callee}:head:w [label=<{_text(role)}>];"] = None
    table = "".join(f"\n<tr>{row}</tr>" for row in rows)
    yield f'g{graph.index} [label=<<table border="0" cellborder="1" cellspacing="0" cellpadding="3">{table}</table>>];'
    yield from edges


def _listing(part: Part) -> str:
    """Every Flex op; of the others, those that call and the most frequent."""
    callers = {role.split(" ")[0] for role, _ in part.calls}
    kinds = sorted(Counter(part.ops).most_common(), key=lambda kind: kind[0] not in callers)
    shown = kinds if part.fate else kinds[: max(_KINDS_SHOWN, len(callers))]
    items = [f"{_text(op)} ({count})" if count > 1 else _text(op) for op, count in shown]
    if len(shown) < len(kinds):
        items.append("...")
    return ",<br/>".join(", ".join(items[start : start + 3]) for start in range(0, len(items), 3))


def _repeats(parts: list[Part]) -> Iterator[tuple[list[Part], int]]:
    """The layers of a deep model repeat, and are drawn once."""
    start = 0
    while start < len(parts):
        best = 1, 1
        for period in range(2, _LONGEST_PERIOD + 1):
            times, block = 1, parts[start : start + period]
            while parts[start + times * period : start + (times + 1) * period] == block:
                times += 1
            if times > 1 and times * period > best[0] * best[1]:
                best = period, times
        yield parts[start : start + best[0]], best[1]
        start += best[0] * best[1]
