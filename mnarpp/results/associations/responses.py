"""For each type of column: its loss around the mixture's prediction, and how draws are shifted."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from mnarpp.model.generation import sample_categorical
from mnarpp.results.associations.predictions import Prediction

#: The most frequent levels of an imputed column have coefficients; the others are the reference.
MAX_OUTPUTS = 32
_TINY = 1e-300


class Response(ABC):
    """The observed cells of one column. A predictor of 0 is the mixture's own prediction."""

    n_outputs = 1
    has_intercept = True

    def __init__(self, cells: np.ndarray, prediction: Prediction, weights: np.ndarray) -> None:
        self.cells, self.prediction, self.weights = cells, prediction, weights

    @abstractmethod
    def evaluate_loss(self, predictors: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """As ``Loss.evaluate_loss``."""

    def estimate_dispersion(self, loss: float, n_parameters: float) -> float:
        return 1.0

    @property
    def centring_weights(self) -> np.ndarray:
        """The row weights under which the terms are centred."""
        return self.weights

    def compute_tilt_offsets(self, prediction: Prediction, fitted: np.ndarray) -> np.ndarray:
        """Return (cell, 1) predictors that remove the share of the tilt that the terms explain.

        A slope makes missing values differ from observed ones, and so their terms differ too. The
        mixture's prediction has all of that difference, so the terms would count part of it twice.
        ``fitted`` are the predictors of the observed cells.
        """
        return np.zeros((len(prediction.rows), 1))

    def _compute_relative_tilts(self, prediction: Prediction) -> np.ndarray:
        return prediction.tilts - np.average(self.prediction.tilts, weights=self.weights)


class GaussianResponse(Response):
    """Weighted least squares for a shift of the mean, on the scale on which clusters are normal."""

    # The mixture's means are the intercept.
    has_intercept = False

    def __init__(self, cells: np.ndarray, prediction: Prediction, weights: np.ndarray) -> None:
        super().__init__(cells, prediction, weights)
        sds = np.sqrt(prediction.variances)
        #: The shift for a predictor of 1.
        self.unit = np.average((prediction.gains / sds) ** 2, weights=weights) ** -0.5
        self._loadings = self.unit * prediction.gains / sds
        residuals, loadings = (cells - prediction.means) / sds, self._loadings
        self._residuals = residuals - loadings * (weights @ (residuals * loadings)) / weights.sum()
        #: The dispersion without any term.
        self.null_dispersion = self.estimate_dispersion(weights @ self._residuals**2 / 2, 0)

    @property
    def centring_weights(self) -> np.ndarray:
        return self.weights * self._loadings**2

    def evaluate_loss(self, predictors: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        errors = self._loadings * predictors[:, 0] - self._residuals
        gradient = self.weights * self._loadings * errors
        return self.weights @ errors**2 / 2, gradient[:, None], self.centring_weights[:, None]

    def estimate_dispersion(self, loss: float, n_parameters: float) -> float:
        return max(2 * loss / max(self.weights.sum() - 1 - n_parameters, 1), 1e-12)

    def compute_tilt_offsets(self, prediction: Prediction, fitted: np.ndarray) -> np.ndarray:
        explained = self.centring_weights @ fitted[:, 0] ** 2
        share = explained / max(self.weights @ self._residuals**2, _TINY)
        # The share among the observed cells is the population's times their gain.
        share = min(share / np.average(self.prediction.gains, weights=self.weights), 1)
        return -share * self._compute_relative_tilts(prediction)[:, None] / self.unit

    def compute_shifts(self, prediction: Prediction, predictors: np.ndarray) -> np.ndarray:
        """Return the (..., cell) change of the means."""
        return self.unit * prediction.gains * predictors[..., 0]


class CountResponse(Response):
    """A negative binomial regression with a log link."""

    def __init__(self, cells: np.ndarray, prediction: Prediction, weights: np.ndarray) -> None:
        super().__init__(cells, prediction, weights)
        self._means = means = np.maximum(prediction.means, 1e-9)
        excess = weights @ ((cells - means) ** 2 - means) / (weights @ means**2)
        #: φ in the variance μ + φ μ², by the method of moments.
        self.overdispersion = max(float(excess), 1e-9)
        information = np.average(means / (1 + self.overdispersion * means), weights=weights)
        self.unit = min(float(information) ** -0.5, 2.0)

    def evaluate_loss(self, predictors: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        logs, phi = np.minimum(self.unit * predictors[:, 0], 50), self.overdispersion
        means = self._means * np.exp(logs)
        value = self.weights @ ((self.cells + 1 / phi) * np.log1p(phi * means) - self.cells * logs)
        factors = self.unit * self.weights / (1 + phi * means)
        gradient, curvature = factors * (means - self.cells), self.unit * factors * means
        return value, gradient[:, None], curvature[:, None]

    def compute_tilt_offsets(self, prediction: Prediction, fitted: np.ndarray) -> np.ndarray:
        explained = self.weights @ (self._means * (self.compute_ratios(fitted) - 1)) ** 2
        share = min(explained / max(self.weights @ (self.cells - self._means) ** 2, _TINY), 1)
        changes = (
            share * self._compute_relative_tilts(prediction) / np.maximum(prediction.means, 1e-9)
        )
        return np.log(np.clip(1 - changes, 0.1, 10))[:, None] / self.unit

    def compute_ratios(self, predictors: np.ndarray) -> np.ndarray:
        """Return the (..., cell) factors of the means."""
        return np.exp(np.minimum(self.unit * predictors[..., 0], 10))

    def shift_draws(
        self,
        draws: np.ndarray,
        prediction: Prediction,
        predictors: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Scale the rates of (draw, cell) counts: down by thinning, and up by adding events."""
        ratios, phi, means = self.compute_ratios(predictors), self.overdispersion, prediction.means
        rates = rng.gamma(1 / phi + draws, phi * means / (1 + phi * means))
        added = rng.poisson(np.minimum(np.maximum(ratios - 1, 0) * rates, 1e15))
        return rng.binomial(draws.astype(np.int64), np.minimum(ratios, 1)) + added


class LevelResponse(Response):
    """A multinomial logistic regression. ``scores`` are the (level, output) log-odds per unit."""

    def __init__(
        self, cells: np.ndarray, prediction: Prediction, weights: np.ndarray, scores: np.ndarray
    ) -> None:
        super().__init__(cells, prediction, weights)
        self.scores = scores[:, :MAX_OUTPUTS]
        self.n_outputs = self.scores.shape[1]
        if self.n_outputs > 1:
            # Uncentred indicators, so that the curvature below is that of independent counts.
            self.scores = self.scores - self.scores.min(axis=0)
        # Levels with equal scores are merged, so the cost does not grow with the number of levels.
        self._distinct, codes = np.unique(self.scores, axis=0, return_inverse=True)
        merged = prediction.means @ np.eye(len(self._distinct))[codes]
        self._log_offsets = np.log(np.maximum(merged, _TINY))
        self._codes = codes[cells.astype(int)]

    def evaluate_loss(self, predictors: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        scores, weights = self._distinct, self.weights[:, None]
        logs = special.log_softmax(self._log_offsets + predictors @ scores.T, axis=1)
        probabilities = np.exp(logs)
        means, curvature = probabilities @ scores, probabilities @ scores**2
        # With several outputs the second moments bound the Hessian, and give each contrast between
        # two levels its variance.
        if self.n_outputs == 1:
            curvature = np.maximum(curvature - means**2, 0)
        value = -self.weights @ logs[np.arange(len(logs)), self._codes]
        return value, weights * (means - scores[self._codes]), weights * curvature

    def shift_probabilities(self, probabilities: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum(probabilities, _TINY)) + predictors @ self.scores.T
        return special.softmax(logs, axis=1)

    def shift_draws(
        self,
        draws: np.ndarray,
        prediction: Prediction,
        predictors: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Change as few (draw, cell) levels as give the new probabilities (a maximal coupling)."""
        levels, before = draws.astype(int), np.maximum(prediction.means, _TINY)
        cells = np.arange(len(before))
        for own, own_predictors in zip(levels, predictors, strict=True):
            after = self.shift_probabilities(before, own_predictors)
            moved = rng.random(len(own)) * before[cells, own] > after[cells, own]
            own[moved] = sample_categorical(rng, np.maximum(after[moved] - before[moved], _TINY))
        return levels
