"""Keeping the chains on one side of a parameter whose sign has no effect.

The mirror image of a mode has opposite correlations, so a chain that crosses to it diverges. The
density is therefore multiplied by a logistic function of the parameter. The weights of a value and
of its negative sum to 1, so the distribution of its magnitude is unchanged.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

#: The log odds of the mode against its mirror image.
_MAX_LOG_ODDS = 10.0


class SignWeights(NamedTuple):
    indices: np.ndarray
    slopes: np.ndarray

    @classmethod
    def from_mode(cls, indices: np.ndarray, mode: np.ndarray, sds: np.ndarray) -> SignWeights:
        """A mode that is close to 0, relative to ``sds``, needs little or no weighting."""
        values = mode[indices]
        return cls(indices, values / np.maximum(sds[indices] ** 2, values**2 / _MAX_LOG_ODDS))

    def add_log_weights(self, x: np.ndarray, gradient: np.ndarray) -> float:
        """Return the log of the weight at ``x``, and add its derivatives to ``gradient``."""
        log_odds = self.slopes * x[self.indices]
        gradient[self.indices] += self.slopes * special.expit(-log_odds)
        return special.log_expit(log_odds).sum()
