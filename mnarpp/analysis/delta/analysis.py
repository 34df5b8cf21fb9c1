"""``run_delta_analysis``: impute once, then shift, analyze and pool at each delta."""

from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mnarpp.analysis.delta.design import (
    Arms,
    DeltaAxis,
    is_finite_number,
    resolve_arms,
    resolve_delta_axes,
)
from mnarpp.analysis.delta.estimators import (
    Estimator,
    create_mean_estimator,
    pool_analyses,
    select_terms,
)
from mnarpp.analysis.delta.imputation import fit_mar_model, sample_completed_tables
from mnarpp.analysis.delta.result import DeltaAnalysis
from mnarpp.analysis.delta.tipping import find_tipping_point
from mnarpp.data.encoding import convert_to_numbers
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError, emit_warnings
from mnarpp.messages import Message, Option, create_warning, format_list
from mnarpp.progress import create_progress_bar
from mnarpp.quantities import MIN_OBSERVATIONS
from mnarpp.results.column_support import Bounds, resolve_supports
from mnarpp.results.comparison import Comparison
from mnarpp.results.fit import Fit
from mnarpp.results.parametric import ParametricResult
from mnarpp.validation import (
    resolve_seed,
    validate_column_names,
    validate_fraction,
    validate_integer,
)

_MIN_ROWS_PER_COLUMN = 5


def run_delta_analysis(
    result: ParametricResult | Comparison,
    column: Hashable,
    deltas: Any,
    *,
    by: Any = None,
    estimator: Estimator | None = None,
    reference: Any = None,
    term: Any = None,
    null_value: float = 0.0,
    bounds: Bounds = None,
    n_imputations: int = 100,
    probability: float = 0.95,
    seed: int | None = None,
    progress: bool = True,
) -> DeltaAnalysis:
    """Add each delta to the imputed values of a column, and find where the conclusion changes.

    Delta 0 is missing at random, whatever the mechanism of ``result``: each arm is refitted with
    an ignorable mechanism. All deltas shift the same imputations.

    Parameters
    ----------
    result
        A Fit or a Posterior, or a Comparison for its best result. It supplies the table, the
        kinds, the priors and the maximum number of clusters.
    column
        The numeric outcome.
    deltas
        In the units of ``column``; 0 is always included. A list shifts every arm but the
        reference, or every row without ``by``. A mapping from arms to lists gives the grid of all
        combinations, and leaves other arms at 0. A tuple of arms as a key shifts them equally.
    by
        The arm: a column's name, or one label for each row.
    estimator
        Takes a completed table, and returns a fitted statsmodels result or (estimate, variance).
        By default the mean of ``column`` or, with ``by``, each arm's mean minus the reference's.
    reference
        The control arm. By default the one with a label such as "placebo" or "control", and
        otherwise the first category or the lowest label.
    term
        The estimator's term or terms to report. By default the only one, or those of ``by``.
    null_value
        The value that is tested, such as a non-inferiority margin.
    bounds
        As for ``impute``. Those of ``column`` apply after the shift, and by default it has none.
    n_imputations, probability
        The number of completed tables, and the level of the intervals and of the two-sided test.
    seed
        For the fits and the draws; by default the result's own.
    progress
        Whether to show a progress bar once the call has taken a second.
    """
    result = result.best if isinstance(result, Comparison) else result
    _validate_arguments(result, estimator, null_value)
    n_imputations = validate_integer("n_imputations", n_imputations, 2)
    probability = validate_fraction("probability", probability)
    seed, table = result.seed if seed is None else resolve_seed(seed), result.table
    index = _find_outcome_index(table, column)
    mask, support = table.mask[:, index], resolve_supports(table, bounds)[index]
    arms = resolve_arms(table.frame, by, reference)
    axes = resolve_delta_axes(deltas, arms)
    arm_table = _tabulate_arms(table, index, arms, axes)

    frame = table.frame
    if arms.cells is not None and arms.cells.name not in frame.columns:
        frame = frame.copy(deep=False)
        frame[arms.cells.name] = arms.cells.array
    arm_rows = [np.flatnonzero(arms.codes == code) for code in range(len(arms.labels))]
    # The arms' draws must be independent, or their errors would cancel in a difference.
    seeds = np.random.SeedSequence(seed).generate_state(len(arm_rows)).tolist()
    fits = [fit_mar_model(result, *pair) for pair in zip(arm_rows, seeds, strict=True)]
    completed = sample_completed_tables(
        frame, list(zip(arm_rows, fits, strict=True)), column, bounds, n_imputations
    )
    # (axis, cell): whether the axis shifts each imputed cell.
    is_shifted = np.array(
        [np.isin(arms.codes[mask], list(map(arms.labels.index, axis.arms))) for axis in axes]
    )

    def iterate_shifted_tables(point: tuple[float, ...]) -> Iterator[pd.DataFrame]:
        shifts = np.array(point) @ is_shifted
        for own in completed:
            values, shifted = convert_to_numbers(own[column]).copy(), own.copy(deep=False)
            values[mask] = np.clip(values[mask] + shifts, support.lower, support.upper)
            shifted[column] = values
            yield shifted

    analyze_table = estimator or create_mean_estimator(column, arms, table.row_weights)

    @cache
    def pool_at(point: tuple[float, ...]) -> pd.DataFrame:
        return pool_analyses(analyze_table, iterate_shifted_tables(point), probability)

    terms = pool_at((0.0,) * len(axes)).index.tolist()
    if estimator or term is not None:
        terms = select_terms(terms, term, arms)
    estimates, tipping_points = _scan_grid(pool_at, axes, terms, null_value, progress)
    notes = (*arms.notes, *_check_fits(fits, arms, column))
    emit_warnings(notes)
    return DeltaAnalysis(
        table=estimates,
        tipping_points=tipping_points,
        arms=arm_table,
        fits=dict(zip(arms.labels, fits, strict=True)),
        reference=arms.labels[0],
        column=column,
        axes=tuple(axes),
        null_value=float(null_value),
        probability=probability,
        n_imputations=n_imputations,
        seed=seed,
        notes=notes,
    )


def _scan_grid(
    pool_at: Callable[[tuple[float, ...]], pd.DataFrame],
    axes: list[DeltaAxis],
    terms: list[Any],
    null_value: float,
    progress: bool,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables of estimates and of tipping points."""
    names, grids = [axis.name for axis in axes], [axis.deltas for axis in axes]
    points, parts, tipping_points = list(product(*grids)), [], []

    def compute_bounds(others: tuple[float, ...], term: Any, delta: float) -> np.ndarray:
        pooled = pool_at((*others, delta))
        return pooled.loc[[term], ["lower", "upper"]].to_numpy()[0] - null_value

    with create_progress_bar(len(points), "Deltas", progress) as bar:
        for point in points:
            rows = pool_at(point).loc[terms].reset_index()
            parts.append(pd.DataFrame([point] * len(terms), columns=names).join(rows))
            if point[-1] == grids[-1][-1]:
                for term in terms:
                    delta = find_tipping_point(partial(compute_bounds, point[:-1], term), grids[-1])
                    tipping_points.append((*point[:-1], delta, term))
            bar.update()
    table = pd.concat(parts, ignore_index=True)
    statistics = (table["estimate"] - null_value).abs() / table["standard_error"]
    table["p_value"] = 2 * stats.t.sf(statistics, table["df"])
    return table, pd.DataFrame(tipping_points, columns=[*names, "term"])


def _validate_arguments(result: Any, estimator: Any, null_value: Any) -> None:
    if not isinstance(result, ParametricResult):
        type_name = type(result).__name__
        raise InputError(
            t"run_delta_analysis takes a Fit, a Posterior or a Comparison, not {type_name}.",
            "invalid_result_type",
        )
    if result.table.weighting == "frequency":
        raise InputError(
            t"Each patient needs a separate imputation. Repeat the rows instead of passing "
            t"{Option('sample_weight')}, and fit again.",
            "unsupported_weights",
        )
    if result.table.sampling_units is not None:
        raise InputError(
            t"The imputation model takes rows as independent, so it cannot honour "
            t"{Option('strata')} or {Option('psu')}. If they are, fit again without these.",
            "unsupported_weights",
        )
    if not (estimator is None or callable(estimator)):
        raise InputError(
            t"{Option('estimator')} must be a function of a completed table, not {estimator!r}.",
            "invalid_estimator",
        )
    if not is_finite_number(null_value):
        raise InputError(
            t"{Option('null_value')} must be a finite number, not {null_value!r}.",
            "invalid_null_value",
        )


def _find_outcome_index(table: EncodedTable, column: Hashable) -> int:
    validate_column_names("column", [column], table.frame.columns.tolist())
    names = table.schema.names
    if column not in names or not table.mask[:, names.index(column)].any():
        raise InputError(
            t"Column {column!r} has no imputed values to shift: it must have both observed and "
            t"missing values.",
            "ineligible_column",
        )
    if table.schema.columns[names.index(column)].is_categorical:
        option = Option("kinds", {column: "continuous"})
        raise InputError(
            t"Column {column!r} has levels, to which no delta can be added. If it is a score, fit "
            t"with {option}, and declare its earlier visits too.",
            "ineligible_column",
        )
    return names.index(column)


def _tabulate_arms(
    table: EncodedTable, index: int, arms: Arms, axes: list[DeltaAxis]
) -> pd.DataFrame:
    """Return each arm's counts, and reject an arm that has too few values for its own model."""
    codes, mask, weights = arms.codes, table.mask[:, index], table.row_weights
    n_observed = np.bincount(codes, ~mask & (weights > 0))
    if labels := [a for a, n in zip(arms.labels, n_observed, strict=True) if n < MIN_OBSERVATIONS]:
        column = table.schema.names[index]
        subject = "The table" if arms.cells is None else f"Each of the arms {format_list(labels)}"
        raise InputError(
            t"{subject} has under {MIN_OBSERVATIONS} observed values of {column!r}, too few for an "
            t"imputation model.",
            "too_few_rows",
        )
    axis_names = {label: axis.name for axis in axes for label in axis.arms}
    columns = {
        "n_rows": np.bincount(codes),
        "n_missing": np.bincount(codes, mask).astype(int),
        "missing_share": np.bincount(codes, weights * mask) / np.bincount(codes, weights),
        "shifted_by": list(map(axis_names.get, arms.labels)),
    }
    return pd.DataFrame(columns, pd.Index(arms.labels, name="arm", tupleize_cols=False))


def _check_fits(fits: list[Fit], arms: Arms, column: Hashable) -> Iterator[Message]:
    """Warn of an imputation model that has not converged, or has too few rows for its columns."""
    for label, fit in zip(arms.labels, fits, strict=True):
        subject = "The imputation model" + f" of arm {label!r}" * (arms.cells is not None)
        names = fit.table.schema.names
        if not fit.converged:
            yield create_warning(
                t"{subject} has not converged. Use fewer columns.", "not_converged"
            )
        if column not in names:
            continue
        n_observed, n_columns = int((~fit.table.mask[:, names.index(column)]).sum()), len(names)
        if n_observed < min(fit.table.n_rows, _MIN_ROWS_PER_COLUMN * n_columns):
            yield create_warning(
                t"{subject} has {n_observed} observed values of {column!r} for {n_columns} "
                t"columns, so the intervals may be too narrow. Fit only the columns that predict "
                t"the outcome or its missingness.",
                "few_observations",
            )
