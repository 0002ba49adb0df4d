"""The pass that replays a model with a substitute for each builtin that its platform lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.values import is_quantized
from flexdelegate.lowering.job import Job, with_callees
from flexdelegate.lowering.loops.optimizer import Replayer
from flexdelegate.lowering.peepholes import identities
from flexdelegate.lowering.platforms import arithmetic, generic, movement, versions
from flexdelegate.lowering.platforms.gaps import gap
from flexdelegate.lowering.target import Declined, Platform, Release
from subgraphs import Operator, Tensor, schema

Substitute = Callable[[Builder, Operator], "Tensor | list[Tensor] | None"]

SUBSTITUTES: dict[str, list[Substitute]] = {}
for _name, _function in [*movement.stands_in.entries, *arithmetic.stands_in.entries]:
    SUBSTITUTES.setdefault(_name, []).append(_function)

# Their substitutes are as quick as they are. For any op on a few numbers, the difference does not show either.
_AS_QUICK = ("ABS", "RANGE", "RELU_0_TO_1", "TRANSPOSE_CONV", "WHERE")
_FEW_NUMBERS = 64
# Their substitutes round differently, which an older runtime is worth only to those who ask for it.
_APPROXIMATED = ("ATAN2", "GELU", "POW")
_INT32 = np.iinfo(np.int32)


def port(job: Job) -> None:
    platform = job.target.platform
    assert platform
    ops = [op for graph in with_callees(job.roots.values()) for op in graph.ops]
    # There is no gain in going below what the original needs, or what an op with no free substitute does.
    wish = max(
        [versions.oldest_runtime(job.model.subgraphs), *(versions.needs(op)[1] for op in ops if not _is_free(op))]
    )
    if platform.is_micro:
        _narrow_int64(job)
    elif not any(gap(platform, op) or versions.needs(op)[1] > wish for op in ops):
        return
    facts = job.new_facts(replace(job.target, trust_shapes=True, trust_stored=True))
    # Other peepholes would put back what was just taken apart.
    facts.is_draft, facts.substitute, facts.peepholes = False, partial(_substituted, platform, wish), {}
    for name, function in identities.simplifies.entries:
        facts.peepholes.setdefault(name, []).append(function)
    replayer = Replayer(facts, job.reasons)
    job.roots = {old: replayer.root(draft) for old, draft in job.roots.items()}


def _is_free(op: Operator) -> bool:
    is_small = all(0 < math.prod(x.initial_shape) <= _FEW_NUMBERS and x.is_static for x in op.inputs + op.outputs if x)
    is_exact = op.name in SUBSTITUTES and op.name not in _APPROXIMATED
    return op.name in _AS_QUICK or (is_small and is_exact and not any(map(is_quantized, op.inputs)))


def _substituted(platform: Platform, wish: Release, b: Builder, op: Operator) -> list[Tensor] | None:
    if not gap(platform, op) and not (versions.needs(op)[1] > wish and _is_free(op)):
        return None
    is_plain = not any(map(is_quantized, [*op.inputs, *op.outputs]))
    for substitute in [*generic.FIRST, *(SUBSTITUTES.get(op.name, []) if is_plain else []), *generic.LAST]:
        try:
            result = substitute(b, op)
        except Declined:
            continue
        if result is not None:
            return result if isinstance(result, list) else [result]
    return None


def _narrow_int64(job: Job) -> None:
    """Micro computes nothing in int64. The extremes stand for "no limit", and any other large constant is refused."""
    for graph in with_callees(job.roots.values()):
        for x in graph.tensors():
            if x.dtype == "int64" and not x.is_quantized:
                if x.data is not None:
                    values = x.array()
                    if ((values < _INT32.min) | (values > _INT32.max))[abs(values // 2) < 2**62 - 1].any():
                        raise Declined("it has an int64 constant that int32 cannot hold, and Micro lacks int64")
                    x.data = Tensor.constant(values.clip(_INT32.min, _INT32.max).astype(np.int32)).data
                x.dtype = "int32"
        for op in graph.ops:
            op.options = {
                key: schema.TYPE_NUMBERS["int32"] if _names_int64(key, value) else value
                for key, value in op.options.items()
            }


def _names_int64(option: str, value: object) -> bool:
    return (
        option in ("outType", "outputType", "idxOutType", "inDataType", "outDataType")
        and value == schema.TYPE_NUMBERS["int64"]
    )
