"""A table as a dense matrix in which Euclidean distances are meaningful."""

import numpy as np

from mnarpp.data.table import EncodedTable


def create_feature_matrix(table: EncodedTable) -> tuple[np.ndarray, int]:
    """Return centred (row, feature) values, levels and missingness indicators.

    Missing values are 0. The second result is the index of the first missingness feature.
    """
    table = table.substituted
    schema, shares = table.schema, table.row_weights / table.total_weight
    numeric, n_levels = schema.numeric, np.diff(schema.level_starts)
    medians, spreads = (
        np.array([(c.median, c.spread) for c in schema.get_columns(numeric)]).reshape(-1, 2).T
    )
    # The arcsinh keeps an outlier from compressing all other values.
    numbers = np.arcsinh((table.values[:, numeric] - medians) / (2 * spreads))
    level_columns = np.repeat(schema.categorical, n_levels)
    levels = np.arange(len(level_columns)) - np.repeat(schema.level_starts[:-1], n_levels)
    features = np.hstack(
        [numbers, table.values[:, level_columns] == levels, table.missing[:, schema.incomplete]]
    )
    observed = np.ones(features.shape, bool)
    mask_start = len(numeric) + len(level_columns)
    observed[:, :mask_start] = ~table.missing[:, [*numeric, *level_columns]]
    features[~observed] = 0
    totals = np.maximum(shares @ observed, 1e-300)
    features = (features - shares @ features / totals) * observed
    variances = shares @ features[:, : len(numeric)] ** 2 / totals[: len(numeric)]
    features[:, : len(numeric)] /= np.sqrt(np.maximum(variances, 1e-12))
    features[:, mask_start:] *= 2
    # The count of missing values groups rows that lack many columns, though not the same ones.
    missing_counts = features[:, mask_start:].sum(axis=1)
    missing_counts *= np.sqrt(len(schema.columns) / 4 / max(shares @ missing_counts**2, 1e-12))
    return np.column_stack([features, missing_counts]), mask_start
