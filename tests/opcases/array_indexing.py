import numpy as np

from tests.opcases._arrays import MOVABLE, ints, like, off, tensor
from tests.oracle.draw import INDEX, NUMERIC, REAL, sampler

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def strided_bounds(draw, shape):
    """Begin, end and strides, the masks, and the shape of the slice."""
    ellipsis = draw.int(0, len(shape)) if draw.flag(0.4) else None
    before = draw.int(0, len(shape)) if ellipsis is None else ellipsis
    after = 0 if ellipsis is None else draw.int(0, len(shape) - before)
    index, rows, masks = [], [], dict.fromkeys(MASKS, 0)

    def add(item, row, *names):
        for name in names:
            masks[name] |= 1 << len(index)
        index.append(item)
        rows.append(row)

    for size in [*shape[:before], *[...] * (ellipsis is not None), *shape[len(shape) - after :]]:
        start, stop, step = draw.int(-5, 5), draw.int(-5, 5), draw.choice([1, 1, 1, 2, 3, -1, -2])
        open_ends = [name for name in MASKS[:2] if draw.flag(0.6)]
        if draw.flag(0.15):
            add(None, (start, stop, step), "new_axis_mask", *open_ends, *MASKS[4:] * draw.flag(0.3))
        if size is ...:
            add(..., (start, stop, step), "ellipsis_mask", *MASKS[3:] * draw.flag(0.2))
        elif size and draw.flag(0.25):
            start = draw.axis(size)
            add(start, (start, stop, abs(step)), "shrink_axis_mask", *open_ends)
        else:
            part = slice(None if MASKS[0] in open_ends else start, None if MASKS[1] in open_ends else stop, step)
            add(part, (start, stop, step), *open_ends)
    bounds = ints(draw, np.reshape(rows, (-1, 3)).T, wrong=0.1)
    return list(bounds), masks, np.empty(shape)[tuple(index)].shape


@sampler("StridedSlice", recorded=40)
def strided_slice(draw, case):
    x = tensor(draw, 0, 5)
    bounds, masks, _ = strided_bounds(draw, x.shape)
    case.run(case.op, x, *bounds, **masks)


@sampler("StridedSliceGrad", recorded=16)
def strided_slice_grad(draw, case):
    shape = draw.shape(1)
    bounds, masks, part = strided_bounds(draw, shape)
    dy = draw.array(draw.choice(NUMERIC), off(draw, part))
    case.run(case.op, np.array(shape, bounds[0].dtype), *bounds, dy, **masks)


@sampler("TensorStridedSliceUpdate", recorded=16)
def strided_slice_update(draw, case):
    x = tensor(draw, 1)
    bounds, masks, part = strided_bounds(draw, x.shape)
    case.run(case.op, x, *bounds, like(draw, x, off(draw, draw.broadcastable(part))), **masks)


@sampler("Slice", recorded=12)
def slices(draw, case):
    x, dtype = tensor(draw), draw.choice(INDEX)
    begin = [draw.int(0, size // 2) for size in x.shape]
    size = [-1 if draw.flag(0.3) else draw.int(0, limit - start) for start, limit in zip(begin, x.shape)]
    case.run(case.op, x, ints(draw, begin, dtype), ints(draw, size, dtype))


def rows_of(draw, size, shape, dtype=None, wrong=0.08):
    return ints(draw, draw.array("int64", shape, 0, max(size - 1, 0)), dtype, wrong)


@sampler("Gather")
def gather(draw, case):
    x = tensor(draw, 1)
    case.run(case.op, x, rows_of(draw, len(x), draw.shape(0, 2)), validate_indices=draw.flag())


@sampler("GatherV2", recorded=30)
def gather_v2(draw, case):
    x = tensor(draw, 1)
    axis = draw.int(0, x.ndim - 1)
    batch = draw.int(0, axis)
    shape = off(draw, x.shape[:batch]) + draw.shape(0, 2)
    indices = rows_of(draw, x.shape[axis], shape, draw.choice([*INDEX, *INDEX, "int16"]))
    batch -= indices.ndim * (batch < indices.ndim and draw.flag(0.2))
    case.run(case.op, x, indices, ints(draw, axis - x.ndim * draw.flag()), batch_dims=batch)


def coordinates(draw, shape, batch, depth, policy):
    indices = draw.rng.integers(0, np.maximum(shape[:depth], 1).astype(int), (*batch, depth))
    return ints(draw, indices, wrong=0.8 if policy == "IGNORE" else 0.08)


def policy(draw):
    return draw.choice(["", "", "", "", "DEFAULT", "ERROR", "IGNORE"])


@sampler("GatherNd", recorded=20)
def gather_nd(draw, case):
    x, bad = tensor(draw, 1), policy(draw)
    indices = coordinates(draw, x.shape, draw.shape(0, 2), draw.int(0, x.ndim), bad)
    case.run(case.op, x, indices, bad_indices_policy=bad)


@sampler("ScatterNd", "ScatterNdNonAliasingAdd", recorded=14)
@sampler(*(f"TensorScatter{name}" for name in ("Update", "Add", "Sub", "Min", "Max")), recorded=14)
def scatter_nd(draw, case):
    dtypes = {"Update": MOVABLE, "Min": REAL, "Max": REAL}.get(case.op.removeprefix("TensorScatter"), NUMERIC)
    shape = (draw.int(1, 3), 260) if draw.flag(0.05) else draw.shape(1)
    x = draw.array(draw.choice([*dtypes, "bool"]), shape, special=0.3 * draw.flag(0.3))
    batch, depth, bad = draw.shape(1 - draw.flag(0.1), 2, 3), draw.int(1, x.ndim), policy(draw)
    indices = coordinates(draw, x.shape, batch, depth, bad)
    updates = draw.array(x.dtype, off(draw, batch + x.shape[depth:]), special=0.3 * draw.flag(0.3))
    inputs = (indices, updates, np.array(x.shape, indices.dtype)) if case.op == "ScatterNd" else (x, indices, updates)
    case.run(case.op, *inputs, bad_indices_policy=bad)


@sampler("InplaceUpdate", "InplaceAdd", "InplaceSub")
def inplace(draw, case):
    x = tensor(draw, 1, 3, MOVABLE if case.op == "InplaceUpdate" else NUMERIC)
    rows = rows_of(draw, len(x), (draw.int(0, 4),), "int32", 0.3)
    case.run(case.op, x, rows, like(draw, x, off(draw, rows.shape + x.shape[1:])))


@sampler("DynamicPartition", recorded=12)
def dynamic_partition(draw, case):
    x, count = tensor(draw), draw.int(1, 4)
    case.run(case.op, x, rows_of(draw, count, off(draw, x.shape[: draw.int(0, x.ndim)]), "int32"), num_partitions=count)


@sampler("DynamicStitch", "ParallelDynamicStitch", recorded=12)
def dynamic_stitch(draw, case):
    row, shapes = tensor(draw, 0, 2), [draw.shape(0, 2, 3) for _ in range(draw.int(1, 3))]
    sizes = [int(np.prod(shape)) for shape in shapes]
    # Rows that no index names are undefined, and so is the winner among repeats in the parallel op.
    length = draw.int(1, max(sum(sizes), 1)) if case.op == "DynamicStitch" else max(sum(sizes), 1)
    ids = (draw.rng.permutation(sum(sizes)) % length).astype(np.int32)
    if ids.size and draw.flag(0.05):
        ids[0] = -1
    indices = [part.reshape(shape) for part, shape in zip(np.split(ids, np.cumsum(sizes)), shapes)]
    case.run(case.op, indices, [like(draw, row, off(draw, shape + row.shape, 0.03)) for shape in shapes])
