"""A self-contained HTML report of a result, for readers who do not use notebooks."""

from base64 import b64encode
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from mnarpp import plots
from mnarpp.analysis.dependence import dependence
from mnarpp.analysis.missingness import explain_missingness
from mnarpp.analysis.outcomes import estimate_outcomes
from mnarpp.analysis.predictive_checks import Checks
from mnarpp.data.sampling_design import describe_sampling_design
from mnarpp.exceptions import InputError
from mnarpp.io.atomic import resolve_output_path, write_atomically
from mnarpp.messages import Option
from mnarpp.plots.plot_data import (
    MAX_COLUMNS,
    group_estimates,
    rank_columns_by_contribution,
    rank_incomplete_columns,
    resolve_result,
)
from mnarpp.plots.style import get_cluster_colour, render_svg
from mnarpp.quantities import Role
from mnarpp.reporting import findings, tables
from mnarpp.reporting.analyses import Analyses
from mnarpp.reporting.cluster_profiles import create_cluster_profiles
from mnarpp.results.base import Result
from mnarpp.results.comparison import CAVEAT, CRITERIA, Comparison
from mnarpp.results.descriptive_tables import format_observed_values
from mnarpp.results.estimates import Estimate
from mnarpp.results.parametric import ParametricResult
from mnarpp.results.summary import sort_notes
from mnarpp.semiparametric.result import SemiparametricFit

#: A figure with this many panels fits on a printed page. The tables have every column.
_MAX_PANELS = 12
#: Figures pool at least this many rows, so that they disclose no individual row.
_MIN_POOLED_ROWS = 5


def report(
    result: Any,
    path: str | PathLike[str],
    *,
    comparison: Comparison | None = None,
    outcomes: Any = None,
    regressions: Any = (),
    lrt: Any = None,
    stability: Any = None,
    delta: Any = None,
    title: str | None = None,
) -> Path:
    """Write one HTML page that starts with the cautions, the convergence status and the findings.

    The page runs no script and loads no resource. It holds summaries only, except for the index
    labels and membership probabilities of the ten least certain rows. The output is deterministic.

    Parameters
    ----------
    result
        A Fit, a Posterior or a SemiparametricFit; or a Comparison, for its best result and its
        ranking.
    path
        The file to write. An existing file is replaced atomically.
    comparison
        A ranking of models of the same table, such as the search that a posterior came from.
    outcomes
        Columns that were not clustered on, as :func:`outcomes` takes them.
    regressions, lrt, stability, delta
        What :func:`regress_outcome` (one or a list), :func:`run_bootstrap_lrt`,
        :func:`compute_stability` and :func:`run_delta_analysis` returned for this result.
    title
        The page's heading.

    Returns
    -------
    pathlib.Path
        The file written.
    """
    target = resolve_output_path(path)
    regressions = regressions if isinstance(regressions, list | tuple) else [regressions]
    analyses = Analyses(regressions, lrt, stability, delta)
    write_atomically({target: render_report(result, comparison, outcomes, analyses, title)})
    return Path(path).expanduser()


def render_report(
    result: Any, comparison: Any, outcomes: Any, analyses: Analyses, title: str | None
) -> bytes:
    """Return the page that :func:`report` writes."""
    fitted = resolve_result(result, "report")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mnarpp.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html.jinja").render(
        title="Cluster analysis" if title is None else title,
        get_cluster_colour=get_cluster_colour,
        **_create_context(
            fitted, _resolve_comparison(result, fitted, comparison), outcomes, analyses
        ),
    )
    return page.encode("utf-8", "xmlcharrefreplace")


def _resolve_comparison(result: Any, fitted: Result, comparison: Any) -> Comparison | None:
    """Return the validated ``comparison``, which defaults to ``result`` if that is one."""
    if comparison is None:
        return result if isinstance(result, Comparison) else None
    option = Option("comparison")
    if not isinstance(comparison, Comparison):
        type_name = type(comparison).__name__
        raise InputError(
            t"{option} takes what mp.search or mp.compare returns, not {type_name}.",
            "invalid_comparison_type",
        )
    table, compared = fitted.table, comparison.best.table
    if table.n_rows != compared.n_rows or set(table.schema.names) != set(compared.schema.names):
        raise InputError(
            t"{option} ranks models of other rows or columns than this result's. "
            t"Write a separate report with comparison.report(path).",
            "comparison_table_mismatch",
        )
    return comparison


def _create_context(
    result: Result, comparison: Comparison | None, outcomes: Any, analyses: Analyses
) -> dict[str, Any]:
    """Return the template's variables."""
    outcome_estimates = [] if outcomes is None else estimate_outcomes(result, outcomes)
    estimates, schema = result.compute_estimates(), result.table.schema
    checks = result.predictive_checks if isinstance(result, ParametricResult) else None
    pairs = checks.dependence if checks else dependence(result)
    status = findings.assess_convergence(result)
    notes = (*result.notes, *result.contributions().notes)
    return {
        "model": result.format_headline()[0],
        "table_description": result.describe_table(),
        "n_clusters": result.responsibilities.shape[1],
        "weighting": result.table.weighting,
        "design": describe_sampling_design(result.table),
        "is_parametric": isinstance(result, ParametricResult),
        "has_missing_values": bool(len(schema.incomplete)),
        "has_numeric_columns": not all(column.levels for column in schema.columns),
        "has_intervals": any(estimate.has_interval for estimate in estimates),
        "has_undetermined_estimates": any(estimate.undetermined.any() for estimate in estimates),
        "has_undetermined_outcomes": any(e.undetermined.any() for e in outcome_estimates),
        "ignorable": [str(name) for name in result.ignorable_columns],
        "max_columns": MAX_COLUMNS,
        "max_panels": _MAX_PANELS,
        "status": status,
        "findings": findings.describe_findings(
            result, estimates, comparison, outcome_estimates, checks, pairs
        ),
        "cluster_profiles": create_cluster_profiles(result, estimates),
        "cautions": [
            *findings.describe_misfit(checks, pairs),
            *analyses.list_cautions(),
            *(note for note in sort_notes(notes) if note not in status.problems),
        ],
        "analyses": analyses,
        "observed_values": format_observed_values(
            result.table, result.responsibilities, _MIN_POOLED_ROWS
        ),
        "classification": tables.tabulate_classification(result),
        "n_dependent_outcomes": len(
            {e.quantity.column for e in outcome_estimates if e.independence_p_value < 0.05}
        ),
        "mechanism": findings.describe_mechanism(result),
        "explanation": explain_missingness(result)
        if isinstance(result, ParametricResult)
        else None,
        "columns": tables.tabulate_columns(result),
        "kinds": tables.describe_kinds(result),
        "estimates": tables.tabulate_estimates(estimates),
        "slope_units": tables.describe_slope_units(result),
        "outcomes": tables.format_redacted_table(outcome_estimates) if outcome_estimates else None,
        "observed_rates": tables.tabulate_observed_rates(result),
        "missingness_shares": tables.tabulate_missingness_shares(result),
        "uncertain_rows": tables.tabulate_uncertain_rows(result),
        "ranking": comparison and _create_ranking_context(comparison, notes),
        "evidence": tables.tabulate_evidence(result),
        "checks": checks and _create_checks_context(checks),
        "dependence": tables.tabulate_dependent_pairs(pairs),
        "settings": tables.describe_settings(result),
        "priors": tables.tabulate_priors(result),
        "versions": tables.format_versions(result),
        "figures": _render_figures(result, estimates, comparison, checks, analyses),
    }


def _create_ranking_context(comparison: Comparison, shown: tuple[str, ...]) -> dict[str, Any]:
    return {
        "table": tables.tabulate_ranking(comparison),
        "n_models": len(comparison.table),
        "n_failed": len(comparison.problems),
        "n_dropped": len(comparison.dropped),
        "criterion": findings.format_criterion_name(comparison),
        "direction": "lower" if CRITERIA[comparison.criterion] else "higher",
        "notes": (*(note for note in comparison.notes if note not in shown), CAVEAT),
    }


def _create_checks_context(checks: Checks) -> dict[str, Any]:
    return {"flagged": tables.tabulate_flagged_statistics(checks)}


def _render_figures(
    result: Result,
    estimates: list[Estimate],
    comparison: Comparison | None,
    checks: Checks | None,
    analyses: Analyses,
) -> dict[str, dict[str, Any]]:
    """Return the encoded figures that apply to this result, by their names in the template."""
    schema = result.table.schema
    ranked, incomplete = rank_columns_by_contribution(result), rank_incomplete_columns(result.table)

    def get_panel_names(indices: Iterable[int]) -> list[Any]:
        return schema.get_names(indices)[:_MAX_PANELS]

    figures = {"profiles": plots.profiles(result, columns=get_panel_names(ranked))}
    if result.responsibilities.shape[1] > 1:
        figures["contributions"] = plots.contributions(result)
        figures["uncertainty"] = plots.uncertainty(result)
        figures["projection"] = plots.projection(result, points=False)
    if incomplete:
        figures["pattern"] = plots.missing_pattern(result, rows_per_band=_MIN_POOLED_ROWS)
        figures["rates"] = plots.missing_rates(result)
    if incomplete and isinstance(result, ParametricResult):
        counts = result.table.row_counts @ result.table.mask
        if names := get_panel_names(j for j in incomplete if counts[j] >= _MIN_POOLED_ROWS):
            figures["imputations"] = plots.imputations(result, columns=names)
        slopes = group_estimates(estimates, Role.SLOPE)
        if names := get_panel_names(j for j in incomplete if schema.columns[j].name in slopes):
            figures["slopes"] = plots.missing_probability(result, columns=names)
    if isinstance(result, SemiparametricFit):
        if names := get_panel_names(j for j in ranked if not schema.columns[j].levels):
            figures["densities"] = plots.densities(result, columns=names)
        if result.evidence is not None:
            figures["evidence"] = plots.criteria(result)
    if comparison:
        figures["criteria"] = plots.criteria(comparison)
    if checks:
        figures["checks"] = plots.checks(checks)
    if analyses.delta:
        figures["delta"] = plots.tipping_point(analyses.delta)
    return {name: _encode_figure(figure) for name, figure in figures.items()}


def _encode_figure(figure: Figure) -> dict[str, Any]:
    """Return the figure as base64 SVG, with its size in CSS pixels."""
    width, height = (round(100 * inches) for inches in figure.get_size_inches())
    return {"data": b64encode(render_svg(figure)).decode(), "width": width, "height": height}
