"""The prior by which a cluster that seldom shows a column borrows from the others."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnarpp as mp
from mnarpp.inference.em.iteration import run_em
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.spec.structure import BASIC
from tests.support.gradients import assert_gradient_matches_differences
from tests.support.scenarios import simulate_seldom_shown

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")

BORROWING = replace(BASIC, borrowing="auto")


def fit_table(table, structure=BORROWING, mechanism="MNARzj", **options):
    spec = mp.Mixture(2, mechanism, structure=structure, **options)
    return mp.fit(spec, table, n_starts=8, seed=0, progress=False)


def get_seldom_mean(fit):
    return fit.estimates().query("quantity == 'mean' and column == 'd'")["estimate"].iloc[1]


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_stray_cells_do_not_set_the_mean_of_a_cluster_that_never_shows_the_column(covariance):
    tables = [simulate_seldom_shown(seed, n_strays=8) for seed in range(6)]
    means = [get_seldom_mean(fit_table(t, "auto", covariance=covariance)) for t in tables]
    # The stray cells are at 4.5, and the others at 0.
    assert np.abs(means).max() < 1.5
    if covariance == "diag":
        basic = [get_seldom_mean(fit_table(t, "basic", covariance=covariance)) for t in tables]
        assert np.median(basic) > 4


def test_a_true_difference_in_few_cells_is_mostly_kept():
    fits = [fit_table(simulate_seldom_shown(seed, shift=3, rate=0.05), "auto") for seed in range(6)]
    assert all(fit.structure.borrowing == ("d",) for fit in fits)
    assert 2.25 < np.mean(list(map(get_seldom_mean, fits))) < 3.25


def test_count_rate_without_cells_is_that_of_the_other_clusters():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [120, 80, 40])
    counts = np.where(labels < 2, rng.poisson(3 + 2 * labels), np.nan)
    table = pd.DataFrame({"x": rng.normal(20 * labels), "d": counts})
    rows = [
        mp.fit(mp.Mixture(3, "MNARzj", kinds={"d": "poisson"}, structure=structure), table, seed=0)
        .estimates()
        .query("column == 'd' and quantity == 'mean' and cluster == 2")
        .iloc[0]
        for structure in ("basic", BORROWING)
    ]
    assert rows[1]["estimate"] == pytest.approx(np.nanmean(counts), rel=0.05)
    assert rows[1]["se"] < rows[0]["se"] / 2


def test_nothing_is_borrowed_where_clusters_show_a_column_alike_or_often():
    for table in (simulate_seldom_shown(0, rate=0.6), simulate_seldom_shown(0, 12_000, rate=0.05)):
        fit = fit_table(table)
        assert fit.structure == BASIC
        assert fit.log_likelihood == fit_table(table, "basic").log_likelihood


def test_selected_borrowing_can_be_passed_back_searched_and_saved(tmp_path):
    table = simulate_seldom_shown(1, n_strays=8)
    fit = fit_table(table)
    assert "seldom shows 'd'" in " ".join(fit.describe_shapes())
    options = {"mechanisms": "MNARzj", "covariances": "full", "structure": BORROWING, "seed": 0}
    others = fit_table(table, fit.structure), mp.search(table, 2, **options).best
    for other in (*others, mp.load(fit.save(tmp_path / "fit.nc"))):
        assert other.structure == fit.structure
        pd.testing.assert_frame_equal(other.estimates(), fit.estimates(), atol=0.03)


@pytest.mark.parametrize("covariance", ["full", "diag", "tied"])
def test_gradient_matches_differences(covariance):
    structure = replace(BASIC, borrowing=["d"], heavy_tails=True, transforms=["a"])
    table = simulate_seldom_shown(0, 200, rate=0.05)
    table["b"] *= 1 + 9 * table["d"].isna()
    fit = fit_table(table, structure, "MNARyzj", covariance=covariance)
    x = fit.space.compute_vector(fit.arrays)
    objective = LogPosterior(fit.space, fit.table, "nuts", mode=x)
    assert objective.borrowed_prior.pseudo_counts.precisions.any()
    moved = x + np.random.default_rng(0).normal(0, 0.05, len(x))
    assert_gradient_matches_differences(objective, moved, 1e-3)


def test_regression_term_is_the_conditional_density_of_pseudo_observations():
    fit = fit_table(simulate_seldom_shown(0))
    x = fit.space.compute_vector(fit.arrays)
    prior = LogPosterior(fit.space, fit.table, "map", mode=x).borrowed_prior
    [cluster], [column], [n_rows], [moments] = prior.regressions
    parameters = fit.space.constrain_vector(x + 0.1)
    covariance = fit.space.gaussian.compute_covariances(parameters, np)[cluster]
    # These four rows have exactly the pseudo-observations' second moments.
    rows, others = 2 * np.linalg.cholesky(moments).T, np.arange(4) != column
    joint = stats.multivariate_normal(cov=covariance).logpdf(rows)
    marginal = stats.multivariate_normal(cov=covariance[others][:, others]).logpdf(rows[:, others])
    expected = n_rows * ((joint - marginal).mean() + np.log(2 * np.pi) / 2)
    assert prior.compute_regression_density(parameters, np) == pytest.approx(expected)


@pytest.mark.parametrize("is_tied", [False, True])
def test_em_reaches_a_stationary_point_with_a_block_of_seldom_shown_columns(is_tied):
    rng = np.random.default_rng(0)
    labels = rng.random(600) < 0.3
    values = rng.normal(size=(600, 1)) + rng.normal(size=(600, 9))
    values[labels, :3] += 3
    values[labels & (rng.random(600) < 0.97), 3:] = np.nan
    basic = fit_table(values, "basic")
    space = fit_table(values).space
    objective, x = LogPosterior(space, basic.table, "map"), space.compute_vector(basic.arrays)
    objective.estimate_borrowing(x, is_tied)
    gradient = np.empty(len(x))
    objective.evaluate_density(run_em(objective, x, 1000, 1e-7).x, gradient)
    assert np.abs(gradient).max() < 0.05
