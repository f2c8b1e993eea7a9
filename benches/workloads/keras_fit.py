"""Keras model.fit on a small CNN. The work runs on TensorFlow's own threads.

usage: keras_fit.py [SCALE]
"""

import harness
import keras
import numpy as np

BATCH = 32


class StartClock(keras.callbacks.Callback):
    """Epoch 0 traces the graph, so it is left out."""

    def on_epoch_end(self, epoch, logs=None):
        if epoch == 0:
            self.clock = harness.Clock()


keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
count = BATCH * harness.scaled(60)
images = rng.random((count, 28, 28, 1), dtype=np.float32)
labels = rng.integers(10, size=count)
model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(8, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dense(64, activation="relu"),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
timer = StartClock()
model.fit(images, labels, batch_size=BATCH, epochs=harness.EPOCHS + 1, verbose=0, callbacks=[timer])
timer.clock.report()
