"""The automatic choice of direct effects, and their use by the other interfaces."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import mnarpp as mp
from tests.support.scenarios import simulate_clinic
from tests.support.shape_scenarios import simulate_shapes


def simulate_sex_effect(shift, kind="normal", n_rows=600):
    table, complete, labels = simulate_shapes(kind, n_rows)
    rng = np.random.default_rng(1)
    is_male = rng.random(n_rows) < 0.5
    shifts = shift * np.outer(is_male, [1, 1, 0, 0])
    sex = pd.Series(np.where(is_male, "m", "f")).mask(rng.random(n_rows) < 0.1)
    return (table + shifts).assign(sex=sex), complete + shifts, labels


def simulate_items(n_copies):
    rng = np.random.default_rng(0)
    labels = rng.random(600) < 0.4
    items = rng.random((600, 6 + n_copies)) < 0.15 + 0.7 * labels[:, None]
    is_copy = rng.random((600, n_copies)) < 0.8
    items[:, 6:] = np.where(is_copy, items[:, :n_copies], items[:, 6:])
    return pd.DataFrame(items.astype(float)).mask(rng.random(items.shape) < 0.05), labels


@pytest.fixture(scope="module")
def fit():
    return mp.fit(mp.Mixture(2), simulate_sex_effect(1.5)[0], seed=0)


def test_mean_shifts_are_selected_and_reported(fit, tmp_path):
    assert fit.structure.direct_effects == (("sex", "a"), ("sex", "b"))
    shifts = fit.estimates().query("quantity == 'mean shift' and cluster == 0")
    assert shifts["estimate"].tolist() == pytest.approx([1.5, 1.5], abs=0.25)
    assert "a ~ sex=m" in repr(fit.summary())
    assert "b ~ sex=m" in fit.report(tmp_path / "report.html").read_text()
    assert not mp.dependence(fit)["flagged"].any()
    assert mp.load(fit.save(tmp_path / "fit.nc")).membership.equals(fit.membership)


def test_unrelated_column_gets_no_effect():
    assert not mp.fit(mp.Mixture(2), simulate_sex_effect(0)[0], seed=0).structure.direct_effects


def test_strong_effect_does_not_take_the_clusters():
    table, _, labels = simulate_sex_effect(6)
    fit = mp.fit(mp.Mixture(2), table, seed=0)
    assert adjusted_rand_score(labels, fit.labels) > 0.85


@pytest.mark.parametrize("n_copies", [0, 2])
def test_items_have_two_classes_and_only_copies_have_effects(n_copies):
    table, labels = simulate_items(n_copies)
    best = mp.search(table, range(1, 4), mechanisms="MCAR", n_starts=8, seed=0).best
    assert adjusted_rand_score(labels, best.labels) > 0.8
    pairs = sorted(tuple(sorted(pair)) for pair in best.structure.direct_pairs)
    assert pairs == [(j, 6 + j) for j in range(n_copies)]


def test_column_with_a_parent_can_get_a_slope():
    _, complete, _ = simulate_sex_effect(1.5, n_rows=1500)
    table = simulate_sex_effect(1.5, n_rows=1500)[0]
    noise = np.random.default_rng(2).normal(size=len(table))
    table["b"] = complete["b"].mask(complete["b"] + noise > 4)
    best = mp.search(table, 2, covariances="tied", n_starts=8, seed=0).best
    assert best.spec.resolved_mechanism.self_masked == ("b",)
    assert ("sex", "b") in best.structure.direct_effects
    assert abs((best.impute()["b"] - complete["b"])[table["b"].isna()].mean()) < 0.25


def test_stochastic_em_and_sensitivity_keep_the_effects(fit):
    other = mp.fit(fit.space.spec, fit.table.frame, method="sem", n_starts=4, seed=0)
    assert adjusted_rand_score(fit.labels, other.labels) > 0.97
    means = mp.sensitivity(fit, slopes=[1], columns=["a"], n_starts=2, seed=0).column_means["a"]
    assert means[1] > means[0]


@pytest.mark.slow
@pytest.mark.long
def test_posterior_covers_the_effects(fit):
    posterior = mp.sample(fit, seed=0)
    shifts = posterior.estimates(0.99).query("quantity == 'mean shift'")
    assert ((shifts["lower"] < 1.5) & (shifts["upper"] > 1.5)).all()
    assert posterior.diagnostics.ok


@pytest.mark.parametrize("seed", [0, 1])
def test_effects_do_not_replace_overlapping_clusters(seed):
    table, labels = simulate_clinic(seed=seed)
    narrow = table[["age", "pressure", "stage"]]
    best = mp.search(narrow, range(1, 4), n_starts=8, seed=0, progress=False).best
    assert (best.spec.n_clusters, best.structure.direct_effects) == (2, None)
    assert np.mean(best.labels == labels) > 0.85
