"""The analysis of each completed table: the default estimator, and pooling a user's."""

import re
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mnarpp.analysis.delta.design import Arms
from mnarpp.analysis.pooling import pool_estimates
from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.results.summary import format_level
from mnarpp.validation import convert_to_tuple

type Estimator = Callable[[pd.DataFrame], Any]

_ESTIMATOR, _TERM = Option("estimator"), Option("term")


class _Analysis(NamedTuple):
    """The part of a statsmodels result that ``pool_estimates`` reads."""

    params: Any
    bse: Any
    df_resid: float


def create_mean_estimator(column: Hashable, arms: Arms, row_weights: np.ndarray) -> Estimator:
    """Return an estimator of the mean, or of each arm's difference from the reference arm's."""
    codes, (reference, *others) = arms.codes, map(format_level, arms.labels)
    shares = row_weights / np.bincount(codes, row_weights)[codes]
    counts = np.bincount(codes, row_weights > 0)
    terms = pd.Index([f"{label} - {reference}" for label in others] or ["mean"])

    def estimate_means(table: pd.DataFrame) -> _Analysis:
        values = table[column].to_numpy()
        means = np.bincount(codes, shares * values)
        # The linearization variance, which is s² / n for equal weights.
        squares = (shares * (values - means[codes])) ** 2
        variances = np.bincount(codes, squares) * counts / (counts - 1)
        if others:
            means, variances = means[1:] - means[0], variances[1:] + variances[0]
        standard_errors = pd.Series(np.sqrt(variances), terms)
        return _Analysis(pd.Series(means, terms), standard_errors, (counts - 1).sum())

    return estimate_means


def pool_analyses(
    estimator: Estimator, tables: Iterable[pd.DataFrame], probability: float
) -> pd.DataFrame:
    """Apply ``estimator`` to each table, and pool by Rubin's rules."""
    analyses, pairs = [], []
    for table in tables:
        output = estimator(table)
        if hasattr(output, "params") and hasattr(output, "bse"):
            # A fitted result holds its design matrix, so it is not kept.
            df_resid = getattr(output, "df_resid", np.inf)
            analyses.append(_Analysis(output.params, output.bse, df_resid))
        elif isinstance(output, tuple | list) and len(output) == 2:
            pairs.append(output)
        else:
            type_name = type(output).__name__
            raise InputError(
                t"{_ESTIMATOR} must return (estimate, variance), or a fitted statsmodels result "
                t"as from smf.ols(formula, table).fit(), not {type_name}.",
                "invalid_estimator",
            )
    if analyses and pairs:
        raise InputError(
            t"{_ESTIMATOR} must return the same type for every table.", "invalid_estimator"
        )
    arguments = [analyses] if analyses else zip(*pairs, strict=True)
    return pool_estimates(*arguments, probability=probability)


def select_terms(available: list[Any], term: Any, arms: Arms) -> list[Any]:
    """Return the terms that ``term`` names; by default the only one, or those of the arms."""
    if term is not None:
        terms = list(convert_to_tuple(term))
        if not terms or any(name not in available for name in terms):
            raise InputError(
                t"{_TERM} is {term!r}, but the estimator's terms are {available:list:30}.",
                "unknown_term",
            )
        return terms
    if len(available) == 1:
        return available
    terms = []
    if arms.cells is not None:
        pattern = re.compile(rf"(?<!\w){re.escape(str(arms.cells.name))}(?!\w)")
        terms = [name for name in available if isinstance(name, str) and pattern.search(name)]
    # More terms than contrasts are arm means or interactions, and none is the treatment effect.
    if not 0 < len(terms) < len(arms.labels):
        raise InputError(
            t"The estimator has the terms {available:list:30}. Pass the one to test as {_TERM}.",
            "ambiguous_term",
        )
    return terms
