"""Write the indexes that say which modules hold each op's kernel and rules. Run it after adding or moving one.

With --check it writes nothing, and fails if an index is out of date.
"""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

from flexdelegate import kernels
from flexdelegate.kernels import registry as kernel_registry
from flexdelegate.lowering import registry as rule_registry
from flexdelegate.lowering import rules
from flexdelegate.models.atomic import atomic_write


def index_text(package, table):
    """A line for each op: its name, and the modules whose import puts it in `table`."""
    homes = {}
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        # A module's own imports run first, so forget what they add and run its body again.
        loaded = import_module(module.name)
        table.clear()
        exec(compile(Path(loaded.__file__).read_text(), loaded.__file__, "exec"), {"__name__": module.name})
        for op in table:
            homes.setdefault(op, []).append(module.name.removeprefix("flexdelegate."))
        table.clear()
    return "".join("\t".join([op, *modules]) + "\n" for op, modules in sorted(homes.items()))


def main():
    stale = False
    for package, table in (kernels, kernel_registry._ours), (rules, rule_registry._rules):
        path = Path(package.__file__).with_name("index.tsv")
        text = index_text(package, table)
        if package is kernels and (twice := [line for line in text.splitlines() if line.count("\t") > 1]):
            sys.exit(f"an op has two kernels: {twice}")
        if text != path.read_text():
            stale = True
            if "--check" not in sys.argv:
                with atomic_write(path) as file:
                    file.write(text.encode())
    return int(stale and "--check" in sys.argv)


if __name__ == "__main__":
    sys.exit(main())
