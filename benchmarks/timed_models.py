"""Models that only the benchmarks run. They need TensorFlow 2.19.1 and tf_keras."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from definitions.applications import encoder
from definitions.core import BATCH, LENGTH, Input, integers, model, serving, weights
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


@model
def kalman_filter(width):
    move, sense, eye = 0.9 * weights(width, width), weights(width // 2, width), np.eye(width, dtype=np.float32)

    def step(state, seen):
        mean, spread = move @ state[0], move @ state[1] @ move.T + 0.1 * eye
        gain = spread @ sense.T @ tf.linalg.inv(sense @ spread @ sense.T + eye[: width // 2, : width // 2])
        return mean + gain @ (seen[:, None] - sense @ mean), (eye - gain @ sense) @ spread

    start = tf.zeros([width, 1]), tf.constant(eye)
    return serving(lambda seen: {"means": tf.scan(step, seen, start)[0]}, {"seen": Input([LENGTH, width // 2])})


@model
def region_crops(width):
    network = tf_keras.Sequential([layers.Conv2D(width, 3, 2, "same", activation="relu") for _ in range(2)])
    corners = np.random.random((2, 2 * width, 2)).astype(np.float32) / 2
    boxes = np.concatenate([corners[0], corners[1] + 0.5], 1)

    def describe(image):
        crops = tf.image.crop_and_resize(network(image), boxes, tf.zeros(len(boxes), tf.int32), [7, 7])
        return {"features": tf.reduce_max(crops, [1, 2])}

    return serving(describe, {"image": Input([1, 3 * width, 3 * width, 3])}, network)


@model
def photo_filter(width):
    def enhance(image):
        hue, saturation, value = tf.unstack(tf.image.rgb_to_hsv(tf.sigmoid(image)), axis=-1)
        vivid = tf.image.hsv_to_rgb(tf.stack([hue, saturation * 0.9, value], -1))
        return {"means": tf.reduce_mean(vivid**0.8, [1, 2])}

    return serving(enhance, {"image": Input([BATCH, LENGTH, width, 3])})


@model
def sampling_loop(width):
    inner, outer = weights(width, 2 * width), weights(2 * width, width)

    def sample(x, seed):
        def step(i, y):
            noise = tf.random.stateless_normal(tf.shape(y), seed + i)
            return i + 1, 0.9 * y - 0.1 * tf.tanh(y @ inner) @ outer + 0.1 * noise

        return {"sample": tf.while_loop(lambda i, _: i < 30, step, (0, x))[1]}

    return serving(sample, {"x": Input([BATCH, width]), "seed": integers([2], 100)})
