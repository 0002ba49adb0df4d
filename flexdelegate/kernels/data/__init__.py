"""tf.data: datasets, optionals and RemoteCall."""
