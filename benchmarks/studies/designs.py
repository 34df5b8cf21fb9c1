"""Mixtures of independent columns whose Bayes rule is known, without the package's own code."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special, stats

_QUANTILES = (np.arange(2000) + 0.5) / 2000


@dataclass(frozen=True)
class Design:
    """A cell is its cluster's mean plus noise, and is missing with probability link(α + β y)."""

    weights: np.ndarray
    means: np.ndarray
    intercepts: np.ndarray
    slopes: np.ndarray
    noise: Any = stats.norm
    link: Any = special.ndtr

    def simulate_table(self, n_rows, rng):
        """Return the table, with NaN for missing values, and the cluster labels."""
        labels = rng.choice(len(self.weights), n_rows, p=self.weights)
        shape = (n_rows, self.means.shape[1])
        values = self.means[labels] + self.noise.rvs(size=shape, random_state=rng)
        missing_probabilities = self.link(self.intercepts[labels] + self.slopes[labels] * values)
        return np.where(rng.random(shape) < missing_probabilities, np.nan, values), labels

    def compute_missing_rates(self):
        values = self.means + self.noise.ppf(_QUANTILES)[:, None, None]
        return self.link(self.intercepts + self.slopes * values).mean(axis=0)

    def predict_bayes_labels(self, values):
        """Return each row's MAP cluster under the true parameters, given values and mask."""
        cells = values[:, None]
        observed_density = self.noise.pdf(cells - self.means) * self.link(
            -self.intercepts - self.slopes * cells
        )
        factors = np.where(np.isnan(cells), self.compute_missing_rates(), observed_density)
        return (self.weights * factors.prod(axis=2)).argmax(axis=1)

    def bayes_error(self, n_rows=100_000):
        values, labels = self.simulate_table(n_rows, np.random.default_rng(0))
        return (self.predict_bayes_labels(values) != labels).mean()

    def calibrate_missing_rate(self, missing_rate):
        """Return the design with all intercepts shifted equally to reach ``missing_rate``."""

        def shift_intercepts(shift):
            return replace(self, intercepts=self.intercepts + shift)

        def compute_rate_error(shift):
            return (
                self.weights @ shift_intercepts(shift).compute_missing_rates().mean(axis=1)
                - missing_rate
            )

        return shift_intercepts(optimize.brentq(compute_rate_error, -20, 20, xtol=1e-4))


def calibrate_design(design, error, missing_rate):
    """Scale the means and shift the intercepts to reach Bayes ``error`` and ``missing_rate``."""

    def scale_means(factor):
        return replace(design, means=factor * design.means).calibrate_missing_rate(missing_rate)

    return scale_means(
        optimize.brentq(lambda f: scale_means(f).bayes_error() - error, 0, 6, xtol=2e-3)
    )
