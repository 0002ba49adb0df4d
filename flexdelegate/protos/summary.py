"""Summary and its histogram. The kinds of value that we only pass on are left as their encoded bytes."""

from flexdelegate.protos.schema import declare

MESSAGES = declare(
    "summary.proto",
    {
        "HistogramProto": """double min 1; double max 2; double num 3; double sum 4; double sum_squares 5;
            repeated double bucket_limit 6; repeated double bucket 7""",
        "Summary": "repeated Value value 1",
        "Summary.Value": """bytes tag 1; oneof:value float simple_value 2; oneof:value bytes old_histogram 3;
            oneof:value bytes image 4; oneof:value HistogramProto histo 5; oneof:value bytes audio 6; bytes node_name 7;
            oneof:value bytes tensor 8; oneof:has_metadata bytes metadata 9""",
    },
)
