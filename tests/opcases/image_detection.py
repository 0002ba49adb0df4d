import numpy as np

from tests.oracle.draw import sampler


def boxes(draw, shape):
    """Clustered, with corners in either order, and a few without area."""
    centres, sides = draw.array("float32", (*shape, 2), 0.2, 0.8), draw.array("float32", (*shape, 2), -0.1, 0.4)
    sides[draw.rng.random(sides.shape) < 0.03] = 0
    return np.concatenate([centres - sides, centres + sides], -1)


def count(draw):
    return draw.choice([draw.int(0, 12), draw.int(5, 40), draw.int(5, 40), draw.int(100, 700)])


def limit(draw):
    return np.int32(draw.choice([draw.int(0, 5), draw.int(5, 30), draw.int(5, 30), 200]))


def overlap(draw):
    return draw.choice([draw.float(0.1, 0.7)] * 20 + [0, 1, 1.5])


@sampler(*(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")), recorded=10)
def suppresses(draw, case):
    version, n = int(case.op[-1]) if "V" in case.op else 1, count(draw)
    sigma = draw.choice([0, draw.float(0.1, 1)]) if version == 5 else 0
    # TensorFlow rounds float16 at every step of the decay, so near ties fall either way.
    dtype = np.float16 if version > 1 and not sigma and draw.flag(0.15) else np.float32
    scores = draw.array(dtype, [n], draw.choice([0, 0, -1]), 1, special=0.1 * (not sigma and draw.flag(0.3)))
    inputs = [boxes(draw, [n]).astype(dtype), scores, limit(draw)]
    inputs += [dtype(overlap(draw)), dtype(draw.choice([-np.inf, 0, 0.5])), dtype(sigma)][
        : (0, 1, 2, 2, 3)[version - 1]
    ]
    attrs = {"iou_threshold": float(overlap(draw))} if version == 1 else {}
    if version >= 4:
        attrs["pad_to_max_output_size"] = draw.flag()
    case.run(case.op, *inputs, **attrs)


@sampler("NonMaxSuppressionV3", "NonMaxSuppressionV5", recorded=8)
def suppresses_equal_and_infinite_scores(draw, case):
    n = draw.int(2, 60)
    scores = draw.rng.choice(np.float32([0.25, 0.5, 0.5, 0.75, np.inf, -np.inf, np.nan]), n)
    sigma = [np.float32(draw.choice([0, 0.5, 0.5]))] if case.op.endswith("5") else []
    case.run(case.op, boxes(draw, [n]), scores, np.int32(20), np.float32(0.3), np.float32(0.1), *sigma)


@sampler("CombinedNonMaxSuppression", recorded=4)
def suppresses_an_infinite_score(draw, case):
    n, classes = draw.int(2, 30), draw.int(1, 3)
    scores = (draw.rng.permutation(n * classes) / (n * classes)).astype(np.float32)
    scores[draw.rng.choice(len(scores), 2, replace=False)] = np.inf, -np.inf
    inputs = boxes(draw, (1, n, 1)), scores.reshape(1, n, classes), np.int32(5), np.int32(8)
    case.run(case.op, *inputs, np.float32(0.3), np.float32(-np.inf))


@sampler("NonMaxSuppressionWithOverlaps")
def suppresses_by_overlaps(draw, case):
    n = draw.int(0, 20)
    overlaps, scores = draw.array("float32", (n, n), 0, 1), draw.array("float32", [n], 0, 1)
    case.run(case.op, overlaps, scores, limit(draw), np.float32(draw.float(0.5, 1)), np.float32(draw.float(0, 0.5)))


@sampler("CombinedNonMaxSuppression", recorded=16)
def suppresses_by_class(draw, case):
    batch, n, classes = draw.int(1, 2), count(draw) // 2, draw.int(1, 5)
    # Distinct scores: the order of equal ones is left to C++'s heap and sort.
    scores = draw.rng.permutation(batch * n * classes).reshape(batch, n, classes) / max(batch * n * classes, 1)
    scores = scores * draw.choice([1, 1, 1, 3.1]) + draw.choice([0, 0, 0, -3.0001])
    if draw.flag(0.3):
        scores[..., 0] += 0.50001
    thresholds = np.float32(overlap(draw)), np.float32(draw.choice([-np.inf, -np.inf, 0, 0.5]))
    inputs = boxes(draw, (batch, n, draw.choice([1, classes]))), scores.astype(np.float32), limit(draw), limit(draw)
    case.run(case.op, *inputs, *thresholds, pad_per_class=draw.flag(), clip_boxes=draw.flag())
