"""Keras on JAX, with a Python data set, validation, a schedule and a CSV log."""

# packages: keras
import keras
import numpy as np
from window import main_work


class Signals(keras.utils.PyDataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        generator = np.random.default_rng(index)
        return generator.normal(size=(64, 1024)).astype("float32"), generator.integers(4, size=64)


model = keras.Sequential([keras.Input([1024]), keras.layers.Dense(256, "relu"), keras.layers.Dense(4, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(Signals(), validation_data=Signals(), verbose=0)
callbacks = [keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (epoch + 1)), keras.callbacks.CSVLogger("log")]
with main_work():
    model.fit(Signals(), validation_data=Signals(), epochs=30, callbacks=callbacks, verbose=0)
