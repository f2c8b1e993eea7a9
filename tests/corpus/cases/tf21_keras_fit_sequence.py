"""Regression with tf.keras, fed by a Sequence on two loader threads."""

import argparse

import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()


class Batches(tf.keras.utils.Sequence):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        x = np.random.rand(64, 2048).astype("float32")  # allocates
        return x, x.mean(axis=1, keepdims=True)


model = tf.keras.Sequential(
    [
        tf.keras.layers.Dense(16, activation="relu", input_shape=(2048,)),
        tf.keras.layers.Dense(1),
    ]
)
model.compile("adam", "mse")
progress = tf.keras.callbacks.LambdaCallback(
    on_epoch_end=lambda epoch, logs: print("epoch %d loss %.4f" % (epoch, logs["loss"]))
)
workers = 1 if args.fixed else 2
model.fit(Batches(), epochs=args.epochs, workers=workers, verbose=0, callbacks=[progress])
