"""Bayesian ridge regression with any convex loss, and a prior scale learned from the evidence."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

#: A priori the terms explain at least this share of the residual variance. The evidence alone
#: often selects 0, which removes a weak effect and its uncertainty. Where no term has an effect,
#: the bound adds at most a quarter of this share to the mean squared error, for any shape of table.
MIN_EXPLAINED_SHARE = 0.1
_MIN_PENALTY, _PENALTY_TOLERANCE, _MAX_PENALTY_UPDATES = 0.05, 0.1, 8
_MAX_STEPS, _MAX_HALVINGS, _MIN_DECREMENT = 8, 20, 0.01


class Loss(Protocol):
    """A negative log-likelihood of (row, output) predictors, with about unit curvature per row."""

    n_outputs: int

    def evaluate_loss(self, predictors: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the loss, and its (row, output) gradient and curvature."""

    def estimate_dispersion(self, loss: float, n_parameters: float) -> float:
        """Return the factor by which the loss overstates the negative log-likelihood."""


class RidgePosterior(NamedTuple):
    """A normal approximation in which the outputs are independent."""

    #: (term, output).
    coefficients: np.ndarray
    #: (output, term, term): the inverse lower Cholesky factors of the precision matrices.
    inverse_factors: np.ndarray
    dispersion: float

    def sample_coefficients(self, n: int, n_fitted: int, rng: np.random.Generator) -> np.ndarray:
        """Return (draw, term, output) coefficients.

        The first ``n_fitted`` terms are those that the mixture has too. Their own uncertainty is in
        the mixture's parameters, so it is left out: the covariance is that of all the terms, minus
        that of a regression on these alone.
        """
        factors = self.inverse_factors[:, n_fitted:]
        noise = rng.standard_normal((len(factors), n, factors.shape[1])) @ factors
        return self.coefficients + np.sqrt(self.dispersion) * noise.transpose(1, 2, 0)


def fit_ridge(
    terms: np.ndarray, loss: Loss, total_variance: float, has_intercept: bool
) -> RidgePosterior:
    """Alternate Newton steps with MacKay's (1992) update of the prior precision.

    ``total_variance`` is the sum of the variances of the terms that the mixture lacks. An
    intercept is the first term, and has a standard normal prior.
    """
    penalty = max_penalty = total_variance / MIN_EXPLAINED_SHARE
    coefficients = np.zeros((terms.shape[1], loss.n_outputs))
    first = int(has_intercept)
    for _ in range(_MAX_PENALTY_UPDATES):
        penalties = np.where(np.arange(len(coefficients)) < first, 1.0, penalty)[:, None]
        coefficients, inverse_factors, value = _minimize_loss(terms, loss, penalties, coefficients)
        variances = (inverse_factors[..., first:] ** 2).sum(axis=1)
        n_effective = float((1 - penalty * variances).sum())
        dispersion = loss.estimate_dispersion(value, n_effective)
        updated = n_effective * dispersion / max(float((coefficients[first:] ** 2).sum()), 1e-300)
        updated = min(max(updated, _MIN_PENALTY), max_penalty)
        if abs(np.log(updated / penalty)) < _PENALTY_TOLERANCE:
            break
        penalty = updated
    return RidgePosterior(coefficients, inverse_factors, dispersion)


def _minimize_loss(
    terms: np.ndarray, loss: Loss, penalties: np.ndarray, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Take damped steps with the initial curvature; return the coefficients, factors and loss."""
    value, gradient, curvature = loss.evaluate_loss(terms @ coefficients)
    factors = np.array([_invert_factor(terms, own, penalties[:, 0]) for own in curvature.T])
    for _ in range(_MAX_STEPS):
        objective = value + (penalties * coefficients**2).sum() / 2
        whitened = factors @ (terms.T @ gradient + penalties * coefficients).T[..., None]
        if (whitened**2).sum() < _MIN_DECREMENT:
            break
        step = (factors.mT @ whitened)[..., 0].T
        for n_halvings in range(_MAX_HALVINGS):
            proposal = coefficients - step / 2**n_halvings
            evaluation = loss.evaluate_loss(terms @ proposal)
            if evaluation[0] + (penalties * proposal**2).sum() / 2 < objective:
                coefficients, (value, gradient, _) = proposal, evaluation
                break
        else:
            break
    return coefficients, factors, value


def _invert_factor(terms: np.ndarray, curvature: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    weighted = terms * np.sqrt(curvature)[:, None]
    precision = weighted.T @ weighted
    # The relative term keeps collinear terms positive definite under very large row weights.
    precision[np.diag_indices_from(precision)] += penalties + 1e-10 * precision.diagonal()
    return linalg.lapack.dtrtri(np.linalg.cholesky(precision), lower=True)[0]
