"""Selection of the predictors of missingness, and their explanation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score

import mnarpp as mp
from mnarpp.data.table import prepare_table
from mnarpp.inference.structure.predictor_selection import PredictorSelector
from mnarpp.spec.structure import BASIC
from tests.support.scenarios import simulate_hospital


def simulate_sites(row_count=800, seed=0):
    """Two clusters in a and b. A site that is unrelated to them skips the panel c, d, e."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=row_count)
    values = rng.normal(size=(row_count, 5)) + np.outer(labels, [3, 3, 0, 0, 0])
    values[rng.random(row_count) < 0.4, 2:] = np.nan
    return pd.DataFrame(values, columns=list("abcde")), labels


@pytest.mark.parametrize("method", ["map", "ml", "sem"])
def test_skipped_panel_is_not_a_cluster(method):
    table, labels = simulate_sites()
    basic = mp.fit(mp.Mixture(2, structure="basic"), table, seed=0)
    fit = mp.fit(mp.Mixture(2), table, method=method, seed=0)
    assert adjusted_rand_score(labels, basic.labels) < 0.1
    assert adjusted_rand_score(labels, fit.labels) > 0.9
    assert fit.spec == mp.Mixture(2)
    assert mp.explain_missingness(fit).blocks == [("c", "d", "e")]
    rates = fit.params["missing_rates"].sel(incomplete="e")
    expected = fit.membership.T @ table["e"].isna().astype(float) / fit.membership.sum()
    np.testing.assert_allclose(rates, expected)


def test_selected_structure_reproduces_the_fit_and_survives_saving(tmp_path):
    table, _ = simulate_sites()
    fit = mp.fit(mp.Mixture(2), table, seed=0)
    explicit = mp.fit(mp.Mixture(2, structure=fit.structure), table, seed=1)
    assert explicit.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)
    for result in (fit, explicit):
        loaded = mp.load(result.save(tmp_path / "fit.nc"))
        assert (loaded.spec, loaded.structure) == (result.spec, result.structure)
        pd.testing.assert_frame_equal(loaded.membership, result.membership)


def test_selection_is_invariant_to_order_and_units():
    table, _ = simulate_sites()
    expected = mp.fit(mp.Mixture(2), table, seed=0).structure
    assert mp.fit(mp.Mixture(2), 100 * table.iloc[::-1, ::-1] + 7, seed=0).structure == expected


def test_ignorable_columns_neither_have_nor_are_predictors():
    table, _ = simulate_sites()
    assert not mp.fit(mp.Mixture(2, ignorable=["d", "e"]), table, seed=0).structure.mask_edges


def test_auto_is_basic_when_clusters_explain_the_mask():
    values = simulate_hospital(3000).values
    fit, basic = (mp.fit(mp.Mixture(4, structure=s), values, seed=0) for s in ("auto", "basic"))
    assert fit.structure == basic.structure == BASIC
    assert fit.log_likelihood == basic.log_likelihood
    explanation = mp.explain_missingness(fit)
    mcar = mp.fit(mp.Mixture(4, "MCAR", structure="basic"), values, seed=0)
    assert explanation.bic_change == pytest.approx(fit.bic - mcar.bic, abs=0.05)


def test_effect_and_interval_match_logistic_regression():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(50, 10, 2000), "y": rng.normal(size=2000)})
    table["y"] = table["y"].mask(rng.random(2000) < expit(0.1 * table["age"] - 6))
    fit = mp.fit(mp.Mixture(1, "MCAR", link="logit"), table, method="ml", seed=0)
    reference = LogisticRegression(alpha=0, tol=1e-10).fit(table[["age"]], table["y"].isna())
    design = np.column_stack([np.ones(2000), table["age"]])
    information = design.T * reference.predict_proba(table[["age"]]).prod(axis=1) @ design
    [row] = mp.explain_missingness(fit).predictors.itertuples()
    assert row.effect == pytest.approx(reference.coef_.item(), rel=1e-4)
    standard_error = np.linalg.inv(information)[1, 1] ** 0.5
    assert row.upper - row.lower == pytest.approx(2 * 1.96 * standard_error, rel=0.01)


@pytest.mark.slow
@pytest.mark.long
def test_90_percent_intervals_cover_simulated_effects():
    structure = mp.Structure(missing_predictors={"b": "a", "c": ["a", "b"]})
    spec = mp.Mixture(2, structure=structure, covariance="diag")
    effects = {"b ~ a": 0.3, "c ~ a": -0.2, "c ~ b": 0.3, "c ~ b missing": 1.0}
    truth = {
        "means": {"a": [-1.5, 1.5], "b": [0, 0], "c": [0, 2]},
        "intercepts": {"b": [-1, -0.5], "c": [-1, -0.5]},
        "predictor_effects": effects,
    }
    is_covered = []
    for seed in range(100):
        table = mp.simulate(spec, truth, n_rows=1000, seed=seed).table
        frame = mp.explain_missingness(mp.fit(spec, table, n_starts=3, seed=0), 0.9).predictors
        # An indicator's effect is reported relative to the mean of the observed values.
        expected = np.array([0.3, -0.2, 0.3, 1.0 - 0.3 * table["b"].mean()])
        is_covered.append((frame["lower"] < expected) & (expected < frame["upper"]))
    assert 0.85 <= np.mean(is_covered) <= 0.95


def test_summary_and_report_explain_blocks_then_predictors_then_clusters(tmp_path):
    table = simulate_sites()[0].rename(columns={"c": "<b>c"})
    fit = mp.fit(mp.Mixture(2), table, seed=0)
    page = fit.report(tmp_path / "report.html").read_text()
    for text in (repr(fit.summary()), page):
        phrases = "Missing together", "Observed predictors", "Beyond those"
        indices = [text.index(phrase) for phrase in phrases]
        assert indices == sorted(indices)
    assert "<b>c" not in page


def test_posterior_has_the_structure_of_its_mode():
    posterior = mp.sample(mp.Mixture(2), simulate_sites(300)[0], chains=2, seed=0)
    assert posterior.spec == mp.Mixture(2)
    assert posterior.structure == posterior.fit.structure
    assert (mp.explain_missingness(posterior).predictors["lower"] > 0).all()


def test_selection_memory_does_not_grow_with_the_number_of_levels():
    rng, row_count = np.random.default_rng(0), 40_000
    frame = pd.DataFrame({"site": rng.integers(900, size=row_count), "y": rng.random(row_count)})
    frame["y"] = frame["y"].mask(frame["site"] % 2 == 0)
    table = prepare_table(frame, {"site": "categorical"})
    tracemalloc.start()
    selector = PredictorSelector(mp.Mixture(2), table, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert selector.list_edges(selector.marginal_graph) == [("y", "site", True)]
    assert peak < 8 * 900 * row_count / 5


def test_plotted_probability_averages_over_the_predictors():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(50, 10, 2000), "y": rng.normal(size=2000)})
    table["y"] = table["y"].mask(rng.random(2000) < expit(0.1 * table["age"] - 6))
    fit = mp.fit(mp.Mixture(1, "MCAR", link="logit"), table, seed=0)
    assert fit.structure.mask_edges
    curve = mp.plots.missing_probability(fit).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(curve, table["y"].isna().mean(), atol=0.003)
