"""Increasing maps from a column's units to the scale on which it is modelled."""

from typing import Any

import numpy as np

_MAX_EXPONENT = 700.0


class Transform:
    """The identity, and the interface of every transform.

    Attributes
    ----------
    label
        Names the model scale in output, as in "sd of log". Empty for the identity.
    domain
        Describes the values that :meth:`find_invalid` accepts.
    axis_scale
        The Matplotlib scale on which the transformed values are evenly spaced.
    """

    label = ""
    domain = "finite values"
    axis_scale = "linear"

    def find_invalid(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the values outside the domain. NaN is valid."""
        return np.zeros(values.shape, bool)

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        """Map from the table's units to the model scale."""
        return values

    def untransform_values(self, transformed: Any) -> Any:
        """Map back to the table's units. Use only ufuncs, which PyTensor tensors also accept."""
        return transformed

    def compute_log_jacobian(self, transformed: np.ndarray) -> np.ndarray:
        """Return the log derivative, as a function of the transformed values, which can be NaN."""
        return np.zeros(transformed.shape)

    def compute_inverse_mean(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return E[untransform_values(z)] for z ~ N(mean, variance)."""
        return mean

    def compute_truncated_mean(
        self, mean: np.ndarray, sd: np.ndarray, limit: np.ndarray, sign: np.ndarray
    ) -> np.ndarray:
        """As :meth:`compute_inverse_mean`, given sign · (z - limit) > 0. For censored kinds."""
        from scipy.special import erfcx

        return mean + sign * sd * np.sqrt(2 / np.pi) / erfcx(sign * (limit - mean) / sd / 2**0.5)


class LogTransform(Transform):
    """The natural logarithm."""

    label = "log"
    domain = "positive values"
    axis_scale = "log"

    def find_invalid(self, values: np.ndarray) -> np.ndarray:
        return values <= 0

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        return np.log(values)

    def untransform_values(self, transformed: Any) -> Any:
        return np.exp(transformed)

    def compute_log_jacobian(self, transformed: np.ndarray) -> np.ndarray:
        return -transformed

    def compute_inverse_mean(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        # A finite bound, because a cluster with responsibility 0 would otherwise give 0 * inf.
        return np.exp(np.minimum(mean + variance / 2, _MAX_EXPONENT))

    def compute_truncated_mean(
        self, mean: np.ndarray, sd: np.ndarray, limit: np.ndarray, sign: np.ndarray
    ) -> np.ndarray:
        from scipy.special import log_ndtr

        z = sign * (mean - limit) / sd
        return self.compute_inverse_mean(mean + log_ndtr(z + sign * sd) - log_ndtr(z), sd**2)


IDENTITY, LOG = Transform(), LogTransform()
