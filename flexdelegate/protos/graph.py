"""GraphDef, FunctionDef and what they hold. Debug and full-type fields are left out: binary parsing keeps them."""

from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.schema import declare

_TYPES = {f"DT_{dtype.proto_name.upper()}": dtype.value for dtype in DType}

MESSAGES = declare(
    "graph.proto",
    {
        "TensorShapeProto": "repeated Dim dim 2; bool unknown_rank 3",
        "TensorShapeProto.Dim": "int64 size 1; string name 2",
        "TensorProto": """DataType dtype 1; TensorShapeProto tensor_shape 2; int32 version_number 3;
            bytes tensor_content 4; repeated float float_val 5; repeated double double_val 6; repeated int32 int_val 7;
            repeated bytes string_val 8; repeated float scomplex_val 9; repeated int64 int64_val 10;
            repeated bool bool_val 11; repeated double dcomplex_val 12; repeated int32 half_val 13;
            repeated uint32 uint32_val 16; repeated uint64 uint64_val 17""",
        "AttrValue": """oneof:value ListValue list 1; oneof:value bytes s 2; oneof:value int64 i 3;
            oneof:value float f 4; oneof:value bool b 5; oneof:value DataType type 6;
            oneof:value TensorShapeProto shape 7; oneof:value TensorProto tensor 8; oneof:value string placeholder 9;
            oneof:value NameAttrList func 10""",
        "AttrValue.ListValue": """repeated bytes s 2; repeated int64 i 3; repeated float f 4; repeated bool b 5;
            repeated DataType type 6; repeated TensorShapeProto shape 7; repeated TensorProto tensor 8;
            repeated NameAttrList func 9""",
        "NameAttrList": "string name 1; map:string AttrValue attr 2",
        "NodeDef": "string name 1; string op 2; repeated string input 3; string device 4; map:string AttrValue attr 5",
        "OpDef": """string name 1; repeated ArgDef input_arg 2; repeated ArgDef output_arg 3; repeated AttrDef attr 4;
            string summary 5; string description 6; bool is_aggregate 16; bool is_stateful 17; bool is_commutative 18;
            bool allows_uninitialized_input 19; repeated string control_output 20;
            bool is_distributed_communication 21""",
        "OpDef.ArgDef": """string name 1; string description 2; DataType type 3; string type_attr 4;
            string number_attr 5; string type_list_attr 6; bool is_ref 16""",
        "OpDef.AttrDef": """string name 1; string type 2; AttrValue default_value 3; string description 4;
            bool has_minimum 5; int64 minimum 6; AttrValue allowed_values 7""",
        "FunctionDef": """OpDef signature 1; repeated NodeDef node_def 3; map:string string ret 4;
            map:string AttrValue attr 5; map:string string control_ret 6; map:uint32 ArgAttrs arg_attr 7;
            map:uint32 uint32 resource_arg_unique_id 8""",
        "FunctionDef.ArgAttrs": "map:string AttrValue attr 1",
        "FunctionDefLibrary": "repeated FunctionDef function 1",
        "VersionDef": "int32 producer 1; int32 min_consumer 2; repeated int32 bad_consumers 3",
        "GraphDef": "repeated NodeDef node 1; FunctionDefLibrary library 2; int32 version 3; VersionDef versions 4",
    },
    enums={"DataType": _TYPES | {f"{name}_REF": number + 100 for name, number in _TYPES.items() if number}},
)
