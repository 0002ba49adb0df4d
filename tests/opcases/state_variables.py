import numpy as np

from flexdelegate.protos.op_defs import names, op_def
from tests.oracle.draw import ANY, COMPLEX, FLOATS, INDEX, NUMERIC, REAL, sampler


def variable(case, value, name="v"):
    handle = case.run("VarHandleOp", dtype=value.dtype, shape=value.shape, shared_name=name)
    case.run("AssignVariableOp", handle, value)
    return handle


def read(case, handle, dtype):
    case.run("ReadVariableOp", handle, dtype=dtype)


@sampler("VarHandleOp", "ReadVariableOp", "AssignVariableOp")
def assigned_twice(draw, case):
    dtype, shape = draw.choice(ANY), draw.shape()
    handle = variable(case, draw.array(dtype, shape))
    read(case, handle, dtype)
    value = draw.array(dtype if draw.flag(0.9) else "int16", shape if draw.flag(0.7) else draw.shape())
    case.run("AssignVariableOp", handle, value, validate_shape=draw.flag())
    read(case, case.run("VarHandleOp", dtype=dtype, shape=shape, shared_name="v" if draw.flag(0.9) else "w"), dtype)


@sampler("AssignAddVariableOp", "AssignSubVariableOp")
def updated(draw, case):
    dtype, shape = draw.choice(NUMERIC), draw.shape()
    handle = variable(case, draw.array(dtype, shape, special=0.2))
    for _ in range(2):
        case.run(case.op, handle, draw.array(dtype, shape if draw.flag(0.95) else draw.shape(), special=0.2))
        read(case, handle, dtype)


@sampler("VarIsInitializedOp", "DestroyResourceOp")
def comes_and_goes(draw, case):
    handle = case.run("VarHandleOp", dtype="float32", shape=[2], shared_name="v")
    for _ in range(4):
        if draw.flag(0.6):
            case.run("AssignVariableOp", handle, draw.array("float32", (2,)))
        else:
            case.run("DestroyResourceOp", handle, ignore_lookup_error=draw.flag(0.7))
        case.run("VarIsInitializedOp", handle)


@sampler("VariableShape", "DisableCopyOnRead", recorded=4)
def described(draw, case):
    handle = variable(case, draw.array(draw.choice(ANY), draw.shape()))
    if case.op == "DisableCopyOnRead":
        case.run(case.op, handle)
    case.run("VariableShape", handle, out_type=draw.choice(INDEX))


@sampler("ResourceCountUpTo")
def counted(draw, case):
    dtype = draw.choice(INDEX)
    handle = variable(case, draw.array(dtype))
    for _ in range(2):
        case.run(case.op, handle, limit=4, T=dtype)
    read(case, handle, dtype)


def row_indices(draw, shape, count):
    """Now and then one is out of range."""
    return draw.array(draw.choice(INDEX), shape, -draw.flag(0.04), max(count - 1, 0) + draw.flag(0.04))


@sampler("ResourceGather", recorded=16)
def gathered(draw, case):
    x = draw.array(draw.choice(ANY), draw.shape(1, empty=0))
    batch = draw.int(0, x.ndim - 1) * draw.flag(0.4)
    shape = x.shape[:batch] + draw.shape(0, 2)
    # With batch dimensions, TensorFlow lets an index that is out of range reach into the next batch.
    indices = draw.array("int32", shape, 0, x.shape[batch] - 1) if batch else row_indices(draw, shape, len(x))
    case.run(case.op, variable(case, x), indices, dtype=x.dtype, batch_dims=batch)


def coordinates(draw, shape):
    batch, depth = draw.shape(1, 2), draw.int(1, len(shape))
    columns = [row_indices(draw, batch, size) for size in shape[:depth]]
    return np.stack(columns, -1).astype(draw.choice(INDEX))


@sampler("ResourceGatherNd")
def gathered_by_coordinates(draw, case):
    x = draw.array(draw.choice(ANY), draw.shape(1, empty=0))
    case.run(case.op, variable(case, x), coordinates(draw, x.shape), dtype=x.dtype)


def scatter_dtype(draw, op):
    return draw.choice(ANY if op.endswith("Update") else REAL if op.endswith(("Min", "Max")) else NUMERIC)


@sampler(*(f"ResourceScatter{name}" for name in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")), recorded=12)
def scattered(draw, case):
    dtype = scatter_dtype(draw, case.op)
    x = draw.array(dtype, draw.shape(1, 3, empty=0), -50, 50)
    handle = variable(case, x)
    for _ in range(2):
        indices = row_indices(draw, draw.shape(0, 2, 3), len(x))
        updates = draw.array(dtype, () if draw.flag(0.2) else indices.shape + x.shape[1:])
        if case.op.endswith("Div"):
            updates[updates == 0] = 3  # An integer zero can end TensorFlow's process.
        case.run(case.op, handle, indices, updates)
        read(case, handle, dtype)


@sampler(*(f"ResourceScatterNd{name}" for name in ("Update", "Add", "Sub", "Min", "Max")), recorded=12)
def scattered_by_coordinates(draw, case):
    dtype = scatter_dtype(draw, case.op)
    x = draw.array(dtype, draw.shape(1, 3, empty=0))
    handle = variable(case, x)
    for _ in range(2):
        indices = coordinates(draw, x.shape)
        updates = draw.array(dtype, indices.shape[:-1] + x.shape[indices.shape[-1] :])
        case.run(case.op, handle, indices, updates, bad_indices_policy=draw.choice(["", "", "IGNORE"]))
        read(case, handle, dtype)


@sampler("ResourceStridedSliceAssign", recorded=20)
def assigned_in_part(draw, case):
    dtype = draw.choice(ANY)
    x = draw.array(dtype, draw.shape(1, 3, 5))
    count, index_type = draw.int(1, x.ndim), draw.choice(INDEX)
    begin, end = draw.array(index_type, (count,), -1, 1), draw.array(index_type, (count,), -2, 5)
    strides = np.array([draw.choice([1, 1, 1, 2, -1]) for _ in range(count)], index_type)
    masks = {f"{name}_mask": draw.int(0, 2**count - 1) * draw.flag() for name in ("begin", "end", "shrink_axis")}
    shape = list(x.shape[count:])
    for axis in reversed(range(count)):
        bounds = [
            None if masks[f"{name}_mask"] >> axis & 1 else v[axis] for name, v in (("begin", begin), ("end", end))
        ]
        if not masks["shrink_axis_mask"] >> axis & 1:
            shape.insert(0, len(range(x.shape[axis])[bounds[0] : bounds[1] : strides[axis]]))
    handle = variable(case, x)
    value = draw.array(dtype, draw.broadcastable(shape) if draw.flag(0.4) else tuple(shape))
    case.run(case.op, handle, begin, end, strides, value, **masks)
    read(case, handle, dtype)


def hyperparameter(draw, name, dtype):
    if name == "global_step":
        return np.int64(draw.int(1, 5))
    if name == "lr_power":
        value = draw.choice([-0.5, -0.5, -0.7, 0])
    elif name.startswith(("l1", "l2")):
        value = draw.float(0, 0.5) * draw.flag(0.7)
    else:
        value = draw.float(0.1, 0.9) * (-1 if name == "lr" and draw.flag(0.04) else 1)
    return np.full((1,) * (name == "lr" and draw.flag(0.02)), value).astype(dtype)


@sampler(*(op for op in names() if op.startswith(("ResourceApply", "ResourceSparseApply"))))
def trained(draw, case):
    definition, sparse = op_def(case.op), "Sparse" in case.op
    dtype, shape = draw.choice(FLOATS + COMPLEX[:1]), draw.shape(sparse, 3, empty=0 if sparse else 0.08)
    # Slots that hold squares are positive, and larger than the square of the mean beside them.
    ranges = {"var": (-2, 2), "m": (-1, 1), "mg": (-0.5, 0.5), "linear": (-2, 2), "gradient_accumulator": (-2, 2)}
    handles = {
        arg.name: variable(case, draw.array(dtype, shape, *ranges.get(arg.name, (1, 2))), arg.name)
        for arg in definition.inputs
        if arg.dtype == 20
    }
    flags = {name: draw.flag() for name, kind in definition.kinds.items() if kind == "bool"}
    for _ in range(2):
        indices = row_indices(draw, (draw.int(0, 4),), shape[0]) if sparse else None
        grad = draw.array(dtype, indices.shape + shape[1:] if sparse else shape, -2, 2)
        known = handles | {"indices": indices, "grad": grad, "delta": grad}
        inputs = [known[a.name] if a.name in known else hyperparameter(draw, a.name, dtype) for a in definition.inputs]
        case.run(case.op, *inputs, **flags)
    for handle in handles.values():
        read(case, handle, dtype)
    # The errors of half precision add up over the terms and steps.
    case.tolerance = {"float16": 0.03, "bfloat16": 0.2}.get(dtype)
