"""Inference of each column's kind, and of the statistics that priors and variance floors use."""

from collections.abc import Hashable
from dataclasses import replace
from decimal import Decimal
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.censored_scale import prefers_log_scale
from mnarpp.data.censoring import ABOVE, BELOW, OPERATOR, parse_censored_cells, strip_operators
from mnarpp.data.encoding import (
    convert_to_numbers,
    factorize_cells,
    parse_numbers,
    transform_values,
)
from mnarpp.data.identifiers import (
    create_date_error,
    create_identifier_error,
    reject_numeric_identifiers,
    reject_text_dates,
    reject_text_identifiers,
)
from mnarpp.data.kinds import KINDS, MAX_NUMERIC_LEVELS
from mnarpp.data.level_order import create_ordinal_column, sort_numeric_levels
from mnarpp.data.schema import Column
from mnarpp.data.transforms import IDENTITY
from mnarpp.exceptions import InputError
from mnarpp.limits import MAX_LEVELS
from mnarpp.messages import Option
from mnarpp.parallel import compute_dot

MIN_POINT_MASS = 0.25
MAX_SHARE_BEYOND_POINT_MASS = 0.05
N_BINS = 4
#: The minimum sample size for detecting a point mass or skewness.
MIN_CELLS = 10
_TEMPORAL_TYPES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")


def infer_column_schema(
    cells: pd.Series, declared_kind: str | None, row_weights: np.ndarray, covariate: bool = False
) -> Column | None:
    """Return a column's kind, levels and scale, or None if it has no observed value.

    Statistics are computed from the distinct values and their total weights, so they do not depend
    on the row order, and a weight of w equals w copies. Only validation uses unweighted rows,
    because an identifier is distinct in each row whatever its weight.
    """
    name, inferred_type = cells.name, pd.api.types.infer_dtype(cells, skipna=True)
    if cells.isna().all():
        return None
    if inferred_type == "complex" or cells.dtype.kind == "c":
        raise InputError(
            t"Column {name!r} holds complex numbers. Split it into real and imaginary parts.",
            "complex_values",
        )
    is_temporal = inferred_type in _TEMPORAL_TYPES or cells.dtype.kind in "mM"
    declared = KINDS[declared_kind] if declared_kind else None
    if is_temporal and not (declared and declared.is_categorical):
        raise create_date_error(name)
    is_numeric = has_numeric_storage(cells)
    if not covariate and (
        declared.is_censored if declared else not is_numeric and _has_limits(cells)
    ):
        return _create_censored_column(cells, declared_kind, row_weights)
    if declared.is_categorical if declared else not is_numeric:
        if is_numeric:
            convert_to_numbers(cells)
        column = _create_categorical_column(cells, validate_text=declared is None)
        if column and declared and declared.is_ordered:
            return create_ordinal_column(column, cells)
        return column

    numbers = convert_to_numbers(cells)
    observed = ~np.isnan(numbers)
    if not len(numbers := numbers[observed]):
        return None
    is_weighted = bool((row_weights != 1).any())
    values, totals = sum_weights_by_value(numbers, row_weights[observed] if is_weighted else None)
    # Distinct integers above 2**53 can be equal as floats.
    exceeds_precision = inferred_type == "integer" and np.abs(values).max() > 2**53
    n_distinct = cells.nunique() if exceeds_precision else len(values)
    if declared_kind is None and _has_codes(values, totals, n_distinct) and not covariate:
        return _create_categorical_column(cells, validate_text=False)
    if declared_kind is None and n_distinct > len(values):
        reason = "its integers differ only after 16 digits"
        raise create_identifier_error(name, reason, "categorical")
    transform_values(name, declared_kind or "continuous", values)
    if len(values) == 1:
        return _create_categorical_column(cells, validate_text=False)
    if declared_kind is None and not covariate:
        reject_numeric_identifiers(name, numbers, is_weighted)
    kind = declared_kind or ("continuous" if covariate else None)
    column = create_numeric_column(name, kind, values, totals)
    return replace(column, incomplete=not observed.all())


def has_numeric_storage(cells: pd.Series) -> bool:
    """Return whether the cells are stored as numbers, and not as text, booleans or categories."""
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.dtype.kind in "iuf"
    values = factorize_cells(cells)[1]
    is_numeric = all(isinstance(value, int | float | Decimal) for value in values)
    return is_numeric and not all(isinstance(value, bool) for value in values)


def _has_codes(values: np.ndarray, totals: np.ndarray, n_distinct: int) -> bool:
    return (
        n_distinct <= MAX_NUMERIC_LEVELS
        and totals.sum() >= _get_min_code_repeats(values) * n_distinct
    )


def _has_limits(cells: pd.Series) -> bool:
    """Return whether some cells are limits such as ``<5``, and all the others are numbers."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    values = factorize_cells(cells)[1]
    if not any(isinstance(value, str) and OPERATOR.match(value) for value in values):
        return False
    stripped, signs = strip_operators(values)
    return bool((signs == 0).any() and not np.isnan(parse_numbers(stripped)).any())


def _create_censored_column(
    cells: pd.Series, declared_kind: str | None, row_weights: np.ndarray
) -> Column | None:
    """Summarize a column with its limits as values, except for the spread, which ties shrink."""
    name, (numbers, signs) = cells.name, parse_censored_cells(cells)
    is_observed = ~np.isnan(numbers)
    numbers, signs, weights = (array[is_observed] for array in (numbers, signs, row_weights))
    exact = sum_weights_by_value(numbers[signs == 0], weights[signs == 0])
    n_distinct = len(exact[0])
    is_constant = len(np.unique(numbers)) <= 1 and len(np.unique(signs)) <= 1
    if is_constant or (not declared_kind and (n_distinct < 2 or _has_codes(*exact, n_distinct))):
        coded = _create_categorical_column(cells, validate_text=False)
        return coded and replace(coded, levels=sort_numeric_levels(coded.levels) or coded.levels)
    if n_distinct < 2:
        raise InputError(
            t"Column {name!r} has fewer than 2 distinct uncensored values, so its scale is "
            t"undetermined. Declare {Option('kinds', {name: 'categorical'})}.",
            "degenerate_scale",
        )
    kind = declared_kind or "censored"
    if (log_kind := KINDS[kind].log_kind) and prefers_log_scale(numbers, signs, weights):
        kind = log_kind
    column = create_numeric_column(name, kind, *sum_weights_by_value(numbers, weights))
    spread = min(create_numeric_column(name, kind, *exact).spread, column.scale)
    limits = []
    for sign in (BELOW, ABOVE) if signs.any() else ():
        values, totals = sum_weights_by_value(numbers[signs == sign], weights[signs == sign])
        values = np.append(column.transform.transform_values(values), sign * np.inf)
        limits.append(float(values[np.searchsorted(np.cumsum(totals), totals.sum() / 2)]))
    remark = f"{weights @ (signs != 0) / weights.sum():.1%} of its values are censored"
    return replace(
        column, incomplete=not is_observed.all(), spread=spread, limits=tuple(limits), remark=remark
    )


def _get_min_code_repeats(values: np.ndarray) -> int:
    """Return the mean frequency from which values count as codes.

    Numbers with more than three decimals are seldom codes, so their threshold is higher.
    """
    return 2 if len(values) <= 2 or np.allclose(values, values.round(3), 1e-6, 0) else 5


def sum_weights_by_value(
    numbers: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values and the total weight of each, by default its count."""
    if weights is None or (weights == 1).all():
        values, counts = np.unique(numbers, return_counts=True)
        return values, counts.astype(float)
    values, indices = np.unique(numbers, return_inverse=True)
    return values, np.bincount(indices, weights)


def _create_categorical_column(cells: pd.Series, validate_text: bool) -> Column | None:
    codes, values = factorize_cells(cells)
    if not values:
        return None
    if validate_text:
        _validate_text_levels(cells, values, np.bincount(codes[codes >= 0]))
    if (n_levels := len(values)) > MAX_LEVELS:
        raise InputError(
            t"Column {cells.name!r} has {n_levels:,} levels, above the limit of "
            t"{MAX_LEVELS:,}. Merge the rare ones, or drop it.",
            "limit_exceeded",
        )
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = sorted(values, key=cells.cat.categories.get_loc)
    else:
        levels = sorted(values, key=_get_level_sort_key)
    remark = "constant" if len(levels) == 1 else ""
    return Column(
        cells.name, "categorical", bool((codes < 0).any()), levels=tuple(levels), remark=remark
    )


def _get_level_sort_key(level: Any) -> tuple[bool, Any]:
    return (False, level) if isinstance(level, int | float | Decimal) else (True, str(level))


def _validate_text_levels(cells: pd.Series, values: list[Any], counts: np.ndarray) -> None:
    """Reject text that represents measurements, dates or identifiers."""
    name, n_cells = cells.name, counts.sum()
    has_categories = isinstance(cells.dtype, pd.CategoricalDtype)
    if not has_categories:
        reject_text_dates(name, values, counts)
    is_number = np.isfinite(parse_numbers(values)) & [not isinstance(v, bool) for v in values]
    is_numeric = counts[is_number].sum() > n_cells / 2 or is_number.sum() > MAX_NUMERIC_LEVELS
    if is_numeric and not has_categories:
        # Raises on non-numeric text, or a missing-value code would be a level.
        convert_to_numbers(cells)
        if is_number.sum() > MAX_NUMERIC_LEVELS:
            option = Option("kinds", {name: "continuous"})
            raise InputError(
                t"Column {name!r} holds numbers stored as text. Declare {option} or "
                t"'categorical', or drop it if it is an identifier.",
                "numbers_as_text",
            )
    if is_number.sum() > max(MAX_NUMERIC_LEVELS, len(values) / 2) and not is_number.all():
        labels = [value for value, numeric in zip(values, is_number, strict=True) if not numeric]
        raise InputError(
            t"Column {name!r} has {is_number.sum():,} numeric categories beside the labels "
            t"{labels:list:5}. Replace the labels with numbers or missing values and convert it "
            t"to numbers, or declare {Option('kinds', {name: 'categorical'})}.",
            "non_numeric_values",
        )
    reject_text_identifiers(name, values, n_cells)


def create_numeric_column(
    name: Hashable, kind: str | None, values: np.ndarray, totals: np.ndarray
) -> Column:
    """Summarize sorted distinct ``values`` with weights ``totals``. A kind of None is inferred."""
    point_masses = _find_boundary_point_masses(totals)
    if kind == "binned" or (kind is None and len(point_masses)):
        return _create_binned_column(name, values, totals, point_masses)

    kind = kind or "continuous"
    values = transform_values(name, kind, values)
    shares = totals / totals.sum()
    centre = compute_dot(shares, values)
    max_deviation = max(centre - values[0], values[-1] - centre)
    if max_deviation < 1e-100 or values[0] == values[-1]:
        raise InputError(
            t"The values of column {name!r} are too close together for floating-point arithmetic. "
            t"Rescale it, or declare it 'categorical'.",
            "degenerate_scale",
        )
    scale = float(
        max_deviation * np.sqrt(compute_dot(shares, ((values - centre) / max_deviation) ** 2))
    )
    # The first decile of the spacings, because the minimum is often rounding error.
    spacings = np.diff(values)
    spacings.partition(len(spacings) // 10)
    resolution = float(spacings[len(spacings) // 10])
    is_count, remark = KINDS[kind].is_count, ""
    if not is_count and KINDS[kind].transform is IDENTITY:
        remark = _describe_skewness(values, totals)
    spread, cumulative = scale, np.cumsum(totals)
    if not is_count:
        spread = min(scale, max(_compute_spread(values, totals, cumulative), 2 * resolution))
    median_index = np.searchsorted(cumulative, totals.sum() / 2)
    minimum, median, maximum = values[[0, median_index, -1]].tolist()
    statistics = (centre, scale, spread, resolution, minimum, median, maximum)
    return Column(name, kind, False, *statistics, remark=remark)


def _find_boundary_point_masses(totals: np.ndarray) -> np.ndarray:
    """Return the indices of values that have a large share of the weight and little beyond them."""
    if totals.max() < MIN_POINT_MASS * (total := totals.sum()):
        return np.empty(0, int)
    cumulative = np.cumsum(totals)
    tail_weights = np.minimum(cumulative - totals, total - cumulative)
    is_boundary = tail_weights <= MAX_SHARE_BEYOND_POINT_MASS * total
    return np.flatnonzero(is_boundary & (totals >= MIN_POINT_MASS * total) & (total >= MIN_CELLS))


def _describe_skewness(values: np.ndarray, totals: np.ndarray) -> str:
    """Suggest the lognormal kind if the skewness exceeds 2 and the logarithm halves it."""
    if values[0] > 0 and totals.sum() >= MIN_CELLS:
        shares = totals / totals.sum()
        skewness = _compute_skewness(values, shares)
        if skewness > 2 and abs(_compute_skewness(np.log(values), shares)) < skewness / 2:
            return f"strongly skewed ({skewness:.1f}): consider 'lognormal'"
    return ""


def _compute_skewness(values: np.ndarray, shares: np.ndarray) -> float:
    deviations = values - compute_dot(shares, values)
    deviations /= max(-deviations[0], deviations[-1])
    squares = deviations**2
    return compute_dot(shares, deviations * squares) / compute_dot(shares, squares) ** 1.5


def _compute_spread(values: np.ndarray, totals: np.ndarray, cumulative: np.ndarray) -> float:
    """Return the sd of the normal whose shortest 20% interval is as wide as this column's.

    Unlike the column's standard deviation, it does not grow with the separation of the clusters.
    """
    total = cumulative[-1]
    coverage = min(max(0.2, MIN_CELLS / total), 0.9)
    starts = np.arange(0, len(values), max(1, len(values) // 4096))
    targets = cumulative[starts] - totals[starts] + coverage * total * (1 - 1e-9)
    ends = np.searchsorted(cumulative, targets)
    is_in_range = ends < len(values)
    min_width = (values[ends[is_in_range]] - values[starts[is_in_range]]).min()
    return float(min_width / (2 * NormalDist().inv_cdf(0.5 + coverage / 2)))


def _create_binned_column(
    name: Hashable, values: np.ndarray, totals: np.ndarray, point_masses: np.ndarray
) -> Column:
    """Create one level for each point mass, and quantile bins for the other values."""
    cumulative = np.cumsum(np.where(np.isin(np.arange(len(values)), point_masses), 0, totals))
    cuts = np.searchsorted(cumulative, np.arange(1, N_BINS) / N_BINS * cumulative[-1] * (1 - 1e-9))
    stops = np.unique([*point_masses, *(point_masses + 1), *(cuts + 1), len(values)])
    stops = stops[stops > 0]
    labels, means, percentiles = [], [], []
    bins = zip(np.split(values, stops[:-1]), np.split(totals, stops[:-1]), strict=True)
    for bin_values, bin_totals in bins:
        labels.append(" to ".join(f"{x:.10g}" for x in np.unique(bin_values[[0, -1]])))
        means.append(float(np.average(bin_values, weights=bin_totals)))
        ranks = (np.arange(100) + 0.5) / 100 * bin_totals.sum()
        indices = np.searchsorted(np.cumsum(bin_totals), ranks)
        percentiles.append(tuple(bin_values[indices].tolist()))
    share = totals[point_masses].sum() / totals.sum()
    point_mass_values = " and ".join(f"{x:g}" for x in values[point_masses])
    return Column(
        name,
        "binned",
        levels=tuple(labels),
        edges=tuple(((values[stops[:-1] - 1] + values[stops[:-1]]) / 2).tolist()),
        bin_means=tuple(means),
        bin_values=tuple(percentiles),
        remark=f"{share:.0%} of its values are {point_mass_values}" if point_mass_values else "",
    )
