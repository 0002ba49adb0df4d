"""The builtin CONV_3D, which XNNPACK does not take and which is very slow, as 2-D convolutions."""

from __future__ import annotations

from flexdelegate.errors import Error
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.builtins.shapes import SAME
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.lowering.rules.helpers.windows import axes_of, geometry
from flexdelegate.lowering.rules.nn.convolution import conv_3d, stored_weights
from subgraphs import Operator, Tensor

simplifies = Peepholes()


@simplifies("CONV_3D")
def conv_3d_as_2d(b: Builder, op: Operator) -> Tensor | None:
    x, weights, bias = (*op.inputs, None)[:3]
    if x is None or weights is None or weights.dtype != "float32" or stored_weights(weights) is None:
        return None
    shape, filter_shape = b.shape(x), b.shape(weights)
    if len(shape) != 5 or len(filter_shape) != 5 or shape[4] != filter_shape[3] or 0 in filter_shape:
        return None
    padding = "SAME" if op.options.get("padding", SAME) == SAME else "VALID"
    strides = [1, *(op.options.get(f"stride{axis}", 0) for axis in "DHW"), 1]
    dilations = [1, *(op.options.get(f"dilation{axis}Factor", 1) for axis in "DHW"), 1]
    try:
        axes = axes_of(b, shape, geometry(shape, filter_shape[:3], strides, padding, "NDHWC", dilations), padding)
    except Error:
        return None  # The runtime reports it.
    return conv_3d(b, x, weights, axes, padding, bias, op.options.get("fusedActivationFunction", 0))
