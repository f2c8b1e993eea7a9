"""Graph-mode counter, read back with an offset at every step."""

import argparse

import tensorflow.compat.v1 as tf

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
tf.disable_eager_execution()

x = tf.Variable(tf.zeros([16]))
y = tf.constant(2.0)
advance = tf.assign_add(x, tf.ones([16]))
shifted = x + y

sess = tf.Session()
sess.run(tf.global_variables_initializer())
step = 0
while step < args.epochs * 30:
    sess.run(advance)
    if args.fixed:
        value = sess.run(shifted)
    else:
        value = sess.run(x + y)  # allocates
    step += 1
    if step % 30 == 0:
        print(f"step {step} value {value[0]:.0f}")
