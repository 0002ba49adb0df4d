"""Write flexdelegate/protos/op_defs.tsv from TensorFlow's op registry.

Run it with TensorFlow 2.19.1 and TensorFlow Text 2.19: python scripts/record_op_defs.py [ALLOWLIST]
ALLOWLIST is a file of op names, one a line. Without it, the ops that the table marks as allowlisted stay so.
"""

import json
import re
import sys
from pathlib import Path

import tensorflow as tf
import tensorflow_text  # noqa: F401  (registers its ops)
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import test_ops

TABLE = Path(__file__).parent.parent / "flexdelegate" / "protos" / "op_defs.tsv"
# Ops for accelerators, clusters and compilers, which no portable model holds.
ELSEWHERE = re.compile(r"^_|TPU|Xla|XRT|Collective|Nccl|Cudnn|BoostedTrees|^Experimental|DTensor|SparseCore")
# The ops of TensorFlow's own tests. Three have no Python function of their name.
FOR_TESTS = {name for name, value in vars(test_ops).items() if getattr(value, "__module__", "") == test_ops.__name__}
FOR_TESTS |= {"ConstructionFails", "Namespace>TestStringOutput", "None"}
FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def plain(kind, item):
    if kind == "string":
        return item.decode()
    if kind == "type":
        return tf.as_dtype(item).name if item else "invalid"
    if kind == "shape":
        return None if item.unknown_rank else [dim.size for dim in item.dim]
    if kind == "tensor":
        return tf.make_ndarray(item).tolist()
    return item.name if kind == "func" else item


def attr_row(attr):
    if not attr.HasField("default_value"):
        return [attr.name, attr.type]
    kind = attr.type.removeprefix("list(").removesuffix(")")
    field = FIELDS.get(kind, kind)
    if kind == attr.type:
        return [attr.name, attr.type, plain(kind, getattr(attr.default_value, field))]
    return [attr.name, attr.type, [plain(kind, item) for item in getattr(attr.default_value.list, field)]]


def arg_row(arg):
    row = [arg.name, arg.type_attr or arg.type_list_attr or arg.type, arg.number_attr or arg.type_list_attr, arg.is_ref]
    while not row[-1]:
        row.pop()
    return row


def main():
    if len(sys.argv) > 1:
        allowlist = set(Path(sys.argv[1]).read_text().split())
    else:
        allowlist = {line.split("\t")[0] for line in TABLE.read_text().splitlines() if '"allowlisted"' in line}
    ops = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())).op
    lines = []
    for op in sorted(ops, key=lambda op: op.name):
        if op.name in allowlist or not (ELSEWHERE.search(op.name) or op.name in FOR_TESTS):
            marks = {"stateful": op.is_stateful, "allowlisted": op.name in allowlist}
            flags = [flag for flag, is_set in marks.items() if is_set]
            row = [[*map(arg_row, op.input_arg)], [*map(arg_row, op.output_arg)], [*map(attr_row, op.attr)], flags]
            lines.append(f"{op.name}\t{json.dumps(row, separators=(',', ':'))}\n")
    TABLE.write_text("".join(lines))
    print(f"{len(lines)} ops; allowlisted but not registered: {sorted(allowlist - {op.name for op in ops})}")


if __name__ == "__main__":
    main()
