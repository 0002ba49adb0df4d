"""Which ops have kernels and lowering rules, and why the others on TensorFlow's allowlist have none."""

from __future__ import annotations

from dataclasses import dataclass
from difflib import get_close_matches

from flexdelegate.errors import Error
from flexdelegate.kernels import registry as kernels
from flexdelegate.lowering import registry as rules
from flexdelegate.ops.text import TEXT_OPS
from flexdelegate.protos import op_defs

_REASONS = {
    "DeleteSessionTensor GetSessionHandle GetSessionHandleV2 GetSessionTensor": (
        "session handle: it keeps a tensor in a TensorFlow session between runs"
    ),
    "Send Recv": "device transfer: it joins the parts of a graph that TensorFlow has split over devices",
    "SymbolicGradient": "it differentiates a function as it runs, which takes TensorFlow's gradient registry",
    "ImmutableConst": "it maps a region of TensorFlow's memmapped package format, which is not read",
}


@dataclass(frozen=True)
class OpSupport:
    op: str
    allowlisted: bool
    kernel: bool
    rule: bool
    reason: str | None
    """Why it has no kernel."""
    family: str | None


@dataclass(frozen=True)
class Coverage:
    ops: list[OpSupport]
    """All that have a kernel or a rule, or are on the allowlist, or are of TensorFlow Text."""
    kernels: int
    rules: int
    allowlisted: int
    allowlisted_with_kernel: int
    allowlisted_with_rule: int


@dataclass(frozen=True)
class OpDetail(OpSupport):
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, str]
    ok: bool


def runs_in_sessions(op: str) -> bool:
    from flexdelegate.eager.graphs.planner import kernel_op

    return kernels.has_kernel(kernel_op(op))


def missing_reason(op: str) -> str:
    """Why an op has no kernel."""
    definition = op_defs.op_def(op)
    if op in TEXT_OPS:
        return "TensorFlow Text: not implemented"
    if op.startswith("_"):
        return "internal: TensorFlow's runtime inserts it after a graph is loaded"
    if reason := next((reason for ops, reason in _REASONS.items() if op in ops.split()), None):
        return reason
    if definition is None:
        return "TensorFlow 2.19.1 does not define it"
    if any(arg.is_ref for arg in (*definition.inputs, *definition.outputs)):
        sessions = "sessions run it through its Resource twin" if runs_in_sessions(op) else "sessions refuse it too"
        return f"V1 reference type, which no converted model can hold; {sessions}"
    if op.startswith("TensorArray") and op.endswith("V2"):
        return "TensorFlow has refused it since GraphDef version 26; the V3 op replaces it"
    return "not implemented"


def _support(op: str, with_rules: set[str]) -> OpSupport:
    definition, kernel = op_defs.op_def(op), kernels.find(op)
    allowlisted = definition is not None and definition.allowlisted
    if kernel is None:
        return OpSupport(op, allowlisted, False, op in with_rules, missing_reason(op), None)
    module = getattr(kernel.function, "func", kernel.function).__module__
    family = module.split(".")[2].replace("_", " ") if kernel.is_ours else "registered by this program"
    return OpSupport(op, allowlisted, True, op in with_rules, None, family)


def _known() -> set[str]:
    return {*op_defs.names(), *kernels.names(), *rules.names(), *TEXT_OPS}


def coverage() -> Coverage:
    with_rules = set(rules.names())
    ops = [_support(op, with_rules) for op in sorted(_known())]
    ops = [op for op in ops if op.kernel or op.rule or op.allowlisted or op.op in TEXT_OPS]
    allowed = [op for op in ops if op.allowlisted]
    counts = sum(op.kernel for op in allowed), sum(op.rule for op in allowed)
    return Coverage(ops, sum(op.kernel for op in ops), len(with_rules), len(allowed), *counts)


def op_detail(name: str) -> OpDetail:
    """`name` may be in any case, and may start with Flex, as in a runtime's error."""
    known = {op.lower(): op for op in sorted(_known())}
    op = name if name in known.values() else known.get(name.lower()) or known.get(name.lower().removeprefix("flex"))
    if op is None:
        close = [known[match] for match in get_close_matches(name.lower().removeprefix("flex"), known)]
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        raise Error(f"no op is named {name!r}{hint}")
    support, definition = _support(op, set(rules.names())), op_defs.op_def(op)
    inputs, outputs = ([arg.name for arg in getattr(definition, side, ())] for side in ("inputs", "outputs"))
    attributes = definition.kinds if definition else {}
    ok = support.kernel or support.rule
    return OpDetail(**vars(support), inputs=inputs, outputs=outputs, attributes=attributes, ok=ok)
