import math

import numpy as np

from tests.opcases._arrays import MOVABLE, ints, like, off, tensor
from tests.oracle.draw import INDEX, NUMERIC, sampler


@sampler("Pad", "PadV2", recorded=12)
def pad(draw, case):
    x = tensor(draw, 0, 5, max_size=3)
    value = [like(draw, x, ())] * (case.op == "PadV2")
    case.run(case.op, x, ints(draw, draw.array("int64", (x.ndim, 2), 0, 2 - x.ndim // 4)), *value)


@sampler("MirrorPad", "MirrorPadGrad", recorded=14)
def mirror_pad(draw, case):
    shape, mode = draw.shape(0, 3), draw.choice(["REFLECT", "SYMMETRIC"])
    widest = [max(size - (mode == "REFLECT"), 0) for size in shape]
    paddings = np.array([[draw.int(0, most), draw.int(0, most)] for most in widest], np.int64).reshape(-1, 2)
    if case.op == "MirrorPad":
        x = draw.array(draw.choice(MOVABLE), shape)
    else:
        x = draw.array(draw.choice(NUMERIC), tuple(paddings.sum(1) + np.array(shape, np.int64)))
        case.beyond_tensorflow = not x.size
    case.run(case.op, x, ints(draw, paddings, wrong=0.1), mode=mode)


@sampler("SpaceToBatch", "SpaceToBatchND", "BatchToSpace", "BatchToSpaceND", recorded=12)
def space_and_batch(draw, case):
    general = case.op.endswith("ND")
    blocks = draw.shape(1, 3, 3, empty=0.03) if general else (draw.int(2, 3),) * 2
    rest = draw.shape(0, 2, 2) if general else draw.shape(1, 1, 3)
    space, margins = [draw.int(1, 3) for _ in blocks], []
    for size, block in zip(space, blocks):
        before = draw.int(0, size * block // 2)
        margins.append([before, draw.int(0, (size * block - before) // 2)])
    if case.op.startswith("Space"):
        shape = (draw.int(1, 2), *(size * block - sum(cut) for size, block, cut in zip(space, blocks, margins)))
    else:
        shape = (draw.int(1, 2) * math.prod(blocks), *space)
    x = draw.array(draw.choice(NUMERIC), off(draw, shape + rest, 0.1), -50, 50)
    if general:
        case.run(case.op, x, ints(draw, blocks, wrong=0), ints(draw, margins))
    else:
        case.run(case.op, x, ints(draw, margins), block_size=blocks[0])


@sampler("SpaceToDepth", "DepthToSpace", recorded=12)
def space_and_depth(draw, case):
    (n, h, w, c), block = draw.shape(4, 4, 3), draw.int(2, 3)
    shape = (n, h * block, w * block, c) if case.op == "SpaceToDepth" else (n, h, w, c * block * block)
    case.run(case.op, draw.array(draw.choice(MOVABLE), off(draw, shape, 0.1), -50, 50), block_size=block)


@sampler("Diag")
def diag(draw, case):
    case.run(case.op, tensor(draw, 1 - draw.flag(0.1), 3, NUMERIC, max_size=3))


@sampler("DiagPart")
def diag_part(draw, case):
    case.run(case.op, draw.array(draw.choice(NUMERIC), off(draw, draw.shape(1, 3, 3) * 2, 0.1)))


@sampler("MatrixDiag", "MatrixDiagPart")
def main_diagonal(draw, case):
    case.run(case.op, tensor(draw, 1, 4, (*NUMERIC, "bool")))


@sampler("MatrixSetDiag")
def set_main_diagonal(draw, case):
    x = tensor(draw, 2, 4, (*NUMERIC, "bool"))
    case.run(case.op, x, like(draw, x, off(draw, (*x.shape[:-2], min(x.shape[-2:])))))


@sampler(*(f"Matrix{op}V{version}" for op in ("Diag", "DiagPart", "SetDiag") for version in (2, 3)), recorded=16)
def band_of_diagonals(draw, case):
    x = tensor(draw, 2, 4, (*NUMERIC, "bool"), max_size=5)
    rows, cols = x.shape[-2:]
    low, high = sorted(draw.int(min(1 - rows, 0), max(cols - 1, 0)) for _ in range(2))
    k = ints(draw, draw.choice([low, [low], [low, low]]) if low == high else [low, high], "int32")
    longest = max(min(rows + min(high, 0), cols - max(low, 0)), 0)
    packed = like(draw, x, off(draw, (*x.shape[:-2], *[high - low + 1] * (low < high), longest)))
    attrs = {"align": "_".join(draw.choice(["LEFT", "RIGHT"]) for _ in range(2))} if case.op.endswith("3") else {}
    if "Part" in case.op:
        case.run(case.op, x, k, like(draw, x, ()), **attrs)
    elif "Set" in case.op:
        case.run(case.op, x, packed, k, **attrs)
    else:
        sizes = [ints(draw, -1 if draw.flag() else size, "int32") for size in (rows, cols)]
        case.run(case.op, packed, k, *sizes, like(draw, x, ()), **attrs)


@sampler("MatrixBandPart", recorded=16)
def band_part(draw, case):
    x, dtype = tensor(draw, 2, 4, (*NUMERIC, "bool"), max_size=5), draw.choice(INDEX)
    case.run(case.op, x, *(ints(draw, draw.int(-2, size), dtype) for size in x.shape[-2:]))
