"""The covariates of an outcome regression: their terms, and imputations of missing values."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mnarpp.analysis.cluster_weights import ClusterWeights
from mnarpp.analysis.outcomes import encode_variable, resolve_row_columns
from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable, prepare_table, resolve_row_values
from mnarpp.exceptions import InputError
from mnarpp.inference.em.estimation import fit_table
from mnarpp.results.summary import format_level
from mnarpp.spec.mixture import Mixture
from mnarpp.validation import convert_to_tuple, validate_column_names

_N_IMPUTATIONS = 20

#: A description, and numbers or level indices.
type Variable = tuple[Column, np.ndarray]


def encode_covariates(covariates: Any, table: EncodedTable) -> list[Variable]:
    """Encode a table, one variable, or the fitted table's columns of these names."""
    if isinstance(covariates, np.ndarray) and covariates.ndim == 2:
        items = [
            resolve_row_values("covariates", x, table.frame).rename(j)
            for j, x in enumerate(covariates.T)
        ]
    elif hasattr(covariates, "shape") and not isinstance(covariates, pd.Index):
        items = resolve_row_columns("covariates", covariates, table)
    else:
        names = convert_to_tuple(covariates)
        validate_column_names("covariates", names, table.frame.columns.tolist())
        items = [table.frame[name] for name in names]
    return [encode_variable(cells, table) for cells in items]


def create_terms(variables: list[Variable], n_rows: int) -> tuple[list[str], np.ndarray]:
    """Return the names and the (row, term) values: numbers, and indicators of later levels."""
    names, terms = [], [np.empty((n_rows, 0))]
    for column, values in variables:
        codes = np.unique(values).astype(int)[1:] if column.levels else None
        if codes is None:
            names.append(str(column.name))
        else:
            names += [f"{column.name}={format_level(column.levels[code])}" for code in codes]
        terms.append(values[:, None] if codes is None else values[:, None] == codes)
        centred = np.hstack(terms) - np.hstack(terms).mean(axis=0)
        scaled = centred / np.maximum(centred.std(axis=0), 1e-300)
        if np.ptp(values) == 0 or np.linalg.matrix_rank(scaled.T @ scaled, 1e-9 * n_rows) < len(
            names
        ):
            raise InputError(
                t"Covariate {column.name!r} is constant, or determined by the earlier ones, in the "
                t"rows that have the outcome. Drop it.",
                "collinear_covariate",
            )
    return names, np.hstack(terms)


def impute_covariates(
    variables: list[Variable], targets: np.ndarray, weights: ClusterWeights
) -> list[list[Variable]]:
    """Return completions from one cluster of the covariates, outcome, memberships and features."""
    if not any(np.isnan(values).any() for _, values in variables):
        return [variables]
    if empty := [column.name for column, values in variables if np.isnan(values).all()]:
        raise InputError(
            t"{empty:list} have no values in the rows that have the outcome.", "empty_outcome"
        )
    if targets.shape[1] == 2:
        # The Nelson-Aalen cumulative hazard stands for the time (White and Royston, 2009).
        times, events = targets.T
        at_risk = stats.rankdata(-times, "max")
        hazards = pd.Series(events / at_risk).groupby(times).sum().cumsum()
        targets = np.column_stack([hazards[times], events])
    # The weights depend on the features through this projection, so imputations must keep it.
    features = weights.features @ (
        (weights.features.T * weights.row_weights) @ weights.membership[:, 1:]
    )
    cells = np.column_stack(
        [*(values for _, values in variables), targets, weights.membership[:, 1:], features]
    )
    has_levels = [bool(column.levels) for column, _ in variables]
    frame = pd.DataFrame(cells).loc[:, lambda x: x.nunique() > 1]
    kinds = {
        j: "categorical"
        if has_levels[j : j + 1] == [True] or frame[j].nunique() == 2
        else "continuous"
        for j in frame.columns
    }
    weighting = weights.result.table.weighting
    option = {"frequency": "sample_weight", "survey": "survey_weight"}.get(weighting or "")
    table = prepare_table(frame, kinds, **{option: weights.row_weights} if option else {})
    fit = fit_table(Mixture(1, "MCAR", structure="basic"), table, "map", 1, weights.result.seed)
    return [
        [
            (
                column,
                imputed[j].to_numpy(float)
                if j in imputed
                else np.full(len(values), np.nanmax(values)),
            )
            for j, (column, values) in enumerate(variables)
        ]
        for imputed in fit.impute(_N_IMPUTATIONS)
    ]
