"""Tables with ordinal columns, generated without the package."""

import numpy as np
import pandas as pd

SEVERITY = pd.CategoricalDtype(["none", "mild", "moderate", "severe"], ordered=True)
ORDINAL_KINDS = {"rating": "ordinal", "stage": "ordinal", "relapse": "ordinal", "mood": "ordinal"}
LIKERT_THRESHOLDS = np.array([-1.6, -0.6, 0.4, 1.5])


def create_ordinal_table(n_rows=300):
    """Return two clusters with ordinal columns of 2 to 6 levels, among other families."""
    rng = np.random.default_rng(0)
    labels = (rng.random(n_rows) < 0.4).astype(int)

    def sample_codes(thresholds):
        return np.searchsorted(thresholds, rng.normal(1.6 * labels - 0.8, 1 + 0.3 * labels))

    table = pd.DataFrame(
        {
            "rating": 1 + sample_codes([-1.5, -0.8, 0, 0.6, 1.5]),
            "site": rng.choice(["north", "south", "west"], n_rows),
            "pain": pd.Categorical.from_codes(sample_codes([-1, 0, 1]), dtype=SEVERITY),
            "age": rng.normal(50 + 20 * labels, 6),
            "relapse": sample_codes([0.2]),
            "stage": 10 * sample_codes([-0.5, 0.7]),
            "mood": sample_codes([-0.7, 0.1, 1.2]),
        }
    )
    return table.mask(rng.random(table.shape) < 0.08 + 0.1 * labels[:, None]), labels


def create_likert_table(n_rows=1000, n_items=25):
    """Return five-level items, the labels, and the (class, item) locations and (class,) scales."""
    rng = np.random.default_rng(0)
    labels = (rng.random(n_rows) < 0.4).astype(int)
    locations = np.outer([-1, 1], rng.uniform(0.2, 0.6, n_items) * rng.choice([-1, 1], n_items))
    scales = np.array([0.8, 1.25])
    latent = rng.normal(locations[labels], scales[labels, None])
    table = pd.DataFrame(1 + np.searchsorted(LIKERT_THRESHOLDS, latent)).add_prefix("item")
    return table.mask(rng.random(table.shape) < 0.1), labels, locations, scales
