"""A clean table, and the redundant columns that analysts add to it."""

import numpy as np
import pandas as pd

PARTS, ITEMS = ["a", "b", "c"], ["q1", "q2", "q3", "q4"]


def simulate_clean_table(n_rows=240, missing_rate=0.1, seed=0):
    """Return two clusters in measurements, rating items and a category, with missing values."""
    rng = np.random.default_rng(seed)
    shift = rng.random((n_rows, 1)) < 0.4
    table = pd.DataFrame(rng.normal(30 + 12 * shift, 4, (n_rows, 3)).round(1), columns=PARTS)
    table[ITEMS] = 1.0 + rng.binomial(4, 0.3 + 0.4 * shift, (n_rows, 4))
    table["site"] = rng.choice(["east", "north", "south", "west"], n_rows)
    return table.mask(rng.random(table.shape) < missing_rate)


def create_dummies(cells, **options):
    """Return one-hot columns that are missing where ``cells`` is."""
    return pd.get_dummies(cells, prefix=cells.name, dtype=float, **options).mask(cells.isna())


#: Each maps the clean table to one more column.
DERIVED_COLUMNS = {
    "duplicate": lambda t: t["a"],
    "other units": lambda t: t["a"] / 1000,
    "rounded units": lambda t: (t["a"] / 2.54).round(1),
    "finely rounded units": lambda t: (t["a"] * 0.45359).round(3),
    "coarsely rounded units": lambda t: (t["a"] / 4).round(),
    "single precision": lambda t: (t["a"] * np.pi).astype("float32"),
    "fahrenheit": lambda t: (32 + 1.8 * t["a"]).round(),
    "total": lambda t: t[PARTS].sum(axis=1, skipna=False),
    "total of observed": lambda t: t[PARTS].sum(axis=1),
    "rounded mean": lambda t: t[PARTS].mean(axis=1, skipna=False).round(1),
    "mean of observed": lambda t: t[ITEMS].mean(axis=1).round(2),
    "item total": lambda t: t[ITEMS].sum(axis=1, skipna=False),
    "weighted total": lambda t: ((t["a"] + 2 * t["b"]) / 3).round(1),
    "change": lambda t: t["b"] - t["a"],
    "reversed item": lambda t: 6 - t["q1"],
    "code": lambda t: t["site"].map({"east": 3, "north": 1, "south": 4, "west": 2}),
    "text duplicate": lambda t: t["site"].str.upper(),
}
