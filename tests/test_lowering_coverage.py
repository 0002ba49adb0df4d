"""Every rule makes a file whose results are checked: from a recorded case, or else here."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate.lowering import registry
from flexdelegate.lowering.pipeline import rewrite
from flexdelegate.lowering.target import in_process
from subgraphs import Model
from tests.oracle import rule_table
from tests.oracle.cases import Case
from tests.oracle.check import cases_by_op, compare, describe
from tests.oracle.models import STYLES, CaseModel, check_lowered, stock
from tests.test_lowering_datasets import Pipeline

f32, i32 = np.float32, np.int32

# TensorFlow no longer runs these, or not on a CPU. Each is defined to give what its twin gives.
_BATCHED = """Cholesky FFT FFT2D FFT3D IFFT IFFT2D IFFT3D MatrixBandPart MatrixDeterminant MatrixDiag MatrixDiagPart
    MatrixInverse MatrixSetDiag MatrixSolve MatrixTriangularSolve"""
TWINS = {f"Batch{op}": (op, lambda *inputs, **attrs: (inputs, attrs)) for op in _BATCHED.split()}
TWINS |= {
    f"Segment{kind}V2": (f"Segment{kind}", lambda x, ids: ([x, ids, i32(ids.max(initial=-1) + 1)], {}))
    for kind in ("Sum", "Prod")
}
TWINS |= {
    "AccumulateNV2": ("AddN", lambda terms: ([terms], {"shape": None})),
    "Conv3DBackpropInput": ("Conv3DBackpropInputV2", lambda sizes, w, dy, **a: ([np.zeros(sizes, w.dtype), w, dy], a)),
    "Conv3DBackpropFilter": ("Conv3DBackpropFilterV2", lambda x, size, dy, **a: ([x, np.zeros(size, x.dtype), dy], a)),
}

# (inputs, attributes, outputs), worked out from each op's definition.
BY_HAND = {
    "AdjustContrast": ([f32([[[1], [2], [6]]]), f32(2), f32(0), f32(8)], {}, [f32([[[0], [1], [8]]])]),
    "Const": ([], {"value": f32([1, 2]), "dtype": "float32"}, [f32([1, 2])]),
    "ParallelConcat": ([[f32([[1, 2]]), f32([[3, 4]])]], {"shape": (2, 2)}, [f32([[1, 2], [3, 4]])]),
    "SegmentMaxV2": ([f32([1, 3, 2]), i32([0, 0, 1]), i32(2)], {}, [f32([3, 2])]),
    "SegmentMinV2": ([f32([1, 3, 2]), i32([0, 0, 1]), i32(2)], {}, [f32([1, 2])]),
    "TileGrad": ([f32([[1, 2, 3, 4], [5, 6, 7, 8]]), i32([1, 2])], {}, [f32([[4, 6], [12, 14]])]),
    "TopK": ([f32([[1, 5, 3, 5]])], {"k": 3}, [f32([[5, 5, 3]]), i32([[1, 3, 2]])]),
}

DATASET_OPS = [
    *(f"{name}Dataset" for name in "TensorSlice Map Filter TakeWhile Take Repeat FlatMap Concatenate Reduce".split()),
    *"BatchDatasetV2 FinalizeDataset ModelDataset OptimizeDatasetV2 WrapDatasetVariant UnwrapDatasetVariant".split(),
]


# In a file these move complex numbers as integers. In this process they move the parts, where those are at hand.
MOVING_OPS = """ConcatV2 GatherV2 Pack Pad PadV2 ReverseV2 Roll SelectV2 Slice Split SplitV StridedSlice Tile
    Transpose Unpack""".split()


def rules_of(*ops):
    return {rule_table.rule_name(op, rule) for op in ops for rule in registry.find(op)}


def one_step(op, inputs, attrs, want, tolerance=None):
    case = Case(op, want=want, tolerance=tolerance)
    case.run(op, *inputs, **attrs)
    return case


def cases_for(op):
    if op in BY_HAND:
        inputs, attrs, outputs = BY_HAND[op]
        return [one_step(op, inputs, attrs, [outputs])]
    twin, adapted = TWINS[op]
    recorded = [case for name in cases_by_op() if name.endswith(f"-{twin}") for case in rule_table.runnable(name)]
    steps = [(case, *case.steps[0][1:]) for case in recorded if len(case.steps) == 1]
    return [one_step(op, *adapted(*inputs, **attrs), case.want, case.tolerance) for case, inputs, attrs in steps]


# Their recorded cases are seeded, so test_lowering_random.py has them.
UNSEEDED_OPS = "RandomUniform RandomStandardNormal TruncatedNormal RandomUniformInt Multinomial RandomShuffle".split()


def test_every_rule_is_exercised():
    recorded = {name for line in rule_table.stored().values() for name in line.partition("rules:")[2].split()}
    here = rules_of(*TWINS, *BY_HAND, *DATASET_OPS) | {f"{op}:math.complex.each_part" for op in MOVING_OPS}
    here |= rules_of(*UNSEEDED_OPS)
    missing = rules_of(*registry.names()) - recorded - here
    assert not missing, f"record a case that each of these lowers, and run `{rule_table.COMMAND}`"


@pytest.mark.parametrize("op", [*TWINS, *BY_HAND])
def test_op_that_tensorflow_does_not_answer(op, monkeypatch):
    # An op on constants would otherwise be computed by its kernel.
    monkeypatch.setattr("flexdelegate.lowering.passes.drafting.Drafter._folded", lambda *_: None)
    right = set()
    with rule_table.rules_used() as used:
        for number, case in enumerate(cases_for(op)):
            used.clear()
            outcome, why = check_lowered(case, case.want, STYLES[number % len(STYLES)])
            assert outcome != "wrong", f"{why}\n{describe(case)}"
            right |= used if outcome == "right" else set()
    assert right >= rules_of(op)


@pytest.mark.parametrize("op", MOVING_OPS)
def test_parts_of_complex_numbers_are_moved_in_this_process(op, runtime):
    [recorded] = cases_by_op()[f"lowered_forms-{op}"]
    case, (_, inputs, attrs) = Case(op), recorded.steps[0]

    def from_parts(x):
        if isinstance(x, list):
            return [*map(from_parts, x)]
        return case.run("Complex", x.real, x.imag) if x.dtype.kind == "c" else x

    case.run(op, *from_parts(inputs), **attrs)
    model = CaseModel(case, "dynamic_batch")
    with rule_table.rules_used() as used:
        result, kept = rewrite(Model.read(model.content), in_process(runtime))
    assert not kept and f"{op}:math.complex.each_part" in used
    assert compare(recorded, model.results(stock(result.to_bytes(), runtime))[-1:], recorded.want) is None


def test_pipeline_with_every_dataset_op(runtime):
    pipeline = Pipeline().map().filter().take_while().concatenate().repeat(2).batch(3, False).flat_map().tuned().take(9)
    with rule_table.rules_used() as used:
        lowered = flexdelegate.lower(pipeline.reduced())
    assert not lowered.remaining and used >= rules_of(*DATASET_OPS)
    x = f32([[0, 1], [3, 2], [-1, -2], [-4, 1]])
    [got] = stock(lowered.content, runtime).get_signature_runner()(x=x, count=np.array(0)).values()
    assert got == pipeline.expected(x, 0)
