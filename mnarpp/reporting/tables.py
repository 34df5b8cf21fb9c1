"""The report's tables, as DataFrames of formatted text."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pandas as pd

from mnarpp.analysis.predictive_checks import MASK_CHECKS, Checks
from mnarpp.data.column_notes import describe_redundant_columns
from mnarpp.data.encoding import factorize_cells
from mnarpp.data.kinds import KINDS
from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable
from mnarpp.plots.plot_data import (
    compute_cluster_missing_rates,
    rank_incomplete_columns,
    select_estimates,
)
from mnarpp.quantities import Role
from mnarpp.results.base import Result
from mnarpp.results.comparison import CRITERIA, Comparison
from mnarpp.results.estimates import Estimate
from mnarpp.results.fit import Fit
from mnarpp.results.parametric import ParametricResult
from mnarpp.results.posterior import Posterior
from mnarpp.results.summary import format_estimate_table, format_level, format_shared_table

_MAX_ROWS, _MAX_ROWS_PER_CHECK = 10, 4
_RANKING_HEADINGS = {
    "log_likelihood": "log-likelihood",
    "n_parameters": "parameters",
    "smallest_share": "smallest cluster",
    "se": "SE",
    "difference_se": "SE of difference",
    "weight": "stacking weight",
}
#: The checks whose key in ``Checks.table`` differs from the report's wording.
_CHECK_LABELS = {"gaps per row": "missing values per row"}
_PRIOR_DESCRIPTIONS = {
    "weight_concentration": "Dirichlet concentration of the clusters' shares",
    "mean_sd": "SD of a cluster's mean, in the column's SDs",
    "variance_share": "Prior variance of a cluster, as a share of the column's squared spread",
    "level_rows": "Pseudo-count of rows per cluster, spread over a column's levels",
    "rate_rows": "Pseudo-count of events for a count's rate",
    "dispersion_sd": "SD of the log of a count's dispersion",
    "intercept_sd": "SD of the mechanism's intercepts, on the probit scale",
    "slope_sd": "SD of the mechanism's slopes, per SD of the column",
    "predictor_sd": "SD of a missingness predictor's effect, on the probit scale",
    "coefficient_sd": "SD of a covariate's effect on the log-odds, per SD",
}


def tabulate_columns(result: Result) -> pd.DataFrame:
    """Return the label, kind and missing count of each column, the clustered ones first."""
    table, frame = result.table, result.tabulate_columns()
    schema, labels = table.schema, dict(table.schema.column_labels)
    frame["missing"] = [_format_missing_count(table, mask) for mask in table.mask.T]
    if ignorable := result.ignorable_columns:
        frame.insert(2, "missingness", ["ignorable" * (name in ignorable) for name in schema.names])
    redundant = describe_redundant_columns(schema)
    roles = {column.name: "covariate" for column in schema.covariates}
    roles |= dict.fromkeys(redundant, "redundant") | dict.fromkeys(schema.empty, "left out")
    rows = [
        (role, _format_missing_count(table, factorize_cells(table.frame[name])[0] < 0))
        for name, role in roles.items()
    ]
    others = pd.DataFrame(rows, list(map(str, roles)), ["kind", "missing"])
    if redundant:
        others["remark"] = [redundant.get(name, "") for name in roles]
    frame = pd.concat([frame, others]).fillna("").rename_axis("column")
    if any(texts := [labels.get(name, "") for name in (*schema.names, *roles)]):
        frame.insert(0, "label", texts)
    return frame


def _format_missing_count(table: EncodedTable, mask: np.ndarray) -> str:
    # The rate alone would show one missing value in a large table as 0.0%.
    count, rate = table.row_counts @ mask, table.row_weights @ mask / table.total_weight
    return "all" if mask.all() else f"{count:,.0f} ({rate:.1%})" if count else "none"


def describe_kinds(result: Result) -> dict[str, str]:
    """Return the within-cluster distribution of each kind in use, in the order of ``KINDS``."""
    columns = {column.kind: column for column in result.table.schema.columns}
    texts = {
        kind: _describe_distribution(result, columns[kind]) for kind in KINDS if kind in columns
    }
    if isinstance(result, ParametricResult):
        if result.structure.transforms:
            texts["continuous"] += ", after a learned transform where the table says so"
        for kind in texts if result.structure.heavy_tails else ():
            texts[kind] += ", with heavy tails" * (KINDS[kind].family == "gaussian")
    return texts


def _describe_distribution(result: Result, column: Column) -> str:
    if isinstance(result, ParametricResult) or column.levels:
        return KINDS[column.kind].description
    label = column.transform.label
    return "a smooth curve of any shape" + (f" on the {label} scale" if label else "")


def describe_slope_units(result: Result) -> str:
    """Return the units of the slopes, with the transform of each kind in use that has one."""
    labels = {column.kind: column.transform.label for column in result.table.schema.columns}
    exceptions = [f"of its {label}, if {kind}" for kind, label in labels.items() if label]
    if isinstance(result, ParametricResult) and result.structure.transforms:
        exceptions.append("near the column's mean, if it has a learned transform")
    return "per unit of the value" + (f" ({'; '.join(exceptions)})" if exceptions else "")


def _map_values(estimate: Estimate, function: Callable[[np.ndarray], np.ndarray]) -> Estimate:
    """Return a copy with ``function`` applied to the value and to both bounds."""
    value, lower, upper = map(function, (estimate.value, estimate.lower, estimate.upper))
    return replace(estimate, value=value, lower=lower, upper=upper)


def redact_undetermined(estimate: Estimate) -> Estimate:
    """Return a copy with NaN in undetermined clusters, whose estimates could disclose rows."""
    return _map_values(estimate, lambda values: np.where(estimate.undetermined, np.nan, values))


def format_redacted_table(estimates: Sequence[Estimate]) -> pd.DataFrame:
    """Return an (estimate, cluster) table with only "†" in each undetermined cell."""
    # Redact before formatting, so that undetermined values do not set the number of digits.
    table = format_estimate_table(list(map(redact_undetermined, estimates)))
    return table.mask(np.array([estimate.undetermined for estimate in estimates]), "†")


def tabulate_estimates(estimates: Sequence[Estimate]) -> dict[str, pd.DataFrame]:
    """Return the table ``profiles`` and, if not empty, ``rates``, ``slopes`` and the effects'."""
    # The first coefficient is the intercept. Clipping keeps exp finite.
    odds_ratios = [
        _map_values(coefficient, lambda values: np.exp(values.clip(-700, 700)))
        for coefficient in select_estimates(estimates, Role.COEFFICIENT)[1:]
    ]
    groups = {
        "profiles": [
            e
            for e in estimates
            if e.quantity.role.is_profile and e.quantity.role is not Role.MOMENT
        ],
        "rates": select_estimates(estimates, Role.MISSING_RATE),
        "slopes": select_estimates(estimates, Role.SLOPE),
        "covariates": odds_ratios,
    }
    tables = {name: format_redacted_table(group) for name, group in groups.items() if group}
    if effects := select_estimates(estimates, Role.DIRECT_EFFECT):
        tables["direct"] = format_shared_table(effects)
    if odds_ratios:
        # Cluster 0 is the reference.
        tables["covariates"] = tables["covariates"].iloc[:, 1:]
    return tables


def tabulate_observed_rates(result: Result) -> pd.DataFrame:
    """Return the empirical missing rate of each column and cluster, whatever the mechanism."""
    indices = rank_incomplete_columns(result.table)
    rates = compute_cluster_missing_rates(result).T[indices]
    frame = pd.DataFrame(rates, result.table.schema.get_labels(indices))
    return frame.map("{:.1%}".format).add_prefix("cluster ")


def tabulate_missingness_shares(result: Result) -> pd.DataFrame:
    """Return the share of each cluster's contributions that is due to missingness."""
    shares = result.contributions().clusters["share_from_gaps"]
    row = {f"cluster {k}": f"{share:.0%}" for k, share in shares.items()}
    return pd.DataFrame(row, ["share from missing values"])


def tabulate_uncertain_rows(result: Result) -> pd.DataFrame:
    """Return the least certain rows' index labels and probabilities, without their values."""
    table, membership = result.table, result.responsibilities
    largest = membership.max(axis=1)
    rows = np.flatnonzero((table.row_weights > 0) & (largest < 0.99))
    rows = rows[np.argsort(largest[rows], kind="stable")[:_MAX_ROWS]]
    frame = pd.DataFrame(index=pd.Index(map(str, table.frame.index[rows].tolist()), name="row"))
    ranked = np.argsort(-membership[rows], axis=1, kind="stable").T
    for heading, clusters in zip(("most probable", "next"), ranked, strict=False):
        pairs = zip(clusters, membership[rows, clusters], strict=True)
        frame[heading] = [f"cluster {k}: {probability:.1%}" for k, probability in pairs]
    if table.weighting == "frequency":
        frame["copies"] = [f"{weight:,.0f}" for weight in table.row_weights[rows]]
    return frame


def tabulate_ranking(comparison: Comparison) -> pd.DataFrame:
    """Return the best candidates, with the ranking criterion as the first column."""
    (frame,) = comparison.summary(_MAX_ROWS).tables.values()
    frame = frame[[comparison.criterion, *frame.columns.drop(comparison.criterion)]]
    # A comparison from an earlier file format lacks these two.
    for name in comparison.table.columns.intersection(["caic", "sabic"])[::-1]:
        cells = comparison.table[name].iloc[: len(frame)].map("{:,.1f}".format, na_action="ignore")
        if "bic" in frame:
            frame.insert(frame.columns.tolist().index("bic") + 1, name, cells.fillna(""))
    prefix = "pseudo-" * (comparison.best.table.weighting == "survey")
    headings = _RANKING_HEADINGS | {
        name: prefix + name.upper() for name in (*CRITERIA, "sabic", "caic")
    }
    headings["log_likelihood"] = prefix + headings["log_likelihood"]
    return frame.rename(columns=lambda name: headings.get(name, name.replace("_", " ")))


def tabulate_classification(result: Result) -> pd.DataFrame:
    frame = result.tabulate_classification().map("{:.1%}".format, na_action="ignore").fillna("")
    return frame.rename(index="assigned to {}".format).add_prefix("cluster ").rename_axis(None)


def tabulate_evidence(result: Result) -> pd.DataFrame | None:
    """Return a semiparametric fit's criterion by number of clusters, if it selected one."""
    scores = getattr(result, "evidence", None)
    if scores is None:
        return None
    headings = {"hqc": "Hannan–Quinn criterion", "delta_hqc": "difference from the best"}
    frame = scores[list(headings)].map("{:,.1f}".format)
    return frame.rename(columns=headings).rename_axis("clusters")


def tabulate_flagged_statistics(checks: Checks) -> pd.DataFrame:
    """Return the flagged statistics by decreasing |z|, capped so that no check fills the table."""
    rows = checks.table[checks.table["flagged"]]
    rows = rows.sort_values("z", key=abs, ascending=False, kind="stable")
    groups = rows["check"].where(rows["check"].isin(MASK_CHECKS), "values")
    names, cells = [], []
    for row in rows.groupby(groups).head(_MAX_ROWS_PER_CHECK).itertuples():
        if row.check in (*MASK_CHECKS, "level share"):
            spec = ".1%"
        else:
            # The difference sets the precision: a pH of 7.41 against 7.42 needs extra digits.
            difference = abs(row.observed - row.expected) or 1
            spec = f"z,.{max(0, 1 - int(np.floor(np.log10(difference))))}f"
        subject = ", ".join(
            format_level(part) for part in (row.column, row.detail) if part is not None
        )
        names.append(f"{_CHECK_LABELS.get(row.check, row.check)}: {subject}")
        expected = f"{row.expected:{spec}} [{row.lower:{spec}}, {row.upper:{spec}}]"
        cells.append((f"{row.observed:{spec}}", expected))
    return pd.DataFrame(cells, pd.Index(names, name="statistic"), ["in the table", "in the model"])


def tabulate_dependent_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the first flagged rows of the table that ``mp.dependence`` returns."""
    rows = pairs[pairs["flagged"]].head(_MAX_ROWS)
    names = [f"{a} and {b}" for a, b in zip(rows["column"], rows["other"], strict=True)]
    strengths = [f"{strength:.2f}" for strength in rows["strength"]]
    return pd.DataFrame({"strength, from 0 to 1": strengths}, pd.Index(names, name="columns"))


def describe_settings(result: Result) -> dict[str, str]:
    """Return the settings that reproduce the result, by heading."""
    title, lines = result.format_headline()
    settings = {"Model": title, "Computation": " ".join(lines)}
    if isinstance(result, ParametricResult):
        settings["Link"] = result.spec.link
        settings["Free parameters"] = (
            "those of your own model" if _is_custom_model(result) else f"{result.n_parameters:,}"
        )
    return settings | {"Seed": str(result.seed)}


def tabulate_priors(result: Result) -> pd.DataFrame | str:
    """Return the priors' hyperparameters, or a sentence that explains their absence."""
    if not isinstance(result, ParametricResult):
        return "The semiparametric estimator uses no priors."
    if isinstance(result, Fit) and result.method != "map":
        return "This fit uses no priors."
    if _is_custom_model(result):
        return "The priors are those of the PyMC model that was sampled, and are not recorded here."
    rows = {
        f"{_PRIOR_DESCRIPTIONS.get(name, name)} ({name})": f"{value:g}"
        for name, value in result.spec.priors.strengths.items()
    }
    return pd.Series(rows, name="value").rename_axis("prior").to_frame()


def _is_custom_model(result: Result) -> bool:
    """Return whether the result is the posterior of a user's own PyMC model."""
    return isinstance(result, Posterior) and result.fit is None


def format_versions(result: Result) -> str:
    """Return the installed versions of Python and of the packages that the result uses."""
    packages = ["mnarpp", "numpy", "scipy", "pandas", "numba", "matplotlib"]
    packages += ["pymc", "nutpie", "arviz"] * isinstance(result, Posterior)
    entries = [f"{name} {version(name)}" for name in packages]
    return ", ".join([*entries, f"Python {platform.python_version()}"])
