"""From a target and its start vectors to draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from mnarpp.exceptions import InputError
from mnarpp.inference.mcmc import mode_weights
from mnarpp.inference.mcmc.chains import ChainRunner, ChainSettings
from mnarpp.inference.mcmc.design_adjustment import DesignAdjustment, validate_survey_design
from mnarpp.inference.mcmc.mode_regions import FeatureMap, ModeRegions
from mnarpp.inference.mcmc.mode_weights import MIN_DRAWS_PER_CHAIN, ModeRun
from mnarpp.inference.mcmc.options import LONG_TUNE, SamplerOptions
from mnarpp.inference.mcmc.preconditioner import create_preconditioner, is_nearly_normal
from mnarpp.inference.mcmc.target import Target, is_expensive
from mnarpp.messages import Message, Option
from mnarpp.progress import create_progress_bar
from mnarpp.results.sample_stats import MODE, RETAINED_DRAWS

_PILOT_TUNE, _PILOT_DRAWS = 100, 150
_MAX_RUNS = 4
#: The length of a trajectory on an expensive target. NUTS would often continue for twice as long,
#: to the opposite side of a nearly normal posterior, which does not help its quantiles.
_INTEGRATION_TIME = 2.5


class Samples(NamedTuple):
    """Draws along (chain, draw), to be converted one by one for ``create_aligned_posterior``.

    With several modes there are more draws than were requested, and ``stats`` tells that function
    which to retain.
    """

    vectors: np.ndarray
    #: The trailing coordinates of the joint density; the last axis is empty without one.
    nodes: np.ndarray
    stats: xr.Dataset
    notes: list[Message]


def sample_target(target: Target, starts: Sequence[np.ndarray], options: SamplerOptions) -> Samples:
    """Sample around the modes next to ``starts``, of which the first is the best known."""
    from threadpoolctl import threadpool_limits

    validate_survey_design(target.table, target.size)
    cores = options.cores if target.benefits_from_threads else 1
    # Chains are threads already, and BLAS rounds differently on different numbers of threads.
    with (
        threadpool_limits(1, "blas"),
        np.errstate(all="ignore"),
        create_progress_bar(0, "NUTS", options.progress) as bar,
    ):
        rng = np.random.default_rng(options.seed)
        runner = ChainRunner(options.chains, cores, options.executor, rng, bar)
        return _Driver(target, starts, options, runner).sample_modes()


class _Driver:
    def __init__(
        self,
        target: Target,
        starts: Sequence[np.ndarray],
        options: SamplerOptions,
        runner: ChainRunner,
    ) -> None:
        self.target, self.options, self.runner, self.rng = target, options, runner, runner.rng
        feature_map, self.is_survey = FeatureMap(target), target.table.weighting == "survey"
        self.modes, self.laplace_shares = mode_weights.select_modes(feature_map, starts)
        self.regions = ModeRegions(feature_map, self.modes)
        #: For each mode, the mode whose chains cover its region, or -1.
        self.owners = np.full(len(self.modes), -1)
        self.notes: list[Message] = []

    def sample_modes(self) -> Samples:
        runs: list[ModeRun] = []
        for mode, (x, share) in enumerate(zip(self.modes, self.laplace_shares, strict=True)):
            if owner := next(
                (r for r in runs if r.covers_mode(mode, x, share, self.regions)), None
            ):
                self.owners[mode] = owner.mode
            elif len(runs) < _MAX_RUNS:
                runs.append(self._sample_mode(mode))
                self.owners[mode] = mode
        self.notes += mode_weights.check_omitted_modes(self.laplace_shares[self.owners < 0])
        adjustments = {
            run.mode: DesignAdjustment(self.target, run.initial) for run in runs if self.is_survey
        }
        weights = np.ones(1)
        if len(runs) > 1:
            effects = [own.mean_design_effect for own in adjustments.values()]
            weights = self._estimate_weights(runs, float(np.mean(effects or 1)))
        counts = mode_weights.allocate_draws(weights, min(run.positions.shape[1] for run in runs))
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        runs, counts = [runs[index] for index in order], counts[order]
        self._describe_modes([run.mode for run in runs], counts / counts.sum())
        runs = [self._restrict_run(run, len(runs) > 1) for run in runs]
        if self.is_survey:
            self.notes.append(adjustments[runs[0].mode].describe_adjustment())
            for index, run in enumerate(runs):
                arguments = run.preconditioner, run.positions, self.rng
                rescaled = adjustments[run.mode].rescale_positions(*arguments)
                runs[index] = run._replace(positions=rescaled)
        return self._concatenate_runs(runs, counts)

    def _sample_mode(self, mode: int) -> ModeRun:
        target, options, runner = self.target, self.options, self.runner
        initial = preconditioner = create_preconditioner(
            target, self.modes[mode], self.rng, runner.cores
        )
        has_slopes, is_exact = len(target.slope_coordinates) > 0, preconditioner.matrix is not None
        is_normal = is_nearly_normal(preconditioner.sample_gradient_errors(self.rng))
        # Maps without a transport mean that the slopes were found not to need one.
        has_curved_slopes = has_slopes and not (
            preconditioner.transport is None and (is_normal or preconditioner.axis_maps)
        )
        # Small steps would take minutes, so they are left to the user, whom a divergence tells.
        is_economical = is_expensive(target.space, target.table) and not has_curved_slopes
        # A transform is singular where its pole meets the values, which few positions show.
        has_poles = bool(target.space.transforms and preconditioner.axis_maps)
        is_cautious = not is_economical and (has_poles or not is_normal)
        if is_cautious and preconditioner.matrix is not None and not preconditioner.axis_maps:
            settings = ChainSettings(_PILOT_TUNE, _PILOT_DRAWS, 0.8, is_exact)
            pilot, _ = runner.run_chains(preconditioner, settings)
            preconditioner = preconditioner.refine_matrix(pilot.reshape(-1, preconditioner.size))
        has_nodes = preconditioner.size > target.size
        settings = ChainSettings(
            options.tune or (LONG_TUNE if is_cautious or has_nodes else 150),
            options.resolve_draw_count(has_nodes or (has_slopes and not is_economical)),
            options.target_accept or ((0.95 if has_poles else 0.92) if is_cautious else 0.8),
            is_exact,
            _INTEGRATION_TIME if is_economical and is_exact and not has_nodes else None,
        )
        positions, stats = runner.run_chains(preconditioner, settings)
        if len(self.modes) > 1 or self.is_survey:
            classes = self.regions.classify_vectors(preconditioner.compute_vectors(positions), mode)
        else:
            classes = np.zeros(positions.shape[:2], int), np.ones(positions.shape[:2], bool)
        return ModeRun(mode, initial, preconditioner, positions, stats, *classes)

    def _describe_modes(self, modes: list[int], weights: np.ndarray) -> None:
        features, measure = self.regions.features, self.regions.feature_map.measure_difference
        if len(modes) > 1:
            differences = [measure(features[modes[0]], features[mode]) for mode in modes[1:]]
            self.notes.append(mode_weights.describe_modes(weights, differences))
        elif modes != [0]:
            difference = measure(features[0], features[modes[0]])
            self.notes.append(mode_weights.describe_other_mode(difference))

    def _find_own_modes(self, run: ModeRun) -> np.ndarray:
        """Return the modes whose regions count for a run. Those of no run count for all."""
        return np.flatnonzero(np.isin(self.owners, [run.mode, -1]))

    def _estimate_weights(self, runs: list[ModeRun], design_effect: float) -> np.ndarray:
        estimates = [
            mode_weights.estimate_log_mass(run, self.regions, self._find_own_modes(run), self.rng)
            for run in runs
        ]
        log_masses, errors = np.transpose(estimates) / design_effect
        if not np.isfinite(log_masses).any():
            self.notes += mode_weights.check_omitted_modes(self.laplace_shares[1:])
            return np.eye(len(runs))[0]
        self.notes += mode_weights.check_weight_errors(log_masses, errors)
        return special.softmax(log_masses)

    def _restrict_run(self, run: ModeRun, has_rivals: bool) -> ModeRun:
        """Drop the draws in other runs' regions, and divide the rest into equally long chains.

        A survey's adjustment holds for one labelling, so there the others are dropped too.
        """
        is_inside = np.isin(run.regions, self._find_own_modes(run)) | (not has_rivals)
        is_inside &= run.is_aligned | (not self.is_survey)
        n_chains, indices = len(is_inside), np.flatnonzero(is_inside)
        if (length := len(indices) // n_chains) < MIN_DRAWS_PER_CHAIN:
            raise InputError(
                t"The cluster labels switch in nearly all draws, so the posterior cannot be "
                t"adjusted to the survey design. Use fewer clusters, or more {Option('draws')}.",
                "weighted_posterior",
            )
        kept = np.unravel_index(indices[: n_chains * length].reshape(n_chains, -1), is_inside.shape)
        stats = {name: array[kept] for name, array in run.stats.items()}
        return run._replace(positions=run.positions[kept], stats=stats)

    def _concatenate_runs(self, runs: list[ModeRun], counts: np.ndarray) -> Samples:
        n_chains, lengths = self.options.chains, [run.positions.shape[1] for run in runs]
        names = [name for name in runs[0].stats if all(name in run.stats for run in runs)]
        arrays = {name: np.hstack([run.stats[name] for run in runs]) for name in names}
        arrays[MODE] = np.tile(np.repeat(np.arange(len(runs)), lengths), (n_chains, 1))
        stats = xr.Dataset(
            {name: (("chain", "draw"), array) for name, array in arrays.items()},
            {"chain": np.arange(n_chains), "draw": np.arange(sum(lengths))},
        )
        if lengths != counts.tolist() or len(runs) > 1:
            indices = mode_weights.interleave_draws(lengths, counts, n_chains)
            stats[RETAINED_DRAWS] = ("chain", "retained"), indices
        vectors = np.hstack([run.preconditioner.compute_vectors(run.positions) for run in runs])
        nodes = np.hstack([run.preconditioner.compute_nodes(run.positions) for run in runs])
        return Samples(vectors, nodes, stats, self.notes)
