"""Runs in TensorFlow's environment: answers each case on standard input with eager TensorFlow's result."""

import inspect
import json
import os
import sys
from functools import cache

import numpy as np
import tensorflow as tf
from cases import from_json, to_json
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry


@cache
def raw_op(op):
    """Asking for an op of TensorFlow Text also registers it."""
    if hasattr(tf.raw_ops, op):
        return getattr(tf.raw_ops, op)
    import tensorflow_text  # noqa: F401

    modules = [module for name, module in sys.modules.items() if name.startswith("tensorflow_text.python")]
    libraries = [value for module in modules for name, value in vars(module).items() if name.startswith(("gen_", "_"))]
    name = op.replace(">", "_")
    return next(getattr(library, name) for library in libraries if inspect.ismodule(library) and hasattr(library, name))


def run_op(op, inputs, attrs):
    if op in ("FusedPadConv2D", "FusedResizeAndPadConv2D") and inputs[0].ndim == 4 and len(inputs[0]) > 1:
        # In a batch, TensorFlow gives every image the result of the first.
        return [tf.concat([run_op(op, [image[None], *inputs[1:]], attrs)[0] for image in inputs[0]], 0)]
    function, definition = raw_op(op), op_def_registry.get(op)
    arguments = dict(attrs)
    for attr in definition.attr:
        if attr.name in attrs and attr.type in ("type", "list(type)"):
            value = attrs[attr.name]
            arguments[attr.name] = [*map(tf.as_dtype, value)] if isinstance(value, list) else tf.as_dtype(value)
    # tf.raw_ops spells some inputs otherwise than the op's definition does, but keeps their order.
    for name, arg, value in zip(inspect.signature(function).parameters, definition.input_arg, inputs):
        # An explicit type attribute marks plain integers as quantized.
        dtype = tf.as_dtype(arg.type) if arg.type else arguments.get(arg.type_attr)
        items = [as_tensor(item, dtype) for item in (value if isinstance(value, list) else [value])]
        arguments[name] = items if isinstance(value, list) else items[0]
    for arg in definition.input_arg:
        for implied in (arg.type_attr, arg.number_attr, arg.type_list_attr):
            arguments.pop(implied, None)
    if "squeeze_dims" in arguments:
        arguments["axis"] = arguments.pop("squeeze_dims")
    return [output for output in tf.nest.flatten(function(**arguments)) if output is not None]


def as_tensor(value, dtype):
    if tf.is_tensor(value):
        return value
    if dtype is not None and dtype.is_quantized:
        return tf.bitcast(tf.constant(value), dtype)
    return tf.constant(value, tf.string if value.dtype.hasobject else None)


def as_array(tensor):
    if tensor.dtype in (tf.resource, tf.variant):
        return None
    if tensor.dtype.is_quantized:
        tensor = tf.bitcast(tensor, tf.as_dtype(tensor.dtype.name[1:]))
    return np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)


def leaves_state(op):
    """Starting afresh is slow, and each case gives its SentencePiece resource a name of its own."""
    return raw_op(op) and op_def_registry.get(op).is_stateful and not op.startswith("Sentencepiece")


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Ops such as PrintV2 write to standard output.
    for line in sys.stdin:
        case = json.loads(line, object_hook=from_json)
        if any(leaves_state(op) for op, _, _ in case.steps):
            context._reset_context()  # Named resources and the counters of seeded ops start afresh.
        try:
            case.want = [[as_array(tensor) for tensor in outputs] for outputs in case.execute(run_op)]
        except Exception as error:
            case.error = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        print(json.dumps(case, default=to_json), file=answers, flush=True)


main()
