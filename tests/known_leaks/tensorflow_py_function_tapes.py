"""Calls tf.py_function eagerly on new tensors."""

import sys

import numpy as np
import tensorflow as tf

for epoch in range(10):
    batch = tf.fill([512, 512], float(epoch))
    if "--cured" in sys.argv:
        tf.numpy_function(np.sqrt, [batch], tf.float32)
    else:
        tf.py_function(np.sqrt, [batch], tf.float32)
