"""Each cluster's missing rate in the columns whose missingness has predictors."""

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.model.declarations import Arrays
from mnarpp.model.likelihood import Likelihood
from mnarpp.results.parameter_draws import ParameterDraws, iterate_cancellably


def compute_missing_rates(
    draws: ParameterDraws, table: EncodedTable, rng: np.random.Generator | None = None
) -> Arrays:
    """Return ``missing_rates`` as (draw, cluster, column), if any column has predictors.

    Such a rate depends on the distribution of the predictors, so it is the share of the cluster's
    rows that are missing. With ``rng``, the Bayesian bootstrap adds its sampling error.
    """
    columns = [column.column_index for column in draws.space.predicted]
    if not columns:
        return {}
    rates, missing = draws.arrays["missing_rates"].copy(), table.mask[:, columns].astype(float)
    indices = np.searchsorted(table.schema.incomplete, columns)
    seed = None if rng is None else int(rng.integers(2**63))

    def fill_chunk(likelihood: Likelihood, chunk: np.ndarray) -> None:
        for draw in iterate_cancellably(chunk):
            row_weights = table.row_weights
            if seed is not None:
                row_weights = np.random.default_rng([seed, draw]).gamma(row_weights)
            rows = likelihood.compute_rows(*draws.get_arguments(draw, table))
            weights = (rows.responsibilities.T + 1e-300) * row_weights
            shares = weights @ missing / weights.sum(axis=1, keepdims=True)
            rates[draw][:, indices] = np.minimum(shares, 1)

    draws.map_chunks(table, fill_chunk)
    return {"missing_rates": rates}
