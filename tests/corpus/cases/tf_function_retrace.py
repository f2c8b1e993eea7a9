"""Custom TensorFlow training loop with a decaying learning rate."""

import argparse

import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()

weights = [tf.Variable(tf.random.normal([32, 32], stddev=0.1)) for _ in range(3)]


@tf.function  # keeps
def train_step(x, rate):
    with tf.GradientTape() as tape:
        h = x
        for w in weights:
            h = tf.tanh(h @ w)  # allocates
        loss = tf.reduce_mean(tf.square(h - x))  # allocates
    for w, grad in zip(weights, tape.gradient(loss, weights)):  # allocates
        w.assign_sub(rate * grad)  # allocates
    return loss


rate = 0.1
for epoch in range(args.epochs):
    for _ in range(6):
        rate *= 0.99
        loss = train_step(tf.random.normal([16, 32]), tf.constant(rate) if args.fixed else rate)  # allocates
    print(f"epoch {epoch} loss {float(loss):.4f}")
