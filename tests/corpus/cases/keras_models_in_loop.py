"""Cross-validation: a fresh graph-mode Keras model for every fold."""

import argparse
import gc

import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
tf.compat.v1.disable_eager_execution()
layers = tf.keras.layers


def build():
    model = tf.keras.Sequential()
    model.add(layers.Dense(512, activation="relu", input_shape=(256,)))  # allocates
    model.add(layers.Dense(256, activation="relu"))  # allocates
    model.add(layers.Dense(1))  # allocates
    model.compile("adam", "mse")  # allocates
    return model


x = np.random.rand(256, 256).astype("float32")
y = x.mean(axis=1, keepdims=True)
for fold in range(args.epochs):
    held_out = np.arange(len(x)) % args.epochs == fold
    model = build()
    model.fit(x[~held_out], y[~held_out], batch_size=64, verbose=0)  # allocates
    score = model.evaluate(x[held_out], y[held_out], verbose=0)  # allocates
    del model
    if args.fixed:
        tf.keras.backend.clear_session()
    gc.collect()
    print("epoch %d held-out mse %.4f" % (fold, score))
