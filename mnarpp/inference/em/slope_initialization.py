"""Starting points with other slopes that leave the distribution of the observed cells similar."""

import numpy as np
from scipy import special

from mnarpp.kernel.records import WITH_SLOPE
from mnarpp.model.declarations import Arrays
from mnarpp.model.space import ParameterSpace


def get_probit_slopes(space: ParameterSpace, parameters: Arrays) -> np.ndarray:
    """Return the (cluster, column) slopes on the probit scale."""
    return parameters["mechanism_coefficients"][..., 1] / space.link.width


def replace_slopes(space: ParameterSpace, parameters: Arrays, slopes: np.ndarray) -> Arrays:
    """Return the parameters with these (cluster, column) slopes on the probit scale.

    Each cluster keeps its missing rates and the means and variances of its observed cells, by the
    moments of a selected normal (Heckman, 1979). For counts and the logit link it is approximate.
    """
    mean, variance = np.zeros_like(slopes), np.ones_like(slopes)
    for family in space.sloped_families:
        columns = family.kernel_slice
        mean[:, columns], variance[:, columns] = family.compute_moments(parameters)

    alpha, beta = np.moveaxis(parameters["mechanism_coefficients"] / space.link.width, -1, 0)
    threshold = np.clip((alpha + beta * mean) / np.sqrt(1 + beta**2 * variance), -5, 5)
    hazard = np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi) / special.ndtr(-threshold)

    def compute_selection(slope: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the shift of the observed cells' mean, and the factor of their variance."""
        covariance = slope * variance / np.sqrt(1 + slope**2 * variance)
        return -covariance * hazard, 1 - covariance**2 / variance * hazard * (hazard - threshold)

    shift, factor = compute_selection(beta, variance)
    observed_mean, observed_variance, new_variance = mean + shift, variance * factor, variance
    slopes = np.where(space.mask_modes == WITH_SLOPE, slopes, 0)
    for _ in range(6):
        shift, factor = compute_selection(slopes, new_variance)
        new_variance = observed_variance / factor
    new_mean, ratios = observed_mean - shift, new_variance / variance
    intercepts = threshold * np.sqrt(1 + slopes**2 * new_variance) - slopes * new_mean

    changes = {"mechanism_coefficients": space.link.width * np.stack([intercepts, slopes], axis=-1)}
    for family in space.sloped_families:
        columns = family.kernel_slice
        changes |= family.match_moments(parameters, new_mean[:, columns], ratios[:, columns])
    return parameters | changes
