"""GraphDef, FunctionDef and all that they hold: the text parser needs even the fields that nothing here reads."""

from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.schema import declare

_TYPES = {f"DT_{dtype.proto_name.upper()}": dtype.value for dtype in DType}
_NARROW_TYPES = "FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4"
_TYPES |= {f"DT_{name}": number for number, name in enumerate(_NARROW_TYPES.split(), 24)}

# Runs of consecutive numbers, by their first.
_FULL_TYPES = {
    0: "UNSET VAR ANY PRODUCT NAMED",
    20: "FOR_EACH",
    100: "CALLABLE",
    200: "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 HALF FLOAT DOUBLE COMPLEX64 COMPLEX128",
    214: "STRING BFLOAT16",
    1000: "TENSOR ARRAY OPTIONAL LITERAL ENCODED SHAPE_TENSOR",
    10102: "DATASET RAGGED ITERATOR",
    10202: "MUTEX_LOCK LEGACY_VARIANT",
}

MESSAGES = declare(
    "graph.proto",
    {
        "TensorShapeProto": "repeated Dim dim 2; bool unknown_rank 3",
        "TensorShapeProto.Dim": "int64 size 1; string name 2",
        "TensorProto": """DataType dtype 1; TensorShapeProto tensor_shape 2; int32 version_number 3;
            bytes tensor_content 4; repeated float float_val 5; repeated double double_val 6; repeated int32 int_val 7;
            repeated bytes string_val 8; repeated float scomplex_val 9; repeated int64 int64_val 10;
            repeated bool bool_val 11; repeated double dcomplex_val 12; repeated int32 half_val 13;
            repeated ResourceHandleProto resource_handle_val 14; repeated VariantTensorDataProto variant_val 15;
            repeated uint32 uint32_val 16; repeated uint64 uint64_val 17; bytes float8_val 18""",
        "ResourceHandleProto": """string device 1; string container 2; string name 3; uint64 hash_code 4;
            string maybe_type_name 5; repeated DtypeAndShape dtypes_and_shapes 6""",
        "ResourceHandleProto.DtypeAndShape": "DataType dtype 1; TensorShapeProto shape 2",
        "VariantTensorDataProto": "string type_name 1; bytes metadata 2; repeated TensorProto tensors 3",
        "FullTypeDef": "FullTypeId type_id 1; repeated FullTypeDef args 2; oneof:attr string s 3; oneof:attr int64 i 4",
        "AttrValue": """oneof:value ListValue list 1; oneof:value bytes s 2; oneof:value int64 i 3;
            oneof:value float f 4; oneof:value bool b 5; oneof:value DataType type 6;
            oneof:value TensorShapeProto shape 7; oneof:value TensorProto tensor 8; oneof:value string placeholder 9;
            oneof:value NameAttrList func 10""",
        "AttrValue.ListValue": """repeated bytes s 2; repeated int64 i 3; repeated float f 4; repeated bool b 5;
            repeated DataType type 6; repeated TensorShapeProto shape 7; repeated TensorProto tensor 8;
            repeated NameAttrList func 9""",
        "NameAttrList": "string name 1; map:string AttrValue attr 2",
        "NodeDef": """string name 1; string op 2; repeated string input 3; string device 4; map:string AttrValue attr 5;
            ExperimentalDebugInfo experimental_debug_info 6; FullTypeDef experimental_type 7""",
        "NodeDef.ExperimentalDebugInfo": "repeated string original_node_names 1; repeated string original_func_names 2",
        "OpDeprecation": "int32 version 1; string explanation 2",
        "OpDef": """string name 1; repeated ArgDef input_arg 2; repeated ArgDef output_arg 3; repeated AttrDef attr 4;
            string summary 5; string description 6; bool is_aggregate 16; bool is_stateful 17; bool is_commutative 18;
            bool allows_uninitialized_input 19; repeated string control_output 20;
            bool is_distributed_communication 21; OpDeprecation deprecation 8""",
        "OpDef.ArgDef": """string name 1; string description 2; DataType type 3; string type_attr 4;
            string number_attr 5; string type_list_attr 6; bool is_ref 16;
            repeated ResourceHandleProto.DtypeAndShape handle_data 7; FullTypeDef experimental_full_type 17""",
        "OpDef.AttrDef": """string name 1; string type 2; AttrValue default_value 3; string description 4;
            bool has_minimum 5; int64 minimum 6; AttrValue allowed_values 7""",
        "FunctionDef": """OpDef signature 1; repeated NodeDef node_def 3; map:string string ret 4;
            map:string AttrValue attr 5; map:string string control_ret 6; map:uint32 ArgAttrs arg_attr 7;
            map:uint32 uint32 resource_arg_unique_id 8""",
        "FunctionDef.ArgAttrs": "map:string AttrValue attr 1",
        "FunctionDefLibrary": """repeated FunctionDef function 1; repeated GradientDef gradient 2;
            repeated RegisteredGradient registered_gradients 3""",
        "GradientDef": "string function_name 1; string gradient_func 2",
        "RegisteredGradient": "string gradient_func 1; string registered_op_type 2",
        "GraphDebugInfo": """repeated string files 1; map:string StackTrace traces 2;
            map:fixed64 FileLineCol frames_by_id 4; map:string fixed64 name_to_trace_id 5;
            map:fixed64 StackTrace traces_by_id 6""",
        "GraphDebugInfo.FileLineCol": "int32 file_index 1; int32 line 2; int32 col 3; string func 4; string code 5",
        "GraphDebugInfo.StackTrace": "repeated FileLineCol file_line_cols 1; repeated fixed64 frame_id 2",
        "VersionDef": "int32 producer 1; int32 min_consumer 2; repeated int32 bad_consumers 3",
        "GraphDef": """repeated NodeDef node 1; FunctionDefLibrary library 2; int32 version 3; VersionDef versions 4;
            GraphDebugInfo debug_info 5""",
    },
    enums={
        "DataType": _TYPES | {f"{name}_REF": number + 100 for name, number in _TYPES.items() if number},
        "FullTypeId": {
            f"TFT_{name}": number
            for first, run in _FULL_TYPES.items()
            for number, name in enumerate(run.split(), first)
        },
    },
)
