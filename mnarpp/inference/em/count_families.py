"""Choosing between Poisson and negative binomial for columns of kind ``"count"``."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.inference.em.effort import ProvisionalStarts
from mnarpp.inference.em.estimation import fit_table
from mnarpp.spec.mechanism import Mechanism
from mnarpp.spec.mixture import Mixture

_MIN_TEST_STATISTIC = 3.5


def select_count_families(specs: Sequence[Mixture], table: EncodedTable, seed: int) -> EncodedTable:
    """Make negative binomial each ``"count"`` column that is overdispersed within clusters.

    A Poisson mixture would explain the excess variance with clusters. So the clusters are found
    with negative binomial counts, for whichever of the specifications has the best BIC, and each
    column takes the score test of Cameron and Trivedi (1986) there.
    """
    columns = table.schema.columns
    candidates = [j for j, c in enumerate(columns) if c.kind == "count" and c.scale**2 > c.centre]
    if not candidates:
        return table
    trial = _switch_to_negative_binomial(table, dict.fromkeys(candidates, ""))
    unsloped = [replace(s, mechanism=Mechanism(s.resolved_mechanism.intercept)) for s in specs]
    fits = (fit_table(s, trial, "map", 10, seed, False, ProvisionalStarts()) for s in unsloped)
    best = min(fits, key=lambda fit: fit.bic)
    remarks = {}
    for j in candidates:
        observed = ~table.missing[:, j]
        counts = table.values[observed, j]
        weights = best.responsibilities[observed].T * table.row_weights[observed]
        sizes = np.maximum(weights.sum(axis=1), 1e-300)
        rates = np.maximum(weights @ counts / sizes, 1e-300)
        excess = (weights * ((counts - rates[:, None]) ** 2 - counts)).sum(axis=1) / rates
        by_cluster, pooled = excess / np.sqrt(2 * sizes), excess.sum() / np.sqrt(2 * sizes.sum())
        if max(pooled, (by_cluster - 1)[sizes > 10].max(initial=0)) > _MIN_TEST_STATISTIC:
            ratio = 1 + excess.sum() / sizes.sum()
            remarks[j] = (
                f"overdispersed: within clusters its variance is {ratio:.1f} times its mean"
            )
    return _switch_to_negative_binomial(table, remarks)


def _switch_to_negative_binomial(table: EncodedTable, remarks: dict[int, str]) -> EncodedTable:
    columns = tuple(
        replace(column, kind="negative_binomial", remark=remarks[j]) if j in remarks else column
        for j, column in enumerate(table.schema.columns)
    )
    return replace(table, schema=replace(table.schema, columns=columns))
