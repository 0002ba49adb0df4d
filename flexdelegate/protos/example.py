"""Example and SequenceExample, the records that the parsing ops read."""

from flexdelegate.protos.schema import declare

MESSAGES = declare(
    "example.proto",
    {
        "BytesList": "repeated bytes value 1",
        "FloatList": "repeated float value 1",
        "Int64List": "repeated int64 value 1",
        "Feature": """oneof:kind BytesList bytes_list 1; oneof:kind FloatList float_list 2;
            oneof:kind Int64List int64_list 3""",
        "Features": "map:string Feature feature 1",
        "FeatureList": "repeated Feature feature 1",
        "FeatureLists": "map:string FeatureList feature_list 1",
        "Example": "Features features 1",
        "SequenceExample": "Features context 1; FeatureLists feature_lists 2",
        # The same bytes, read so that a batch is one message; see kernels/text/batches.py.
        "MergedFeature": "BytesList bytes_list 1; FloatList float_list 2; Int64List int64_list 3",
        "MergedExample": "Features features 1",
        "MergedExample.Features": "Entries entries 1",
        "MergedExample.Entries": "repeated bytes keys 1; repeated bytes values 2",
        "ListedExample": "Features features 1",
        "ListedExample.Features": "repeated bytes entries 1",
    },
)
Example = MESSAGES.Example
SequenceExample = MESSAGES.SequenceExample
