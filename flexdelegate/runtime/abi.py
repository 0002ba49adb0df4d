"""The runtime's C structs, with the header's field names and order. One set serves LiteRT and tflite-runtime."""

import ctypes
import sys
from ctypes import PYFUNCTYPE, Structure, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p

from flexdelegate.protos.dtypes import DType

OK, ERROR = 0, 1
MMAP_RO, DYNAMIC, PERSISTENT_RO = 1, 4, 5
ALLOW_DYNAMIC_TENSORS = 1
BUILTIN_CUSTOM, BUILTIN_DELEGATE = 32, 51

_TYPE_NAMES = """INVALID FLOAT32 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT16 FLOAT64 COMPLEX128 UINT64
    RESOURCE VARIANT UINT32 UINT16 INVALID BFLOAT16"""
DTYPES = {number: DType[name] for number, name in enumerate(_TYPE_NAMES.split())}


def _pointers(names: str) -> list[tuple[str, type[c_void_p]]]:
    return [(name, c_void_p) for name in names.split()]


class TfLiteTensor(Structure):
    _fields_ = (
        ("type", c_int),
        *_pointers("data dims"),
        ("scale", c_float),
        ("zero_point", c_int),
        ("allocation_type", c_int),
        ("bytes", c_size_t),
        *_pointers("allocation name delegate"),
        ("buffer_handle", c_int),
        ("data_is_stale", c_bool),
        ("is_variable", c_bool),
        ("quantization_type", c_int),
        *_pointers("quantization_params sparsity dims_signature"),
    )


class TfLiteNode(Structure):
    _fields_ = (
        *_pointers("inputs outputs intermediates temporaries user_data builtin_data custom_initial_data"),
        ("custom_initial_data_size", c_int),
        ("delegate", c_void_p),
        ("might_have_side_effect", c_bool),
    )


class TfLiteRegistration(Structure):
    _fields_ = (
        *_pointers("init free prepare invoke profiling_string"),
        ("builtin_code", c_int),
        ("custom_name", c_char_p),
        ("version", c_int),
        *_pointers("registration_external async_kernel"),
        ("inplace_operator", c_uint64),
    )


class TfLiteDelegate(Structure):
    _fields_ = (
        *_pointers("data_ Prepare CopyFromBufferHandle CopyToBufferHandle FreeBufferHandle"),
        ("flags", c_int64),
        ("opaque_delegate_builder", c_void_p),
    )


class TfLiteDelegateParams(Structure):
    _fields_ = _pointers("delegate nodes_to_replace input_tensors output_tensors")


class TfLiteContext(Structure):
    _fields_ = (
        ("tensors_size", c_size_t),
        *_pointers("GetExecutionPlan tensors impl_ ResizeTensor ReportError AddTensors GetNodeAndRegistration"),
        ("ReplaceNodeSubsetsWithDelegateKernels", c_void_p),
        ("recommended_num_threads", c_int),
        *_pointers("GetExternalContext SetExternalContext"),
        ("allow_fp32_relax_to_fp16", c_bool),
        *_pointers("""profiler AllocatePersistentBuffer AllocateBufferForEval RequestScratchBufferInArena
            GetScratchBuffer ResizeTensorExplicit PreviewDelegatePartitioning GetTensor GetEvalTensor GetModelMetadata
            AcquireSubgraphContext ReleaseSubgraphContext"""),
    )


# Callbacks that we give the runtime. Every argument is an address.
StatusCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
InitCallback = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p)

# Functions that we call. They are short, so they keep the GIL.
GetExecutionPlan = PYFUNCTYPE(c_int, c_void_p, c_void_p)
GetNodeAndRegistration = PYFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_void_p)
ReplaceNodeSubsets = PYFUNCTYPE(c_int, c_void_p, TfLiteRegistration, c_void_p, c_void_p)
ResizeTensor = PYFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
ReportError = PYFUNCTYPE(None, c_void_p, c_char_p)
AcquireSubgraphContext = PYFUNCTYPE(c_int, c_void_p, c_int, c_void_p)
ReleaseSubgraphContext = PYFUNCTYPE(c_int, c_void_p, c_int)

# The runtime frees what we give it with the C library's allocator.
_libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
realloc = PYFUNCTYPE(c_void_p, c_void_p, c_size_t)(("realloc", _libc))
free = PYFUNCTYPE(None, c_void_p)(("free", _libc))

DO_NOTHING = ctypes.cast(_libc.clock, c_void_p).value
"""A C function that reads no arguments and has no effect."""

# All of memory as a buffer, indexed by address. It is no less safe than a pointer, and several times quicker.
_view = PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_ssize_t, c_int)(("PyMemoryView_FromMemory", ctypes.pythonapi))
MEMORY = _view(None, sys.maxsize - 7, 0x200)
INTS = MEMORY.cast("i")
# NumPy takes a buffer at address 0 for no buffer, so its offsets count from ORIGIN.
ORIGIN = 64
WRITABLE = MEMORY[ORIGIN:]
READABLE = WRITABLE.toreadonly()


def keep_for_ever(value: object) -> None:
    """For what C may still use after Python has torn its modules down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
