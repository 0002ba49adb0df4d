import math

import numpy as np

from flexdelegate.protos.example import Example, SequenceExample
from tests.opcases._text import tensor
from tests.oracle.draw import INDEX, sampler

FIELDS = {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}
NO_NAMES = tensor([])


class Features:
    """Random features of one kind (sparse, dense or ragged), and their descriptions as the ops take them."""

    def __init__(self, draw, kind, most=2, variable=False):
        self.draw, self.kind = draw, kind
        self.keys = [f"{kind}{i}" for i in range(draw.int(0, most))]
        self.types = [draw.choice(list(FIELDS)) for _ in self.keys]
        self.split_types = [draw.choice(INDEX) for _ in self.keys]
        self.shapes = [draw.choice([(), (1,), (2,), (2, 2)] + [(-1,), (-1, 2)] * variable) for _ in self.keys]
        self.defaults = [
            draw.array(dtype, () if -1 in shape else shape if draw.flag(0.8) else (0,))
            for dtype, shape in zip(self.types, self.shapes)
        ]
        self.key_list = [key.encode() for key in self.keys]
        self.key_vector = tensor(self.key_list)

    def feature(self, dtype, shape):
        draw = self.draw
        if draw.flag(0.02):
            return {}
        count = math.prod(draw.int(0, 3) if size < 0 else size for size in shape)
        if self.kind != "dense" or draw.flag(0.01):
            count = draw.int(0, 3)
        dtype = draw.choice(list(FIELDS)) if draw.flag(0.01) else dtype
        return {FIELDS[dtype]: {"value": draw.array(dtype, (count,), special=0.2).tolist()}}

    def present(self):
        return [spec for spec in zip(self.keys, self.types, self.shapes) if self.draw.flag(0.85)]

    def sample(self):
        return {key: self.feature(dtype, shape) for key, dtype, shape in self.present()}

    def sample_lists(self):
        return {
            key: {"feature": [self.feature(dtype, shape) for _ in range(self.draw.int(0, 3))]}
            for key, dtype, shape in self.present()
        }


def kinds(draw, has_ragged, variable=False):
    return Features(draw, "sparse"), Features(draw, "dense", 2, variable), Features(draw, "ragged", 2 * has_ragged)


def feature_map(groups):
    unused = {"unused": {"int64_list": {"value": [1]}}}
    return {"feature": unused | {key: feature for group in groups for key, feature in group.sample().items()}}


def records(draw, shape, make):
    items = [make().SerializeToString(deterministic=True) for _ in range(math.prod(shape))]
    # TensorFlow skips some damage that we refuse, so only a record's start is spoiled.
    return tensor([b"\xff" if draw.flag(0.01) else item for item in items], shape)


@sampler("ParseExample", "ParseExampleV2", "ParseSingleExample", recorded=20)
def example(draw, case):
    sparse, dense, ragged = groups = kinds(draw, case.op == "ParseExampleV2", variable=True)
    is_single = case.op == "ParseSingleExample" or (case.op == "ParseExampleV2" and draw.flag(0.3))
    serialized = records(draw, () if is_single else draw.shape(1, 1), lambda: Example(features=feature_map(groups)))
    if not is_single and draw.flag(0.4):
        serialized = serialized[draw.rng.permutation(25 * len(serialized)) // 25]  # Many are parsed another way.
    attrs = {"sparse_types": sparse.types, "dense_shapes": dense.shapes}
    if case.op == "ParseExample":
        case.run(case.op, serialized, NO_NAMES, sparse.key_list, dense.key_list, dense.defaults, **attrs)
        return
    attrs["num_sparse"] = len(sparse.keys)
    if case.op == "ParseSingleExample":
        case.run(case.op, serialized, dense.defaults, sparse_keys=sparse.keys, dense_keys=dense.keys, **attrs)
        return
    attrs |= {"ragged_value_types": ragged.types, "ragged_split_types": ragged.split_types}
    case.run(case.op, serialized, NO_NAMES, *(group.key_vector for group in groups), dense.defaults, **attrs)


@sampler("ParseSequenceExample", "ParseSequenceExampleV2", "ParseSingleSequenceExample", recorded=20)
def sequence_example(draw, case):
    is_v2 = case.op.endswith("V2")
    context, lists = kinds(draw, is_v2), kinds(draw, is_v2)
    is_single = "Single" in case.op or (is_v2 and draw.flag(0.3))

    def make():
        steps = {key: value for group in lists for key, value in group.sample_lists().items()}
        return SequenceExample(context=feature_map(context), feature_lists={"feature_list": steps})

    serialized = records(draw, () if is_single else (draw.int(1, 3),), make)
    is_optional = [draw.flag(0.8) for _ in lists[1].keys]
    optional = [key for key, flag in zip(lists[1].keys, is_optional) if flag]
    defaults = context[1].defaults
    attrs = {
        "context_sparse_types": context[0].types,
        "context_dense_shapes": context[1].shapes,
        "feature_list_sparse_types": lists[0].types,
        "feature_list_dense_types": lists[1].types,
        "feature_list_dense_shapes": lists[1].shapes,
    }
    if "Single" in case.op:
        keys = [group.key_list for group in (*context[:2], *lists[:2])]
        case.run(case.op, serialized, tensor([key.encode() for key in optional]), *keys, defaults, b"name", **attrs)
        return
    named = {"context_sparse": context[0], "feature_list_sparse": lists[0], "feature_list_dense": lists[1]}
    if is_v2:
        for name, ragged in (("context", context[2]), ("feature_list", lists[2])):
            attrs |= {f"{name}_ragged_value_types": ragged.types, f"{name}_ragged_split_types": ragged.split_types}
        inputs = [*(group.key_vector for group in (*context, *lists)), np.array(is_optional, bool)]
    else:
        named["context_dense"] = context[1]
        attrs |= {f"{name}_keys": group.keys for name, group in named.items()}
        attrs["feature_list_dense_missing_assumed_empty"], inputs = optional, []
    attrs |= {f"N{name}": len(group.keys) for name, group in named.items()}
    outputs = case.run(case.op, serialized, NO_NAMES, *inputs, defaults, **attrs)
    if is_single:  # TensorFlow leaves the splits among records unwritten.
        start = 0
        for sparse, dense, ragged in (context, lists):
            per_dense, count = 1 + (dense is lists[1]), len(ragged.keys)
            start += 3 * len(sparse.keys) + per_dense * len(dense.keys) + count
            case.unchecked += [outputs[start + i] for i in range(count)]
            start += count
