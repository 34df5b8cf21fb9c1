"""Link functions: the probability of a missing value, given the linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Link:
    """A symmetric distribution function ρ.

    Attributes
    ----------
    compute_probability, compute_predictor
        ρ and its inverse.
    width
        The factor by which coefficients exceed those of a probit link with a similar curve.
    is_logistic
        Selects the kernel's implementation of ρ.
    """

    compute_probability: Callable[[np.ndarray], np.ndarray]
    compute_predictor: Callable[[np.ndarray], np.ndarray]
    width: float
    is_logistic: bool


LINKS = {
    "probit": Link(special.ndtr, special.ndtri, 1.0, is_logistic=False),
    "logit": Link(special.expit, special.logit, 1.7, is_logistic=True),
}
