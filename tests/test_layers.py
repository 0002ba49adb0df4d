"""Imports point one way, wherever in a module they stand."""

import ast
from graphlib import TopologicalSorter

from tests.graphs import ROOT

LAYERS = "protos ops models kernels eager runtime delegate lowering native engine tools cli".split()
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "flexdelegate").rglob("*.py")
    if path.parent.name != "flexdelegate" or path.stem != "__init__"
}


def imported_by(module):
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            named = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in MODULES else node.module for name in named}
    return found & MODULES.keys()


def test_no_import_leads_up_or_round_in_a_circle():
    imports = {module: imported_by(module) for module in MODULES}
    assert len([*TopologicalSorter(imports).static_order()]) == len(MODULES)
    packages = {module: module.split(".")[1] for module in MODULES}
    level = {module: LAYERS.index(package) for module, package in packages.items() if package in LAYERS}
    assert not [(module, other) for module in level for other in imports[module] if level.get(other, 0) > level[module]]
