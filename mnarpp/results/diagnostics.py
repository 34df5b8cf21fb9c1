"""Convergence diagnostics of a sampler's draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from mnarpp.messages import Message, Option, create_warning
from mnarpp.results.convergence import compute_rank_statistics
from mnarpp.results.sample_stats import MODE, RETAINED_DRAWS, select_retained_draws

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_BFMI = 0.3
#: Another optimum is a rival if it is this close in log posterior and moves this share of rows.
MAX_RIVAL_DISTANCE, MIN_RIVAL_SHARE = 5.0, 0.05
#: ArviZ's name for each of nutpie's sampler statistics that has another one.
_ARVIZ_NAMES = {
    "maxdepth_reached": "reached_max_treedepth",
    "depth": "tree_depth",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """The sampler's checks, over every parameter, after cluster labels were aligned.

    With several modes, chains are compared within each.

    Attributes
    ----------
    r_hat, ess_bulk, ess_tail
        The largest R-hat and the smallest effective sample sizes (Vehtari et al., 2021).
    divergences
        The number of divergent transitions after tuning.
    reached_max_treedepth
        The number of transitions after tuning that stopped at the maximum tree depth.
    bfmi
        The smallest energy Bayesian fraction of missing information among the chains (Betancourt,
        2016). NaN if the sampler recorded no energy.
    rival_modes
        Other optima that EM found near the best: each one's decrease in log posterior, and the
        share of rows that it assigns differently. See ``Posterior.mode_weights``.
    relabelled
        The share of draws whose cluster labels were permuted.
    problems
        A message for each failed check. Empty when ``ok``.
    """

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    reached_max_treedepth: int
    bfmi: float
    rival_modes: tuple[tuple[float, float], ...]
    relabelled: float
    problems: tuple[Message, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def format_headline(self) -> str:
        status = "All sampler checks passed" if self.ok else "Some sampler checks FAILED"
        return (
            f"{status}: largest R-hat {self.r_hat:.3f}, smallest effective sample size "
            f"{min(self.ess_bulk, self.ess_tail):,.0f}, {self.divergences} divergences."
        )

    def __repr__(self) -> str:
        return "\n- ".join([self.format_headline(), *self.problems])


def rename_sample_stats(stats: xr.Dataset) -> xr.Dataset:
    """Give sampler statistics the names that ArviZ looks for."""
    names = {old: new for old, new in _ARVIZ_NAMES.items() if old in stats and new not in stats}
    return stats.rename(names)


def summarize_trajectories(stats: xr.Dataset) -> tuple[int, float]:
    """Return the ``reached_max_treedepth`` and the ``bfmi`` of :class:`Diagnostics`."""
    from arviz_stats.base import array_stats

    stats = rename_sample_stats(stats)
    bfmi = array_stats.bfmi(stats["energy"].to_numpy()).min() if "energy" in stats else np.nan
    return int(np.sum(stats.get("reached_max_treedepth", 0))), float(bfmi)


def compute_diagnostics(
    arrays: Mapping[str, np.ndarray],
    stats: xr.Dataset,
    rivals: Sequence[tuple[float, float]],
    relabelled: float,
) -> Diagnostics:
    """Check aligned (chain, draw, ...) arrays."""
    n_chains, n_draws = arrays["weights"].shape[:2]
    if RETAINED_DRAWS in stats:
        retained = select_retained_draws(stats, stats)
        r_hat, ess_bulk, ess_tail, worst_variable, bfmi = _check_modes(arrays, stats, retained)
        stats, n_draws = retained, retained.sizes["draw"]
    else:
        r_hat, ess_bulk, ess_tail, worst_variable = _compute_convergence_statistics(arrays)
        bfmi = summarize_trajectories(stats)[1]
    divergences = int(np.sum(stats.get("diverging", 0)))
    diagnostics = Diagnostics(
        r_hat,
        ess_bulk,
        ess_tail,
        divergences,
        summarize_trajectories(stats)[0],
        bfmi,
        select_close_rivals(rivals),
        relabelled,
    )
    problems = _check_thresholds(diagnostics, worst_variable, n_chains, n_draws)
    return replace(diagnostics, problems=tuple(problems))


def select_close_rivals(rivals: Sequence[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    return tuple(
        (distance, share)
        for distance, share in rivals
        if distance < MAX_RIVAL_DISTANCE and share > MIN_RIVAL_SHARE
    )


def _check_modes(
    arrays: Mapping[str, np.ndarray], stats: xr.Dataset, retained: xr.Dataset
) -> tuple[float, float, float, str, float]:
    """Return the statistics of a mixture of modes, from all draws of each, and the smallest BFMI.

    Its ESS is that of a stratified mean, in which no mode counts for more than its retained draws.
    """
    counts, by_mode, bfmis = np.bincount(retained[MODE].to_numpy().ravel()), [], []
    for mode in range(len(counts)):
        own = np.flatnonzero(stats[MODE][0] == mode)
        by_mode.append(_compute_convergence_statistics({k: v[:, own] for k, v in arrays.items()}))
        bfmis.append(summarize_trajectories(stats.isel(draw=own))[1])
    r_hat, _, _, variable = max(by_mode)
    sizes = np.minimum([own[1:3] for own in by_mode], counts[:, None])
    bulk, tail = 1 / ((counts / counts.sum()) ** 2 @ (1 / sizes))
    return r_hat, float(bulk), float(tail), variable, min(bfmis)


def _check_thresholds(
    diagnostics: Diagnostics, variable: str, n_chains: int, n_draws: int
) -> Iterator[Message]:
    n_transitions, tune = n_chains * n_draws, Option("tune")
    if n_chains == 1:
        yield create_warning(
            t"R-hat is undefined for one chain. Use {Option('chains', 4)}.", "single_chain"
        )
    elif not diagnostics.r_hat <= MAX_R_HAT:
        yield create_warning(
            t"R-hat = {diagnostics.r_hat:.3f} for {variable} is above {MAX_R_HAT}, so intervals "
            t"are unreliable. Sample again with {Option('draws', 4 * n_draws)}; if that does not "
            t"help, use fewer clusters or a simpler covariance or mechanism.",
            "high_r_hat",
        )
    if not (ess := min(diagnostics.ess_bulk, diagnostics.ess_tail)) >= MIN_ESS:
        yield create_warning(
            t"min(ess_bulk, ess_tail) = {ess:,.0f} is below {MIN_ESS}. Increase {Option('draws')}.",
            "low_ess",
        )
    if diagnostics.divergences:
        yield create_warning(
            t"{diagnostics.divergences} of {n_transitions:,} transitions diverged, so part of the "
            t"posterior may be missed. Sample again with {Option('target_accept', 0.99)}; if they "
            t"persist, simplify the model.",
            "divergences",
        )
    if diagnostics.reached_max_treedepth:
        yield create_warning(
            t"{diagnostics.reached_max_treedepth} of {n_transitions:,} transitions reached the "
            t"maximum tree depth, so the chains mix slowly. Increase {tune}, or simplify the "
            t"model.",
            "max_tree_depth",
        )
    if diagnostics.bfmi < MIN_BFMI:
        yield create_warning(
            t"BFMI = {diagnostics.bfmi:.2f} is below {MIN_BFMI}, so the tails of the posterior may "
            t"be underexplored. Increase {tune}, or simplify the model.",
            "low_bfmi",
        )


def _compute_convergence_statistics(
    arrays: Mapping[str, np.ndarray],
) -> tuple[float, float, float, str]:
    """Return the largest R-hat, the smallest bulk and tail ESS, and the variable of that R-hat."""
    names, series = [], []
    for name, array in arrays.items():
        flat = array.reshape(*array.shape[:2], -1)
        # Ties and symmetry repeat a series, and some are constant.
        _, distinct = np.unique(
            flat[:, :: max(1, flat.shape[1] // 8)].reshape(-1, flat.shape[2]),
            axis=1,
            return_index=True,
        )
        varying = np.moveaxis(flat[..., distinct], -1, 0)
        varying = varying[np.ptp(varying, axis=(1, 2)) > 1e-12 * np.abs(varying).max(axis=(1, 2))]
        names += [name] * len(varying)
        series.append(varying)
    draws = np.ascontiguousarray(np.concatenate(series))
    if not len(draws):
        return np.nan, np.nan, np.nan, "constant parameters"
    r_hats, bulk, tail = compute_rank_statistics(draws)
    r_hats = r_hats if draws.shape[1] > 1 else np.array([np.nan])
    return float(r_hats.max()), float(bulk.min()), float(tail.min()), names[r_hats.argmax()]
