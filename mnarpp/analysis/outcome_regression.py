"""Three-step regression of an outcome on the latent clusters and covariates."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from mnarpp.analysis.cluster_weights import ClusterWeights, validate_result
from mnarpp.analysis.outcome_covariates import create_terms, encode_covariates, impute_covariates
from mnarpp.analysis.outcome_models import (
    Records,
    create_records,
    create_survival_records,
    fit_outcome_model,
)
from mnarpp.analysis.outcomes import encode_variable, reject_clustered_outcome
from mnarpp.data.sampling_design import count_degrees_of_freedom
from mnarpp.data.table import EncodedTable, resolve_row_values
from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.quantities import MIN_OBSERVATIONS, Quantity, Role
from mnarpp.results.base import Result
from mnarpp.results.estimates import Estimate
from mnarpp.results.summary import ReprMixin, Summary, format_estimate, format_level, format_p_value
from mnarpp.validation import compute_interval_quantiles

_MEASURES = {"Gaussian": "mean difference", "Binomial": "odds ratio", "Poisson": "hazard ratio"}


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeRegression(ReprMixin):
    """The effects of the latent clusters on an outcome, given the covariates.

    Attributes
    ----------
    measure
        ``"mean difference"``, ``"odds ratio"`` or ``"hazard ratio"``.
    coefficients
        For each ``term``: the ``estimate``, ``se``, ``lower``, ``upper`` and ``p_value``. Clusters
        are against cluster 0. For a ratio these are on the log scale, and ``ratio``,
        ``ratio_lower`` and ``ratio_upper`` follow.
    pairwise
        Likewise for each ``cluster`` against each earlier ``reference``, with ``holm_p_value``.
    omnibus
        One row: the Wald ``statistic`` for no difference between clusters, ``df`` and ``p_value``.
    """

    measure: str
    coefficients: pd.DataFrame
    pairwise: pd.DataFrame
    omnibus: pd.DataFrame
    #: A title, then sentences on the omnibus test and the covariates.
    facts: tuple[str, ...]
    probability: float

    def _format_tables(self) -> dict[str, pd.DataFrame]:
        """Return the contrasts and the covariates' effects as text tables, by title."""
        pairs, terms = self.pairwise, self.coefficients.iloc[int(self.omnibus["df"].item()) :]
        names = [
            f"{a} against {b}" for a, b in zip(pairs["cluster"], pairs["reference"], strict=True)
        ]
        tables = {"Clusters": self._format_effects(pairs, names)}
        tables["Clusters"]["p, Holm"] = list(map(format_p_value, pairs["holm_p_value"]))
        if len(terms := terms[terms["term"] != "(intercept)"]):
            tables["Covariates"] = self._format_effects(terms, terms["term"].tolist())
        return tables

    def _format_effects(self, frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
        columns = ["ratio", "ratio_lower", "ratio_upper"]
        bounds = frame[columns if "ratio" in frame else ["estimate", "lower", "upper"]].to_numpy()
        quantity = Quantity(Role.COEFFICIENT, self.measure)
        cells = {
            f"{self.measure} [{self.probability * 100:g}% interval]": [
                format_estimate(Estimate.from_bounds(quantity, row[:, None]))[0] for row in bounds
            ],
            "p": list(map(format_p_value, frame["p_value"])),
        }
        return pd.DataFrame(cells, names)

    def create_brief_summary(self) -> Summary:
        return Summary(self.facts[0], self.facts[1:], self._format_tables(), ())


def regress_outcome(
    result: Result,
    outcome: Any,
    covariates: Any = None,
    *,
    event: Any = None,
    method: str = "adjusted",
    probability: float = 0.95,
) -> OutcomeRegression:
    """Regress an outcome on the latent clusters and covariates, allowing for uncertain labels.

    Standard errors are sandwich estimates that follow any survey design, and include the
    uncertainty of the mixture. Rows without the outcome are left out.

    Parameters
    ----------
    result
        Any fitted result with at least two clusters.
    outcome
        A Series on the fitted table's index, or an array. Two values give a logistic regression
        for the later one, and other numbers a linear regression.
    covariates
        A DataFrame or Series, or names of columns of the fitted table. Missing values are imputed
        20 times, given the outcome and the memberships, and the results pooled.
    event
        Whether each row had the event, as booleans or 0 and 1. ``outcome`` is then the time to the
        event or to censoring, and the model has proportional hazards.
    method, probability
        As for :func:`outcomes`.
    """
    validate_result("regress_outcome", result)
    level, table = compute_interval_quantiles(probability)[1], result.table
    cells = resolve_row_values("outcome", outcome, table.frame)
    reject_clustered_outcome(cells.name, table)
    family, targets, description = _encode_outcome(cells, event, table)
    rows = np.flatnonzero(~np.isnan(targets).any(axis=1))
    targets, k = targets[rows], result.responsibilities.shape[1]
    if k < 2 or (table.row_weights[rows] @ result.responsibilities[rows]).min() < MIN_OBSERVATIONS:
        raise InputError(
            t"regress_outcome needs at least two clusters, each with {MIN_OBSERVATIONS} rows whose "
            t"outcome is observed.",
            "too_few_rows",
        )
    variables = [(column, values[rows]) for column, values in encode_covariates(covariates, table)]
    if same := [c.name for c, values in variables if np.array_equal(values, targets[:, 0])]:
        raise InputError(
            t"Covariate {same[0]!r} is the outcome itself. Drop it.", "collinear_covariate"
        )
    weights = ClusterWeights(result, rows, method, targets)
    unit = targets.std() if family == "Gaussian" else 1.0
    if family == "Poisson":
        records = create_survival_records(*targets.T)
    else:
        records = create_records(family, targets[:, 0] / unit)

    completions = [
        create_terms(c, len(rows)) for c in impute_covariates(variables, targets, weights)
    ]
    names = [*(f"cluster {c}" for c in range(1, k)), *completions[0][0]]
    names += ["(intercept)"] * (family != "Poisson")
    estimate, covariance = _pool_fits(records, [terms for _, terms in completions], weights)
    n_rows = table.row_counts[rows].sum()
    df = min(count_degrees_of_freedom(table), n_rows - len(names))
    wald = _WaldInference(unit * estimate, unit**2 * covariance, df, level, family != "Gaussian")

    coefficients = wald.tabulate_contrasts(np.eye(len(names), len(estimate)))
    coefficients.insert(0, "term", names)
    omnibus = wald.test_leading_terms(k - 1)
    statistic, _, p_value = omnibus.iloc[0].tolist()
    facts = [
        f"{description}, in {n_rows:,.0f} rows",
        f"Any difference between clusters: Wald statistic {statistic:,.2f} with {k - 1} df, "
        f"p {'= ' * (p_value >= 0.001)}{format_p_value(p_value)}.",
    ]
    if len(completions) > 1:
        facts.append(f"Missing covariates were imputed {len(completions)} times.")
    return OutcomeRegression(
        _MEASURES[family], coefficients, wald.tabulate_pairs(k), omnibus, tuple(facts), probability
    )


def _pool_fits(
    records: Records, completions: list[np.ndarray], weights: ClusterWeights
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and their covariance by Rubin's rules, with the mixture's error."""
    fits = [
        fit_outcome_model(records, terms, weights, terms is completions[0]) for terms in completions
    ]
    estimates, sampling, mixture = zip(*fits, strict=True)
    between = np.cov(estimates, rowvar=False) * (1 + 1 / len(fits)) if len(fits) > 1 else 0.0
    return np.mean(estimates, axis=0), np.mean(sampling, axis=0) + mixture[0] + between


class _WaldInference(NamedTuple):
    """Tests and intervals of coefficients, of which the clusters' are first."""

    estimate: np.ndarray
    covariance: np.ndarray
    df: float
    upper_level: float
    is_logarithmic: bool

    def tabulate_contrasts(self, contrasts: np.ndarray) -> pd.DataFrame:
        value = contrasts @ self.estimate
        error = np.sqrt(np.vecdot(contrasts @ self.covariance, contrasts))
        width = stats.t.ppf(self.upper_level, self.df) * error
        bounds = {"lower": value - width, "upper": value + width}
        frame = pd.DataFrame({"estimate": value, "se": error, **bounds})
        frame["p_value"] = 2 * stats.t.sf(np.abs(value) / error, self.df)
        if self.is_logarithmic:
            with np.errstate(over="ignore"):
                frame[["ratio", "ratio_lower", "ratio_upper"]] = np.exp(
                    frame[["estimate", *bounds]]
                )
        return frame

    def tabulate_pairs(self, n_clusters: int) -> pd.DataFrame:
        from statsmodels.stats.multitest import multipletests

        references, clusters = np.triu_indices(n_clusters, 1)
        effects = np.eye(n_clusters, len(self.estimate), -1)
        pairs = pd.DataFrame({"cluster": clusters, "reference": references})
        pairs = pairs.join(self.tabulate_contrasts(effects[clusters] - effects[references]))
        return pairs.assign(holm_p_value=multipletests(pairs["p_value"], method="holm")[1])

    def test_leading_terms(self, n: int) -> pd.DataFrame:
        """The F distribution allows for few sampling units (Korn and Graubard, 1990)."""
        statistic = self.estimate[:n] @ np.linalg.solve(self.covariance[:n, :n], self.estimate[:n])
        df = max(self.df - n + 1, 1)
        p_value = stats.f.sf(statistic * df / (self.df * n), n, df)
        return pd.DataFrame({"statistic": [statistic], "df": n, "p_value": p_value})


def _encode_outcome(
    cells: pd.Series, event: Any, table: EncodedTable
) -> tuple[str, np.ndarray, str]:
    """Return the family, the (row, 1) responses or (row, 2) times and events, and a description."""
    (column, values), name = encode_variable(cells, table), cells.name
    distinct = np.unique(values[~np.isnan(values)])
    if event is not None:
        flags = resolve_row_values("event", event, table.frame)
        if not flags.dropna().isin([0, 1]).all() or not (flags[~np.isnan(values)] == 1).any():
            raise InputError(
                t"{Option('event')} must be True or 1 for the event, in a row with a time, and "
                t"False or 0 for censoring. Compare the column with the event's code first.",
                "invalid_event",
            )
        if column.levels or distinct[0] < 0 or distinct[-1] == 0:
            raise InputError(
                t"Times {name!r} must be non-negative numbers, not all 0.", "invalid_outcome"
            )
        events = flags.astype("Float64").to_numpy(float, na_value=np.nan)
        return "Poisson", np.column_stack([values, events]), f"Proportional hazards for {name!r}"
    if (n_values := len(distinct)) == 2:
        label = format_level(
            column.levels[int(distinct[1])] if column.levels else distinct[1].item()
        )
        responses = (values[:, None] - distinct[0]) / np.ptp(distinct)
        return "Binomial", responses, f"Logistic regression for {name!r} = {label}"
    if column.levels or n_values < 2:
        raise InputError(
            t"Outcome {name!r} must be numeric or binary, but has {n_values} level(s). Compare it "
            t"with one level first, or use mp.outcomes for the share of each.",
            "invalid_outcome",
        )
    return "Gaussian", values[:, None], f"Linear regression for {name!r}"
