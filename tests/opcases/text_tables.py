import numpy as np

from tests.opcases._text import tensor
from tests.oracle.draw import sampler

TYPES = [
    ("string", "int64"),
    ("string", "int64"),
    ("string", "float32"),
    ("string", "int32"),
    ("string", "bool"),
    ("int64", "int64"),
    ("int64", "float32"),
    ("int64", "float64"),
    ("int64", "string"),
    ("int32", "int32"),
]


def keys_of(draw, dtype, shape, distinct=False):
    count = int(np.prod(shape))
    numbers = (draw.rng.permutation(12)[:count] if distinct else draw.rng.integers(0, 12, count)) * 3 - 9
    return tensor([b"key%d" % n for n in numbers], shape) if dtype == "string" else numbers.astype(dtype).reshape(shape)


def export(case, table, key_dtype, value_dtype, ordered=False):
    exported = case.run("LookupTableExportV2", table, Tkeys=key_dtype, Tvalues=value_dtype)
    if not ordered:
        case.unchecked += [exported[0], exported[1]]
    return exported


@sampler("HashTableV2", "InitializeTableV2", "LookupTableImportV2", "LookupTableFindV2", "LookupTableSizeV2")
def static_table(draw, case):
    key_dtype, value_dtype = draw.choice(TYPES)
    attrs = {"key_dtype": key_dtype, "value_dtype": value_dtype, "shared_name": "words"}
    table = case.run("HashTableV2", **attrs)
    case.run("LookupTableSizeV2", table)
    fill = "InitializeTableV2" if case.op == "InitializeTableV2" else "LookupTableImportV2"
    count = draw.int(0, 8)
    for _ in range(draw.choice([0, 1, 1, 1, 1, 1, 2, 2])):
        size = (count + draw.flag(0.1),)
        case.run(fill, table, keys_of(draw, key_dtype, size, draw.flag(0.9)), draw.array(value_dtype, size))
    table = case.run("HashTableV2", **attrs | ({"value_dtype": "int64"} if draw.flag(0.1) else {}))
    keys = keys_of(draw, key_dtype, draw.shape(max_rank=3))
    case.run("LookupTableFindV2", table, keys, draw.array(value_dtype, keys.shape if draw.flag(0.2) else ()))
    case.run("LookupTableSizeV2", table)
    export(case, table, key_dtype, value_dtype)


@sampler(
    "MutableHashTableV2",
    "MutableHashTableOfTensorsV2",
    "LookupTableInsertV2",
    "LookupTableRemoveV2",
    "LookupTableExportV2",
)
def mutable_table(draw, case):
    key_dtype, value_dtype = draw.choice(TYPES)
    attrs = {"key_dtype": key_dtype, "value_dtype": value_dtype, "shared_name": "counts"}
    inner = (draw.int(1, 3),) if case.op == "MutableHashTableOfTensorsV2" else ()
    table = case.run(case.op, value_shape=inner, **attrs) if inner else case.run("MutableHashTableV2", **attrs)
    for _ in range(draw.int(1, 4)):
        op = draw.choice(["LookupTableInsertV2", "LookupTableInsertV2", "LookupTableImportV2", "LookupTableRemoveV2"])
        keys = keys_of(draw, key_dtype, draw.shape(1, 1 if inner else 2))
        values = draw.array(value_dtype, keys.shape + inner + (2,) * draw.flag(0.03))
        case.run(op, table, keys, *[values] * ("Remove" not in op))
    exported = export(case, table, key_dtype, value_dtype)
    case.run("LookupTableImportV2", table, exported[0], exported[1])
    keys = keys_of(draw, key_dtype, draw.shape(1 if inner else 0, 2))
    case.run("LookupTableFindV2", table, keys, draw.array(value_dtype, keys.shape * draw.flag(0.3) + inner))
    case.run("LookupTableSizeV2", table)


@sampler("MutableDenseHashTableV2", recorded=20)
def dense_table(draw, case):
    key_dtype, value_dtype = draw.choice([pair for pair in TYPES if pair[1] != "string"])
    key_shape, inner = draw.choice([(), (), (1,), (2,)]), draw.choice([(), (), (2,)])
    marks = (b"", b"gone") if key_dtype == "string" else (-1, 0 if draw.flag(0.1) else -2)
    table = case.run(
        case.op,
        *(np.full(key_shape, mark, object if key_dtype == "string" else key_dtype) for mark in marks),
        value_dtype=value_dtype,
        value_shape=inner,
        initial_num_buckets=draw.choice([4, 4, 8, 8, 16, 16, 6]),
        max_load_factor=draw.choice([0.8, 0.5]),
        shared_name="dense",
    )

    def some_keys():
        return keys_of(draw, key_dtype, (draw.int(0, 6), *key_shape))

    # Keys are removed last: after a removal TensorFlow can store a key that it already holds a second time.
    for keys in [some_keys() for _ in range(draw.int(1, 3))]:
        case.run("LookupTableInsertV2", table, keys, draw.array(value_dtype, (len(keys), *inner)))
    case.run("LookupTableRemoveV2", table, some_keys())
    exported = export(case, table, key_dtype, value_dtype, ordered=True)
    case.run("LookupTableImportV2", table, exported[0], exported[1])
    case.run("LookupTableFindV2", table, some_keys(), draw.array(value_dtype, inner))
    case.run("LookupTableSizeV2", table)
