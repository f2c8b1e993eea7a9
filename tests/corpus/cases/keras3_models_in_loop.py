"""Cross-validation with Keras 3: a fresh model for every fold."""

import argparse

import keras
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--clear-session", action="store_true")
args = parser.parse_args()


def build():
    model = keras.Sequential(  # allocates
        [
            keras.Input((256,)),
            keras.layers.Dense(512, activation="relu"),
            keras.layers.Dense(256, activation="relu"),
            keras.layers.Dense(1),
        ]
    )
    model.compile("adam", "mse")  # allocates
    return model


x = np.random.rand(256, 256).astype("float32")
y = x.mean(axis=1, keepdims=True)
model = initial = None
for fold in range(args.epochs):
    if args.clear_session:
        keras.backend.clear_session()
    if args.fixed and model is not None:
        for variable, value in zip(model.weights + model.optimizer.variables, initial):
            variable.assign(value)
    else:
        model = build()
        model.optimizer.build(model.trainable_weights)  # allocates
        initial = [v.numpy() for v in model.weights + model.optimizer.variables] if args.fixed else None
    kept = np.arange(len(x)) % 8 != fold % 8
    result = model.fit(x[kept], y[kept], batch_size=56, verbose=0)  # allocates
    print(f"epoch {fold} mse {result.history['loss'][-1]:.4f}")
