"""Strings as containers of binary data: base64, raw numbers and serialized tensors."""

from __future__ import annotations

import base64
import re

import numpy as np

from flexdelegate import limits, protos
from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, SCALAR, given
from flexdelegate.kernels.text.elements import mapped, text_of
from flexdelegate.kernels.values import Array, Shape, scalar
from flexdelegate.protos.convert import tensor_from_proto, tensor_to_proto
from flexdelegate.protos.dtypes import DType

_WEB_SAFE = rb"[\w-]*={0,2}"


@kernel("EncodeBase64", shape=SAME)
def encode_base64(x: Array, *, pad: bool) -> Array:
    return mapped(base64.urlsafe_b64encode if pad else lambda item: base64.urlsafe_b64encode(item).rstrip(b"="), x)


@kernel("DecodeBase64", shape=SAME)
def decode_base64(x: Array) -> Array:
    return mapped(_from_base64, x)


def _from_base64(item: bytes) -> bytes:
    """Padding may be left out, but not in part."""
    remainder = len(item) % 4
    if remainder == 1 or (remainder and item.endswith(b"=")) or not re.fullmatch(_WEB_SAFE, item):
        raise InvalidArgumentError(f"{item[:100]!r} is not web-safe base64")
    return base64.urlsafe_b64decode(item + b"=" * (-remainder % 4))


def _numbers(items: list[bytes], size: int, shape: Shape, dtype: DType, little_endian: bool) -> Array:
    count, remainder = divmod(size, dtype.dtype.itemsize)
    if remainder or dtype.dtype.hasobject:
        raise InvalidArgumentError(f"{size} bytes do not make a whole number of {dtype} values")
    data: Array = np.frombuffer(b"".join(items), np.uint8)
    if dtype is DType.BOOL:
        data = data != 0
    elif not little_endian:
        word = np.dtype(f"u{dtype.dtype.itemsize // (2 if dtype.dtype.kind == 'c' else 1)}")
        data = data.view(word).byteswap()
    return data.view(dtype.dtype).reshape(*shape, count)


@kernel("DecodeRaw")
def decode_raw(x: Array, *, out_type: DType, little_endian: bool) -> Array:
    items = x.ravel().tolist()
    if len(sizes := set(map(len, items))) > 1:
        raise InvalidArgumentError(f"the strings must have one length, but have {sorted(sizes)}")
    return _numbers(items, max(sizes, default=0), x.shape, out_type, little_endian)


@kernel("DecodePaddedRaw", shape=given("fixed_length"))
def decode_padded_raw(x: Array, fixed_length: Array, *, out_type: DType, little_endian: bool) -> Array:
    size = scalar(fixed_length, "fixed_length")
    if size <= 0:
        raise InvalidArgumentError(f"fixed_length must be positive, not {size}")
    limits.checked_shape((x.size, size), 1)
    items = [item[:size].ljust(size, b"\0") for item in x.ravel().tolist()]
    return _numbers(items, size, x.shape, out_type, little_endian)


@kernel("SerializeTensor", shape=SCALAR)
def serialize_tensor(x: Array, *, T: DType) -> bytes:
    if T in (DType.VARIANT, DType.RESOURCE):
        raise UnimplementedError(f"a {T} cannot be serialized")
    proto = tensor_to_proto(x, T)
    proto.tensor_shape.SetInParent()  # TensorFlow writes even the empty shape of a scalar.
    return proto.SerializeToString()


@kernel("ParseTensor")
def parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    from google.protobuf.message import DecodeError

    try:
        proto = protos.TensorProto.FromString(text_of(serialized, "serialized"))
    except DecodeError:
        raise InvalidArgumentError("the string is not a serialized tensor") from None
    if proto.dtype != out_type:
        raise InvalidArgumentError(f"the string holds a tensor of {DType.from_proto(proto.dtype)}, not of {out_type}")
    if out_type in (DType.VARIANT, DType.RESOURCE):
        raise UnimplementedError(f"a {out_type} cannot be parsed")
    return tensor_from_proto(proto)
