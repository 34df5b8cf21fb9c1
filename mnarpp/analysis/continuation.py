"""Following one local optimum as the fixed slopes change, with its cluster labels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.inference.alignment import solve_assignment
from mnarpp.inference.em.estimation import fit_table, start_from_fits
from mnarpp.model.space import permute_clusters
from mnarpp.results.fit import Fit
from mnarpp.spec.mechanism import Mechanism

#: Step sizes, relative to the larger of 1 and the slope's magnitude.
_MAX_STEP, _MIN_STEP = 1 / 4, 1 / 128
#: A step is halved if it moves more than this share of the membership between clusters.
_MAX_MOVED_SHARE = 0.025
#: On a table with over twice this many rows, the steps run on a sample of this many.
_SAMPLE_ROWS = 10_000


class SlopePath(NamedTuple):
    fits: list[Fit]
    #: The slopes at which the optimum ceased to exist, so that EM converged to a different one.
    jumps: list[float]


def follow_solution(origin: Fit, slopes: Sequence[float]) -> SlopePath:
    """Return the fits at ``slopes``, which have one sign and increasing magnitudes.

    ``origin`` has fixed slopes of 0 in the columns to vary. Each step starts EM at the last fit.
    """
    table = origin.table
    if table.n_rows <= 2 * _SAMPLE_ROWS or not slopes:
        return _take_steps(origin, slopes)
    sample = sample_stratified_rows(table, _SAMPLE_ROWS, np.random.default_rng(origin.seed))
    starts, jumps = _take_steps(_refit_at_slope(replace(origin, table=sample), 0)[0], slopes)
    pairs = zip(starts, slopes, strict=True)
    return SlopePath([_refit_at_slope(replace(f, table=table), s)[0] for f, s in pairs], jumps)


def _take_steps(fit: Fit, slopes: Sequence[float]) -> SlopePath:
    path, slope, step = SlopePath([], []), 0.0, _MAX_STEP
    for target in slopes:
        while slope != target:
            scale = max(1.0, abs(slope))
            size = min(step, remaining := abs(target - slope) / scale)
            trial_slope = (
                target if size == remaining else slope + math.copysign(size * scale, target)
            )
            trial, moved_share = _refit_at_slope(fit, trial_slope)
            if moved_share > _MAX_MOVED_SHARE:
                if size > _MIN_STEP:
                    step = size / 2
                    continue
                path.jumps.append(trial_slope)
                step = _MAX_STEP
            elif moved_share < _MAX_MOVED_SHARE / 2:
                # Membership changes in proportion to the step, so twice this one should pass.
                step = min(2 * step, _MAX_STEP)
            fit, slope = trial, trial_slope
        path.fits.append(fit)
    return path


def _refit_at_slope(previous: Fit, slope: float) -> tuple[Fit, float]:
    """Return the fit with the labels of ``previous``, and the share of membership that moved."""
    mechanism, table = previous.spec.resolved_mechanism, previous.table
    slopes = dict.fromkeys(mechanism.fixed_slopes, slope)
    spec = replace(previous.spec, mechanism=Mechanism(mechanism.intercept, slopes))
    fit = fit_table(
        spec, table, previous.method, 0, previous.seed, False, start_from_fits(previous)
    )
    before, after = previous.responsibilities, fit.responsibilities
    order = solve_assignment((before.T * table.row_weights) @ after)
    moved = table.row_weights @ np.abs(after[:, order] - before).sum(axis=1) / 2
    return replace(fit, arrays=permute_clusters(fit.arrays, order)), moved / table.total_weight
