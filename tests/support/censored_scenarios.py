"""Tables with censored columns, generated without the package."""

import numpy as np
import pandas as pd

#: (cluster, column): of log marker, level and age.
MEANS = np.array([[1.0, 0.0, 50.0], [2.8, 2.5, 68.0]])
SDS = np.array([0.9, 1.0, 6.0])
CORRELATIONS = np.array([[1, 0.5, 0.6], [0.5, 1, 0.2], [0.6, 0.2, 1]])


def create_censored_table(n_rows=400, missing_rate=0.1):
    """Return a table whose marker is lognormal with two limits, its true values and its labels."""
    rng = np.random.default_rng(0)
    labels = (rng.random(n_rows) < 0.4).astype(int)
    latent = MEANS[labels] + SDS * rng.multivariate_normal(np.zeros(3), CORRELATIONS, n_rows)
    complete = pd.DataFrame(latent, columns=["marker", "level", "age"])
    complete["marker"] = np.exp(complete["marker"])
    table = complete.astype({"marker": object, "level": object})
    table.loc[complete["marker"] < 2, "marker"] = "<2"
    table.loc[complete["marker"] > 40, "marker"] = ">40"
    table.loc[complete["level"] > 3, "level"] = "≥ 3"
    return table.mask(rng.random(table.shape) < missing_rate), complete, labels
