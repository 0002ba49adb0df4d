"""The one way from these tests into the rewriter."""

from dataclasses import replace

from flexdelegate.lowering import target as targets
from flexdelegate.lowering.builtins import shapes as shape_rules
from flexdelegate.lowering.pipeline import rewrite
from flexdelegate.models.sources import read_model

RUNTIME = "ai-edge-litert"


def rewritten(content, *, in_process=False, shapes=None, trust_shapes=True, runtime=RUNTIME):
    """The new model, or None if it was left as it is. `shapes` are by input name, and make a file one for a GPU."""
    model, _ = read_model(content)
    fixed = {x: shapes[x.name] for x in model.subgraphs[0].inputs} if shapes else {}
    target = targets.in_process(runtime) if in_process else targets.GPU if fixed else targets.FILE
    result, _ = rewrite(model, replace(target, trust_shapes=trust_shapes), fixed)
    return None if result is model else result


def builtins_with_shape_rules():
    return set(shape_rules.RULES)
