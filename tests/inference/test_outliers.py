"""The screening of missing-value codes and outlying cells."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special
from sklearn.metrics import adjusted_rand_score

import mnarpp as mp
from mnarpp.data.screening import compute_screening_terms
from mnarpp.data.table import prepare_new_rows
from mnarpp.inference.structure.automatic import prepare_screened_table
from mnarpp.model.log_posterior import LogPosterior
from tests.support import oracle
from tests.support.shape_scenarios import simulate_shapes

pytestmark = pytest.mark.filterwarnings(
    "ignore:(Left out of the fit|Taken as codes):mnarpp.MnarppWarning"
)


@pytest.fixture
def table():
    return (20 + 3 * simulate_shapes("normal", 400)[0]).round(1)


def screen_table(table, **options):
    encoded = prepare_screened_table(mp.Mixture(2, **options), table)
    return encoded.missing & table.notna().to_numpy()


@pytest.mark.parametrize("code", [-999, -99, -9, 99, 999.9, 999999])
@pytest.mark.parametrize("step", [20, 3])
def test_missing_code_gives_the_clean_result(table, code, step):
    clean = table.copy()
    clean.loc[::step, "b"], table.loc[::step, "b"] = np.nan, code
    with pytest.warns(mp.MnarppWarning, match=f"missing value: {code}, in 'b'"):
        fit = mp.fit(mp.Mixture(2), table, n_starts=4, seed=0)
    expected = mp.fit(mp.Mixture(2), clean, n_starts=4, seed=0)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood)
    pd.testing.assert_frame_equal(fit.impute(), expected.impute())
    assert fit.outliers["row"].tolist() == table.index[::step].tolist()


def test_typo_is_listed_and_kept_in_the_imputed_table(table):
    expected = mp.fit(mp.Mixture(2), table, seed=0).labels
    table.loc[7, "b"], table.index = 1e6, table.index.map("patient {}".format)
    with pytest.warns(mp.MnarppWarning, match="1 cell of 'b'"):
        fit = mp.fit(mp.Mixture(2), table, seed=0)
    assert fit.outliers.drop(columns="reason").to_numpy().tolist() == [["patient 7", "b", 1e6]]
    assert adjusted_rand_score(expected, fit.labels) > 0.98
    assert fit.impute().loc["patient 7", "b"] == fit.impute(1)[0].loc["patient 7", "b"] == 1e6
    pd.testing.assert_frame_equal(fit.predict_proba(table), fit.membership)
    assert fit.structure.outliers == ("b",)
    assert "patient 7" in repr(fit.summary(full=True))
    again = mp.fit(mp.Mixture(2, kinds=fit.kinds, structure=fit.structure), table, seed=0)
    assert again.log_likelihood == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_outlying_cell_is_integrated_out_but_counts_as_observed(table, link):
    table.loc[7, "b"] = 1e6
    fit = mp.fit(mp.Mixture(2, "MNARzj", link=link), table, seed=0)
    log_joint = oracle.compute_log_joint(fit.params, fit.kinds, table.mask(table > 1e3), link)
    intercepts = fit.params["intercepts"].sel(incomplete="b").to_numpy()
    log_joint[7] += oracle.compute_log_link(-intercepts, link)
    log_joint[7] -= oracle.compute_log_link(intercepts, link)
    expected = special.logsumexp(log_joint + np.log(fit.params["weights"].to_numpy()), axis=1)
    actual = fit.parameter_draws.compute_log_likelihood(fit.table)[0]
    np.testing.assert_allclose(actual - compute_screening_terms(fit.table), expected)

    objective, x = LogPosterior(fit.space, fit.table, "map"), fit.space.compute_vector(fit.arrays)
    direction, gradient = np.random.default_rng(0).normal(0, 1e-6, (2, len(x)))
    values = [objective.evaluate_density(x + 0.1 + s * direction, gradient) for s in (1, -1, 0)]
    assert (values[0] - values[1]) / 2 == pytest.approx(gradient @ direction, rel=1e-5)


def test_screened_density_integrates_to_one(table):
    table = table[["a"]].copy()
    table.loc[:1, "a"] = 300, -500
    fit = mp.fit(mp.Mixture(1), table, seed=0)
    grid = np.linspace(-20, 20, 200_001)
    rows = prepare_new_rows(pd.DataFrame({"a": [np.nan, *(20 + np.sinh(grid))]}), fit.table)
    missing, *observed = np.exp(fit.parameter_draws.compute_log_likelihood(rows)[0])
    total = missing + integrate.trapezoid(observed * np.cosh(grid), grid)
    assert total == pytest.approx(1, abs=1e-5)


def test_compare_prefers_the_screened_fit(table):
    table.loc[7, "b"] = 500
    fits = {s: mp.fit(mp.Mixture(2, structure=s), table, seed=0) for s in ("basic", "auto")}
    assert mp.compare(fits).table.index[0] == "auto"


@pytest.mark.parametrize(("factor", "origin"), [(1, 0), (-0.37, 1234.5)])
def test_misplaced_decimal_points_are_screened_in_any_units(table, factor, origin):
    is_typo = (np.random.default_rng(1).random(table.shape) < 0.02) & table.notna().to_numpy()
    table = table.mask(is_typo, 10 * table) * factor + origin
    np.testing.assert_array_equal(screen_table(table), is_typo)


@pytest.mark.parametrize("options", [{"structure": "basic"}, {"kinds": {"b": "continuous"}}])
def test_declared_kind_and_basic_structure_are_exempt(table, options):
    table.loc[7, "b"], table.loc[8:20, "b"] = 1e6, -999
    assert not screen_table(table, **options).any()


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_small_distant_cluster_is_not_screened(table, columns):
    table.loc[:7, columns] += 60
    assert not screen_table(table).any()


@pytest.mark.parametrize("distribution", ["lognormal", "exponential", "pareto", "student"])
def test_long_tails_are_seldom_screened(distribution):
    rng, shape = np.random.default_rng(0), (300, 40)
    samples = {
        "lognormal": rng.lognormal(0, 1.5, shape),
        "exponential": rng.exponential(1, shape),
        "pareto": rng.pareto(3, shape),
        "student": rng.standard_t(4, shape),
    }
    assert screen_table(pd.DataFrame(samples[distribution])).mean() < 5e-4


def test_nines_within_the_range_are_values():
    scores = np.random.default_rng(0).integers(40, 100, (300, 2)).astype(float)
    assert (scores == 99).sum() > 4
    assert not screen_table(pd.DataFrame(scores)).any()
