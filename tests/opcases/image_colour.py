import numpy as np

from tests.oracle.draw import FLOATS, sampler


def pixels(draw, dtype, min_rank, channels=3):
    shape = (*draw.shape(min_rank - draw.flag(0.95), 4), channels + draw.flag(0.03))
    values = draw.array("float32", shape, *draw.choice([(0, 1), (0, 1), (-0.5, 1.5)]))
    # Coarse values give greys, black and ties between channels.
    return (np.round(values * 2) / 2 if draw.flag(0.3) else values).astype(dtype)


@sampler("RGBToHSV", "HSVToRGB", recorded=12)
def converts(draw, case):
    case.run(case.op, pixels(draw, draw.choice(FLOATS), 1))


@sampler("AdjustHue", "AdjustSaturation", recorded=12)
def adjusts(draw, case):
    amount = draw.float(-1, 1) if case.op == "AdjustHue" else draw.float(-0.5, 3)
    case.run(case.op, pixels(draw, "float32", 3), np.float32(amount))


@sampler("AdjustContrastv2")
def adjusts_contrast(draw, case):
    case.run(case.op, pixels(draw, "float32", 3, draw.int(1, 4)), np.float32(draw.float(-1, 3)))
