"""R-hat and effective sample sizes of many series at once (Vehtari et al., 2021).

They equal ArviZ's, which takes one series at a time and is ten times slower. Arrays are (series,
chain, draw).
"""

import numpy as np
from scipy import fft, special

#: Series are processed in chunks of about this many values, which fit in a cache.
_CHUNK_VALUES = 100_000


def compute_rank_statistics(series: np.ndarray) -> np.ndarray:
    """Return the (3, series) rank-normalized R-hat, bulk ESS and tail ESS."""
    size = 2 * series.shape[1] * (series.shape[2] // 2)
    # Ranks are multiples of a half, since tied values share their mean rank.
    scores = special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
    parts = []
    for chunk in _iterate_chunks(series):
        split = _split_chains(chunk)
        normalized, ordered = _normalize_ranks(split, scores)
        medians = ordered[:, size // 2 - 1 : size // 2 + 1].mean(axis=1)
        folded = _normalize_ranks(np.abs(split - medians[:, None, None]), scores)[0]
        r_hat = np.fmax(_compute_r_hat(normalized), _compute_r_hat(folded))
        if chunk[0].size != size:
            ordered = np.sort(chunk.reshape(len(chunk), -1))
        quantiles = (ordered[:, int(p * (chunk[0].size - 1))] for p in (0.05, 0.95))
        tails = [_compute_ess(1.0 * (split <= q[:, None, None])) for q in quantiles]
        statistics = np.array([r_hat, _compute_ess(normalized), np.minimum(*tails)])
        parts.append(np.where(np.isnan(ordered[:, -1]), np.nan, statistics))
    return np.hstack(parts)


def compute_mean_ess(series: np.ndarray) -> np.ndarray:
    """Return the effective sample size for each series' mean."""
    return np.hstack([_compute_ess(_split_chains(chunk)) for chunk in _iterate_chunks(series)])


def _iterate_chunks(series: np.ndarray) -> list[np.ndarray]:
    return np.array_split(series, min(len(series), 1 + series.size // _CHUNK_VALUES))


def _split_chains(series: np.ndarray) -> np.ndarray:
    half = series.shape[2] // 2
    return np.ascontiguousarray(np.hstack([series[..., :half], series[..., -half:]]), float)


def _normalize_ranks(series: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the normal scores of each series, and its (series, value) sorted values."""
    flat = series.reshape(len(series), -1)
    size = flat.shape[1]
    order = (flat.argsort() + size * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.ravel()[order]
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    is_first[::size] = True
    starts = np.flatnonzero(is_first)
    lengths = np.diff(starts, append=flat.size)
    normalized = np.empty(flat.size)
    normalized[order] = np.repeat(scores[2 * (starts % size) + lengths - 1], lengths)
    return normalized.reshape(series.shape), ordered.reshape(flat.shape)


@np.errstate(all="ignore")
def _compute_r_hat(series: np.ndarray) -> np.ndarray:
    between, within = series.mean(axis=2).var(axis=1, ddof=1), series.var(axis=2, ddof=1)
    return np.sqrt(between / within.mean(axis=1) + 1 - 1 / series.shape[2])


@np.errstate(all="ignore")
def _compute_ess(series: np.ndarray) -> np.ndarray:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    _, n_chains, n = series.shape
    means, length = series.mean(axis=2), fft.next_fast_len(2 * n, real=True)
    spectra = fft.rfft(series - means[..., None], length)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    covariances = fft.irfft(power, length)[:, :n] / n
    pooled = covariances[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    correlations = 1 - (covariances[:, :1] * n / (n - 1) - covariances) / pooled
    correlations[:, 0] = 1
    n_pairs = max(n - 1, 2) // 2
    pairs = correlations[:, : 2 * n_pairs].reshape(len(series), -1, 2).sum(axis=2)
    is_summed = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    total = np.minimum.accumulate(pairs[:, :-1], axis=1).sum(axis=1, where=is_summed)
    rows, last = np.arange(len(series)), is_summed.sum(axis=1)
    even = correlations[rows, 2 * last]
    time = 2 * total - 1 + np.where((even > 0) | (pairs[rows, last] >= 0), even, 0)
    size = n_chains * n
    sizes = np.where(np.isfinite(pairs[:, 0]), size / np.maximum(time, 1 / np.log10(size)), np.nan)
    is_constant = np.ptp(series, axis=(1, 2)) <= 1e-15 * np.abs(series[:, 0, 0])
    return np.where(is_constant, size, sizes)
