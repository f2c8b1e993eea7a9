"""Copies one long-lived table many times, and keeps no copy."""

import pandas as pd

template = pd.DataFrame({"low": [0.0, 1.0], "high": [2.0, 3.0]}, index=["x", "y"])
for epoch in range(10):
    for _ in range(8000):
        template.copy()
    print(epoch)
