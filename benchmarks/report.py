"""The figures as Markdown tables and as a chart."""

import math
import statistics
from html import escape
from typing import NamedTuple

# Each of our sides, its heading, and the peer's side that it is compared with.
COLUMNS = {
    "interpreter": ("`Interpreter`", "flex"),
    "interpreter+tensors": ("by `set_tensor`", "flex+tensors"),
    "delegate": ("Bare delegate", "flex"),
    "lowered": ("Lowered file", "flex"),
}
_COLOURS = {"interpreter": "#0b62a4", "delegate": "#e69f00", "lowered": "#56b4e9"}

Timings = dict[str, dict[str, float]]
"""For each case's title, the seconds a call of each side."""


class Start(NamedTuple):
    """From the start of a process to its first result."""

    flex_seconds: float
    flex_bytes: float
    our_seconds: float
    our_bytes: float
    command_seconds: float
    """`flexdelegate run`, to its exit."""


class Run(NamedTuple):
    """Of one side in a fresh process, beyond the import of its runtime."""

    private_bytes: int
    first_seconds: float
    seconds: list[float]


def duration(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e-3, "ms")) if seconds >= pair[0]), (1e-6, "µs"))
    return f"{seconds / scale:#.3g}".rstrip(".") + f" {unit}"


def _times(ratio: float) -> str:
    decimals = 2 if ratio < 1 else 1 if ratio < 100 else 0
    return f"{ratio:.{decimals}f}x"


def speedups(seconds: dict[str, float]) -> dict[str, float]:
    return {side: seconds[peer] / seconds[side] for side, (_, peer) in COLUMNS.items() if side in seconds}


def _table(headings: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, rule, *rows))


def steady_table(timings: Timings) -> str:
    rows, ratios = [], {title: speedups(seconds) for title, seconds in timings.items()}
    for title, seconds in timings.items():
        cells = [f"{duration(seconds[s])} ({_times(ratios[title][s])})" if s in seconds else "" for s in COLUMNS]
        rows.append([title, duration(seconds["flex"]), *cells])
    columns = [[found[side] for found in ratios.values() if side in found] for side in COLUMNS]
    headings = ["Case", "Flex", *(heading for heading, _ in COLUMNS.values())]
    return _table(headings, rows + _averages([[], *columns]))


def _averages(columns: list[list[float]]) -> list[list[str]]:
    """A few cases gain hundreds of times and lift the mean, so the median stands beside it."""
    kinds = {"Geometric mean": statistics.geometric_mean, "Median": statistics.median, "Worst": min}
    return [
        [f"**{name}**", *(f"**{_times(average(column))}**" if column else "" for column in columns)]
        for name, average in kinds.items()
    ]


def twin_table(timings: Timings, twin: str) -> str:
    columns = [[seconds[peer] / seconds["interpreter"] for seconds in timings.values()] for peer in ("flex", "onnx")]
    rows = [
        [title, *(duration(seconds[side]) for side in ("flex", "onnx", "interpreter")), *map(_times, ratios)]
        for (title, seconds), *ratios in zip(timings.items(), *columns)
    ]
    headings = ["Two layers, 100 steps", "Flex", twin, "`Interpreter`", "Beside Flex", "Beside ONNX Runtime"]
    return _table(headings, rows + _averages([[], [], [], *columns]))


def large_table(runs: dict[tuple[str, str], Run]) -> str:
    names = {"flex": "Flex", "lowered": "Stock runtime, lowered file", "interpreter": "`Interpreter`"}
    rows = []
    for (title, side), (private, first, seconds) in runs.items():
        median, tail = statistics.median(seconds), sorted(seconds)[math.ceil(0.995 * len(seconds)) - 1]
        times = [first, statistics.mean(seconds), median, tail, max(seconds)]
        rows.append([title if side == "flex" else "", names[side], f"{private / 1e6:.0f} MB", *map(duration, times)])
    return _table(["Case", "", "Private memory", "First result", "Mean", "Median", "99.5%", "Slowest"], rows)


def start_table(starts: dict[str, Start]) -> str:
    rows = [
        [
            title,
            duration(start.flex_seconds),
            *(f"{duration(x)} ({_times(start.flex_seconds / x)})" for x in (start.our_seconds, start.command_seconds)),
            *(f"{size / 1e6:.0f} MB" for size in (start.flex_bytes, start.our_bytes)),
        ]
        for title, start in starts.items()
    ]
    return _table(["Cold start", "Flex", "`Interpreter`", "`flexdelegate run`", "Flex's peak", "Our peak"], rows)


def chart(timings: Timings, caption: str) -> str:
    """Bars on a logarithmic axis, which go right from the peer's speed for a gain and left for a loss."""
    ratios = {title: speedups(seconds) for title, seconds in timings.items()}
    powers = [math.log2(found[side]) for found in ratios.values() for side in _COLOURS if side in found]
    low, high = math.floor(min(*powers, 0) - 0.6), math.ceil(max(*powers, 0) + 0.6)
    left, width, top, bar = 270, 900, 84, 11
    pitch = bar * len(_COLOURS) + 10
    bottom = top + pitch * len(ratios)

    def x_of(power: float) -> float:
        return round(left + (power - low) / (high - low) * (width - left - 24), 1)

    def text(x: float, y: float, words: str, anchor: str = "start", size: int = 13) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'

    def box(x: float, y: float, across: float, down: float, colour: str) -> str:
        return f'<rect x="{x}" y="{y}" width="{across:.1f}" height="{down}" fill="{colour}"/>'

    parts = [box(0, 0, width, bottom + 12, "#fff"), text(12, 24, caption, size=15)]
    for number, (side, colour) in enumerate(_COLOURS.items()):
        x = left + 140 * number
        parts += [box(x, 39, 12, 12, colour), text(x + 17, 50, COLUMNS[side][0].strip("`"))]
    for power in range(low, high + 1):
        parts.append(box(x_of(power), top - 6, 1, bottom - top + 6, "#ddd" if power else "#222"))
        parts.append(text(x_of(power), top - 11, f"{2**power:g}x" if power else "Flex", "middle", 12))
    for row, (title, found) in enumerate(ratios.items()):
        parts.append(text(left - 8, top + row * pitch + 21, title, "end"))
        for number, side in enumerate(_COLOURS):
            if side in found:
                y, end, gains = top + row * pitch + number * bar, x_of(math.log2(found[side])), found[side] >= 1
                parts.append(box(min(end, x_of(0)), y, abs(end - x_of(0)), bar - 1, _COLOURS[side]))
                parts.append(
                    text(end + (4 if gains else -4), y + 9, _times(found[side]), "start" if gains else "end", 10)
                )
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 12}" font-family="sans-serif">'
    return "\n".join([opening, *parts, "</svg>\n"])
