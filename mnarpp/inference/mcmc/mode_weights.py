"""The posterior masses of separately sampled modes, and draws in proportion to them.

Each mode's chains count only inside its region, and its mass is the integral over that region, so
no part of the posterior is counted twice. The integral covers one labelling of the clusters: under
an exchangeable prior, every mode has equally many.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from mnarpp.inference.mcmc.bridge_sampling import estimate_log_integral
from mnarpp.inference.mcmc.mode_regions import FeatureMap, ModeRegions
from mnarpp.inference.mcmc.preconditioner import Preconditioner
from mnarpp.inference.mcmc.target import Target
from mnarpp.messages import Message, Option, create_info, create_warning
from mnarpp.model.declarations import Arrays
from mnarpp.results.laplace import (
    MAX_DENSE_PARAMETERS,
    MIN_CURVATURE,
    LaplaceApproximation,
    compute_hessian,
)

#: Of the note that says that some draws are not at the first start's mode.
MODE_NOTE_CODE = "rival_mode"
#: The notes that count as failed diagnostics.
MODE_PROBLEM_CODES = ("uncertain_mode_weights", "omitted_modes")
#: A mode with less weight is dropped, and with less than the second it is no cause for a warning.
MIN_WEIGHT, _MIN_WARNING_WEIGHT = 0.01, 0.05
#: By its Laplace approximation, a mode whose log mass is this far below the largest is not sampled.
MAX_LOG_MASS_DEFICIT = 5.5
#: Chains that enter a region this often, on average, weight it well enough themselves.
_MIN_ENTRIES_PER_CHAIN = 25
#: Chains also cross a dip of this much in the log density.
_MAX_BARRIER = 1.5
#: A mode that holds fewer draws of each of its own chains is unstable, and has no weight.
MIN_DRAWS_PER_CHAIN = 8
_MAX_WEIGHT_ERROR = 0.1


class ModeRun(NamedTuple):
    """The chains that started at one mode. Arrays begin with (chain, draw)."""

    mode: int
    #: At the mode, before any refinement by a pilot run.
    initial: Preconditioner
    preconditioner: Preconditioner
    positions: np.ndarray
    stats: Arrays
    #: As ``ModeRegions.classify_vectors`` returns them.
    regions: np.ndarray
    is_aligned: np.ndarray

    def covers_mode(self, mode: int, x: np.ndarray, share: float, regions: ModeRegions) -> bool:
        """Whether these chains weight another mode well, which is at ``x`` and has about ``share``.

        They do if they often enter its region, or if no barrier separates it from their own.
        """
        is_inside = self.regions == mode
        entries = (np.diff(is_inside.astype(int)) == 1).sum(axis=1)
        is_frequent = entries.min() > 0 and entries.mean() >= _MIN_ENTRIES_PER_CHAIN
        # Brief visits to the edge of a region would not reach the mode itself.
        if is_frequent and is_inside.mean() > share / 4:
            return True
        feature_map = regions.feature_map
        marginal = self.initial.drop_nodes(feature_map.target)
        end, density = marginal.locate_vector(x), marginal.create_density()
        reached = feature_map.compute_features(marginal.compute_vectors(end))
        if feature_map.are_distinct(regions.features[mode], reached):
            return False
        values = np.array([density(t * end)[0] for t in np.linspace(0, 1, 30)])
        return bool(values.min() > min(values[0], values[-1]) - _MAX_BARRIER)


def select_modes(
    feature_map: FeatureMap, starts: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the distinct modes of notable mass, and their shares by Laplace's method.

    The first is that of the first start, and the others are in order of decreasing mass.
    """
    target = feature_map.target
    modes = [target.maximize(x) for x in starts] if len(starts) > 1 else list(starts)
    modes = [modes[index] for index in feature_map.select_distinct(modes)]
    if len(modes) == 1:
        return [starts[0]], np.ones(1)
    log_masses = np.array([_approximate_log_mass(target, x) for x in modes])
    order = np.argsort(-log_masses[1:], kind="stable") + 1
    order = np.array([0, *order[log_masses[order] > log_masses.max() - MAX_LOG_MASS_DEFICIT]])
    return [modes[index] for index in order], special.softmax(log_masses[order])


def _approximate_log_mass(target: Target, x: np.ndarray) -> float:
    value = target.evaluate_density(x, np.empty(target.size))
    if target.size <= MAX_DENSE_PARAMETERS:
        laplace = LaplaceApproximation.from_hessian(compute_hessian(target, x), MIN_CURVATURE)
        value += np.log(laplace.scales).sum()
    return value if np.isfinite(value) else -1e300


def estimate_log_mass(
    run: ModeRun, regions: ModeRegions, own_modes: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the log mass of the regions of ``own_modes``, and its standard error."""
    target, is_inside = regions.feature_map.target, np.isin(run.regions, own_modes) & run.is_aligned
    if is_inside.sum() < MIN_DRAWS_PER_CHAIN * max(len(is_inside), 4):
        return -np.inf, 0.0
    marginal = run.preconditioner.drop_nodes(target)
    density = marginal.create_density()

    def compute_log_densities(positions: np.ndarray) -> np.ndarray:
        own, is_aligned = regions.classify_vectors(marginal.compute_vectors(positions), run.mode)
        values = [density(position)[0] for position in positions]
        return np.where(np.isin(own, own_modes) & is_aligned, values, -np.inf)

    draws = run.positions[is_inside][:, : target.size]
    log_mass, error = estimate_log_integral(draws, compute_log_densities, rng)
    log_jacobian = 0.0 if marginal.matrix is None else np.linalg.slogdet(marginal.matrix)[1]
    return log_mass + log_jacobian, error


def allocate_draws(weights: np.ndarray, n_draws: int) -> np.ndarray:
    """Return each mode's number of draws in a chain."""
    cumulative = np.cumsum(np.where(weights < min(MIN_WEIGHT, weights.max()), 0, weights))
    return np.diff(np.round(cumulative / cumulative[-1] * n_draws).astype(int), prepend=0)


def interleave_draws(lengths: Sequence[int], counts: np.ndarray, n_chains: int) -> np.ndarray:
    """Return (chain, draw) indices that thin consecutive runs of ``lengths`` to ``counts``.

    Modes alternate by the golden ratio sequence, so that any evenly spaced subset of the draws has
    nearly their weights too.
    """
    sequence = np.arange(n_chains * counts.sum()).reshape(n_chains, -1) * (5**0.5 - 1) / 2 % 1
    modes = np.repeat(np.arange(len(counts)), counts)[sequence.argsort().argsort()]
    indices, start = np.empty_like(modes), 0
    for mode, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        indices[modes == mode] = np.tile(start + np.arange(count) * length // count, n_chains)
        start += length
    return indices


def describe_modes(weights: np.ndarray, differences: Sequence[tuple[float, float]]) -> Message:
    """Give the weights, in decreasing order, and how the other modes differ from the first."""
    share, slope_change = np.max(differences, axis=0)
    n_modes, listed = len(weights), ", ".join(f"{weight:.0%}" for weight in weights)
    slopes = f" and by up to {slope_change:.1f} in a slope" if slope_change > 0.5 else ""
    text = (
        t"The posterior has {n_modes} modes, with weights {listed}. They differ in the clusters of "
        t"up to {share:.0%} of rows{slopes}. Memberships, intervals and imputations cover them "
        t"all, so a mean can lie between modes."
    )
    create = create_warning if 1 - weights[0] >= _MIN_WARNING_WEIGHT else create_info
    return create(text, MODE_NOTE_CODE)


def describe_other_mode(difference: tuple[float, float]) -> Message:
    """Say that the only mode with notable mass is not the one that was found first."""
    share = difference[0]
    text = (
        t"Nearly all of the posterior mass is at another mode than the point fit's, which assigns "
        t"{share:.0%} of rows differently. The draws describe that mode."
    )
    return create_warning(text, MODE_NOTE_CODE)


def check_weight_errors(log_masses: np.ndarray, errors: np.ndarray) -> list[Message]:
    """Warn if two standard errors of a log mass would change a weight much."""
    shifted = log_masses + 2 * np.vstack([np.diag(errors), -np.diag(errors)])
    change = np.abs(special.softmax(shifted, axis=1) - special.softmax(log_masses)).max()
    text = (
        t"The weights of the posterior's modes are uncertain by {change:.2f}. Increase "
        t"{Option('draws')}, or use fewer clusters or a simpler mechanism."
    )
    return [] if change <= _MAX_WEIGHT_ERROR else [create_warning(text, "uncertain_mode_weights")]


def check_omitted_modes(shares: np.ndarray) -> list[Message]:
    """Warn if the modes that were not sampled have notable ``shares`` of the mass."""
    n_modes, share = len(shares), shares.sum()
    text = (
        t"Further modes that were not sampled: {n_modes}, with roughly {share:.0%} of the "
        t"posterior mass. The intervals omit that uncertainty. Consider fewer clusters."
    )
    return [create_warning(text, "omitted_modes")] if share >= _MIN_WARNING_WEIGHT else []
