"""Forms that have a lowering rule of their own, and that the other samplers seldom draw."""

import numpy as np

from tests.opcases.state_variables import read, variable
from tests.oracle.draw import sampler

i32 = np.int32

_COMPLEX = {
    "Add AddV2 Sub Mul Div": lambda z, w: ([z, w[0]], {}),
    "AddN": lambda z, w: ([[z, w, z]], {}),
    "Neg": lambda z, w: ([z], {}),
    "Mean": lambda z, w: ([z, i32([0, -1])], {"keep_dims": True}),
    "SelectV2": lambda z, w: ([z.real > 0, z, w[0]], {}),
    "Slice": lambda z, w: ([z, i32([1, 0, 1]), i32([1, -1, 2])], {}),
    "StridedSlice": lambda z, w: ([z, i32([1, 0]), i32([2, 0]), i32([1, -2])], {"shrink_axis_mask": 1, "end_mask": 2}),
    "GatherV2": lambda z, w: ([z, i32([[1, 0], [1, 1]]), i32(1)], {"batch_dims": 0}),
    "GatherNd": lambda z, w: ([z, i32([[1, 0], [0, 1]])], {}),
    "Transpose": lambda z, w: ([z, i32([2, 0, 1])], {}),
    "ReverseV2": lambda z, w: ([z, i32([0, 2])], {}),
    "Roll": lambda z, w: ([z, i32(-1), i32(2)], {}),
    "Tile": lambda z, w: ([z, i32([2, 1, 2])], {}),
    "Pad": lambda z, w: ([z, i32([[0, 1], [2, 0], [0, 0]])], {}),
    "PadV2": lambda z, w: ([z, i32([[0, 1], [2, 0], [0, 0]]), w[0, 0, 0]], {}),
    "MirrorPad": lambda z, w: ([z, i32([[0, 1], [1, 0], [2, 3]])], {"mode": "REFLECT"}),
    "ConcatV2": lambda z, w: ([[z, w], i32(1)], {}),
    "Pack": lambda z, w: ([[z, w]], {"axis": -2}),
    "Unpack": lambda z, w: ([z], {"axis": 2, "num": 4}),
    "Split": lambda z, w: ([i32(2), z], {"num_split": 2}),
    "SplitV": lambda z, w: ([z, i32([1, -1]), i32(2)], {"num_split": 2}),
}


@sampler(*" ".join(_COMPLEX).split(), recorded=1)
def on_complex_numbers(draw, case):
    shape = (draw.int(2, 3), draw.int(2, 3), 4)
    operands = next(make for ops, make in _COMPLEX.items() if case.op in ops.split())
    inputs, attrs = operands(draw.array("complex64", shape), draw.array("complex64", shape))
    case.run(case.op, *inputs, **attrs)


@sampler(*(f"TensorArray{verb}V3" for verb in ("", "Write", "Read", "Scatter", "Gather", "Size", "Close")), recorded=2)
def each_op_has_the_latest_flow(draw, case):
    dtype, shape, grows = draw.choice(["float32", "int32"]), draw.shape(0, 2, empty=0), draw.flag()
    attrs = {"element_shape": shape, "dynamic_size": grows, "clear_after_read": False}
    array, order = case.run("TensorArrayV3", i32(1 if grows else 3), dtype=dtype, **attrs), draw.rng.permutation(3)
    flow = case.run("TensorArrayScatterV3", array, i32(order[:2]), draw.array(dtype, (2, *shape)), array[1])
    flow = case.run("TensorArrayWriteV3", array, i32(order[2]), draw.array(dtype, shape), flow)
    case.run("TensorArrayReadV3", array, i32(draw.int(0, 2)), flow, dtype=dtype)
    case.run("TensorArrayGatherV3", array, i32(draw.rng.permutation(3)), flow, dtype=dtype)
    case.run("TensorArraySizeV3", array, flow)
    case.run("TensorArrayCloseV3", array)


@sampler("TensorArraySplitV3", "TensorArrayConcatV3", recorded=2)
def split_evenly_and_joined(draw, case):
    count, each = draw.int(1, 3), draw.int(1, 3)
    array, value = case.run("TensorArrayV3", i32(count), dtype="float32"), draw.array("float32", (count * each, 2))
    flow = case.run("TensorArraySplitV3", array, value, np.full(count, each, np.int64), array[1])
    case.run("TensorArrayConcatV3", array, flow, dtype="float32")


@sampler("ResourceScatterNdSub", recorded=2)
def scattered_within_bounds(draw, case):
    handle = variable(case, draw.array("float32", (3, 3, 2)))
    case.run(case.op, handle, draw.array("int32", (4, 2), 0, 2), draw.array("float32", (4, 2)))
    read(case, handle, "float32")


@sampler("ConcatOffset", recorded=2)
def offsets_of_tensors(draw, case):
    shapes = [case.run("Shape", draw.array("float32", (draw.int(1, 4), 2))) for _ in range(3)]
    case.run(case.op, i32(0), shapes)
