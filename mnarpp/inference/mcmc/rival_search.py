"""Finding the optima that compete with a fit's, which records none of their parameters."""

from itertools import zip_longest

import numpy as np

from mnarpp.inference.alignment import solve_assignment
from mnarpp.inference.em.effort import compute_provisional_tolerance
from mnarpp.inference.em.iteration import EMResult, run_em
from mnarpp.inference.em.multistart import MultiStart, RacingMultiStart
from mnarpp.inference.mcmc.mixture_target import MixtureTarget
from mnarpp.inference.mcmc.mode_regions import MIN_MOVED_SHARE, FeatureMap
from mnarpp.inference.mcmc.mode_weights import MAX_LOG_MASS_DEFICIT
from mnarpp.inference.mcmc.target import is_expensive
from mnarpp.messages import Message, create_warning
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import permute_clusters
from mnarpp.progress import create_progress_bar
from mnarpp.results.diagnostics import select_close_rivals
from mnarpp.results.fit import Fit

#: A fit merges optima of equal height, so even one without rivals gets this many random starts.
_MIN_STARTS = 10
#: The starts that are added in turn, until the rivals that the fit records have been found.
_FURTHER_STARTS = (20, 60)
_MAX_VECTORS = 12
#: How far below the best an optimum may be, and a run that is still to be finished.
_MAX_DISTANCE, _MAX_UNFINISHED_DISTANCE = 10.0, 15.0
#: The slopes of this many optima are flipped, which finds combinations of their signs.
_MAX_FLIPPED_OPTIMA = 3


def find_start_vectors(fit: Fit, seed: int) -> list[np.ndarray]:
    """Return the vector of a posterior mode in its space, and then those of its close rivals."""
    space, rng = fit.space, np.random.default_rng(seed)
    best = space.compute_vector(fit.arrays)
    if space.n_clusters == 1 and not space.has_free_slopes:
        return [best]
    objective = LogPosterior(space, fit.table, "map", mode=best)
    objective.initial[space.shape_coordinates] = best[space.shape_coordinates]
    feature_map = FeatureMap(MixtureTarget(space, fit.table, best))
    optima = [run_em(objective, best, 0, 0)._replace(converged=True)]

    def add_optima(runs: list[EMResult]) -> None:
        """Finish the distinct runs among these, and append those that remain close and distinct."""
        for max_distance in (_MAX_UNFINISHED_DISTANCE, _MAX_DISTANCE):
            runs = [r for r in runs if not r.collapsed and r.value > optima[0].value - max_distance]
            runs = optima + sorted(runs, key=lambda run: run.sort_key)
            indices = feature_map.select_distinct([run.x for run in runs])[:_MAX_VECTORS]
            runs = [runs[index] for index in indices if index >= len(optima)]
            runs = [run if run.converged else run_em(objective, run.x, 500, 1e-4) for run in runs]
        optima.extend(runs)

    def has_recorded_rivals() -> bool:
        """Whether there is an optimum as high as each other partition that the fit records."""
        found = sorted(optima[0].value - run.value for run in optima[1:])
        recorded = {round(d, 1) for d, share in fit.rivals if share > MIN_MOVED_SHARE}
        pairs = zip_longest(found[: len(recorded)], sorted(recorded), fillvalue=np.inf)
        return all(
            own < distance + 0.2 for own, distance in pairs if distance < MAX_LOG_MASS_DEFICIT
        )

    with create_progress_bar(0, "EM", False) as bar:
        if space.n_clusters > 1:
            search = MultiStart(objective, 1.0, rng, bar)
            if is_expensive(space, fit.table) and not fit.rivals:
                min_gain = compute_provisional_tolerance(fit.table)
                search = RacingMultiStart(objective, 1.0, rng, bar, min_gain=min_gain)
            search.run_short_em(search.create_random_starts(_MIN_STARTS))
            add_optima(search.runs)
            search.runs.append(optima[0])
            for n_starts in _FURTHER_STARTS:
                if has_recorded_rivals():
                    break
                search.run_short_em(search.create_random_starts(n_starts))
                search.perturb_best_solution(n_starts)
                add_optima(search.runs)
        for index in range(_MAX_FLIPPED_OPTIMA * space.has_free_slopes):
            if index < len(optima):
                search = MultiStart(objective, 1.0, rng, bar)
                search.runs.append(optima[index])
                search.flip_slopes()
                add_optima(search.runs)
    return [best, *(_match_labels(objective, run.x, fit) for run in optima[1:])]


def _match_labels(objective: LogPosterior, x: np.ndarray, fit: Fit) -> np.ndarray:
    """Relabel the clusters of ``x`` like the fit's, so that the line between them is short."""
    space, table = fit.space, fit.table
    agreement = (fit.responsibilities.T * table.row_weights) @ objective.compute_responsibilities(x)
    variables = permute_clusters(space.compute_variables(x, table), solve_assignment(agreement))
    return space.compute_vector(variables)


def check_lost_rivals(fit: Fit, starts: list[np.ndarray]) -> list[Message]:
    """Warn of a rival that the fit records, if the search under its final structure found none."""
    if len(starts) > 1 or not (rivals := select_close_rivals(fit.rivals)):
        return []
    distance, share = rivals[0]
    text = (
        t"EM found a rival solution only {distance:.1f} below the best in log posterior, which "
        t"assigns {share:.0%} of rows differently. It was not found again under the selected "
        t"structure, so the intervals omit it. Consider fewer clusters, or structure='basic'."
    )
    return [create_warning(text, "omitted_modes")]
