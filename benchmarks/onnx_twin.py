"""Stacked recurrent layers and a dense one as ONNX Runtime's fused ops, from the weights of the Keras model."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

# By the number of gates: the op, its attributes, and where Keras has each of its gates.
_CELLS = {4: ("LSTM", {}, [0, 3, 1, 2]), 3: ("GRU", {"linear_before_reset": 1}, [0, 1, 2])}


def _reordered(weights, order):
    gates = np.split(weights, len(order), -1)
    return np.concatenate([gates[i] for i in order], -1)


def _graph(weights):
    *layers, dense, offsets = weights
    constants = {"direction": np.array([1]), "first": np.array([0]), "dense": dense, "offsets": offsets}
    nodes = [helper.make_node("Transpose", ["readings"], ["x0"], perm=[1, 0, 2])]
    count = len(layers) // 3
    for i in range(count):
        kernel, recurrent, bias = layers[3 * i : 3 * i + 3]
        op, attributes, order = _CELLS[recurrent.shape[1] // len(recurrent)]
        biases = bias if bias.ndim == 2 else np.stack([bias, np.zeros_like(bias)])
        constants[f"w{i}"], constants[f"r{i}"] = (_reordered(x, order).T[None] for x in (kernel, recurrent))
        constants[f"b{i}"] = _reordered(biases, order).reshape(1, -1)
        is_last = i == count - 1
        inputs, outputs = [f"x{i}", f"w{i}", f"r{i}", f"b{i}"], ["", "state"] if is_last else [f"y{i}"]
        nodes.append(helper.make_node(op, inputs, outputs, hidden_size=len(recurrent), **attributes))
        nodes.append(
            helper.make_node("Squeeze", ["state", "first"] if is_last else [f"y{i}", "direction"], [f"x{i + 1}"])
        )
    nodes.append(helper.make_node("Gemm", [f"x{count}", "dense", "offsets"], ["output"]))
    sides = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("readings", "output")]
    tensors = [numpy_helper.from_array(np.ascontiguousarray(x), name) for name, x in constants.items()]
    return helper.make_graph(nodes, "twin", *sides, tensors)


class Twin:
    """As much of an interpreter as the race calls."""

    def __init__(self, weights, threads):
        graph = _graph(list(np.load(weights).values()))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def get_signature_runner(self, signature):
        return lambda **inputs: {"output": self._session.run(None, inputs)[0]}
