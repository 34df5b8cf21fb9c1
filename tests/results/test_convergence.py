import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, special

from mnarpp.results.convergence import compute_mean_ess, compute_rank_statistics
from mnarpp.results.pareto_smoothing import compute_loo_terms


@pytest.mark.parametrize("n_draws", [8, 9, 30, 301])
def test_convergence_statistics_match_arviz(n_draws):
    rng = np.random.default_rng(0)
    noise = rng.standard_t(3, size=(5, 3, n_draws))
    series = np.vstack([signal.lfilter([1], [1, -rho], noise) for rho in (-0.6, 0, 0.9, 1)])
    series = np.vstack([series, series[..., np.arange(n_draws) // 2], series.round()])
    expected = [
        array_stats.rhat(series),
        array_stats.ess(series),
        array_stats.ess(series, method="tail", prob=(0.05, 0.95)),
    ]
    assert compute_rank_statistics(series) == pytest.approx(np.array(expected))
    assert compute_mean_ess(series) == pytest.approx(array_stats.ess(series, method="mean"))


@pytest.mark.parametrize(("n_draws", "efficiency"), [(25, 1.0), (400, 0.3), (2000, 1.4)])
def test_pareto_smoothing_matches_arviz(n_draws, efficiency):
    terms = -np.random.default_rng(0).chisquare(2, (n_draws, 40)) * np.geomspace(1e-4, 30, 40)
    log_weights, shapes = array_stats.psislw(terms.T, efficiency)
    expected = [
        special.logsumexp(log_weights + terms.T, axis=1),
        shapes,
        special.logsumexp(terms, axis=0) - np.log(n_draws),
    ]
    actual = compute_loo_terms(terms, efficiency)
    assert actual == pytest.approx(np.array(expected), nan_ok=True)


def test_constant_row_needs_no_smoothing():
    assert compute_loo_terms(np.full((100, 1), -2.0), 1.0).ravel().tolist() == [-2, 0, -2]
