"""The result of a point fit."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mnarpp.data.table import EncodedTable
from mnarpp.messages import Message
from mnarpp.model.declarations import Arrays
from mnarpp.results.estimates import Estimate, tabulate_estimates
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.results.parameter_uncertainty import sample_parameter_draws
from mnarpp.results.parametric import ParametricResult, create_dataset
from mnarpp.results.standard_errors import (
    INFORMATION_CHOICES,
    Linearization,
    add_wald_intervals,
    compute_quantity_errors,
    linearize_fit,
)
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import Structure
from mnarpp.validation import validate_choice

if TYPE_CHECKING:
    import xarray as xr

METHODS = {
    "map": "posterior mode by EM",
    "ml": "maximum likelihood by EM",
    "sem": "stochastic EM",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PointEstimate:
    """A :class:`Fit` without its table, which a worker process can return cheaply."""

    spec: Mixture
    structure: Structure
    seed: int
    notes: tuple[Message, ...] = ()
    arrays: Arrays
    method: str
    log_likelihood: float
    converged: bool
    collapsed: tuple[Any, ...]
    n_starts: int
    n_starts_at_best: int
    #: (start, 2): the columns of ``Fit.starts``.
    start_records: np.ndarray
    history: np.ndarray
    rivals: tuple[tuple[float, float], ...] = ()

    def attach_table(self, table: EncodedTable) -> Fit:
        return Fit(table=table, **self._get_estimate_fields())

    def detach_table(self) -> PointEstimate:
        return PointEstimate(**self._get_estimate_fields())

    def _get_estimate_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(PointEstimate)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(ParametricResult, PointEstimate):
    """A point estimate of a mixture, as :func:`fit` returns it.

    Attributes
    ----------
    method
        ``"map"``, ``"ml"`` or ``"sem"``.
    log_likelihood
        Of the observed values and the mask, in the table's units. With survey weights it is a
        pseudo-likelihood, and so are the criteria derived from it.
    converged
        Whether EM met its convergence criterion from the best start.
    collapsed
        The columns in which a cluster has collapsed onto tied values. Empty unless every start did.
    n_starts, n_starts_at_best
        How many starts were run, and how many of them reached this solution.
    history
        EM's objective after each iteration of the best start, up to a constant.
    rivals
        For other local optima that EM found: how far each one's objective lies below this one's,
        and the share of rows that it assigns differently.
    """

    brief_probability = None

    @cached_property
    def parameter_draws(self) -> ParameterDraws:
        return ParameterDraws.from_point(self.space, self.arrays)

    def sample_parameter_draws(self, n: int, rng: np.random.Generator) -> ParameterDraws:
        return sample_parameter_draws(self.space, self.arrays, self.table, n, rng)

    def estimates(
        self, probability: float = 0.95, *, information: str | None = None
    ) -> pd.DataFrame:
        """Return the main quantities with standard errors and intervals, as a tidy table.

        Parameters
        ----------
        probability
            Of the intervals.
        information
            ``"observed"`` inverts the Hessian, and ``"outer_product"`` the outer product of the
            rows' scores, as poLCA does. ``"sandwich"`` combines them, and is valid when the model
            is not. The default is the first, and the last under a survey design.
        """
        return tabulate_estimates(self.compute_estimates(probability, information))

    def compute_estimates(
        self, probability: float | None = 0.95, information: str | None = None
    ) -> list[Estimate]:
        estimates = super().compute_estimates(probability)
        if probability is None or not (linearization := self.linearize(information)):
            return estimates
        information = information or self._default_information
        if information not in self._errors:
            self._errors[information] = compute_quantity_errors(
                linearization, self.table, self.responsibilities
            )
        return add_wald_intervals(
            estimates, self._errors[information], self.table, self.responsibilities, probability,
            self.collapsed,
        )  # fmt: skip

    def linearize(self, information: str | None = None) -> Linearization | None:
        """Return the covariance of the free parameters, or None if there are over 1,500."""
        information = self._default_information if information is None else information
        choices = ("sandwich",) if self.table.weighting == "survey" else INFORMATION_CHOICES
        validate_choice("information", information, choices)
        if information not in self._linearizations:
            method = "map" if self.method == "map" else "ml"
            self._linearizations[information] = linearize_fit(
                self.space, self.arrays, self.table, method, information
            )
        return self._linearizations[information]

    @property
    def _default_information(self) -> str:
        return "sandwich" if self.table.weighting == "survey" else "observed"

    @cached_property
    def _linearizations(self) -> dict[str, Linearization | None]:
        return {}

    @cached_property
    def _errors(self) -> dict[str, np.ndarray]:
        return {}

    @property
    def params(self) -> xr.Dataset:
        """The parameters in the table's units (logs for lognormal columns), with ties expanded.

        With transforms or heavy tails, ``means`` and ``covariances`` remain the clusters' moments,
        and ``latent_means`` and ``latent_covariances`` are those of the underlying normal.
        """
        return create_dataset(self.arrays, self.space).copy(deep=True)

    @property
    def starts(self) -> pd.DataFrame:
        """Each start's final ``log_likelihood``, highest first, and whether it ``converged``.

        Starts that fall behind are stopped early, below the optimum that they would reach.
        """
        values, converged = self.start_records[np.argsort(-self.start_records[:, 0])].T
        return pd.DataFrame({"log_likelihood": values, "converged": converged > 0})

    @property
    def aic(self) -> float:
        """-2 log L + 2ν. Lower is better."""
        return -2 * self.log_likelihood + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """-2 log L + ν log n. Lower is better."""
        return -2 * self.log_likelihood + self.n_parameters * math.log(self.table.total_weight)

    @property
    def sabic(self) -> float:
        """-2 log L + ν log((n + 2) / 24), the sample-size adjusted BIC. Lower is better."""
        size = (self.table.total_weight + 2) / 24
        return -2 * self.log_likelihood + self.n_parameters * math.log(size)

    @property
    def caic(self) -> float:
        """-2 log L + ν (log n + 1), the consistent AIC. Lower is better."""
        return self.bic + self.n_parameters

    @property
    def icl(self) -> float:
        """BIC - 2 Σ log(each row's largest membership). Lower is better."""
        log_max_membership = self.table.row_weights @ np.log(self.responsibilities.max(axis=1))
        return self.bic - 2 * float(log_max_membership)

    @property
    def relative_entropy(self) -> float:
        """1 when every row's cluster is certain, 0 when all are equally likely; NaN for one."""
        if self.spec.n_clusters == 1:
            return math.nan
        membership = self.responsibilities
        entropy = -(membership * np.log(np.maximum(membership, 1e-300))).sum(axis=1)
        mean = float(self.table.row_weights @ entropy) / self.table.total_weight
        return 1 - mean / math.log(self.spec.n_clusters)

    def format_headline(self) -> tuple[str, list[str]]:
        pseudo = "pseudo-" * (self.table.weighting == "survey")
        return f"Fit: {self.spec.describe(self.space.gaussian is not None)}", [
            f"{(pseudo + 'log-likelihood').capitalize()} {self.log_likelihood:,.2f} with "
            f"{self.n_parameters} parameters; {pseudo}BIC {self.bic:,.1f}, "
            f"{pseudo}ICL {self.icl:,.1f} (lower is better).",
            f"{METHODS[self.method][0].upper()}{METHODS[self.method][1:]}, "
            f"{'converged' if self.converged else 'NOT converged'}; "
            f"{self.n_starts_at_best} of {self.n_starts} starts reached this solution.",
        ]
