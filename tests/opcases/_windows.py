"""Drawing the geometry that the window ops share."""

from dataclasses import dataclass


@dataclass
class Geometry:
    """Spatial sizes, and the attributes that lead from `input` to `output` in the channels-last format."""

    input: list
    size: list
    output: list
    attrs: dict

    @property
    def ksize(self):
        return [1, *self.size, 1]


def geometry(draw, rank, dilations=None, explicit=False):
    """`dilations` names the attribute that holds them, if the op has one."""
    padding = draw.choice(["SAME", "VALID", *["EXPLICIT"] * explicit])
    dilated = dilations and draw.flag(0.4)
    found = Geometry([], [], [], {"padding": padding})
    strides, rates, pads = [], [], []
    for _ in range(rank):
        size, stride, rate = draw.int(1, 3), draw.choice([1, 1, 1, 2, 2, 2, 3, 5]), draw.int(1, 2) if dilated else 1
        span = (size - 1) * rate + 1
        pad = [draw.int(0, size - 1) if padding == "EXPLICIT" else 0 for _ in range(2)]
        length = draw.int(1, 9 - 2 * rank) + (0 if padding == "SAME" else span - 1)
        found.input.append(length)
        found.size.append(size)
        found.output.append(len(range(0, length if padding == "SAME" else length + sum(pad) - span + 1, stride)))
        strides.append(stride)
        rates.append(rate)
        pads += pad
    found.attrs["strides"] = [1, *strides, 1]
    if dilations:
        found.attrs[dilations] = [1, *rates, 1]
    if padding == "EXPLICIT":
        found.attrs["explicit_paddings"] = [0, 0, *pads, 0, 0]
    return found


def batch_size(draw):
    return 0 if draw.flag(0.04) else draw.int(1, 2)


def exact(draw, dtype, shape):
    """Random values; small whole ones in 16-bit floats, where TensorFlow rounds every partial sum."""
    if dtype in ("float16", "bfloat16"):
        return draw.array("int8", shape, -2, 2).astype(dtype)
    return draw.array(dtype, shape, -2, 2)
