"""Write flexdelegate/kernels/text/characters.json: what the ICU inside TensorFlow says of every code point.

Run it with TensorFlow 2.19.1 and TensorFlow Text 2.19: python scripts/record_characters.py
"""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_text.python.ops.sentence_breaking_ops import gen_sentence_breaking_ops

TABLE = Path(__file__).parent.parent / "flexdelegate" / "kernels" / "text" / "characters.json"
CHARACTERS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]


def having(flag, *tokens):
    """The characters that, in the place of None, make these tokens one sentence fragment with this property."""
    words = [token or character for character in CHARACTERS for token in tokens]
    zeros, lengths = np.zeros(len(words), np.int64), np.full(len(CHARACTERS), len(tokens))
    *_, flags, _, counts = gen_sentence_breaking_ops.sentence_fragments(lengths, zeros, zeros, words, zeros, "UTF-8")
    found = (counts.numpy() == 1) & (flags.numpy()[np.cumsum(counts) - 1] & flag != 0)
    return "".join(CHARACTERS[i] for i in np.flatnonzero(found))


def main():
    scripts = tf.strings.unicode_script(np.arange(0x110001, dtype=np.int32)).numpy()
    starts = np.flatnonzero(np.diff(scripts, prepend=-2))
    table = {
        "terminal": having(1, None),
        "opening": having(8, None, "a", ".", ")"),
        "closing": having(4, ".", ")", None).replace("\u2026", ""),  # An ellipsis may follow too.
        "script_starts": starts.tolist(),
        "scripts": scripts[starts].tolist(),
    }
    TABLE.write_text(json.dumps(table, separators=(",", ":")).replace(',"', ',\n"') + "\n")


if __name__ == "__main__":
    main()
