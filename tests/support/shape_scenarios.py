"""Tables whose clusters are not normal, or whose missingness depends on the value."""

import numpy as np
import pandas as pd
from scipy import special

SHIFTS = np.array([0.0, 3.0, 3.0, 3.0])


def simulate_shapes(kind, n_rows=500, seed=0, missing_rate=0.1):
    """Return a table, its complete values and its labels. ``kind`` names the departure."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(n_rows) < 0.4 * (kind != "one skewed group")).astype(int)
    noise = rng.multivariate_normal(np.zeros(4), 0.4 + 0.6 * np.eye(4), n_rows)
    values = np.outer(labels, SHIFTS) + noise
    rates = np.full(values.shape, missing_rate)
    if kind in ("skewed", "one skewed group"):
        values = np.exp(0.6 * values)
    elif kind == "heavy tails":
        scales = np.where(rng.random((n_rows, 1)) < 0.15, 3.0, 1.0)
        values = 1.5 * np.outer(labels, SHIFTS) + scales * noise
    elif kind == "self-masked":
        rates = special.ndtr(values - 3.2) * [0, 0, 1, 1]
    complete = pd.DataFrame(values, columns=list("abcd"))
    return complete.mask(rng.random(values.shape) < rates), complete, labels
