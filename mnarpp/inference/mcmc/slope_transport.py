"""A change of variables that makes the slopes' marginal posteriors nearly standard normal.

Along a slope's profile path the ridge changes its width, as a funnel does, and the slope's own
distribution is skewed or bimodal. So each slope is a monotone function of a normal score, and the
coordinates that its path moves are multiplied by a triangular matrix that depends on that score.
Both come from Laplace approximations at the path's knots. Their accuracy affects only the speed of
sampling, since the log Jacobian is exact.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from mnarpp.inference.mcmc.quantile_maps import (
    SCORES,
    PullBack,
    compute_quantiles,
    evaluate_pieces,
    fit_monotone_pieces,
)
from mnarpp.inference.mcmc.target import Target
from mnarpp.kernel.shear import ProfilePaths, apply_shear
from mnarpp.parallel import WorkerPool
from mnarpp.results.laplace import MIN_CURVATURE, LaplaceApproximation, compute_hessian

_MAX_BLOCK_SIZE = 16
#: Relative to the Hessian's diagonal.
_MIN_EFFECT = 0.2
_STEP, _N_PROBES = 1e-5, 6
#: A slope stays linear if correlation with the others inflates its variance by more than this.
_MAX_VARIANCE_INFLATION = 2.0


@dataclass(frozen=True)
class SlopeTransport:
    """Maps a vector whose slopes are normal scores to the vector that the shear takes."""

    slope_indices: np.ndarray
    #: (slope, block): disjoint coordinates, padded with a slope's own index.
    blocks: np.ndarray
    #: (slope, block): the mode, about which the blocks are rescaled.
    centres: np.ndarray
    #: (slope, piece, 4, 2 + block + block²): cubics of the slope, the log determinant, the logs of
    #: the matrix's diagonal, and its lower triangle. The first and last pieces extrapolate.
    pieces: np.ndarray

    def transform_vector(self, x: np.ndarray) -> tuple[float, PullBack]:
        """As ``AxisMaps.transform_vector``."""
        values, (n, m) = evaluate_pieces(self.pieces, x[self.slope_indices]), self.blocks.shape
        deviations, diagonals = x[self.blocks] - self.centres, np.exp(values[:, 0, 2 : 2 + m])
        triangles = values[:, :2, 2 + m :].reshape(n, 2, m, m)
        products, scaled = np.matvec(triangles, deviations[:, None]), diagonals * deviations
        x[self.blocks] = self.centres + scaled + products[:, 0]
        x[self.slope_indices], derivatives = values[:, 0, 0], values[:, 1, 0]

        def pull_back_gradient(gradient: np.ndarray) -> None:
            own = gradient[self.blocks]
            by_score = gradient[self.slope_indices] * derivatives + values[:, 2, 0] / derivatives
            by_score += np.vecdot(own, scaled * values[:, 1, 2 : 2 + m] + products[:, 1])
            gradient[self.blocks] = own * diagonals + np.vecmat(own, triangles[:, 0])
            gradient[self.slope_indices] = by_score + values[:, 1, 1]

        return (np.log(derivatives) + values[:, 0, 1]).sum(), pull_back_gradient


def create_slope_transport(
    target: Target, mode: np.ndarray, paths: ProfilePaths, hessian: np.ndarray, cores: int
) -> tuple[SlopeTransport, np.ndarray]:
    """Return the transport, and the approximate Hessian before it from ``hessian`` after it."""
    slopes = paths.slope_indices
    knots = [first + spacing * np.arange(n + 1) for first, spacing, n in paths.grids]
    blocks = _select_blocks(target, mode, paths, hessian)
    width = max(1, *map(len, blocks))
    curvatures = np.maximum(np.abs(hessian.diagonal()[slopes]), MIN_CURVATURE)
    sds = LaplaceApproximation.from_hessian(hessian, MIN_CURVATURE).standard_deviations[slopes]

    def fit_slope(_: None, s: int) -> np.ndarray:
        own, block, gradient = target.copy_for_thread(), blocks[s], np.empty(len(mode))
        factors, log_marginals = [], []
        for slope in [mode[slopes[s]], *knots[s]]:
            x = _follow_path(paths, mode, s, slope)
            curvature = compute_hessian(own, x, block)
            root = LaplaceApproximation.from_hessian(curvature, MIN_CURVATURE).root
            factors.append(np.linalg.qr(root, "r").T)
            factors[-1] *= np.sign(factors[-1].diagonal())
            value = own.evaluate_density(x, gradient)
            log_marginals.append(value + np.log(factors[-1].diagonal()).sum())
        matrices = np.tile(np.eye(width), (len(knots[s]), 1, 1))
        matrices[:, : len(block), : len(block)] = factors[1:] @ np.linalg.inv(factors[0])
        quantiles = mode[slopes[s]] + SCORES / np.sqrt(curvatures[s])
        is_separable = sds[s] ** 2 * curvatures[s] < _MAX_VARIANCE_INFLATION
        if is_separable and np.isfinite(log_marginals).all():
            quantiles = compute_quantiles(knots[s], np.array(log_marginals[1:]))
        return _fit_pieces(quantiles, knots[s], matrices)

    with WorkerPool(None, cores=cores) as pool:
        pieces = np.array(pool.map(fit_slope, range(len(slopes))))
    padded = np.array(
        [np.append(b, [s] * width)[:width] for b, s in zip(blocks, slopes, strict=True)]
    )
    scales = np.ones(len(mode))
    variances = ((pieces[:, 11, 0, 0] - pieces[:, 7, 0, 0]) / 2) ** 2
    scales[slopes] = np.maximum(curvatures, 1 / variances) ** -0.5
    hessian = hessian * np.outer(scales, scales)
    hessian[slopes, slopes] = 1
    return SlopeTransport(slopes, padded, mode[padded], pieces), hessian


def _select_blocks(
    target: Target, mode: np.ndarray, paths: ProfilePaths, hessian: np.ndarray
) -> list[np.ndarray]:
    """Give each slope the coordinates that it affects more than any other slope does.

    The effect is the norm of the change in a coordinate's row of the Hessian, a quarter of the way
    from either end of the path. Products with random signs estimate it.
    """
    slopes, scales = paths.slope_indices, np.sqrt(np.abs(hessian.diagonal()) + MIN_CURVATURE)
    steps = np.random.default_rng(0).choice([-_STEP, _STEP], (_N_PROBES, len(mode))) / scales
    steps[:, slopes] = 0

    def multiply_hessian(s: int, slope: float) -> np.ndarray:
        x, gradients = _follow_path(paths, mode, s, slope), np.empty((1 + _N_PROBES, len(mode)))
        for point, gradient in zip([x, *(x + steps)], gradients, strict=True):
            target.evaluate_density(point, gradient)
        return (gradients[1:] - gradients[0]) / (_STEP * scales)

    at_mode, effects = multiply_hessian(0, mode[slopes[0]]), np.empty((len(slopes), len(mode)))
    for s, (first, spacing, n_pieces) in enumerate(paths.grids):
        products = [multiply_hessian(s, first + spacing * n_pieces * t) for t in (0.25, 0.75)]
        effects[s] = np.nan_to_num(np.sqrt(np.square(products - at_mode).mean(axis=(0, 1))))
    effects[:, slopes] = 0
    effects[np.arange(len(slopes))[:, None] != effects.argmax(axis=0)] = 0
    # In the vector's order, an intercept is shifted by its column's mean, and not the reverse.
    return [
        np.sort(np.argsort(-own)[: min(_MAX_BLOCK_SIZE, (own > _MIN_EFFECT).sum())])
        for own in effects
    ]


def _follow_path(paths: ProfilePaths, mode: np.ndarray, s: int, slope: float) -> np.ndarray:
    x = mode.copy()
    x[paths.slope_indices[s]] = slope
    apply_shear(paths, x)
    return x


def _fit_pieces(quantiles: np.ndarray, knots: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return one slope's ``pieces``, from its (knot, block, block) matrices."""
    logs = np.log(matrices.diagonal(axis1=1, axis2=2))
    entries = np.column_stack(
        [logs.sum(axis=1), logs, np.tril(matrices, -1).reshape(len(logs), -1)]
    )
    entries = CubicSpline(knots, entries, bc_type="natural")(quantiles.clip(knots[0], knots[-1]))
    pieces = np.zeros((len(SCORES) + 1, 4, entries.shape[1]))
    pieces[1:-1] = CubicSpline(SCORES, entries, bc_type="clamped").c[::-1].swapaxes(0, 1)
    pieces[[0, -1], 0] = entries[[0, -1]]
    return np.dstack([fit_monotone_pieces(quantiles), pieces])
