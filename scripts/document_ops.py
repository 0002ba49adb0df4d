"""Print docs/ops.md, from the source of `flexdelegate ops`. `generate.py` runs this."""

import textwrap
from collections import defaultdict

from flexdelegate.tools.op_coverage import TEXT_OPS, coverage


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
        "`python scripts/generate.py` writes this page. `flexdelegate ops` prints the same, and "
        "`flexdelegate ops NAME`\ndescribes one op.",
        "| | Ops | With a kernel | With a lowering rule |\n| --- | ---: | ---: | ---: |\n"
        + "\n".join(f"| {' | '.join(map(str, row))} |" for row in counts),
        "The allowlist holds the ops that the converter accepts as Select TF ops. Ops in **bold** have a lowering "
        "rule. A rule\nmay decline a dtype, shape or attribute; "
        "`flexdelegate inspect MODEL` gives the outcome for a model.",
        "## With a kernel",
    ]
    for family, ops in sorted(families.items()):
        note = ": the ops of GraphDefs, which [sessions](sessions.md) run" if family == "graph" else ""
        parts += listing(f"### {family}{note}", ops)
    parts.append("## Without a kernel")
    for reason, ops in sorted(reasons.items(), key=lambda item: -len(item[1])):
        parts += listing(f"### {reason[0].upper()}{reason[1:]}", ops)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
