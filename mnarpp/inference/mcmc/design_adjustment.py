"""Rescaling a survey's pseudo-posterior to the design's variance (Williams and Savitsky, 2021)."""

import numpy as np

from mnarpp.data.sampling_design import count_degrees_of_freedom
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.inference.mcmc.mixture_target import MixtureTarget
from mnarpp.inference.mcmc.preconditioner import (
    Preconditioner,
    compute_matrix_power,
    compute_shear_jacobian,
)
from mnarpp.inference.mcmc.target import Target
from mnarpp.messages import Message, Option, create_info
from mnarpp.results.laplace import MAX_DENSE_PARAMETERS, compute_hessian
from mnarpp.results.standard_errors import estimate_score_covariance

#: With fewer, the t distribution of the draws has no variance.
_MIN_DEGREES_OF_FREEDOM = 3


def validate_survey_design(table: EncodedTable, n_parameters: int) -> None:
    """Reject a survey whose pseudo-posterior cannot be adjusted."""
    if table.weighting != "survey":
        return
    if n_parameters > MAX_DENSE_PARAMETERS:
        raise InputError(
            t"A survey's posterior is adjusted to its design for at most {MAX_DENSE_PARAMETERS:,} "
            t"parameters, and this model has {n_parameters:,}. Use a simpler model, or mp.fit.",
            "weighted_posterior",
        )
    if (n_degrees := count_degrees_of_freedom(table)) < _MIN_DEGREES_OF_FREEDOM:
        raise InputError(
            t"A survey's posterior needs at least {_MIN_DEGREES_OF_FREEDOM} more sampling units "
            t"than strata, and this design has {n_degrees:.0f} more. Check {Option('strata')} and "
            t"{Option('psu')}, or use mp.fit.",
            "weighted_posterior",
        )


class DesignAdjustment:
    """The linear map that turns the covariance H⁻¹ at a mode into the sandwich H⁻¹ (J + P) H⁻¹.

    J is the design's covariance of the score and P the prior's curvature, as in a point fit's
    standard errors. The map acts before the shear, so the draws stay on the slopes' ridges.
    ``whitening`` is the unrefined preconditioner, whose matrix is the root of H⁻¹.
    """

    def __init__(self, target: Target, whitening: Preconditioner) -> None:
        assert isinstance(target, MixtureTarget), "Only the built-in model has a survey design."
        assert whitening.matrix is not None
        mode, self._root = whitening.origin, whitening.matrix
        products = estimate_score_covariance(
            target.space, target.table, target.compute_arguments, mode, np.arange(target.size)
        )
        products += compute_hessian(target.create_prior_density(), mode)
        jacobian = compute_shear_jacobian(whitening.paths, mode) @ self._root
        self._effects = jacobian.T @ np.nan_to_num(products) @ jacobian
        self._n_degrees = count_degrees_of_freedom(target.table)

    @property
    def mean_design_effect(self) -> float:
        """The factor by which the pseudo-likelihood overstates evidence (Rao and Scott, 1981)."""
        return float(self._effects.diagonal().mean())

    def rescale_positions(
        self, preconditioner: Preconditioner, positions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Rescale (chain, draw, coordinate) positions of the same mode about their mean."""
        assert preconditioner.matrix is not None
        to_whitened = np.linalg.solve(self._root, preconditioner.matrix)
        scaling = compute_matrix_power(self._effects, 0.5)
        mean = positions.mean(axis=(0, 1))
        deviations = (positions - mean) @ np.linalg.solve(to_whitened, scaling @ to_whitened).T
        if np.isfinite(n := self._n_degrees):
            # J is estimated from few units, which makes the draws a t distribution.
            deviations *= np.sqrt(n / rng.chisquare(n, (*positions.shape[:2], 1)))
        return mean + deviations

    def describe_adjustment(self) -> Message:
        effect = self.mean_design_effect
        text = (
            t"This is a survey's pseudo-posterior, with draws rescaled to the design's variance. "
            t"The mean design effect is {effect:.2f}."
        )
        return create_info(text, "pseudo_posterior")
