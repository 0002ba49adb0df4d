"""Reading, checking, decoding and writing model files."""
