"""Random ops, on the same Philox streams as TensorFlow, so that seeded results match."""
