"""What is timed. The models are those of fixtures/definitions, made wider, and of timed_models.py."""

from pathlib import Path
from typing import NamedTuple


class Case(NamedTuple):
    kind: str
    size: str
    model: str
    width: int
    batch: int
    lengths: tuple[int, ...]
    """The calls go through these in turn."""
    signature: str = "serving_default"
    has_twin: bool = False
    """ONNX Runtime has fused ops for it."""

    @property
    def title(self) -> str:
        return f"{self.kind}, {self.size}"

    def model_path(self, folder: Path) -> Path:
        return folder / f"{self.model}-{self.width}.tflite"

    def inputs_path(self, folder: Path) -> Path:
        return folder / f"inputs-{self.title}.npz".replace(",", "").replace(" ", "-")


def _pair(kind: str, model: str, small: tuple[int, ...], large: tuple[int, ...], *signature: str) -> list[Case]:
    """Each size is a width, a batch size and a length. The large one is about ten times the work."""
    sizes = {"small": small, "large": large}
    return [Case(kind, size, model, width, batch, (n,), *signature) for size, (width, batch, n) in sizes.items()]


# 37 and 131 share no factor, so this visits each length from 20 to 150 once, out of order.
_NEW_LENGTHS = tuple(20 + 37 * i % 131 for i in range(131))

CASES = [
    *_pair("stacked LSTM", "keras3_stacked_lstm", (64, 1, 100), (128, 1, 250)),
    *_pair("masked bidirectional GRU", "tfkeras_masked_bigru", (32, 2, 50), (64, 4, 100)),
    Case("stacked LSTM", "new length at every call", "keras3_stacked_lstm", 64, 1, _NEW_LENGTHS),
    *_pair("GRU with int8 weights", "tfkeras_gru_int8", (64, 1, 50), (256, 1, 50)),
    *_pair("Kalman filter", "kalman_filter", (4, 1, 100), (12, 1, 300)),
    *_pair("sampling loop", "sampling_loop", (32, 2, 1), (64, 8, 1)),
    *_pair("transformer", "transformer", (64, 1, 64), (128, 1, 80)),
    *_pair("detector with NMS", "detector", (24, 1, 1), (48, 1, 1)),
    *_pair("crops of regions", "region_crops", (16, 1, 1), (40, 1, 1)),
    *_pair("photo filter", "photo_filter", (64, 1, 64), (200, 1, 200)),
    *_pair("3-D convolutions", "video_classifier", (16, 1, 1), (32, 1, 1)),
    *_pair("audio denoiser", "audio_denoiser", (64, 1, 16_000), (64, 1, 160_000)),
    *_pair("text classifier", "text_classifier", (32, 32, 1), (32, 320, 1)),
    *_pair("tf.data function calls", "data_batched_scores", (16, 1, 250), (16, 1, 2500)),
    *_pair("float64 network", "float64_network", (128, 32, 1), (256, 80, 1)),
    *_pair("training step, convolutions", "train_conv", (16, 16, 1), (32, 32, 1), "train"),
    *_pair("training step, LSTM", "train_lstm", (32, 8, 20), (64, 16, 30), "train"),
    Case("streaming LSTM step", "tiny", "tfkeras_lstm_states", 64, 1, (1,)),
    Case("tokenizing a sentence", "tiny", "tokenizer", 16, 1, (1,)),
]

RECURRENT = [
    Case(cell, f"{units} units, batch {batch}", f"keras3_stacked_{cell.lower()}", units, batch, (100,), has_twin=True)
    for cell in ("LSTM", "GRU")
    for units in (24, 64, 128, 256)
    for batch in (1, 8)
]

LARGE = {
    Case("transformer", "262 MB, 64 lengths", "bert_sized", 768, 1, tuple(32 + 37 * i % 64 for i in range(64))): 600,
    Case("embedding table", "512 MB", "embedding_table", 128, 16, tuple(range(20, 40))): 5000,
    Case("stacked LSTM", "batch of 2,000", "keras3_stacked_lstm", 128, 2000, (200,)): 5,
    Case("small transformer", "2 MB, 131 lengths", "transformer", 128, 1, _NEW_LENGTHS): 5000,
}
"""Each with the number of calls to time."""
