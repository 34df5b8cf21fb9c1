"""Pointwise log-likelihoods of a posterior, and WAIC and LOO, computed in chunks of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import arviz as az
import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from xarray.core import indexing

from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.results.cell_groups import expand_weighted_rows
from mnarpp.results.convergence import compute_mean_ess
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.results.pareto_smoothing import compute_loo_terms

#: The maximum number of log-likelihood terms in memory.
_MAX_CHUNK_TERMS = 10_000_000
#: Pareto smoothing fits the largest fifth of the ratios, and needs five of them.
_MIN_LOO_DRAWS = 25


@dataclass(kw_only=True, repr=False)
class WAIC(az.ELPDData):
    """The widely applicable information criterion, as an ELPD. Higher is better."""

    _kind: ClassVar[str] = "waic"


def create_lazy_log_likelihood(
    draws: ParameterDraws, table: EncodedTable, shape: tuple[int, int]
) -> xr.Dataset:
    """Return ArviZ's (chain, draw, row) log-likelihood group, computed lazily on indexing."""
    dims, terms = ("chain", "draw", "row"), _LogLikelihoodArray(draws, table, shape)
    variable = xr.Variable(dims, indexing.MemoryCachedArray(indexing.LazilyIndexedArray(terms)))
    return xr.Dataset(
        {"table": variable}, dict(zip(dims, map(np.arange, terms.shape), strict=True))
    )


class _LogLikelihoodArray(xr.backends.BackendArray):
    def __init__(self, draws: ParameterDraws, table: EncodedTable, shape: tuple[int, int]) -> None:
        self.draws, self.table = draws, table
        self.shape, self.dtype = (*shape, table.n_rows), np.dtype(float)

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._compute_terms
        )

    def _compute_terms(self, key: Any) -> np.ndarray:
        draw_indices = np.arange(len(self.draws)).reshape(self.shape[:2])[key[0]][..., key[1]]
        rows = np.arange(self.table.n_rows)[key[2]]
        if not draw_indices.size or not rows.size:
            return np.empty(draw_indices.shape + rows.shape)
        terms = self.draws.take_draws(draw_indices.ravel()).compute_log_likelihood(
            self.table.take_rows(rows.ravel())
        )
        return terms.reshape(draw_indices.shape + rows.shape)


def _iterate_chunks(draws: ParameterDraws, table: EncodedTable) -> Iterator[np.ndarray]:
    """Yield the (draw, row) log-likelihood of consecutive chunks of rows."""
    n_chunks = -(-len(draws) * table.n_rows // _MAX_CHUNK_TERMS)
    for rows in np.array_split(np.arange(table.n_rows), min(n_chunks, table.n_rows)):
        yield draws.compute_log_likelihood(table.take_rows(rows))


def _compute_log_mean_exp(terms: np.ndarray) -> np.ndarray:
    """Return log(mean(exp(terms))) over the first axis, overwriting ``terms``."""
    maximum = terms.max(axis=0)
    terms -= maximum
    return maximum + np.log(np.exp(terms, out=terms).mean(axis=0))


def _summarize_elpd(pointwise: np.ndarray, table: EncodedTable, n_draws: int) -> dict[str, Any]:
    """Sum over independent units: the rows, their copies, or a survey's sampling units."""
    if table.weighting == "survey":
        units = np.arange(table.n_rows) if table.sampling_units is None else table.sampling_units
        has_weight = table.row_weights > 0
        units = np.unique(units[has_weight], axis=0, return_inverse=True)[1]
        pointwise = np.bincount(units, table.row_weights[has_weight] * pointwise[has_weight])
    else:
        pointwise = pointwise[expand_weighted_rows(table)]
    n_units = len(pointwise)
    return {
        "elpd": float(pointwise.sum()),
        "se": float(np.sqrt(n_units * pointwise.var(ddof=min(1, n_units - 1)))),
        "n_samples": n_draws,
        "n_data_points": n_units,
        "scale": "log",
        "elpd_i": _label_rows(pointwise),
    }


def _label_rows(values: np.ndarray) -> xr.DataArray:
    return xr.DataArray(values, {"row": np.arange(len(values))})


def compute_waic(draws: ParameterDraws, table: EncodedTable) -> WAIC:
    """Compute WAIC (Vehtari, Gelman and Gabry, 2017); a row variance above 0.4 sets the warning."""
    parts = [
        (terms.var(axis=0, ddof=1), _compute_log_mean_exp(terms))
        for terms in _iterate_chunks(draws, table)
    ]
    (penalties, lppd), rows = np.hstack(parts), table.row_weights > 0
    unreliable = bool(penalties[rows].max() > 0.4)
    return WAIC(
        **_summarize_elpd(lppd - penalties, table, len(draws)),
        p=float(table.row_weights[rows] @ penalties[rows]),
        warning=unreliable,
        good_k=None,
    )


def compute_relative_efficiency(posterior: xr.Dataset) -> float:
    """Return ArviZ's ``reff``: the mean over all variables of ESS(mean), per draw."""
    if posterior.sizes["chain"] == 1:
        return 1.0
    # A variable in extreme units can underflow to an ESS of NaN, which is left out.
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    sizes = [
        compute_mean_ess(np.moveaxis(variable.to_numpy().reshape(*shape, -1), 2, 0))
        for variable in posterior.transpose("chain", "draw", ...).values()
        if variable.size
    ]
    mean_size = np.nanmean(np.concatenate(sizes, axis=None))
    return float(mean_size / (posterior.sizes["chain"] * posterior.sizes["draw"]))


def compute_loo(draws: ParameterDraws, table: EncodedTable, posterior: xr.Dataset) -> ELPDDataLOO:
    """Compute PSIS-LOO, with the relative efficiency of ``posterior``."""
    if (n_draws := len(draws)) < _MIN_LOO_DRAWS:
        raise InputError(
            t"LOO needs at least {_MIN_LOO_DRAWS} draws over all chains, and this posterior has "
            t"{n_draws}. Increase {Option('draws')}.",
            "too_few_draws",
        )
    efficiency, rows = compute_relative_efficiency(posterior), table.row_weights > 0
    parts = [compute_loo_terms(terms, efficiency) for terms in _iterate_chunks(draws, table)]
    pointwise, shapes, lppd = np.hstack(parts)
    shapes = shapes[rows if table.weighting == "survey" else expand_weighted_rows(table)]
    good_k = min(1 - 1 / np.log10(len(draws)), 0.7)
    return ELPDDataLOO(
        **_summarize_elpd(pointwise, table, len(draws)),
        p=float(table.row_weights[rows] @ (lppd[rows] - pointwise[rows])),
        warning=bool((shapes > good_k).any()),
        good_k=good_k,
        pareto_k=_label_rows(shapes),
    )
