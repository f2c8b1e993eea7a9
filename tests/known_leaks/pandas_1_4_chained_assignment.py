"""Sets one cell of another column in every epoch, by chained indexing."""

import sys

import numpy as np
import pandas as pd

table = pd.DataFrame(np.zeros((20_000, 20)))
for epoch in range(10):
    if "--cured" in sys.argv:
        table.loc[0, epoch] = 1.0
    else:
        table[epoch][0] = 1.0
