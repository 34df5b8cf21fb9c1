"""Poisson and negative binomial columns."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.kernel import count as kernel
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import N_LINK_STATISTICS
from mnarpp.limits import MAX_SLOPED_COUNT
from mnarpp.messages import Option
from mnarpp.model.component import EvaluationState, ModelContext, RowTerm
from mnarpp.model.count_mask_term import CountMaskTerm
from mnarpp.model.declarations import Arrays, BlockState, ParameterBlock, Variable, compute_safe_log
from mnarpp.model.families.base import (
    DiscreteFamily,
    MissingCells,
    RowValues,
    SlopeSupport,
    sample_by_cluster,
)
from mnarpp.model.priors import Gamma, Normal
from mnarpp.model.support import check_positive
from mnarpp.quantities import Quantity, Role

_LOG_TYPICAL_DISPERSION = math.log(5.0)
#: The bound on a log dispersion, which stands for infinity.
_MAX_LOG_DISPERSION = 13
#: The most terms in the sum over a missing count's values.
_MAX_TERMS = 1 << 20
_CLUSTER_PARAMETERS = ("log_rates", "log_dispersions", "mechanism_coefficients")


class _Workspace(NamedTuple):
    arrays: kernel.CountWorkspace
    row_terms: list[CountMaskTerm]


class Count(DiscreteFamily, SlopeSupport):
    """The variance is rate + rate² / dispersion. A Poisson column has no dispersion."""

    column_variables = ("count_rates", "count_dispersions")
    column_prefix = "n"
    slope_confounders = ("log_rates", "log_dispersions")

    def __init__(self, context: ModelContext, indices: np.ndarray) -> None:
        super().__init__(context, indices)
        self._validate_slopes()
        k, priors = self.n_clusters, context.spec.priors
        self.is_overdispersed = np.array([c.kind == "negative_binomial" for c in self.columns])
        rate_prior = Gamma((k, len(indices)), 1 + priors.rate_rows, priors.rate_rows / self.centres)
        dispersion_prior = Normal(
            (k, int(self.is_overdispersed.sum())), _LOG_TYPICAL_DISPERSION, priors.dispersion_sd
        )
        log_means, bound = np.tile(np.log(self.centres), k), _MAX_LOG_DISPERSION
        self.blocks = [
            ParameterBlock("count_rates", rate_prior, "log_rates", ("cluster", "count"), log_means),
            ParameterBlock(
                "log_dispersions", dispersion_prior, "log_dispersions",
                ("cluster", "overdispersed"), _LOG_TYPICAL_DISPERSION, -bound, bound,
            ),
        ]  # fmt: skip
        self.variables = [Variable("count_rates", ("count",), check_positive)]
        self.coords = {"count": self.labels}
        if self.is_overdispersed.any():
            self.variables.append(Variable("count_dispersions", ("overdispersed",), check_positive))
            self.coords["overdispersed"] = context.schema.get_labels(indices[self.is_overdispersed])
        dispersion_indices = np.where(
            self.is_overdispersed, np.cumsum(self.is_overdispersed) - 1, -1
        )
        #: The columns that have both a slope and predictors, and so a row term.
        self.has_offsets = self.has_slope & np.isin(
            indices, [c.column_index for c in context.predicted]
        )
        self.kernel_columns = kernel.CountColumns(
            self.kernel_slice.start, context.link.is_logistic, self.has_slope & ~self.has_offsets,
            dispersion_indices, self.centres, self.scales,
        )  # fmt: skip

    def _validate_slopes(self) -> None:
        for column, has_slope in zip(self.columns, self.has_slope, strict=True):
            if has_slope and column.maximum > MAX_SLOPED_COUNT:
                raise InputError(
                    t"Column {column.name!r} has counts up to {column.maximum:,.0f}, above the "
                    t"limit of {MAX_SLOPED_COUNT:,} for a count with a slope. Declare it "
                    t"'continuous' or 'lognormal', or list it as {Option('ignorable')}.",
                    "limit_exceeded",
                )

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        rates = variables["count_rates"]
        dispersions = variables.get("count_dispersions", rates[..., :0])
        return {
            "log_rates": compute_safe_log(rates, xp),
            "log_dispersions": compute_safe_log(dispersions, xp),
        }

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        logs = parameters["log_rates"], parameters["log_dispersions"]
        return {v.name: xp.exp(log) for v, log in zip(self.variables, logs, strict=False)}

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        for c, column in enumerate(self.columns):
            yield Quantity(Role.LOCATION, "mean", column.name), variables["count_rates"][..., c]
            if (index := self.kernel_columns.dispersion_indices[c]) >= 0:
                dispersions = variables["count_dispersions"][..., index]
                yield Quantity(Role.SPREAD, "dispersion", column.name), dispersions

    def compute_quantiles(
        self, variables: Arrays, column: int, probabilities: np.ndarray
    ) -> np.ndarray:
        from scipy import stats

        rates = variables["count_rates"][:, column]
        if (index := self.kernel_columns.dispersion_indices[column]) < 0:
            return stats.poisson.ppf(probabilities, rates)
        dispersions = variables["count_dispersions"][:, index]
        return stats.nbinom.ppf(probabilities, dispersions, dispersions / (dispersions + rates))

    def create_workspace(self, table: EncodedTable) -> _Workspace:
        # Far more terms than the column's moments make plausible. A step to a longer distribution
        # fails, where summing it would take a thousand times longer.
        mean, sd = self.centres[self.has_slope], self.scales[self.has_slope]
        n_terms = np.minimum(2000 + 100 * (mean + 5 * sd + sd**2 / mean), _MAX_TERMS).max(initial=0)
        shape = self.n_clusters, len(self.columns)
        arrays = kernel.CountWorkspace(
            np.zeros((*shape, kernel.N_COUNT_STATISTICS)),
            np.zeros((*shape, kernel.N_COUNT_STATISTICS + N_LINK_STATISTICS)),
            np.zeros((*shape, kernel.N_COUNT_STATISTICS)),
            np.empty(int(n_terms)),
        )
        row_terms = [
            CountMaskTerm(self.kernel_columns, arrays, c, table.values[:, self.indices[c]])
            for c in np.flatnonzero(self.has_offsets).tolist()
        ]
        return _Workspace(arrays, row_terms)

    def get_row_terms(self, workspace: _Workspace) -> Sequence[RowTerm]:
        return workspace.row_terms

    def bind_tabulation(self, state: EvaluationState) -> Steps:
        parameters, table = state.parameters, state.lookup_tables[self]
        yield partial(
            kernel.tabulate_counts,
            self.kernel_columns, table.starts, table.values, parameters["log_rates"],
            parameters["log_dispersions"], parameters["mechanism_coefficients"],
            state.workspaces[self].arrays, table.log_probabilities,
        )  # fmt: skip

    def bind_score(self, state: EvaluationState) -> Steps:
        parameters, table, score = state.parameters, state.lookup_tables[self], state.score
        yield partial(
            kernel.compute_count_score,
            self.kernel_columns, table.starts, table.values, parameters["log_rates"],
            parameters["log_dispersions"], parameters["mechanism_coefficients"], table.histogram,
            state.workspaces[self].arrays, state.statistics.link_statistics, score["log_rates"],
            score["log_dispersions"],
        )  # fmt: skip

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        rates, dispersions = blocks["count_rates"], blocks["log_dispersions"]
        yield partial(
            kernel.update_counts,
            self.kernel_columns.dispersion_indices, state.workspaces[self].arrays.statistics,
            rates.prior_counts, rates.prior_rates, dispersions.gradient,
            dispersions.prior_precisions, rates.updated, dispersions.updated,
        )  # fmt: skip

    def _get_rates_and_dispersions(self, parameters: Arrays) -> tuple[np.ndarray, np.ndarray]:
        rates = np.exp(parameters["log_rates"])
        dispersions = np.full(rates.shape, np.inf)
        dispersions[..., self.is_overdispersed] = np.exp(parameters["log_dispersions"])
        return rates, dispersions

    def _iterate_missing_distributions(
        self, parameters: Arrays, column: int, offset: float = 0.0
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Yield P(y | missing) and P(missing), for each index of the leading and cluster axes."""
        rates, dispersions = (a[..., column] for a in self._get_rates_and_dispersions(parameters))
        pairs = parameters["mechanism_coefficients"][..., self.kernel_slice.start + column, :]
        slopes = pairs[..., 1] / self.scales[column]
        intercepts, terms = (
            pairs[..., 0] + offset - slopes * self.centres[column],
            np.empty(_MAX_TERMS),
        )
        for rate, dispersion, intercept, slope in np.broadcast(
            rates, dispersions, intercepts, slopes
        ):
            n, log_rate = kernel.compute_missing_distribution(
                rate, dispersion, intercept, slope, self.context.link.is_logistic, terms
            )
            yield terms[:n].copy(), math.exp(log_rate)

    def compute_missing_rates(self, parameters: Arrays) -> np.ndarray:
        intercepts = parameters["mechanism_coefficients"][..., self.kernel_slice, 0]
        rates = self.context.link.compute_probability(intercepts)
        for c in np.flatnonzero(self.has_slope).tolist():
            own = [rate for _, rate in self._iterate_missing_distributions(parameters, c)]
            rates[..., c] = np.reshape(own, rates.shape[:-1])
        return rates

    def compute_missing_means(self, parameters: Arrays) -> np.ndarray:
        means = np.exp(parameters["log_rates"])
        for c in np.flatnonzero(self.has_slope).tolist():
            distributions = self._iterate_missing_distributions(parameters, c)
            means[:, c] = [pmf @ np.arange(len(pmf)) for pmf, _ in distributions]
        return means

    def sample_column(
        self,
        parameters: Arrays,
        column: int,
        labels: np.ndarray,
        rng: np.random.Generator,
        is_missing: bool,
    ) -> np.ndarray:
        if is_missing and self.has_slope[column]:
            distributions = self._iterate_missing_distributions(parameters, column)
            return sample_by_cluster((pmf for pmf, _ in distributions), labels, rng)
        rates, dispersions = (
            a[labels, column] for a in self._get_rates_and_dispersions(parameters)
        )
        # A negative binomial count is a Poisson count with a gamma rate.
        shapes = np.minimum(dispersions, 1e15)
        return rng.poisson(np.minimum(rates * rng.gamma(shapes, 1 / shapes), 1e15))

    def sample_missing(
        self,
        parameters: Arrays,
        values: np.ndarray,
        labels: np.ndarray,
        rng: np.random.Generator,
        offsets: np.ndarray | None = None,
    ) -> np.ndarray:
        filled = super().sample_missing(parameters, values, labels, rng)
        if offsets is None:
            return filled
        for i, c in np.argwhere(np.isnan(values) & self.has_offsets).tolist():
            own = {name: parameters[name][labels[i], None] for name in _CLUSTER_PARAMETERS}
            [(pmf, _)] = self._iterate_missing_distributions(own, c, offsets[i, c])
            filled[i, c] = rng.choice(len(pmf), p=pmf)
        return filled

    def compute_expectations(
        self, state: EvaluationState, cells: MissingCells, rows: RowValues
    ) -> np.ndarray:
        expectations = super().compute_expectations(state, cells, rows)
        for term in state.workspaces[self].row_terms:
            own = cells.by_column[term.column]
            means = term.statistics[:, cells.rows[own], kernel.TOTAL]
            expectations[own] = (rows.responsibilities[cells.rows[own]] * means.T).sum(axis=1)
        return expectations

    def compute_moments(self, parameters: Arrays) -> tuple[np.ndarray, np.ndarray]:
        rates, dispersions = self._get_rates_and_dispersions(parameters)
        variances = rates * (1 + rates / dispersions)
        return (rates - self.centres) / self.scales, variances / self.scales**2

    def match_moments(
        self, parameters: Arrays, means: np.ndarray, variance_ratios: np.ndarray
    ) -> Arrays:
        rates = np.maximum(self.centres + self.scales * means, np.exp(parameters["log_rates"]) / 4)
        return {"log_rates": np.log(rates)}

    @classmethod
    def create_example_values(cls, shifts: np.ndarray) -> np.ndarray:
        return 2.0 + 8 * shifts

    @classmethod
    def create_simulated_column(
        cls, name: Hashable, kind: str, given: Mapping[str, Any]
    ) -> tuple[Column, Mapping[str, Any]]:
        if kind == "negative_binomial":
            given = {"count_dispersions": 2.0, **given}
        kind = "negative_binomial" if "count_dispersions" in given else "count"
        return Column(name, kind, centre=1.0), given


FAMILY = Count
