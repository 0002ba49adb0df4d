"""Write the index that says which module holds each kernel. Run it after adding or moving one."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import flexdelegate.kernels
from flexdelegate.atomic import atomic_write
from flexdelegate.kernels import registry


def index_text(package, table):
    """A line for each op in `table`: its name, and the module whose import puts it there."""
    homes = {}
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        # A module's own imports run first, so forget what they add and run its body again.
        loaded = import_module(module.name)
        table.clear()
        exec(compile(Path(loaded.__file__).read_text(), loaded.__file__, "exec"), {"__name__": module.name})
        homes |= dict.fromkeys(table, module.name.removeprefix("flexdelegate."))
        table.clear()
    return "".join(f"{op}\t{home}\n" for op, home in sorted(homes.items()))


def main():
    stale = False
    for package, table in [(flexdelegate.kernels, registry._ours)]:
        path = Path(package.__file__).with_name("index.tsv")
        text = index_text(package, table)
        if text != path.read_text():
            stale = True
            if "--check" not in sys.argv:
                with atomic_write(path) as file:
                    file.write(text.encode())
    return int(stale and "--check" in sys.argv)


if __name__ == "__main__":
    sys.exit(main())
