import numpy as np

from tests.oracle.draw import ANY, FLOATS, NUMERIC, REAL, sampler

i32 = np.int32
FLOW = np.float32(0)


def blurred(draw, shape):
    """A partial shape that fits."""
    return None if draw.flag(0.25) else [None if draw.flag(0.15) else size for size in shape]


def tensor_array(draw, case, size, dtype, shape):
    case.beyond_tensorflow = dtype == "string"  # It has no zeros to give for an unwritten string.
    flags = {name: draw.flag() for name in ("dynamic_size", "clear_after_read", "identical_element_shapes")}
    return case.run("TensorArrayV3", i32(size), dtype=dtype, element_shape=blurred(draw, shape), **flags)


@sampler("TensorArrayV3", "TensorArrayWriteV3", "TensorArrayReadV3", "TensorArraySizeV3", recorded=12)
def written_and_read(draw, case):
    dtype, shape, size = draw.choice(ANY), draw.shape(0, 2), draw.int(2, 4)
    array = tensor_array(draw, case, size, dtype, shape)
    for index in draw.rng.permutation(size + draw.flag(0.3))[draw.flag(0.3) :]:
        value = draw.array(dtype, shape if draw.flag(0.97) else draw.shape())
        case.run("TensorArrayWriteV3", array, i32(index), value, array[1])
    for _ in range(2):
        case.run("TensorArrayReadV3", array, i32(draw.int(0, size - 1)), FLOW, dtype=dtype)
    if draw.flag(0.1):
        case.run("TensorArrayWriteV3", array, i32(0), draw.array(dtype, shape), FLOW)
    case.run("TensorArraySizeV3", array, FLOW)


@sampler("TensorArrayScatterV3", "TensorArrayGatherV3", "TensorArrayCloseV3", recorded=12)
def scattered_and_gathered(draw, case):
    dtype, shape, size = draw.choice(ANY), draw.shape(0, 2), draw.int(0, 4)
    array = tensor_array(draw, case, size, dtype, shape)
    indices = draw.rng.permutation(size + draw.flag(0.2)).astype(i32)[draw.flag(0.3) :]
    case.run("TensorArrayScatterV3", array, indices, draw.array(dtype, (len(indices), *shape)), FLOW)
    if draw.flag(0.05):
        case.run("TensorArrayCloseV3", array)
    wanted = draw.rng.permutation(size).astype(i32) if draw.flag(0.8) else draw.array(i32, (2,), 0, size)
    case.run("TensorArrayGatherV3", array, wanted, FLOW, dtype=dtype, element_shape=blurred(draw, shape))
    case.run("TensorArrayCloseV3", array)


@sampler("TensorArraySplitV3", "TensorArrayConcatV3", recorded=12)
def split_and_joined(draw, case):
    dtype, rest, lengths = draw.choice(ANY), draw.shape(0, 2), draw.array("int64", (draw.int(0, 3),), 0, 3)
    size = len(lengths) if draw.flag(0.8) else draw.int(0, 3)
    array = case.run("TensorArrayV3", i32(size), dtype=dtype, dynamic_size=draw.flag())
    case.run("TensorArraySplitV3", array, draw.array(dtype, (lengths.sum() + draw.flag(0.05), *rest)), lengths, FLOW)
    case.run("TensorArrayConcatV3", array, FLOW, dtype=dtype, element_shape_except0=blurred(draw, rest))


@sampler("TensorArrayGradV3", "TensorArrayGradWithShape", recorded=12)
def gradients_summed(draw, case):
    dtype, shape = draw.choice(FLOATS), draw.shape(0, 2)
    forward = tensor_array(draw, case, 3, dtype, shape)
    for index in range(draw.int(2, 3)):
        case.run("TensorArrayWriteV3", forward, i32(index), draw.array(dtype, shape), FLOW)
    outer = draw.shape(0, 2, empty=0) if case.op.endswith("Shape") else ()
    prepend = [np.array(outer, i32)] * case.op.endswith("Shape")
    for _ in range(3):
        array = case.run(case.op, forward, FLOW, *prepend, source=draw.choice("aaab"))
        case.unchecked.append(array[1])
        case.run("TensorArrayWriteV3", array, i32(draw.int(0, 2)), draw.array(dtype, outer + shape), FLOW)
    case.run("TensorArrayGatherV3", array, np.arange(3, dtype=i32), FLOW, dtype=dtype)


@sampler("StackV2", "StackPushV2", "StackPopV2", "StackCloseV2", recorded=6)
def pushed_and_popped(draw, case):
    dtype = draw.choice(ANY)
    stack = case.run("StackV2", i32(draw.choice([-1, -1, 2, 5])), elem_type=dtype)
    for step in range(5):
        if step < 2 or draw.flag():
            case.run("StackPushV2", stack, draw.array(dtype if draw.flag(0.98) else "int8", draw.shape(0, 2)))
        else:
            case.run("StackPopV2", stack, elem_type=dtype)
    case.run("StackCloseV2", stack)
    if draw.flag(0.1):
        case.run("StackPopV2", stack, elem_type=dtype)


@sampler(
    *(f"TensorMap{name}" for name in ("Insert", "Erase", "Lookup", "HasKey", "Size")), "EmptyTensorMap", recorded=5
)
def mapped(draw, case):
    key_dtype, dtype = draw.choice(["int32", "int64", "float32", "string"]), draw.choice(ANY)
    keys = [draw.array(key_dtype, draw.shape(0, 1, empty=0)) for _ in range(3)]
    versions = [case.run("TensorMapInsert", case.run("EmptyTensorMap"), keys[0], draw.array(dtype))]
    for _ in range(4):
        base = versions[-1] if draw.flag(0.7) else draw.choice(versions)
        versions.append(case.run("TensorMapInsert", base, draw.choice(keys), draw.array(dtype, draw.shape(0, 2))))
    erased = case.run("TensorMapErase", versions[-1], draw.choice(keys), value_dtype=dtype)
    for version in versions:
        case.run("TensorMapLookup", version, keys[0], value_dtype=dtype)
    for version in (*versions, erased):
        case.run("TensorMapHasKey", version, draw.choice(keys))
        case.run("TensorMapSize", version)


@sampler("TensorMapStackKeys")
def maps_added(draw, case):
    """One key only, since TensorFlow's order of keys is undefined."""
    key, empty = draw.array(draw.choice(["int32", "string"]), draw.shape(0, 1, empty=0)), case.run("EmptyTensorMap")
    maps = [case.run("TensorMapInsert", empty, key, draw.array("float32", (2,))) for _ in range(2)]
    total = case.run("AddN", [*maps, case.run("ZerosLike", maps[0])])
    case.run("TensorMapLookup", total, key, value_dtype="float32")
    case.run("TensorMapStackKeys", total if draw.flag(0.9) else empty, key_dtype=key.dtype)


QUEUE_OPS = ("Enqueue", "EnqueueMany", "Dequeue", "DequeueMany", "DequeueUpTo", "Size", "Close", "IsClosed")


@sampler("FIFOQueueV2", "PaddingFIFOQueueV2", *(f"Queue{name}V2" for name in QUEUE_OPS), recorded=5)
def queued(draw, case):
    """No step may have to wait, or TensorFlow would never answer."""
    op = case.op if "FIFO" in case.op else draw.choice(["FIFOQueueV2", "PaddingFIFOQueueV2"])
    dtypes = [draw.choice(ANY) for _ in range(draw.int(1, 2))]
    shapes = [[None if "Padding" in op and draw.flag() else size for size in draw.shape(0, 2)] for _ in dtypes]
    declared = shapes if draw.flag(0.95) else []
    queue = case.run(op, component_types=dtypes, shapes=declared, capacity=draw.choice([-1, 5]), shared_name="q")

    def components(*batch):
        dims = [[draw.int(1, 3) if size is None else size + draw.flag(0.01) for size in shape] for shape in shapes]
        return [draw.array(dtype, (*batch, *shape)) for dtype, shape in zip(dtypes, dims)]

    case.run("QueueEnqueueV2", queue, components())
    case.run("QueueEnqueueManyV2", queue, components(draw.int(2, 3)))
    case.run("QueueEnqueueV2", queue, components())
    case.run("QueueDequeueV2", queue, component_types=dtypes)
    case.run("QueueDequeueManyV2", queue, i32(draw.int(0, 2)), component_types=dtypes)
    case.run("QueueIsClosedV2", queue)
    case.run("QueueCloseV2", queue, cancel_pending_enqueues=draw.flag())
    last = "QueueDequeueUpToV2" if draw.flag(0.8) else "QueueDequeueManyV2"
    case.run(last, queue, i32(draw.int(1, 5)), component_types=dtypes)
    case.run("QueueSizeV2", queue)
    case.run("QueueIsClosedV2", queue)


@sampler("Assert")
def asserted(draw, case):
    condition = np.full((1,) * draw.flag(0.1), draw.flag(0.8))
    case.run("Assert", condition, [draw.array(draw.choice(ANY), draw.shape())], summarize=draw.int(-1, 4))


@sampler("Print", "PrintV2", "Timestamp", recorded=3)
def reported(draw, case):
    if case.op == "Print":
        x = draw.array(draw.choice(NUMERIC), draw.shape())
        case.run("Print", x, [draw.array(draw.choice(ANY), draw.shape())], message="x: ", first_n=draw.int(-1, 1))
    elif case.op == "PrintV2":
        case.run("PrintV2", b"a line", output_stream=draw.choice(["stderr", "stdout", "log(info)", "printer"]))
    else:
        case.unchecked.append(case.run("Timestamp"))


def summary(draw, case, op, tag):
    values = draw.array(draw.choice(REAL), draw.shape(0, 2), -100, 100, special=0.2 * draw.flag(0.3))
    tags = np.array([b"%b/%d" % (tag, index) for index in range(values.size)], object).reshape(values.shape)
    return case.run(op, tags if op == "ScalarSummary" else tag, values)


@sampler("ScalarSummary", "HistogramSummary", recorded=12)
def summarized(draw, case):
    summary(draw, case, case.op, draw.choice([b"loss", b""]))


@sampler("MergeSummary")
def summaries_merged(draw, case):
    ops = ["ScalarSummary", "HistogramSummary"]
    parts = [summary(draw, case, draw.choice(ops), b"%d" % draw.int(0, 6)) for _ in range(draw.int(1, 3))]
    case.run("MergeSummary", parts + [draw.choice([b"", b"\xff"])] * draw.flag(0.2))


@sampler("ShardedFilename", "ShardedFilespec", recorded=5)
def named_shards(draw, case):
    numbers = [i32(draw.choice([0, 3, -2, 123456])) for _ in range(1 + case.op.endswith("name"))]
    case.run(case.op, draw.choice([b"model", b"a/b%d", b""]), *numbers)
