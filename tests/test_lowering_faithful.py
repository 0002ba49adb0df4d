"""Unusual inputs on which builtins go their own way: equal scores, NaN, infinity, and indices that are out of range."""

import numpy as np
import pytest

import flexdelegate
from subgraphs import Subgraph
from tests.graphs import builtin, const, finished, flex
from tests.oracle.cases import Case
from tests.oracle.check import compare
from tests.oracle.engine import check_interpreter
from tests.oracle.models import STYLES, CaseModel, check_in_loop, check_lowered, stock
from tests.oracle.variants import answered

f32, i32, i64 = np.float32, np.int32, np.int64
NAN, INF = np.nan, np.inf


def case_of(op, *inputs, want=None, tolerance=None, **attrs):
    """Without `want`, the kernel says what is right."""
    case = Case(op, want=want and [want], tolerance=tolerance)
    case.run(op, *inputs, **attrs)
    return case if want else answered(case)


def require_right(case, styles=STYLES):
    """From the kernel, in a file on every runtime with XNNPACK and without, and in the Interpreter."""
    assert compare(case, answered(case).want, case.want) is None
    for style in styles:
        assert check_lowered(case, case.want, style) == ("right", "")
        assert check_interpreter(case, case.want, style) == ("right", "")
        assert check_in_loop(case, case.want, style)[0] != "wrong"


def detect(boxes, scores, per_class, total, overlap=0.5, threshold=0.0, **options):
    settings = i32(per_class), i32(total), f32(overlap), f32(threshold)
    return case_of("CombinedNonMaxSuppression", f32(boxes), f32(scores), *settings, **options)


def test_of_equal_scores_the_lower_class_comes_first_and_then_the_lower_index():
    left, almost_left, right = [0, 0, 0.4, 0.4], [0, 0, 0.4, 0.39], [0.5, 0.5, 1, 1]
    scores = [[[0, 0.5], [0.5, 0.5], [0.5, 0.5]]]
    want = [f32([[almost_left, right, left]]), f32([[0.5] * 3]), f32([[0, 0, 1]]), i32([3])]
    require_right(detect([[[left], [almost_left], [right]]], scores, 5, 3, want=want))


def greedy(boxes, scores, per_class, total, threshold):
    """The scores, classes and boxes that the stated order gives, for boxes that are either equal or apart."""
    places = [(-score, label, i) for (i, label), score in np.ndenumerate(scores) if score > threshold]
    chosen = []
    for score, label, i in sorted(places):
        same_class = [box for _, other, box in chosen if other == label]
        if len(same_class) < per_class and boxes[i].tolist() not in same_class:
            chosen.append((-score, label, boxes[i].tolist()))
    return [f32([column]) for column in zip(*chosen[:total])]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("positions", "cells", "per_class"), [(30, 12, 8), (700, 40, 8), (700, 40, 2), (900, 3, 8)], ids=str
)
def test_eight_bit_scores(positions, cells, per_class, seed):
    """In the last two forms, the best few hundred scores do not fill the results."""
    rng = np.random.default_rng(seed)
    boxes = f32(rng.integers(0, cells, (positions, 1)) + f32([0, 0, 0.5, 0.5]))
    scores = f32(np.minimum(rng.integers(0, 40, (positions, 4)), [39, 30, 30, 3]) / 256)
    best, labels, corners = greedy(boxes, scores, per_class, 8 + 4 * (cells == 3), 0.001)
    want = [corners, best, labels, i32([best.size])]
    case = detect(boxes[None, :, None], scores[None], per_class, best.size, 0.5, 0.001, clip_boxes=False, want=want)
    require_right(case, ["constants", "all_dynamic"])


def test_blank_slots_come_after_scores_of_minus_one_and_before_lower_ones():
    boxes = [[[[0, 0, 1, 1]], [[0, 0, 1, 1]]]]
    want = [f32([[[0, 0, 1, 1], [0, 0, 0, 0]]]), f32([[-1, -1]]), f32([[1, -1]]), i32([2])]
    require_right(detect(boxes, [[[-2, -1], [-3, -1]]], 2, 2, threshold=-9, want=want))


@pytest.mark.parametrize("xnnpack", [True, False])
def test_rsqrt_of_zero_is_infinite(runtime, xnnpack):
    case = case_of("Rsqrt", f32([0, -0.0, 4, INF, -1, NAN, 2**-120]), want=[f32([INF, -INF, 0.5, 0, NAN, NAN, 2**60])])
    model = CaseModel(case, "constants")
    lowered = stock(flexdelegate.lower(model.content).content, runtime, xnnpack)
    assert compare(case, model.results(lowered), case.want) is None


FUNCTIONS = """Cosh Sinh Expm1 Log1p Erf Erfc Softplus Softsign Selu Tan Atan Asin Acos Asinh Acosh Atanh Lgamma Digamma
    Sign Rsqrt"""


@pytest.mark.parametrize("op", FUNCTIONS.split())
def test_function_of_nan_is_nan(op):
    nans = f32([NAN, -NAN] * 20)  # Enough for a whole vector register, and a rest.
    require_right(case_of(op, nans, want=[nans]), ["constants"])


def test_average_of_a_volume_with_nan():
    x = np.ones((1, 2, 2, 4, 1), f32)
    x[0, 1, 0, 3] = NAN
    for stride, want in (2, [1, NAN]), (1, [1, 1, NAN]):
        attrs = {"ksize": [1, 2, 2, 2, 1], "strides": [1, *[stride] * 3, 1], "padding": "VALID"}
        require_right(case_of("AvgPool3D", x, want=[f32(want).reshape(1, 1, 1, -1, 1)], **attrs))


@pytest.mark.parametrize(("op", "size"), [("ResizeArea", [1, 5]), ("ResizeArea", [50, 7]), ("ResizeBicubic", [40, 30])])
def test_resize_keeps_nan_to_the_pixels_that_it_reaches(op, size):
    image = np.random.default_rng(0).random((1, 70, 20, 2), f32)
    image[0, 3, 0, 1] = NAN
    case = case_of(op, image, i32(size))
    assert 0 < np.isnan(case.want[0][0]).mean() <= 0.1
    require_right(case)


def test_crop_after_builtins_keeps_nan_to_the_pixels_that_it_reaches(runtime):
    graph = Subgraph("main")
    image = builtin(graph, "NEG", graph.add_input("x", "float32", (1, 3, 3, 1)), shape=(1, 3, 3, 1))
    crops = flex(graph, "CropAndResize", image, const([[0, 0, 1, 2]], "float32"), const([0]), const([2, 3]))
    content = finished(graph, y=crops)
    for interpreter in (
        flexdelegate.Interpreter(model_content=content, runtime=runtime),
        stock(flexdelegate.lower(content).content, runtime),
    ):
        for corner in NAN, 7:
            x = f32([corner, 1, 2, 3, 4, 5, 6, 7, 8]).reshape(1, 3, 3, 1)
            got = interpreter.get_signature_runner("run")(x=x)["y"]
            np.testing.assert_array_equal(got.ravel(), [-corner, -2, 0, -6, -8, 0])


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 48000, 96001])
def test_mfcc_at_a_run_time_rate_of_single_tones(rate):
    """Most bands get nothing, and some the far skirt of one bin, so any error in a small weight shows."""
    tones = 1e4 * np.eye(129, dtype=f32)[None]
    require_right(case_of("Mfcc", tones, i32(rate), tolerance=2e-4), ["all_inputs"])


def test_slice_that_ends_at_zero_is_empty():
    x, bounds = np.ones((2, 3), f32), (i32([0, 0]), i32([0, 0]), i32([1, 1]))
    require_right(case_of("StridedSlice", x, *bounds, want=[x[:, :0]], begin_mask=3, end_mask=1), STYLES[:2])


def test_power_of_narrow_integers_wraps_around():
    case = case_of("Pow", np.int16([32767, 3]), np.int16([9, 2]), want=[np.int16([32767, 9])])
    assert check_lowered(case, case.want, "all_inputs")[0] == "declined"
    assert check_in_loop(case, case.want, "all_inputs") == ("right", "")


TABLE, ROWS = np.zeros((2, 3), f32), np.ones((2, 2), f32)
OUT_OF_RANGE = {
    **{
        f"{op} at {index}": (op, TABLE, np.array([index], dtype), f32([1]))
        for op in [f"TensorScatter{how}" for how in ("Update", "Add", "Sub", "Min", "Max")]
        for index, dtype in [([0, 3], i32), ([1, -1], i32), ([-1, 0], i32), ([0, 2**32], i64)]
    },
    "ScatterNd": ("ScatterNd", i32([[0, 3]]), f32([1]), i32([2, 3])),
    "GatherNd": ("GatherNd", TABLE, i32([[0, 3]])),
    "an id past the count": ("UnsortedSegmentSum", ROWS, i64([0, 2**32]), i32(2)),
    "a negative id": ("SegmentSum", ROWS, i32([-1, 0])),
    "falling ids": ("SegmentMax", ROWS, i32([1, 0])),
    "a negative sparse id": ("SparseSegmentMean", ROWS, i32([0, 1]), i32([-1, 0])),
    "a negative row": ("SparseSegmentSumGrad", ROWS, i32([0, -1]), i32([0, 1]), i32(2)),
    "a negative place": ("DynamicStitch", [i32([0, -1])], [ROWS]),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_index_out_of_range_stops_a_file_and_a_loop(name, runtime):
    case = case_of(*OUT_OF_RANGE[name])
    assert case.want is None
    model, looped = CaseModel(case, "all_inputs"), CaseModel(case, "all_inputs", in_loop=True)
    lowered = flexdelegate.lower(model.content)
    assert not lowered.remaining
    for xnnpack in (True, False):
        with pytest.raises(RuntimeError):
            model.results(stock(lowered.content, runtime, xnnpack))
    with pytest.raises(flexdelegate.errors.InvalidArgumentError):
        looped.results(flexdelegate.Interpreter(model_content=looped.content, runtime=runtime))


def test_index_past_a_list_of_one_element_stops_the_file(runtime):
    graph = Subgraph("main")
    rows = flex(graph, "TensorListFromTensor", graph.add_input("x", "float32", (1,)), const(-1))
    rows = flex(graph, "TensorListSetItem", rows, graph.add_input("i", "int32", ()), const(5, "float32"))
    y = flex(graph, "TensorListStack", rows, const(-1), element_dtype="float32")
    lowered = flexdelegate.lower(finished(graph, y=y), shapes={"x": [1]})
    run = stock(lowered.content, runtime).get_signature_runner("run")
    assert run(x=f32([1]), i=np.array(0, i32))["y"].tolist() == [5]
    with pytest.raises(RuntimeError, match="GATHER"):
        run(x=f32([1]), i=np.array(1, i32))
