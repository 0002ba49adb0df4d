"""Rules for tf.data pipelines."""
