"""The result of sampling."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from mnarpp.model.declarations import Arrays
from mnarpp.results.cell_groups import (
    create_observed_data,
    expand_weighted_rows,
    sample_predictive_group,
)
from mnarpp.results.diagnostics import Diagnostics
from mnarpp.results.fit import Fit
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.results.parametric import ParametricResult, create_dataset
from mnarpp.results.sample_stats import MODE, split_log_prior
from mnarpp.validation import resolve_seed, validate_integer

if TYPE_CHECKING:
    import arviz as az

#: With a larger sum of frequencies, ``idata`` omits the groups that have a value for each row.
_MAX_REPEATED_ROWS = 1_000_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(ParametricResult):
    """Draws from a mixture's posterior, with labels aligned, as :func:`sample` returns them.

    Memberships, predictions and expected imputations are averages over the draws.

    Attributes
    ----------
    diagnostics
        The convergence diagnostics.
    fit
        The posterior mode that the chains started from; None for a custom PyMC model.
    """

    #: (chain, draw, cluster, ...), named as in ``params``.
    arrays: Arrays
    #: Further variables of the posterior group, such as ``missing_values``.
    extras: xr.Dataset
    sample_stats: xr.Dataset
    diagnostics: Diagnostics
    fit: Fit | None

    @cached_property
    def parameter_draws(self) -> ParameterDraws:
        return ParameterDraws.from_chains(self.space, self.arrays)

    @property
    def params(self) -> xr.Dataset:
        """The posterior means, shaped like a fit's parameters."""
        return create_dataset(self.mean_variables, self.space).copy(deep=True)

    @property
    def mode_weights(self) -> tuple[float, ...]:
        """Each separately sampled mode's share of the draws, by ``sample_stats["mode"]``."""
        counts = np.bincount(np.ravel(self.sample_stats.get(MODE, 0)))
        return tuple((counts / counts.sum()).tolist())

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, with ``observed_data``, ``log_prior`` and ``log_likelihood``.

        The last is computed when it is first read. Rows are repeated by their frequencies. A
        survey has neither log density, since ArviZ would take its draws for a posterior's.
        """
        stats, log_prior = split_log_prior(self.sample_stats)
        table, is_survey = self.table, self.table.weighting == "survey"
        groups = {"posterior": self._create_posterior_group(), "sample_stats": stats}
        if log_prior and not is_survey:
            groups["log_prior"] = log_prior
        if self._has_row_groups:
            groups["observed_data"] = create_observed_data(table)
        if log_likelihood := self.create_log_likelihood_group():
            groups["log_likelihood"] = log_likelihood
        return xr.DataTree.from_dict(groups)

    @property
    def _has_row_groups(self) -> bool:
        return self.table.total_weight <= max(self.table.n_rows + 1, _MAX_REPEATED_ROWS)

    def create_log_likelihood_group(self) -> xr.Dataset | None:
        """Return that group of ``idata``, if it has one."""
        from mnarpp.results.predictive_criteria import create_lazy_log_likelihood

        if (table := self.table).weighting == "survey" or not self._has_row_groups:
            return None
        rows = table.take_rows(expand_weighted_rows(table)) if table.weighting else table
        shape = self.arrays["weights"].shape[:2]
        return create_lazy_log_likelihood(self.parameter_draws, rows, shape)

    def _create_posterior_group(self) -> xr.Dataset:
        return create_dataset(self.arrays, self.space, ("chain", "draw")).assign(self.extras)

    def sample_posterior_predictive(
        self, draws: int = 50, *, seed: int | None = None
    ) -> xr.DataTree:
        """Return ``idata`` for evenly spaced draws, with a ``posterior_predictive`` group.

        That has a replicate of the table for each draw: a variable for each column, with NaN where
        the replicate's own cell is missing, and the mask as ``is_missing``.

        Parameters
        ----------
        draws
            For each chain, and at most as many as it has.
        seed
            By default the result's own.
        """
        n_chains, n_draws = self.arrays["weights"].shape[:2]
        draws = min(validate_integer("draws", draws), n_draws)
        rng = np.random.default_rng(self.seed if seed is None else resolve_seed(seed))
        indices = np.arange(draws) * n_draws // draws
        selected = self.parameter_draws.take_draws(
            (n_draws * np.arange(n_chains)[:, None] + indices).ravel()
        )
        replicates = sample_predictive_group(selected, self.table, n_chains, rng)
        tree = self.idata.isel(draw=indices, missing_dims="ignore")
        tree["posterior_predictive"] = replicates.assign_coords(draw=indices)
        return tree

    def waic(self) -> az.ELPDData:
        """Return the WAIC of the values and the mask, as an ELPD: higher is better."""
        return self._waic

    def loo(self) -> az.ELPDData:
        """Return the PSIS leave-one-row-out ELPD of the values and the mask: higher is better."""
        return self._loo

    @cached_property
    def _waic(self) -> az.ELPDData:
        from mnarpp.results.predictive_criteria import compute_waic

        return compute_waic(self.parameter_draws, self.table)

    @cached_property
    def _loo(self) -> az.ELPDData:
        from mnarpp.results.predictive_criteria import compute_loo

        return compute_loo(self.parameter_draws, self.table, self._create_posterior_group())

    def format_headline(self) -> tuple[str, list[str]]:
        n_chains, n_draws = self.arrays["weights"].shape[:2]
        chains = f"{n_chains} chain{'s' * (n_chains != 1)} of {n_draws:,} draws."
        return f"Posterior: {self.spec.describe(self.space.gaussian is not None)}", [
            f"{chains} {self.diagnostics.format_headline()}"
        ]
