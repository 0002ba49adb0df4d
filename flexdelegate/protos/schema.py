"""Message classes from a short declaration, with no protoc and no generated code."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POOL = descriptor_pool.DescriptorPool()
_Field = descriptor_pb2.FieldDescriptorProto


def declare(
    file: str,
    messages: Mapping[str, str],
    enums: Mapping[str, Mapping[str, int]] | None = None,
    imports: tuple[str, ...] = (),
) -> SimpleNamespace:
    """Add a proto3 file of package `tensorflow` to our pool, and return its message classes by name.

    A message is fields joined by ";". A field is `[repeated | oneof:GROUP | map:KEY_TYPE] TYPE NAME NUMBER`.
    `Outer.Inner` is nested in `Outer`, which must come first.
    """
    proto = descriptor_pb2.FileDescriptorProto(name=file, package="tensorflow", syntax="proto3", dependency=imports)
    made: dict[str, descriptor_pb2.DescriptorProto] = {}
    for name, fields in messages.items():
        outer, _, inner = name.rpartition(".")
        made[name] = (made[outer].nested_type if outer else proto.message_type).add(name=inner)
        for field in filter(str.strip, fields.split(";")):
            _add_field(made[name], *reversed(field.split()))
    for name, values in (enums or {}).items():
        outer, _, inner = name.rpartition(".")
        enum = (made[outer] if outer else proto).enum_type.add(name=inner)
        for label, number in values.items():
            enum.value.add(name=label, number=number)
    types = _POOL.AddSerializedFile(proto.SerializeToString()).message_types_by_name
    return SimpleNamespace(**{name: message_factory.GetMessageClass(kind) for name, kind in types.items()})


def _add_field(message: descriptor_pb2.DescriptorProto, number: str, name: str, kind: str, mode: str = "") -> None:
    mode, _, detail = mode.partition(":")
    if mode == "map":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, "1", "key", detail)
        _add_field(entry, "2", "value", kind)
        kind = entry.name
    label = _Field.LABEL_REPEATED if mode in ("map", "repeated") else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    if kind[0].isupper():
        field.type_name = kind
    else:
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    if mode == "oneof":
        groups = [group.name for group in message.oneof_decl]
        if detail not in groups:
            message.oneof_decl.add(name=detail)
        field.oneof_index = [*groups, detail].index(detail)
