"""Reducing the prior variance of columns that the others nearly determine."""

from dataclasses import replace

import numpy as np

from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable
from mnarpp.limits import MAX_CORRELATED_COLUMNS
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import is_auto
from mnarpp.validation import validate_column_names

#: A column's spread counts for at most this many of its residual standard deviations.
_MAX_SPREAD_RATIO = 3.0
_MIN_SHARE = 0.05
_MAX_ROWS, _MIN_ROWS_PER_COLUMN = 5000, 3


def scale_collinear_priors(spec: Mixture, table: EncodedTable) -> EncodedTable:
    """Set each column's ``spread_share``, from its regression on the others in complete rows.

    The prior's scatter matrix is diagonal, so it would otherwise inflate the variance along the
    directions in which correlated columns hardly vary.
    """
    requested, schema = spec.resolved_structure.collinear, table.schema
    if not is_auto(requested):
        validate_column_names("collinear", requested or (), [*schema.names, *schema.empty])
    indices = schema.continuous
    if not requested or not 1 < len(indices) <= MAX_CORRELATED_COLUMNS:
        return table
    sample = table
    if table.n_rows > _MAX_ROWS:
        sample = sample_stratified_rows(table, _MAX_ROWS, np.random.default_rng(0))
    rows = ~sample.missing[:, indices].any(axis=1) & (sample.row_weights > 0)
    if (n := sample.row_counts[rows].sum()) < _MIN_ROWS_PER_COLUMN * len(indices):
        return table
    values = (sample.values[rows][:, indices] - schema.centres[indices]) / schema.scales[indices]
    covariance = np.cov(values.T, aweights=sample.row_weights[rows], ddof=0)
    precisions = np.linalg.inv(covariance + 1e-8 * np.eye(len(indices))).diagonal()
    sds = schema.scales[indices] * np.sqrt(n / (n - len(indices)) / precisions)
    columns = list(schema.columns)
    for j, sd in zip(indices, sds, strict=True):
        if is_auto(requested) or columns[j].name in requested:
            share = np.clip(_MAX_SPREAD_RATIO * sd / columns[j].spread, _MIN_SHARE, 1)
            columns[j] = replace(columns[j], spread_share=float(share))
    return replace(table, schema=replace(schema, columns=tuple(columns)))
