"""Rubin's rules: one estimate and interval from the analyses of several imputed tables."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.validation import compute_interval_quantiles

_ESTIMATES, _VARIANCES, _DF = Option("estimates"), Option("variances"), Option("complete_df")


def pool_estimates(
    estimates: Any,
    variances: Any = None,
    *,
    complete_df: float | None = None,
    probability: float = 0.95,
) -> pd.DataFrame:
    """Pool the analyses of multiply imputed tables by Rubin's rules.

    Parameters
    ----------
    estimates
        For each imputed table: a number, a vector or Series of terms, or a fitted statsmodels
        result (any object with ``params`` and ``bse``). A 2-D array or DataFrame has one row each.
    variances
        The squared standard errors, in the same form. Omit them for fitted results.
    complete_df
        The degrees of freedom of the analysis of one complete table. By default the results'
        smallest ``df_resid``, and infinite if there is none.
    probability
        Of the intervals.

    Returns
    -------
    One row for each term: ``estimate``, ``standard_error``, ``lower``, ``upper``, ``df`` (Barnard
    and Rubin, 1999), the two-sided ``p_value`` against 0, and ``missing_information``, the fraction
    of the information about the term that the missing values cost.

    Examples
    --------
    >>> import mnarpp as mp
    >>> pooled = mp.pool_estimates([1.0, 2.0, 3.0], [1.0, 1.0, 1.0])
    >>> pooled[["estimate", "standard_error", "df"]].round(3).to_numpy().tolist()
    [[2.0, 1.528, 6.125]]
    """
    _, upper_level = compute_interval_quantiles(probability)
    items = _list_analyses(_ESTIMATES, estimates)
    if variances is None:
        if not all(hasattr(item, "params") and hasattr(item, "bse") for item in items):
            raise InputError(
                t"Give {_VARIANCES}, unless {_ESTIMATES} are fitted results with params and bse.",
                "absent_variances",
            )
        if complete_df is None:
            complete_df = min(getattr(item, "df_resid", np.inf) for item in items)
        items, variances = [item.params for item in items], [item.bse**2 for item in items]
    complete_df = np.inf if complete_df is None else complete_df
    if (
        isinstance(complete_df, bool)
        or not isinstance(complete_df, Real)
        or complete_df <= 0
        or np.isnan(complete_df)
    ):
        raise InputError(t"{_DF} must be positive, not {complete_df!r}.", "invalid_df")
    values = _stack_analyses(_ESTIMATES, items)
    squared_errors = _stack_analyses(_VARIANCES, _list_analyses(_VARIANCES, variances), values)
    if (squared_errors < 0).any(axis=None):
        raise InputError(t"{_VARIANCES} must not be negative.", "invalid_estimates")

    m, mean = len(values), values.mean().to_numpy()
    between = (1 + 1 / m) * values.var().to_numpy()
    total = squared_errors.mean().to_numpy() + between
    share = np.divide(between, total, out=np.zeros(len(total)), where=total > 0)
    standard_errors = np.sqrt(total)
    with np.errstate(divide="ignore", invalid="ignore"):
        # The reciprocals of the two degrees of freedom add.
        inverse_df = share**2 / (m - 1)
        if np.isfinite(complete_df):
            inverse_df += (complete_df + 3) / ((complete_df + 1) * complete_df * (1 - share))
        df = 1 / inverse_df
        half_widths = stats.t.ppf(upper_level, df) * standard_errors
        p_values = 2 * stats.t.sf(np.abs(mean) / standard_errors, df)
    columns = {
        "estimate": mean,
        "standard_error": standard_errors,
        "lower": mean - half_widths,
        "upper": mean + half_widths,
        "df": df,
        "p_value": p_values,
        "missing_information": share + (1 - share) * 2 / (df + 3),
    }
    return pd.DataFrame(columns, values.columns.to_flat_index().rename("term"))


def _list_analyses(option: Option, analyses: Any) -> list[Any]:
    if isinstance(analyses, pd.DataFrame):
        analyses = [row for _, row in analyses.iterrows()]
    is_list = pd.api.types.is_list_like(analyses) and not isinstance(analyses, Mapping)
    if len(items := list(analyses) if is_list else []) < 2:
        raise InputError(
            t"{option} must be a list with one item for each of at least 2 imputed tables, as from "
            t"impute(20).",
            "too_few_imputations",
        )
    return items


def _stack_analyses(
    option: Option, items: list[Any], template: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return (imputation, term) numbers. Labelled terms are matched by label, others by order."""
    try:
        rows = [pd.Series(item, dtype=float) for item in items]
    except TypeError, ValueError:
        raise InputError(
            t"Each item of {option} must be a number or a vector of numbers.", "invalid_estimates"
        ) from None
    if template is not None and len(rows) != len(template):
        raise InputError(
            t"{option} has {len(rows)} items, but {_ESTIMATES} has {len(template)}.",
            "shape_mismatch",
        )
    terms = rows[0].index if template is None else template.columns
    for index, row in enumerate(rows):
        is_labelled = not row.index.equals(pd.RangeIndex(len(row))) and not row.index.equals(terms)
        is_permutation = terms.is_unique and set(row.index) == set(terms)
        if len(row) != len(terms) or (is_labelled and not is_permutation):
            raise InputError(
                t"Item {index} of {option} has the terms {row.index:list}, but the first estimate "
                t"has {terms:list}. Fit the same terms to every imputed table.",
                "shape_mismatch",
            )
        rows[index] = row[terms] if is_labelled else row
    stacked = pd.DataFrame(np.array(rows), columns=terms)
    if len(invalid := terms[~np.isfinite(stacked).all().to_numpy()]):
        raise InputError(
            t"{option} are not finite for the terms {invalid:list}. Check that each analysis "
            t"converged.",
            "invalid_estimates",
        )
    return stacked
