"""Between protobuf messages and Python values: tensors, shapes and attributes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from flexdelegate import limits, protos
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.protos.dtypes import DType

PartialShape = tuple[int, ...] | None
"""None is an unknown rank, and -1 an unknown dimension."""

_VALUE_FIELDS = {
    DType.FLOAT32: "float_val",
    DType.FLOAT64: "double_val",
    DType.STRING: "string_val",
    DType.COMPLEX64: "scomplex_val",
    DType.COMPLEX128: "dcomplex_val",
    DType.INT64: "int64_val",
    DType.BOOL: "bool_val",
    DType.FLOAT16: "half_val",
    DType.BFLOAT16: "half_val",
    DType.UINT32: "uint32_val",
    DType.UINT64: "uint64_val",
}
_FIELD_OF_KIND = {"string": "s", "int": "i", "float": "f", "bool": "b"}


class Function(NamedTuple):
    """The value of a `func` attribute."""

    name: str


def value_field(dtype: DType) -> str:
    """The repeated field of TensorProto that holds values of this type."""
    return _VALUE_FIELDS.get(dtype, "int_val")


def fits(shape: tuple[int, ...], partial: PartialShape) -> bool:
    if partial is None or shape == partial:
        return True
    return len(shape) == len(partial) and all(wanted in (-1, size) for size, wanted in zip(shape, partial))


def shape_from_proto(proto: protos.TensorShapeProto) -> PartialShape:
    return None if proto.unknown_rank else tuple(dim.size for dim in proto.dim)


def shape_to_proto(shape: PartialShape) -> protos.TensorShapeProto:
    if shape is None:
        return protos.TensorShapeProto(unknown_rank=True)
    return protos.TensorShapeProto(dim=[{"size": -1 if size is None else int(size)} for size in shape])


def tensor_from_proto(proto: protos.TensorProto) -> np.ndarray:
    kind = DType.from_proto(proto.dtype)
    dtype = kind.dtype
    shape = limits.checked_shape((dim.size for dim in proto.tensor_shape.dim), dtype.itemsize)
    count = math.prod(shape)
    if content := proto.tensor_content:
        if dtype.hasobject or len(content) != count * dtype.itemsize:
            raise InvalidArgumentError(f"{len(content)} bytes of content do not make a {kind} tensor {list(shape)}")
        return np.frombuffer(content, dtype).reshape(shape)
    stored = list(getattr(proto, value_field(kind)))
    if value_field(kind) == "half_val":
        values = np.array(stored, np.int32).astype(np.uint16).view(dtype)
    elif dtype.kind == "c":
        values = np.array(stored[: len(stored) // 2 * 2], np.finfo(dtype).dtype).view(dtype)
    else:
        values = np.array(stored, np.int32 if value_field(kind) == "int_val" else dtype).astype(dtype, copy=False)
    if len(values) >= count:
        return values[:count].reshape(shape)
    # The last stored value stands for all that follow it.
    full = np.full(count, values[-1] if len(values) else b"" if dtype.hasobject else 0, dtype)
    full[: len(values)] = values
    return full.reshape(shape)


def tensor_to_proto(array: np.ndarray, dtype: DType | None = None) -> protos.TensorProto:
    kind = dtype or DType.of(array.dtype)
    proto = protos.TensorProto(dtype=kind, tensor_shape=shape_to_proto(array.shape))
    if kind is DType.STRING:
        proto.string_val.extend(item.encode() if isinstance(item, str) else item for item in array.flat)
    else:
        proto.tensor_content = array.tobytes()
    return proto


def attr_from_proto(attr: protos.AttrValue) -> Any:
    """Strings come back as `str`; `.encode(errors="surrogateescape")` gives the bytes of one that is not UTF-8."""
    field = attr.WhichOneof("value")
    if field == "list":
        return [_decode(kind.name, item) for kind, items in attr.list.ListFields() for item in items]
    return _decode(field, getattr(attr, field)) if field else None


def attrs_of(node: protos.NodeDef) -> dict[str, Any]:
    """A node's attributes as Python values, without the runtime's own, which start with an underscore."""
    return {name: attr_from_proto(attr) for name, attr in node.attr.items() if not name.startswith("_")}


def _decode(field: str, item: Any) -> Any:
    match field:
        case "s":
            return item.decode(errors="surrogateescape")
        case "type":
            return DType.from_proto(item)
        case "shape":
            return shape_from_proto(item)
        case "tensor":
            return tensor_from_proto(item)
        case "func":
            return Function(item.name)
    return item


def attr_to_proto(value: Any, kind: str | None = None) -> protos.AttrValue:
    """`kind` is the type in the op definition, such as `list(shape)`; without it the Python type decides."""
    if kind is None:
        kind = f"list({_kind_of(value[0]) if value else 'int'})" if isinstance(value, list) else _kind_of(value)
    item_kind = kind.removeprefix("list(").removesuffix(")")
    field = _FIELD_OF_KIND.get(item_kind, item_kind)
    if kind != item_kind:
        return protos.AttrValue(list={field: [_encode(field, item) for item in value]})
    return protos.AttrValue(**{field: _encode(field, value)})


def make_node(
    op: str, attrs: Mapping[str, Any], kinds: Mapping[str, str] | None = None, **fields: Any
) -> protos.NodeDef:
    """A NodeDef from Python attribute values; `kinds` are the attribute types of the op's definition."""
    encoded = {name: attr_to_proto(value, (kinds or {}).get(name)) for name, value in attrs.items()}
    return protos.NodeDef(op=op, attr=encoded, **fields)


def _kind_of(value: Any) -> str:
    kinds: list[tuple[Any, str]] = [
        (DType | np.dtype | type, "type"),
        (Function, "func"),
        (bool, "bool"),
        (int | np.integer, "int"),
        (float | np.floating, "float"),
        (str | bytes, "string"),
        (np.ndarray, "tensor"),
    ]
    return next((kind for types, kind in kinds if isinstance(value, types)), "shape")


def _encode(field: str, item: Any) -> Any:
    match field:
        case "s":
            return item.encode(errors="surrogateescape") if isinstance(item, str) else item
        case "type":
            return DType.of(item).value
        case "shape":
            return shape_to_proto(item)
        case "tensor":
            return tensor_to_proto(np.asarray(item))
        case "func":
            return {"name": item if isinstance(item, str) else item.name}
    return item.item() if isinstance(item, np.generic) else item
