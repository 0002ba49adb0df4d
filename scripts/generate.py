"""Write every file that follows from the source. Run it after adding, moving or changing a kernel or a rule.

With --check it writes nothing, and fails if a file is out of date. That leaves out the table of lowered cases, which
takes a minute to make, and whose lines the tests check one by one.
"""

import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from flexdelegate import kernels
from flexdelegate.kernels import registry as kernel_registry
from flexdelegate.lowering import registry as rule_registry
from flexdelegate.lowering import rules
from flexdelegate.models.atomic import atomic_write

ROOT = Path(__file__).resolve().parent.parent


def registered(package, table):
    """Each op of the package, with the module whose import puts it in `table` and its entry there."""
    found = []
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        # A module's own imports run first, so forget what they add and run its body again.
        path = Path(import_module(module.name).__file__)
        table.clear()
        exec(compile(path.read_text(encoding="utf-8"), path, "exec"), {"__name__": module.name})
        found += [(op, module.name.removeprefix("flexdelegate."), entry) for op, entry in table.items()]
        table.clear()
    return sorted(found, key=lambda row: row[0])


def kernel_index():
    rows = {}
    for op, module, kernel in registered(kernels, kernel_registry._ours):
        if op in rows:
            sys.exit(f"{op} has two kernels")
        rows[op] = f"{op}\t{module}\t{kernel.effects.text}\n"
    return "".join(rows.values())


def rule_index():
    homes = {}
    for op, module, _ in registered(rules, rule_registry._rules):
        homes.setdefault(op, []).append(module)
    return "".join("\t".join([op, *modules]) + "\n" for op, modules in homes.items())


def printed_by(*arguments):
    """From a process of its own, which reads the indexes as they are now."""
    command = [sys.executable, "-X", "utf8", *arguments]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


FILES = {
    "flexdelegate/kernels/index.tsv": kernel_index,
    "flexdelegate/lowering/rules/index.tsv": rule_index,
    "docs/ops.md": lambda: printed_by("scripts/document_ops.py"),
}
SLOW_FILES = {"tests/recorded/lowered.txt": lambda: printed_by("-m", "tests.oracle.rule_table")}


def main():
    stale = []
    for name, make in (FILES if "--check" in sys.argv else FILES | SLOW_FILES).items():
        text = make()
        if text != (ROOT / name).read_text(encoding="utf-8"):
            stale.append(name)
            if "--check" not in sys.argv:
                with atomic_write(ROOT / name) as file:
                    file.write(text.encode())
    if stale and "--check" in sys.argv:
        sys.exit(f"out of date: {', '.join(stale)}; run python scripts/generate.py")


if __name__ == "__main__":
    main()
