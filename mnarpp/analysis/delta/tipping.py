"""The delta at which an interval's bound reaches the null value."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy import optimize

#: Relative to the distance between the two grid points that bracket the root.
_TOLERANCE = 1e-4


def find_tipping_point(
    compute_bounds: Callable[[float], np.ndarray], deltas: Sequence[float]
) -> float:
    """Return the root of either bound that is nearest to 0, or NaN if ``deltas`` bracket none.

    ``compute_bounds`` returns the lower and upper bound minus the null value, and should be cached.
    Each bound is tested separately, since one step can cross the whole nonsignificant range.
    """
    roots: list[float] = []
    for start, stop in sorted(pairwise(deltas), key=lambda pair: min(map(abs, pair))):
        if any(abs(root) <= min(abs(start), abs(stop)) for root in roots):
            break
        for side in (0, 1):
            if compute_bounds(start)[side] * compute_bounds(stop)[side] <= 0:
                root = optimize.brentq(
                    lambda delta, side=side: compute_bounds(delta)[side],
                    start,
                    stop,
                    xtol=_TOLERANCE * (stop - start),
                )
                roots.append(root)
    return min(roots, key=abs, default=math.nan)
