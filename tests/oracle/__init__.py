"""Op cases as data, and TensorFlow as the source of their expected values. See docs/extending.md."""
