"""The variables that mnarpp adds to a sampler's statistics."""

import numpy as np
import xarray as xr

#: (chain, draw): the mode that each draw belongs to, numbered by decreasing weight.
MODE = "mode"
#: (chain, retained): the draws that represent the modes in proportion to their weights. It is
#: present only until the diagnostics have been computed from all draws.
RETAINED_DRAWS = "retained_draws"
#: Precedes the name of each (chain, draw) term of the log prior.
LOG_PRIOR_PREFIX = "log_prior:"


def take_retained_draws(array: np.ndarray, stats: xr.Dataset) -> np.ndarray:
    """Select from a (chain, draw, ...) array."""
    if RETAINED_DRAWS not in stats:
        return array
    return array[np.arange(len(array))[:, None], stats[RETAINED_DRAWS].to_numpy()]


def select_retained_draws(dataset: xr.Dataset, stats: xr.Dataset) -> xr.Dataset:
    if "draw" not in dataset.dims:
        return dataset
    indices = xr.DataArray(stats[RETAINED_DRAWS].to_numpy(), dims=("chain", "draw"))
    selected = dataset.drop_vars(["draw", RETAINED_DRAWS], errors="ignore").isel(draw=indices)
    return selected.assign_coords(draw=np.arange(indices.sizes["draw"]))


def split_log_prior(stats: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
    """Return ArviZ's ``sample_stats`` and ``log_prior`` groups."""
    names = [name for name in map(str, stats) if name.startswith(LOG_PRIOR_PREFIX)]
    terms = stats[names].rename({name: name.removeprefix(LOG_PRIOR_PREFIX) for name in names})
    return stats.drop_vars(names), terms
