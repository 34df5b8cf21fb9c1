"""Ranking results, and rejecting those whose likelihoods cannot be compared."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.censoring import parse_censored_cells
from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.messages import Message, Option, create_info, format_list
from mnarpp.results.comparison import CRITERIA, Comparison
from mnarpp.results.fit import Fit
from mnarpp.results.parametric import ParametricResult
from mnarpp.spec.mixture import Mixture
from mnarpp.validation import validate_choice

_MEASURES = [
    "log_likelihood",
    "n_parameters",
    "bic",
    "icl",
    "aic",
    "sabic",
    "caic",
    "relative_entropy",
]


def compare(
    results: Mapping[Any, Any] | Iterable[Any], *, criterion: str | None = None
) -> Comparison:
    """Rank fits or posteriors of the same table.

    Parameters
    ----------
    results
        A mapping from names to results, or a list of results.
    criterion
        ``"waic"`` or ``"loo"`` for posteriors, which adds standard errors of the differences,
        stacking weights and reliability flags; or ``"icl"`` or ``"bic"``. The default is WAIC if
        all are posteriors, else ICL. A posterior's ICL and BIC are those of its mode.
    """
    named = dict(results) if isinstance(results, Mapping) else _name_results(results)
    if (n_results := len(named)) < 2:
        raise InputError(
            t"compare needs at least two results, and was given {n_results}.", "too_few_results"
        )
    for name, result in named.items():
        _validate_result_type(name, result)
    (first, reference), *others = named.items()
    for name, result in others:
        if difference := _describe_table_difference(reference.table, result.table):
            raise InputError(
                t"{first!r} and {name!r} cannot be compared: {difference}. Likelihoods are only "
                t"comparable when they describe the same values and the same missingness mask.",
                "incomparable_tables",
            )
    point_fits = [name for name, result in named.items() if isinstance(result, Fit)]
    criterion = criterion or ("icl" if point_fits else "waic")
    validate_choice("criterion", criterion, CRITERIA)
    if point_fits and not CRITERIA[criterion]:
        raise InputError(
            t"{criterion.upper()} needs posterior draws, and {point_fits:list} has none. Use "
            t"mp.sample, {Option('criterion', 'icl')} or {Option('criterion', 'bic')}.",
            "posterior_required",
        )
    modes = {name: r if isinstance(r, Fit) else r.fit for name, r in named.items()}
    if CRITERIA[criterion] and (custom := [name for name, mode in modes.items() if not mode]):
        raise InputError(
            t"{custom:list} came from a custom PyMC model, which has no {criterion.upper()}. "
            t"Use {Option('criterion', 'waic')} or {Option('criterion', 'loo')}.",
            "point_fit_required",
        )
    specs = {name: result.spec for name, result in named.items()}
    table, problems = create_ranking_frame(specs, modes, {})
    notes: list[Message] = []
    if not CRITERIA[criterion]:
        predictive, notes = _compare_elpds(named, criterion)
        table = pd.concat([predictive, table], axis=1)
    return rank_models(table, named, criterion, notes, problems)


def format_model_name(spec: Mixture) -> str:
    link = "" if spec.link == "probit" else f", {spec.link}"
    return f"K={spec.n_clusters}, {spec.resolved_mechanism.name}, {spec.covariance}{link}"


def create_ranking_frame(
    specs: Mapping[Any, Mixture], fits: Mapping[Any, Fit | None], failures: Mapping[Any, Message]
) -> tuple[pd.DataFrame, dict[Any, Message]]:
    """Return a row for each model, and the failures together with the collapsed fits.

    A collapsed fit's criteria are NaN, because they are inflated.
    """
    rows, problems = [], dict(failures)
    for name, spec in specs.items():
        fit = fits.get(name)
        if fit and (columns := fit.collapsed):
            problem = create_info(t"collapsed onto tied values of {columns:list}", "collapsed")
            shortages = (note.fields["reason"] for note in fit.notes if note.code == "too_few_rows")
            if shortage := next(shortages, None):
                problem = create_info(shortage, "too_few_rows")
            fit, problems[name] = None, problem
        rows.append(
            {
                "n_clusters": spec.n_clusters,
                "mechanism": spec.resolved_mechanism.name,
                "covariance": spec.covariance,
                **{measure: getattr(fit, measure) if fit else np.nan for measure in _MEASURES},
                "smallest_share": fit.arrays["weights"].min() if fit else np.nan,
            }
        )
    return pd.DataFrame(rows, pd.Index(list(specs), name="model", tupleize_cols=False)), problems


def rank_models(
    table: pd.DataFrame,
    results: dict[Any, Any],
    criterion: str,
    notes: list[Message],
    problems: Mapping[Any, Message],
) -> Comparison:
    """Sort the rows by ``criterion``, with those that have a problem last."""
    table = table.assign(problem=[str(problems.get(name, "")) for name in table.index])
    scores = table[criterion].to_numpy(float) * (1 if CRITERIA[criterion] else -1)
    table = table.iloc[np.lexsort((scores, [name in problems for name in table.index]))]
    if any(result.table.weighting == "survey" for result in results.values()):
        text = "With survey weights the likelihood and every criterion are pseudo-likelihood ones."
        notes = [*notes, create_info(text, "pseudo_likelihood")]
    return Comparison(
        table=table,
        results=results,
        criterion=criterion,
        notes=tuple(notes),
        problems={name: problems[name] for name in table.index if name in problems},
    )


def _name_results(results: Any) -> dict[str, Any]:
    if not isinstance(results, Iterable):
        raise InputError(
            "compare takes a list or a mapping of results, as in mp.compare([a, b]).",
            "invalid_results",
        )
    named: dict[str, Any] = {}
    for index, result in enumerate(results):
        _validate_result_type(index, result)
        name = format_model_name(result.spec)
        named[f"{name} ({index})" if name in named else name] = result
    return named


def _validate_result_type(name: Any, result: Any) -> None:
    if hasattr(result, "smoothed_log_likelihood"):
        raise InputError(
            t"{name!r} is a semiparametric fit. Its smoothed objective is not a likelihood and has "
            t"no number of parameters, so it cannot be ranked. Compare its labels instead.",
            "no_likelihood",
        )
    if not isinstance(result, ParametricResult):
        raise InputError(
            t"{name!r} is a {type(result).__name__}, not a Fit or a Posterior.", "invalid_result"
        )


def _describe_table_difference(a: EncodedTable, b: EncodedTable) -> str:
    """Return how the data behind two likelihoods differ, or an empty string if they do not."""
    if unshared := set(a.schema.names) ^ set(b.schema.names):
        return f"only one of them clusters on {format_list(sorted(unshared, key=str))}"
    if a.n_rows != b.n_rows:
        return f"their tables have {a.n_rows:,} and {b.n_rows:,} rows"
    if a.weighting != b.weighting or not np.array_equal(a.row_weights, b.row_weights):
        return "their rows have different weights"
    for j, column in enumerate(a.schema.columns):
        other_index = b.schema.names.index(column.name)
        other = b.schema.columns[other_index]
        # All kinds of a family have densities, or probabilities, of the same values.
        is_same_family = column.family == other.family and not column.levels
        are_levels = column.is_categorical and other.is_categorical
        if column.kind != other.kind and not (is_same_family or are_levels):
            return f"column {column.name!r} is {column.kind} in one and {other.kind} in the other"
        if column.missing_codes != other.missing_codes:
            return f"only one of them takes codes in column {column.name!r} as missing values"
        if column.levels:
            cells = a.values[:, j], _recode_levels(b.values[:, other_index], other, column)
        else:
            cells = (
                np.array(parse_censored_cells(a.frame[column.name])),
                np.array(parse_censored_cells(b.frame[other.name])),
            )
        if not np.array_equal(*cells, equal_nan=True):
            return (
                f"their tables differ in the values, units or row order of column {column.name!r}"
            )
    return ""


def _recode_levels(values: np.ndarray, source: Column, target: Column) -> np.ndarray:
    if source.levels == target.levels:
        return values
    numbers = {level: number for number, level in enumerate(target.levels)}
    lookup = np.array([*(numbers.get(level, -1) for level in source.levels), np.nan])
    return lookup[np.fmin(values, len(source.levels)).astype(int)]


def _compare_elpds(named: dict[Any, Any], criterion: str) -> tuple[pd.DataFrame, list[Message]]:
    import arviz as az

    scores = [getattr(result, criterion)() for result in named.values()]
    # Stacking exponentiates row terms, which overflows; a shift common to all models is harmless.
    shift = np.max([score.elpd_i for score in scores], axis=0)
    shifted = {
        str(i): replace(s, elpd_i=s.elpd_i - shift, elpd=s.elpd - shift.sum())
        for i, s in enumerate(scores)
    }
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        stacked = az.compare(shifted, round_to="none").loc[list(shifted)]
    flags = [
        "; ".join(
            [f"unreliable {criterion.upper()}"] * bool(score.warning)
            + ["sampler checks failed"] * (not result.diagnostics.ok)
        )
        for score, result in zip(scores, named.values(), strict=True)
    ]
    columns = {
        criterion: [score.elpd for score in scores],
        "se": [score.se for score in scores],
        "difference": stacked["elpd_diff"].to_numpy(float),
        "difference_se": stacked["dse"].to_numpy(float),
        "effective_parameters": [score.p for score in scores],
        "weight": stacked["weight"].to_numpy(float),
        "warning": flags,
    }
    table = pd.DataFrame(columns, pd.Index(list(named), name="model", tupleize_cols=False))
    notes = []
    runner_up = table.nlargest(2, criterion).iloc[1]
    if -runner_up["difference"] < max(4, 2 * runner_up["difference_se"]):
        text = (
            t"The ELPD difference from {runner_up.name!r} is too small, relative to its "
            t"standard error, to select a model."
        )
        notes.append(create_info(text, "small_lead"))
    if any(score.warning for score in scores):
        hint = (
            t"Try {Option('criterion', 'loo')}."
            if criterion == "waic"
            else t"Inspect their loo().pareto_k."
        )
        text = t"Influential rows make {criterion.upper()} unreliable for some models. " + hint
        notes.append(create_info(text, "unreliable_elpd"))
    return table, notes
