"""Dropping the candidates that cannot win, on a table that is large enough for it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import mnarpp as mp
from benchmarks.studies.shapes import simulate_table
from mnarpp.model_selection.grid_search import _contains_model
from tests.support.scenarios import simulate_hospital

SCENARIO = simulate_hospital(3400, d=6, n_clusters=2)


@pytest.fixture(scope="module")
def comparison():
    return mp.search(SCENARIO.values, seed=0)


def get_unfitted_names(comparison):
    return [name for name in comparison.table.index if name not in comparison.results]


def test_winner_equals_a_separate_fit(comparison):
    best = comparison.best
    assert best.spec == mp.Mixture(2, "MNARz", covariance="tied")
    expected = mp.fit(best.spec, SCENARIO.values, seed=1)
    assert best.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.01)
    assert best.converged
    assert best.n_starts >= 20
    assert best.starts["log_likelihood"].max() == pytest.approx(best.log_likelihood, abs=0.5)


def test_dropped_candidates_are_marked_and_are_not_problems(comparison):
    table, unfitted = comparison.table, get_unfitted_names(comparison)
    assert len(table) == 79
    assert "K=6, MNARz+j, full" in unfitted
    assert table.loc[unfitted, "dropped"].str.startswith("not fitted: ").all()
    assert table.loc[unfitted, "icl"].isna().all()
    assert not comparison.problems
    assert not comparison.notes
    for name, fit in comparison.results.items():
        has_note = "dropped_candidate" in [note.code for note in fit.notes]
        assert has_note == (name in comparison.dropped)
        assert not has_note or fit.icl > comparison.best.icl + 50


def test_saved_comparison_fits_a_dropped_candidate_on_demand(comparison, tmp_path):
    comparison.save(tmp_path / "comparison.nc")
    loaded, name = mp.load(tmp_path / "comparison.nc"), "K=2, MCAR, diag"
    assert loaded.dropped == comparison.dropped
    assert name in get_unfitted_names(loaded)
    expected = mp.fit(mp.Mixture(2, "MCAR", covariance="diag"), SCENARIO.values, seed=0)
    assert loaded[name].bic == pytest.approx(expected.bic)
    assert mp.compare([loaded[name], loaded.best]).best is loaded.best
    with pytest.raises(KeyError, match="No result is named"):
        loaded["K=9, MCAR, diag"]


@pytest.mark.long
def test_report_counts_dropped_candidates_apart_from_failures(comparison, tmp_path):
    html = comparison.report(tmp_path / "report.html").read_text()
    assert f"{len(comparison.dropped)} could not win" in html
    assert "failed or collapsed" not in html


def test_explicit_grid_has_criteria_close_to_those_of_an_exhaustive_search():
    options = {"mechanisms": ["MCAR", "MNARz"], "structure": "basic", "method": "ml", "seed": 0}
    raced, exhaustive = (
        mp.search(SCENARIO.values, range(1, 4), n_starts=6, drop_candidates=drops, **options)
        for drops in (True, False)
    )
    assert raced.dropped
    assert not exhaustive.dropped
    pd.testing.assert_series_equal(
        raced.table["bic"].sort_index(), exhaustive.table["bic"].sort_index(), rtol=1e-3
    )
    for outer in (fits := raced.results.values()):
        for inner in (fit for fit in fits if _contains_model(outer.spec, fit.spec)):
            assert outer.log_likelihood >= inner.log_likelihood - 1e-3


def test_small_distant_cluster_survives_the_sample():
    rng, labels = np.random.default_rng(0), SCENARIO.labels.copy()
    values, labels[:12] = SCENARIO.complete.copy(), 2
    values[:12] = rng.normal([6, -6, 6, -6, 6, -6], 1, (12, 6))
    best = mp.search(values, structure="basic", seed=0).best
    assert best.spec.n_clusters == 3
    assert adjusted_rand_score(labels == 2, best.labels == 2) == 1


def test_pilot_that_missed_a_contenders_partition_is_not_dropped():
    """On this table, the tied model's own starts miss the small cluster that the full one finds."""
    table = simulate_table("a distant 2%", 4)[0]
    best = mp.search(table, seed=0, progress=False).best
    assert (best.spec.n_clusters, best.spec.covariance) == (3, "tied")
