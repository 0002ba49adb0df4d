"""Models that only the benchmarks run. They need TensorFlow 2.19.1 and tf_keras."""

import keras
import tensorflow as tf
import tf_keras
from definitions.applications import encoder
from definitions.core import BATCH, LENGTH, integers, model, serving
from definitions.recurrent import sequential, series
from tf_keras import layers


@model
def keras3_stacked_gru(width):
    cells = [keras.layers.GRU(width, return_sequences=True), keras.layers.GRU(width)]
    return sequential(keras, [*cells, keras.layers.Dense(6)], series(max(3, width // 4)))


@model
def bert_sized(width):
    return encoder(width, blocks=6, heads=12, vocabulary=30_000)


@model
def embedding_table(width):
    network = tf_keras.Sequential([layers.Embedding(1_000_000, width), layers.GlobalAveragePooling1D()])
    inputs = {"ids": integers([BATCH, LENGTH], 1_000_000)}
    return serving(lambda ids: {"scores": tf.math.erf(network(ids))}, inputs, network)
