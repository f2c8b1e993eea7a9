"""Subtracts a mean colour, given as a small array, from many patches."""

import sys

import cv2
import numpy as np

patch = np.ones((8, 8, 3), np.float32)
mean = np.array([0.485, 0.456, 0.406])
if "--cured" in sys.argv:
    mean = (*mean.tolist(), 0.0)
for epoch in range(10):
    for _ in range(30_000):
        cv2.subtract(patch, mean)
    print(epoch)
