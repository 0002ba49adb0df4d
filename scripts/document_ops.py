"""Write docs/ops.md from the source of `flexdelegate ops`. With --check, fail if the page is out of date."""

import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from flexdelegate.models.atomic import atomic_write
from flexdelegate.tools.op_coverage import TEXT_OPS, coverage

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"


def listing(title, ops):
    names = ", ".join(f"**{op.op}**" if op.rule else op.op.replace("_", r"\_").replace(">", r"\>") for op in ops)
    return [f"{title} ({len(ops)})", textwrap.fill(names, 120, break_long_words=False, break_on_hyphens=False)]


def page():
    found = coverage()
    families, reasons = defaultdict(list), defaultdict(list)
    for op in found.ops:
        (families[op.family] if op.kernel else reasons[op.reason]).append(op)
    text = [op for op in found.ops if op.op in TEXT_OPS]
    counts = [
        ("All", "", found.kernels, found.rules),
        (
            "TensorFlow 2.19.1's allowlist",
            found.allowlisted,
            found.allowlisted_with_kernel,
            found.allowlisted_with_rule,
        ),
        ("TensorFlow Text", len(text), sum(op.kernel for op in text), sum(op.rule for op in text)),
    ]
    parts = [
        "# Supported ops",
        "`python scripts/document_ops.py` writes this page. `flexdelegate ops` prints the same, and "
        "`flexdelegate ops NAME`\ndescribes one op.",
        "| | Ops | With a kernel | With a lowering rule |\n| --- | ---: | ---: | ---: |\n"
        + "\n".join(f"| {' | '.join(map(str, row))} |" for row in counts),
        "The allowlist holds the ops that the converter accepts as Select TF ops. Ops in **bold** have a lowering "
        "rule. A rule\nmay decline a dtype, shape or attribute; "
        "`flexdelegate inspect MODEL` gives the outcome for a model.",
        "## With a kernel",
    ]
    for family, ops in sorted(families.items()):
        note = ": the ops of GraphDefs, which [sessions](sessions.md) run" * (family == "graph")
        parts += listing(f"### {family}{note}", ops)
    parts.append("## Without a kernel")
    for reason, ops in sorted(reasons.items(), key=lambda item: -len(item[1])):
        parts += listing(f"### {reason[0].upper()}{reason[1:]}", ops)
    return "\n\n".join(parts) + "\n"


def main():
    text = page()
    if "--check" in sys.argv:
        return int(text != PAGE.read_text(encoding="utf-8"))
    with atomic_write(PAGE) as file:
        file.write(text.encode())
    return 0


if __name__ == "__main__":
    sys.exit(main())
