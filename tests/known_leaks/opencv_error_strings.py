"""Skips many images that OpenCV refuses to convert."""

import cv2
import numpy as np

unsupported = np.ones((4, 4, 3), np.float64)
for epoch in range(10):
    skipped = 0
    for _ in range(2000):
        try:
            cv2.cvtColor(unsupported, cv2.COLOR_RGB2GRAY)
        except cv2.error:
            skipped += 1
    print(epoch, skipped)
