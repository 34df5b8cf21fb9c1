"""Testing whether given columns determine another linearly, up to the rounding of their cells."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mnarpp.data.redundancy.candidates import MIN_EVIDENCE
from mnarpp.data.type_inference import sum_weights_by_value

#: The share of the confirming rows that can contradict a relation, as typing errors do.
MAX_EXCEPTION_SHARE = 0.01
#: Rounding is fine if its standard deviation is at most this share of the column's.
_MAX_FINE_NOISE = 0.1
#: A coarsely rounded target needs this many distinct values and confirming rows.
_MIN_COARSE_VALUES, _MIN_COARSE_EVIDENCE = 5, 50
#: Rounding errors are at most half a step. The rest allows for the error of the coefficients.
_MAX_RESIDUAL_STEPS = 0.75
#: An exact relation holds to this share of the largest value, which allows for single precision.
_EXACT_SHARE = 1e-6
#: Coefficients are simple if each is a multiple of the smallest, up to this one.
_MAX_MULTIPLE = 10


class Precision(NamedTuple):
    """How precisely a column was recorded."""

    #: None if the values have more than eight significant digits.
    decimals: int | None
    #: The step of which all values are multiples; at least that of six significant digits.
    step: float


def measure_precision(cells: np.ndarray) -> Precision:
    """Return the precision of a column's cells, which are NaN where missing."""
    values = np.unique(cells[~np.isnan(cells)])
    largest = np.abs(values).max()
    noise = min(1e-5 * largest, 1e-3 * np.ptp(values))
    magnitude = int(np.floor(np.log10(largest or 1)))
    for decimals in range(max(-magnitude, 0), max(8 - magnitude, 1)):
        scaled = values * 10.0**decimals
        # The tolerance admits numbers that were stored in single precision.
        if (np.abs(scaled - np.rint(scaled)) <= np.minimum(2e-7 * np.abs(scaled), 0.01)).all():
            multiple = np.gcd.reduce(np.rint(scaled).astype(int)) if largest < 2**53 else 1
            return Precision(decimals, max(multiple / 10.0**decimals, noise))
    return Precision(None, noise)


class LinearFit(NamedTuple):
    """A confirmed relation."""

    coefficients: np.ndarray
    intercept: float
    #: The largest absolute residual, except in the contradicting rows.
    tolerance: float
    n_exceptions: int


@dataclass(frozen=True)
class LinearEvidence:
    """The complete rows of a target and its candidate sources."""

    #: (row,) and (row, source).
    target: np.ndarray
    sources: np.ndarray
    counts: np.ndarray
    precision: Precision
    #: (source,): the step of each.
    steps: np.ndarray

    def confirm_relation(self) -> LinearFit | None:
        """Return the relation if rounding explains its residuals, and enough rows confirm it."""
        values, totals = sum_weights_by_value(self.target, self.counts)
        evidence = totals.sum() - totals.max(initial=0) - self.sources.shape[1] + 1
        if evidence < MIN_EVIDENCE:
            return None
        sd, own_step = self._compute_sd(self.target), self.precision.step
        n_allowed = int(MAX_EXCEPTION_SHARE * evidence) if _is_fine(own_step, sd) else 0
        inliers = find_inliers(self.sources, self.target, self.counts, n_allowed)
        coefficients = regress(self.sources, self.target, self.counts * inliers)[0]
        if not coefficients.all():
            return None
        multiples = np.rint(coefficients / np.abs(coefficients).min())
        largest = np.abs(multiples).max()
        simple, free = multiples[:, None], np.eye(len(multiples))
        # Copies of a row confirm no estimated coefficient and no rounding.
        n_spare = len(np.unique(self.sources @ np.sqrt(np.arange(len(free)) + np.pi))) - len(free)
        designs = [simple] * bool(largest <= _MAX_MULTIPLE) + [free] * (n_spare >= MIN_EVIDENCE)

        exact_step = min(_EXACT_SHARE * np.abs(values).max(), 1e-3 * sd)
        attempts = [(design, np.array([exact_step])) for design in designs]
        # Neighbours in a smooth series predict each other with weights of both signs, and leave
        # residuals that are not much smaller than those from one neighbour.
        if n_spare >= _MIN_COARSE_VALUES and (largest == 1 or len(set(np.sign(multiples))) == 1):
            if len(multiples) > 1:
                residuals = (
                    regress(x[:, None], self.target, self.counts)[1] for x in self.sources.T
                )
                sd = min(map(self._compute_sd, residuals))
            steps = np.append(own_step, np.abs(coefficients) * self.steps)
            if _is_fine(own_step, sd):
                attempts += [(design, steps[:1]) for design in designs]
            elif len(values) >= _MIN_COARSE_VALUES and evidence >= _MIN_COARSE_EVIDENCE:
                attempts += [(simple, steps[:1])] * self._is_monotone(multiples)
            if largest <= _MAX_MULTIPLE and _is_fine(np.linalg.norm(steps), sd):
                attempts.append((simple, steps))
        fits = (self._fit_design(design, inliers, steps, n_allowed) for design, steps in attempts)
        return next(filter(None, fits), None)

    def _compute_sd(self, values: np.ndarray) -> float:
        return float(np.sqrt(np.cov(values, aweights=self.counts, ddof=0)))

    def _is_monotone(self, multiples: np.ndarray) -> bool:
        """Return whether the target never decreases as this combination of sources increases."""
        combination = self.sources @ multiples
        order = np.lexsort((self.target, (combination / np.ptp(combination)).round(9)))
        return bool((np.diff(self.target[order]) >= 0).all())

    def _fit_design(
        self, design: np.ndarray, inliers: np.ndarray, steps: np.ndarray, n_allowed: int
    ) -> LinearFit | None:
        """Regress on ``sources @ design``, and compare the residuals with rounding to ``steps``."""
        terms = self.sources @ design
        residuals = regress(terms, self.target, self.counts * inliers)[1]
        weights = self.counts * (np.abs(residuals) <= _MAX_RESIDUAL_STEPS * steps.sum())
        n_exceptions, dof = (self.counts - weights).sum(), weights.sum() - terms.shape[1] - 1
        if n_exceptions > n_allowed:
            return None
        slopes, residuals = regress(terms, self.target, weights)
        squares = weights @ residuals**2
        if squares > dof * (steps @ steps) / 12 * (1 + 4 / np.sqrt(dof)):
            return None
        coefficients = design @ slopes
        intercept = np.average(self.target - self.sources @ coefficients, weights=weights)
        # Prefer the exact coefficients of a sum or a mean, if they fit about as well.
        size = abs(slopes[0])
        simple = design[:, 0] * np.sign(slopes[0]) * (round(size) or 1) / (round(1 / size) or 1)
        if weights @ (self.target - self.sources @ simple) ** 2 <= squares * (1 + 15 / dof) + 1e-20:
            coefficients, intercept = simple, 0.0
        residuals = self.target - intercept - self.sources @ coefficients
        tolerance = np.abs(residuals[weights > 0]).max()
        return LinearFit(coefficients, float(intercept), float(tolerance), round(n_exceptions))


def _is_fine(step: Any, sd: float) -> bool:
    return bool(step / np.sqrt(12) <= _MAX_FINE_NOISE * sd)


def regress(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and residuals of weighted least squares with an intercept."""
    shares = weights / weights.sum()
    x, y = x - shares @ x, y - shares @ y
    weighted = x.T * shares
    covariance = weighted @ x
    # The ridge keeps collinear and constant columns solvable.
    ridge = np.diag(1e-13 * covariance.diagonal() + 1e-300)
    slopes = np.linalg.solve(covariance + ridge, weighted @ y)
    return slopes, y - x @ slopes


def find_inliers(x: np.ndarray, y: np.ndarray, counts: np.ndarray, n_trimmed: int) -> np.ndarray:
    """Return the mask of all but ``n_trimmed`` rows, by iterated least trimmed squares."""
    inliers = np.ones(len(y), bool)
    for _ in range(3 if n_trimmed else 0):
        order = np.argsort(-np.abs(regress(x, y, counts * inliers)[1]))
        inliers[order] = np.cumsum(counts[order]) > n_trimmed
    return inliers
