"""The messages inside checkpoints.

Names are `bytes`, since TensorFlow does not hold them to UTF-8. In `SavedValues`, which is TensorProto on the wire, the
packed fields of fixed width are `bytes` too: the encoding is the same, and NumPy reads it without a loop.
"""

from flexdelegate.protos import graph  # noqa: F401  (declares what this file imports)
from flexdelegate.protos.schema import declare

MESSAGES = declare(
    "checkpoint.proto",
    {
        "TensorSliceProto": "repeated Extent extent 1",
        "TensorSliceProto.Extent": "int64 start 1; oneof:has_length int64 length 2",
        "SavedValues": """bytes float_val 5; bytes double_val 6; repeated int32 int_val 7; repeated bytes string_val 8;
            bytes scomplex_val 9; repeated int64 int64_val 10; bytes bool_val 11; bytes dcomplex_val 12;
            repeated int32 half_val 13; repeated uint32 uint32_val 16; repeated uint64 uint64_val 17""",
        "SavedSliceMeta": "bytes name 1; TensorShapeProto shape 2; int32 type 3; repeated TensorSliceProto slice 4",
        "SavedTensorSliceMeta": "repeated SavedSliceMeta tensor 1; VersionDef versions 2",
        "SavedSlice": "bytes name 1; TensorSliceProto slice 2; SavedValues data 3",
        "SavedTensorSlices": "SavedTensorSliceMeta meta 1; SavedSlice data 2",
        "BundleHeaderProto": "int32 num_shards 1; int32 endianness 2; VersionDef version 3",
        "BundleEntryProto": """int32 dtype 1; TensorShapeProto shape 2; int32 shard_id 3; int64 offset 4; int64 size 5;
            fixed32 crc32c 6; repeated TensorSliceProto slices 7""",
    },
    imports=("graph.proto",),
)
