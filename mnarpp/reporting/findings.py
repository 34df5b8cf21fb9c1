"""The report's sentences: the convergence status, the findings and the missingness mechanism."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.analysis.predictive_checks import MASK_CHECKS, Checks
from mnarpp.messages import format_list
from mnarpp.plots.plot_data import (
    compute_missing_rates,
    group_estimates,
    select_estimates,
    select_usable_candidates,
)
from mnarpp.quantities import Role
from mnarpp.reporting.tables import redact_undetermined
from mnarpp.results.base import Result
from mnarpp.results.comparison import CRITERIA, Comparison
from mnarpp.results.estimates import Estimate
from mnarpp.results.fit import Fit
from mnarpp.results.parametric import ParametricResult
from mnarpp.results.posterior import Posterior
from mnarpp.results.summary import format_estimate, format_level
from mnarpp.semiparametric.result import SemiparametricFit

#: The membership probability from which a row counts as confidently assigned.
_CONFIDENCE_THRESHOLD = 0.9
_MAX_OUTCOMES = 3
_INTERCEPT_DESCRIPTIONS = {
    "shared": "is the same for all columns and clusters",
    "column": "differs between columns but not between clusters",
    "cluster": "differs between clusters but not between columns",
    "cluster+column": "differs between columns, and rises or falls for all of them in each cluster",
    "cluster*column": "differs freely between clusters and columns",
}


@dataclass(frozen=True)
class ConvergenceStatus:
    """Whether the computation is reliable. ``level``, a CSS class, is success, info or error."""

    level: str
    heading: str
    detail: str
    problems: tuple[str, ...] = ()


def assess_convergence(result: Any) -> ConvergenceStatus:
    """Return the status of a posterior's sampler, or of a point fit's optimizer."""
    if isinstance(result, Posterior):
        diagnostics, detail = result.diagnostics, " ".join(result.format_headline()[1])
        if not diagnostics.ok:
            heading = "The sampler cannot be trusted yet"
            return ConvergenceStatus("error", heading, detail, diagnostics.problems)
        scope = "These checks cover the computation, not the model."
        return ConvergenceStatus("success", "The sampler converged", f"{detail} {scope}")
    starts = f"{result.n_starts_at_best} of {result.n_starts} starts reached this solution."
    if getattr(result, "collapsed", ()):
        has_few_rows = any(note.code == "too_few_rows" for note in result.notes)
        cause = "too few rows" if has_few_rows else "collapsed onto tied values"
        detail = f"A cluster has {cause}, which inflates the likelihood."
        return ConvergenceStatus("error", "This fit cannot be trusted", detail)
    if not result.converged:
        detail = f"Its estimates may still change. {starts}"
        return ConvergenceStatus("error", "This fit did not converge", detail)
    if getattr(result, "n_bootstrap", 0):
        scope = f"Intervals come from {result.n_bootstrap:,} bootstrap resamples."
    elif isinstance(result, Fit) and result.linearize():
        scope = "Intervals come from standard errors, and memberships take the estimates as exact."
    else:
        scope = "The estimates have no intervals, and memberships take them as exact."
    return ConvergenceStatus("info", "The fit converged; no sampler was run", f"{starts} {scope}")


def describe_findings(
    result: Result,
    estimates: Sequence[Estimate],
    comparison: Comparison | None,
    outcomes: Sequence[Estimate],
    checks: Checks | None,
    pairs: pd.DataFrame,
) -> list[str]:
    """Return a paragraph each on the clusters, outcomes, missingness, slopes, rank and checks.

    ``pairs`` is the table that ``mp.dependence`` returns. Empty paragraphs are omitted.
    """
    paragraphs = [
        _describe_partition(result),
        " ".join(result.describe_shapes()) if isinstance(result, ParametricResult) else "",
        _describe_outcomes(outcomes),
        _describe_missingness(result),
        _describe_slopes(result, estimates),
        _describe_model_selection(result, comparison),
        _describe_passed_checks(checks, pairs),
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _describe_outcomes(outcomes: Sequence[Estimate]) -> str:
    """Describe the first outcomes, each by the mean or level that varies most between clusters."""
    determined = (redact_undetermined(e) for e in outcomes if not e.undetermined.all())
    by_name, sentences = group_estimates(determined, Role.LOCATION, Role.LEVEL_PROBABILITY), []
    for name, estimates in list(by_name.items())[:_MAX_OUTCOMES]:
        clusters = np.flatnonzero(~estimates[0].undetermined)
        if len(clusters) < 2:
            continue
        # The two levels of a binary outcome tie. Prefer the last, which is usually the event.
        estimate = max(reversed(estimates), key=lambda e: round(np.ptp(e.value[clusters]), 9))
        cells, order = format_estimate(estimate), clusters[estimate.value[clusters].argsort()]
        lowest, highest = (f"{cells[k]} in cluster {k}" for k in order[[0, -1]])
        quantity = estimate.quantity
        if quantity.role is Role.LOCATION:
            subject = f"{quantity.name} of {name}"
        else:
            subject = f"share with {name} = {format_level(quantity.level)}"
        sentences.append(
            f"The {subject}, which was not clustered on, ranges from {lowest} to {highest}."
        )
    return " ".join(sentences)


def _describe_partition(result: Result) -> str:
    table, membership = result.table, result.responsibilities
    n_clusters, largest = membership.shape[1], membership.max(axis=1)
    if n_clusters == 1:
        return f"The model describes all {table.total_weight:,.0f} rows as one group."
    confident_share = table.row_weights @ (largest >= _CONFIDENCE_THRESHOLD) / table.total_weight
    error_rate = 1 - table.row_weights @ largest / table.total_weight
    return (
        f"The model divides the {table.total_weight:,.0f} rows into {n_clusters} clusters. It "
        f"assigns {format_percent(confident_share)} of them with a probability of "
        f"{_CONFIDENCE_THRESHOLD:.0%} or more, and expects {format_percent(error_rate)} to be in "
        "the wrong cluster."
    )


def _describe_missingness(result: Result) -> str:
    table = result.table
    if not len(table.schema.incomplete):
        return "No cell is missing."
    row_share = table.row_weights @ table.mask.any(axis=1) / table.total_weight
    extent = (
        f"Missing values make up {format_percent(compute_missing_rates(table).mean())} of the "
        f"cells, and occur in {format_percent(row_share)} of the rows."
    )
    if result.responsibilities.shape[1] == 1:
        return extent
    if not _is_missingness_informative(result):
        has_predictors = isinstance(result, ParametricResult) and bool(result.structure.mask_edges)
        scope = ", beyond what their observed predictors say" * has_predictors
        return f"{extent} This model assumes that they say nothing about a row's cluster{scope}."
    shares = result.contributions().columns
    missingness = shares["gaps"][[name not in result.ignorable_columns for name in shares.index]]
    share = missingness.sum() / max(missingness.sum() + shares["values"].sum(), 1e-9)
    if share < 0.02:
        return f"{extent} They say little about a row's cluster: the observed values decide it."
    return (
        f"{extent} Counted column by column, they carry {format_percent(share)} of the information "
        f"about a row's cluster, most of all those in {missingness.idxmax()}."
    )


def _describe_slopes(result: Result, estimates: Sequence[Estimate]) -> str:
    """Name the columns whose slope has one sign in every cluster and at every interval bound."""
    slopes = select_estimates(estimates, Role.SLOPE)
    if not slopes or not isinstance(result, ParametricResult):
        return ""
    by_direction: dict[str, list] = {"high": [], "low": []}
    for slope in slopes:
        bounds = [slope.lower, slope.upper] if slope.has_interval else []
        signs = np.unique(np.sign([slope.value, *bounds]))
        if len(signs) == 1:
            by_direction["high" if signs[0] > 0 else "low"].append(slope.quantity.column)
    phrases = [
        f"{direction} values of {format_list(names, 6)}"
        for direction, names in by_direction.items()
        if names
    ]
    if not phrases:
        return (
            "The model lets the probability that a value is missing depend on the value, but "
            "finds no clear direction."
        )
    verb = "estimates" if result.spec.resolved_mechanism.free_slope else "assumes"
    return (
        f"The model {verb} that {' and '.join(phrases)} are more likely to be missing. "
        "The data cannot prove this."
    )


def _is_missingness_informative(result: Result) -> bool:
    schema, ignorable = result.table.schema, result.ignorable_columns
    if all(name in ignorable for name in schema.get_names(schema.incomplete)):
        return False
    if not isinstance(result, ParametricResult):
        return True
    return result.spec.resolved_mechanism.is_informative


def format_criterion_name(comparison: Comparison) -> str:
    prefix = "pseudo-likelihood " * (comparison.best.table.weighting == "survey")
    return prefix + comparison.criterion.upper()


def _describe_model_selection(result: Result, comparison: Comparison | None) -> str:
    if comparison is None:
        if isinstance(result, SemiparametricFit) and result.evidence is not None:
            return (
                f"The number of clusters is the best of the {len(result.evidence)} that were tried."
            )
        return "The number of clusters was given; this report does not compare it with others."
    table, criterion = select_usable_candidates(comparison), comparison.criterion
    table = table.dropna(subset=criterion)
    differences = (table[criterion] - table[criterion].iloc[0]).abs().to_numpy()
    spec = getattr(result, "spec", None)
    index = next((i for i, name in enumerate(table.index) if comparison[name].spec == spec), None)
    scope = f"of {len(comparison.table)} by {format_criterion_name(comparison)}"
    if index is None:
        return f"This model is not among those ranked. The best {scope} is {table.index[0]}."
    if index:
        return (
            f"This model has rank {index + 1} {scope}, {differences[index]:,.1f} behind the best "
            f"({table.index[0]})."
        )
    text = f"This model is the best {scope}"
    if len(table) == 1:
        return f"{text}, with no usable alternative."
    text += f", {differences[1]:,.1f} ahead of the next"
    text += (
        "." if CRITERIA[criterion] else f" (standard error {table['difference_se'].iloc[1]:,.1f})."
    )
    cluster_counts = table["n_clusters"].to_numpy()
    if len(others := np.flatnonzero(cluster_counts != cluster_counts[0])):
        text += (
            f" The closest with another number of clusters has {cluster_counts[others[0]]}, and is "
            f"{differences[others[0]]:,.1f} behind."
        )
    if any(problem.code == "small_gain" for problem in comparison.problems.values()):
        text += " A model with more clusters scores better, but by too little to be preferred."
    return text


def describe_misfit(checks: Checks | None, pairs: pd.DataFrame) -> list[str]:
    """Return the count of failed checks and their notes, or nothing if all passed."""
    sentences = []
    if checks:
        is_mask_check, failed = checks.table["check"].isin(MASK_CHECKS), checks.table["flagged"]
        groups = {"observed": failed[~is_mask_check], "missing": failed[is_mask_check]}
        phrases = [
            f"{group.sum():,} of {len(group):,} checks of the {subject} values"
            for subject, group in groups.items()
            if group.any()
        ]
        sentences += [f"The model fails {' and '.join(phrases)}."] * bool(phrases)
    if n_dependent := pairs["flagged"].sum():
        sentences.append(
            f"Of {len(pairs):,} pairs of columns assumed independent within clusters, "
            f"{n_dependent:,} {'is' if n_dependent == 1 else 'are'} related."
        )
    return [" ".join(sentences), *(checks.notes if checks else ())] if sentences else []


def _describe_passed_checks(checks: Checks | None, pairs: pd.DataFrame) -> str:
    sentences = []
    if checks and not checks.table["flagged"].any():
        sentences.append(f"The model passes all {len(checks.table):,} predictive checks.")
    if len(pairs) and not pairs["flagged"].any():
        sentences.append("The columns assumed independent within clusters appear to be so.")
    return " ".join(sentences)


def describe_mechanism(result: Result) -> str:
    """Return the model's assumptions about missingness."""
    if not isinstance(result, ParametricResult):
        return (
            "The model assumes no mechanism: each cluster has its own probability of a missing "
            "value in each column, and nothing is said of what the missing values would have been."
        )
    mechanism = result.spec.resolved_mechanism
    intercept = _INTERCEPT_DESCRIPTIONS[mechanism.intercept]
    if result.structure.mask_edges:
        intercept += ", once its observed predictors are accounted for"
    if columns := mechanism.self_masked:
        others = len(columns) < len(result.table.schema.incomplete)
        return (
            f"In this model the probability that a value of {format_list(columns)} is missing "
            "depends on the value itself, by an estimated slope that relies on the distribution "
            "assumed for the column." + f" In the other columns it {intercept}." * others
        )
    if not mechanism.slope:
        return (
            f"In this model ({mechanism.name}) the probability that a value is missing "
            f"{intercept}. Within a cluster it does not depend on the value itself."
        )
    source = (
        "estimated, which relies on the distribution assumed for the column"
        if mechanism.free_slope
        else "assumed"
    )
    return (
        "In this model the probability that a value is missing depends on the value itself, by a "
        f"slope that is {source}. Apart from that, it {intercept}."
    )


def format_percent(fraction: float) -> str:
    """Return a whole percentage that is never rounded to 0% or to 100%."""
    if 1e-12 < fraction < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= fraction < 1 - 1e-12 else f"{fraction:z.0%}"
