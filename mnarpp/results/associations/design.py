"""The design matrix of main effects: standardized terms for every column and covariate."""

from typing import NamedTuple

import numpy as np

from mnarpp.data.schema import Column
from mnarpp.results.associations.predictions import Prediction

#: A column's most frequent levels have a term each, and its other levels are the reference.
MAX_LEVEL_TERMS = 64
#: An indicator is scaled by at least this, so that a rare level's effect has no wider a prior.
_MIN_INDICATOR_SD = 0.3


class Encoder(NamedTuple):
    """Maps one column's cells to terms."""

    #: (level, term) for a column with levels, otherwise None.
    level_terms: np.ndarray | None
    #: Of a numeric column. Values are clipped to the observed range, to avoid extrapolation.
    centre: float = 0.0
    scale: float = 1.0
    lower: float = 0.0
    upper: float = 0.0

    @property
    def n_terms(self) -> int:
        return 1 if self.level_terms is None else self.level_terms.shape[1]

    def encode_cells(self, cells: np.ndarray) -> np.ndarray:
        """Return the (..., term) encoding of values or level indices. NaN gives any number."""
        cells = np.nan_to_num(cells)
        if self.level_terms is not None:
            return self.level_terms[cells.astype(int)]
        return (np.clip(cells, self.lower, self.upper)[..., None] - self.centre) / self.scale

    def encode_means(self, means: np.ndarray) -> np.ndarray:
        """Return the encoding of ``Prediction.means``."""
        return self.encode_cells(means) if self.level_terms is None else means @ self.level_terms


def create_encoder(column: Column, cells: np.ndarray, row_weights: np.ndarray) -> Encoder:
    """Return the encoder that standardizes these cells."""
    is_used = ~np.isnan(cells) & (row_weights > 0)
    cells, shares = cells[is_used], row_weights[is_used] / row_weights[is_used].sum()
    if not column.levels:
        centre = shares @ cells
        sd = np.sqrt(shares @ (cells - centre) ** 2)
        lower, upper = cells.min(), cells.max()
        return Encoder(None, centre, sd if upper > lower else 1.0, lower, upper)
    shares = np.bincount(cells.astype(int), shares, len(column.levels))
    if column.is_binned:
        scores = np.array(column.bin_means) - shares @ column.bin_means
        return Encoder(scores[:, None] / (np.sqrt(shares @ scores**2) or 1.0))
    levels = np.argsort(-shares, kind="stable")[: MAX_LEVEL_TERMS if len(shares) > 2 else 1]
    own = shares[levels]
    sds = np.sqrt(np.maximum(own * (1 - own), _MIN_INDICATOR_SD**2))
    return Encoder(((np.arange(len(shares))[:, None] == levels) - own) / sds)


class Design:
    """The terms of a table's rows: those of its columns, then those of its covariates."""

    def __init__(self, encoders: list[Encoder], cells: list[np.ndarray]) -> None:
        self.encoders = encoders
        #: For each term, the index of its column.
        self.term_columns = np.repeat(np.arange(len(encoders)), [e.n_terms for e in encoders])
        self._starts = np.searchsorted(self.term_columns, np.arange(len(encoders) + 1))
        # A missing covariate stays at its mean.
        pairs = zip(encoders, cells, strict=True)
        self._observed = np.hstack([e.encode_cells(x) * ~np.isnan(x)[:, None] for e, x in pairs])

    def get_terms(self, column: int) -> slice:
        return slice(*self._starts[column : column + 2])

    def compute_unexplained_variances(
        self, predictions: list[Prediction], missing: np.ndarray, row_weights: np.ndarray
    ) -> np.ndarray:
        """Return each term's variance around its expected value, for this table's ``predictions``.

        It is the variance of the observed terms, less that of the expected ones.
        """
        squares, variances = self.fill_terms(predictions) ** 2, np.zeros(len(self.term_columns))
        for j, is_missing in enumerate(missing.T):
            own, weights = squares[:, self.get_terms(j)], row_weights * [is_missing, ~is_missing]
            expected, observed = weights @ own / np.maximum(weights.sum(1, keepdims=True), 1e-300)
            variances[self.get_terms(j)] = np.maximum(observed - expected, 0)
        return variances

    def fill_terms(self, predictions: list[Prediction]) -> np.ndarray:
        """Return the (row, term) matrix, with the expected terms of the predicted cells."""
        terms = self._observed.copy()
        for j, prediction in enumerate(predictions):
            expected = self.encoders[j].encode_means(prediction.means)
            terms[prediction.rows, self.get_terms(j)] = expected
        return terms
