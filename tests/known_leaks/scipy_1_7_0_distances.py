"""Measures the distances from new embeddings to a few centres in every epoch."""

import numpy as np
from scipy.spatial.distance import cdist

centres = np.eye(4, 128)
for epoch in range(10):
    embeddings = np.full((2000, 128), epoch, np.float32)
    cdist(embeddings, centres)
