"""What op cases cannot express: damaged files, size limits, a node's second call, and exact values."""

import contextlib
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flexdelegate import EagerContext, Error, limits
from flexdelegate.errors import InvalidArgumentError, LimitError
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.image import interpolation
from flexdelegate.protos.dtypes import DType
from tests.opcases import audio, image_codecs
from tests.oracle.draw import Draw

FILES = {"DecodeWav": audio.wav_file, **image_codecs.FILES}


def run(op, *inputs, **attrs):
    tensors = [np.array(x, object) if isinstance(x, bytes) else np.asarray(x) for x in inputs]
    return EagerContext().execute(op, *tensors, **attrs)


@pytest.mark.parametrize("op", FILES)
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, 99), st.lists(st.tuples(st.integers(0, 999), st.binary(max_size=4), st.integers(0, 4)), max_size=3)
)
def test_a_damaged_file_is_decoded_or_refused_with_our_error(op, seed, edits):
    data = bytearray(FILES[op](Draw(seed)))
    for place, inserted, removed in edits:
        start = place % len(data)
        data[start : start + removed] = inserted
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Error):
        patch.setattr(limits, "MAX_TENSOR_BYTES", 1 << 20)
        decoded = run(op, bytes(data))[0]
        assert (decoded.dtype, decoded.ndim) in ((np.float32, 2), (np.uint8, 3 + (op == "DecodeGif")))


@pytest.mark.parametrize("op", FILES)
def test_decoders_respect_the_size_limit(op, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TENSOR_BYTES", 3)
    attrs = {"desired_samples": 1} if op == "DecodeWav" else {}
    with pytest.raises(LimitError):
        run(op, FILES[op](Draw(1)), **attrs)


def test_a_small_png_that_declares_a_huge_image_is_refused():
    chunks = (b"IHDR", struct.pack(">IIBBBBB", 10**6, 10**6, 8, 2, 0, 0, 0)), (b"IDAT", b"x"), (b"IEND", b"")
    with pytest.raises(LimitError):
        run("DecodePng", b"\x89PNG\r\n\x1a\n" + b"".join(image_codecs.png_chunk(*chunk) for chunk in chunks))


def test_a_truncated_jpeg_is_recovered_only_on_request():
    data = run("EncodeJpeg", Draw(0).array("uint8", (64, 32, 1), 0, 255))[0].item()
    cut = data[: len(data) * 3 // 4]
    with pytest.raises(InvalidArgumentError, match="JPEG"):
        run("DecodeJpeg", cut)
    [whole], [recovered] = run("DecodeJpeg", data), run("DecodeJpeg", cut, try_recover_truncated=True)
    assert recovered.shape == whole.shape
    np.testing.assert_array_equal(recovered[:24], whole[:24])


def test_bilinear_resizing_keeps_a_flat_image_exact():
    [resized] = run("ResizeBilinear", np.full((1, 7, 9, 3), 255, np.uint8), np.int32([23, 31]), half_pixel_centers=True)
    assert (resized == 255).all()


def test_taps_give_their_matrix():
    thirds = interpolation.area_taps(3, 2, False).matrix() * 3
    np.testing.assert_allclose(thirds, [[2, 1, 0], [0, 1, 2]], atol=1e-6)


def test_adjust_contrast_clamps_to_its_bounds():
    # TensorFlow 2.19 no longer runs this op. The mean is 20, so the values become -20, 20 and 60.
    image = np.uint8([0, 20, 40]).reshape(1, 3, 1)
    [adjusted] = run("AdjustContrast", image, np.float32(2), np.float32(0), np.float32(50))
    assert (adjusted.dtype, adjusted.ravel().tolist()) == (np.float32, [0, 20, 50])


def test_random_poisson_is_its_successor_with_the_dtype_of_the_rate():
    inputs = np.int32([9]), np.float32([3, 30])
    [old], [new] = run("RandomPoisson", *inputs, seed=1), run("RandomPoissonV2", *inputs, seed=1, dtype="float32")
    np.testing.assert_array_equal(old, new, strict=True)


@pytest.mark.parametrize("rate", [np.nan, 1e12])
def test_a_poisson_rate_that_can_give_no_sample_is_refused(rate):
    with pytest.raises(InvalidArgumentError, match="rate"):
        run("RandomPoissonV2", np.int32([1]), np.float64(rate), seed=1, dtype="int32")


def test_two_zero_seeds_give_another_stream_each_time():
    first, second = (run("RandomUniform", np.int32([8]), dtype="float32")[0] for _ in range(2))
    assert (first != second).any()


def test_a_long_stream_agrees_with_the_same_blocks_made_alone():
    def words(count, counter):
        key_and_counter = np.uint64([7]), np.uint64([counter, 0]), np.int32(1)
        return run("StatelessRandomUniformFullIntV2", np.int32([count]), *key_and_counter, dtype="uint32")[0]

    np.testing.assert_array_equal(words(80_000, 0)[-8:], words(8, 19_998))


# The inputs, and the first output of TensorFlow 2.19.1's second call with seeds 3 and 4.
SECOND_CALLS = {
    "RandomUniform": ([np.int32([3])], [0.90675, 0.29265, 0.22041]),
    "RandomStandardNormal": ([np.int32([3])], [0.42667, -0.11717, 1.58566]),
    "TruncatedNormal": ([np.int32([3])], [0.42667, -0.11717, 1.58566]),
    "RandomUniformInt": ([np.int32([3]), np.int32(0), np.int32(999)], [392, 907, 337]),
    "Multinomial": ([np.zeros((2, 99), np.float32), np.int32(1)], [86, 68]),
    "RandomShuffle": ([np.arange(6)], [3, 0, 1, 5, 4, 2]),
    "RandomGamma": ([np.int32([2]), np.float32([0.5, 3])], [0.00178, 1.08586, 0.59378, 1.69203]),
    "RandomPoissonV2": ([np.int32([2]), np.float32([5, 300])], [3, 306, 7, 299]),
    "SampleDistortedBoundingBoxV2": (
        [np.int32([500, 500, 3]), np.float32([[[0, 0, 1, 1]]]), np.float32(0.1)],
        [132, 69, 0],
    ),
}


@pytest.mark.parametrize("op", SECOND_CALLS)
def test_a_call_moves_the_nodes_counter_as_far_as_in_tensorflow(op):
    inputs, want = SECOND_CALLS[op]
    node = BoundKernel(op, {"seed": 3, "seed2": 4, "dtype": DType.FLOAT32}, None)
    _, second = (node.run(*map(np.asarray, inputs))[0] for _ in range(2))
    np.testing.assert_allclose(second.ravel(), want, atol=2e-5)
