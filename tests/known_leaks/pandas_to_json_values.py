"""Writes a new column of scores, with its index, as JSON in every epoch."""

import numpy as np
import pandas as pd

for epoch in range(10):
    scores = pd.DataFrame(np.full((200_000, 1), epoch))
    scores.to_json(orient="split")
