"""TensorFlow's ops on NumPy, a module per family. Nothing here knows of TFLite."""
