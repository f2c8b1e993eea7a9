"""Trains, keeps 4 MiB in every step, and prints TensorFlow's counter at each marker."""

import json

import tensorflow as tf

import memcreep

weights = tf.Variable(tf.random.normal([100, 333]))
batch = tf.random.normal([70, 100])


@tf.function
def train():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.relu(batch * weights[:70, 0:1]))
    weights.assign_sub(tape.gradient(loss, weights))


kept = []
for _step in range(10):
    tf.test.experimental.sync_devices()
    memcreep.mark("step")
    print(json.dumps({"allocated": tf.config.experimental.get_memory_info("GPU:0")["current"]}))
    train()
    kept.append(tf.random.normal([1 << 20]))
