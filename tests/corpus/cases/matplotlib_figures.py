"""Fit a polynomial by gradient descent and render the fit after each epoch."""

import argparse
import gc
import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
matplotlib.use("Agg")


def render(x, y, fitted):
    fig, ax = plt.subplots(figsize=(10, 8))  # allocates
    ax.plot(x, y, ".", x, fitted)
    png = io.BytesIO()
    fig.savefig(png, format="png")  # allocates
    if args.fixed:
        plt.close(fig)
    return png.tell()


x = np.linspace(-1, 1, 400)
y = np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.1, x.size)
basis = np.vander(x, 6)
coefficients = np.zeros(6)
for epoch in range(args.epochs):
    for _ in range(200):
        coefficients -= 0.3 * basis.T @ (basis @ coefficients - y) / x.size
    size = render(x, y, basis @ coefficients)
    gc.collect()
    print(f"epoch {epoch} plot of {size} bytes")
