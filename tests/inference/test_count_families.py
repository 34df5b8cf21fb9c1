"""Selection between the Poisson and negative binomial families."""

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")


def simulate_counts(dispersion):
    rng = np.random.default_rng(0)
    rates = np.array([[3, 40, 10], [30, 8, 60]])[(rng.random(1200) < 0.4).astype(int)]
    counts = rng.poisson(rates * rng.gamma(dispersion, 1 / dispersion, rates.shape)).astype(float)
    return pd.DataFrame(counts, columns=list("xyz")).mask(rng.random(rates.shape) < 0.1)


def test_overdispersed_counts_do_not_inflate_the_cluster_count():
    options = {"mechanisms": "MCAR", "criterion": "bic", "n_starts": 6, "seed": 0}
    best = mp.search(simulate_counts(2.0), range(1, 6), kinds="count", **options).best
    assert best.spec.n_clusters == 2
    assert set(best.kinds.values()) == {"negative_binomial"}
    assert best.params["count_dispersions"].values == pytest.approx(2, rel=0.3)
    assert "overdispersed" in repr(best.summary())
    assert (
        mp.search(
            simulate_counts(2.0), range(1, 6), kinds="poisson", **options
        ).best.spec.n_clusters
        == 5
    )


def test_equidispersed_counts_keep_the_poisson_family():
    fit = mp.fit(mp.Mixture(2, "MCAR", kinds="count"), simulate_counts(1e12), seed=0)
    assert set(fit.kinds.values()) == {"count"}
    assert fit.n_parameters == 1 + 6 + 3
