"""XGBoost's own loop of boosting rounds, with an evaluation set and a schedule."""

# packages: xgboost
import numpy as np
import xgboost
from window import main_work

generator = np.random.default_rng(0)
train, check = (xgboost.DMatrix(generator.normal(size=(rows, 40)), generator.random(rows)) for rows in (30_000, 3000))
schedule = xgboost.callback.LearningRateScheduler([0.1] * 420)
with main_work():
    xgboost.train({"max_depth": 7, "nthread": 1}, train, 420, evals=[(check, "check")], callbacks=[schedule])
