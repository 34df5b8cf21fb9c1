"""Standard errors of point fits, against closed forms and statsmodels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats

import mnarpp as mp
from mnarpp.results.missing_rates import compute_missing_rates
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.results.standard_errors import linearize_fit
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic, simulate_cohort

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")

N_ROWS = 240
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.gamma(3, 2, N_ROWS), "item": RNG.random(N_ROWS) < 0.3})
WEIGHTS, UNITS = RNG.uniform(1, 5, N_ROWS), np.arange(N_ROWS) % 12


def fit_table(table, n_clusters=1, covariates=(), **options):
    spec = mp.Mixture(n_clusters, covariates=covariates, structure="basic")
    return mp.fit(spec, table, method="ml", n_starts=4, seed=0, progress=False, **options)


def get_row(fit, quantity, **options):
    return fit.estimates(**options).query("quantity == @quantity").iloc[-1]


def test_one_cluster_has_the_textbook_errors():
    fit, x, share = fit_table(TABLE), TABLE["x"], TABLE["item"].mean()
    sd = x.std(ddof=0)
    assert get_row(fit, "mean")["se"] == pytest.approx(sd / N_ROWS**0.5, rel=1e-3)
    assert get_row(fit, "sd")["se"] == pytest.approx(sd / (2 * N_ROWS) ** 0.5, rel=1e-3)
    assert get_row(fit, "probability")["se"] ** 2 == pytest.approx(
        share * (1 - share) / N_ROWS, rel=1e-3
    )
    robust = ((x - x.mean()) ** 2).std(ddof=0) / (2 * sd * N_ROWS**0.5)
    assert get_row(fit, "sd", information="sandwich")["se"] == pytest.approx(robust, rel=1e-3)
    assert get_row(fit, "weight")[["lower", "upper", "se", "boundary"]].tolist() == [1, 1, 0, False]


def test_frequencies_equal_repeated_rows():
    counts = WEIGHTS.astype(int)
    weighted, repeated = (
        fit_table(TABLE, sample_weight=counts),
        fit_table(TABLE.loc[TABLE.index.repeat(counts)]),
    )
    for information in ("observed", "outer_product", "sandwich"):
        expected = repeated.estimates(information=information)
        pd.testing.assert_frame_equal(
            weighted.estimates(information=information), expected, rtol=1e-3
        )


def test_sampling_units_give_the_cluster_robust_error():
    fit = fit_table(TABLE.assign(school=UNITS), survey_weight=WEIGHTS, psu="school")
    assert list(fit.kinds) == ["x", "item"]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": UNITS}, "use_t": True}
    expected = sm.WLS(TABLE["x"].to_numpy(), np.ones(N_ROWS), WEIGHTS).fit(**options)
    actual = get_row(fit, "mean")[["se", "lower", "upper"]].tolist()
    assert actual == pytest.approx([*expected.bse, *expected.conf_int()[0]], rel=1e-3)


def test_strata_give_the_linearization_error_also_after_saving(tmp_path, monkeypatch):
    monkeypatch.setattr("mnarpp.data.sampling_design._CHUNK_ROWS", 50)
    # The units are numbered within their strata, as in NHANES.
    strata, units = UNITS // 3, UNITS % 3
    fit = fit_table(TABLE, survey_weight=WEIGHTS, strata=strata, psu=units)
    terms = WEIGHTS * (TABLE["x"] - np.average(TABLE["x"], weights=WEIGHTS)) / WEIGHTS.sum()
    expected = np.sqrt(3 * terms.groupby([strata, units]).sum().groupby(level=0).var().sum())
    for result in (fit, mp.load(fit.save(tmp_path / "fit.nc"))):
        row = get_row(result, "mean")
        assert row["se"] == pytest.approx(expected, rel=1e-3)
        assert row["upper"] - row["estimate"] == pytest.approx(stats.t(8).ppf(0.975) * row["se"])


def test_single_unit_stratum_is_noted():
    fit = fit_table(TABLE, strata=UNITS == 0, psu=UNITS)
    assert "single_unit_strata" in [note.code for note in fit.notes]
    assert 0 < get_row(fit, "mean")["se"] < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"psu": np.where(UNITS, UNITS, np.nan)}, "psu is missing in 20 rows"),
        ({"psu": UNITS, "strata": UNITS}, "one sampling unit"),
        ({"psu": "school"}, "'school'"),
        ({"psu": UNITS, "sample_weight": UNITS}, "not with sample_weight"),
    ],
)
def test_invalid_design_is_rejected(options, message):
    with pytest.raises(mp.InputError, match=message):
        fit_table(TABLE, **options)


def test_survey_design_allows_only_the_sandwich():
    fit = fit_table(TABLE, psu=UNITS)
    with pytest.raises(mp.InputError, match="'sandwich'"):
        fit.estimates(information="observed")


def test_incomplete_covariates_of_separated_clusters_match_logistic_regression():
    table, labels, _ = simulate_cohort(500, separation=30)
    is_kept = table[list("abcd")].notna().any(axis=1)
    table, labels = table[is_kept].copy(), labels[is_kept]
    table["age"], table["sex"] = (
        table["age"].mask(table.index % 5 == 0),
        table["sex"].mask(table.index % 7 == 0),
    )
    fit = fit_table(table, 2, ["age", "sex"])
    age, sex = table["age"], table["sex"]
    design = np.column_stack([age.fillna(age.mean()), age.isna(), sex == "m", sex.isna()])
    expected = sm.Logit(labels, sm.add_constant(design)).fit(disp=False)
    rows = fit.estimates().query("quantity == 'coefficient' and cluster == 1")
    assert rows["column"].tolist() == ["(intercept)", "age", "age missing", "sex=m", "sex missing"]
    assert rows["estimate"].to_numpy() == pytest.approx(expected.params, abs=1e-3)
    assert rows["se"].to_numpy() == pytest.approx(expected.bse, rel=1e-3)
    assert fit.impute(2)[0][list("abcd")].notna().all(axis=None)


@pytest.mark.parametrize("method", ["map", "ml"])
def test_level_that_a_cluster_never_has_is_on_the_boundary(method):
    labels = np.arange(N_ROWS) % 3 == 0
    table = TABLE.assign(x=RNG.normal(30 * labels), item=TABLE["item"] & ~labels)
    fit = mp.fit(mp.Mixture(2, structure="basic"), table, method=method, seed=0)
    estimates = fit.estimates()
    assert (
        estimates.query("boundary")[["column", "cluster"]].to_numpy().tolist() == [["item", 1]] * 2
    )
    row = estimates.query("boundary and level == True").iloc[0]
    exact = stats.binomtest(0, labels.sum()).proportion_ci().high
    assert row["lower"] == 0
    assert 0.999 * exact <= row["upper"] < 1.3 * exact


def test_errors_are_close_to_posterior_standard_deviations():
    table = simulate_clinic(500)[0]
    structure = mp.Structure(
        indicator_only={"stage": ["smoker"]},
        transforms=None,
        heavy_tails=False,
        direct_effects=None,
    )
    fit = mp.fit(mp.Mixture(2, "MNARz", kinds=CLINIC_KINDS, structure=structure), table, seed=0)
    ratios = fit.estimates()["se"] / mp.sample(fit, draws=500, chains=2, seed=0).estimates()["se"]
    assert ratios.between(0.85, 1.15).all()


def test_starts_list_the_optimum_first(tmp_path):
    fit = fit_table(simulate_clinic(200)[0], 2)
    assert len(fit.starts) == fit.n_starts
    assert fit.starts.iloc[0].tolist() == [pytest.approx(fit.log_likelihood), True]
    assert fit.starts["log_likelihood"].is_monotonic_decreasing
    pd.testing.assert_frame_equal(mp.load(fit.save(tmp_path / "fit.nc")).starts, fit.starts)


def test_weights_include_the_sampling_error_of_the_covariates():
    rng = np.random.default_rng(0)
    x = rng.normal(size=12)[UNITS]
    labels = rng.random(N_ROWS) < 1 / (1 + np.exp(1 - 2 * x))
    table = pd.DataFrame({"x": x, "y": rng.normal(30 * labels)})
    expected = pd.Series(labels).groupby(UNITS).mean().sem()
    actual = get_row(fit_table(table, 2, ["x"], psu=UNITS), "weight")["se"]
    assert actual == pytest.approx(expected, rel=0.15)


def test_subpopulation_has_its_own_counts_and_degrees_of_freedom():
    is_member = UNITS < 4
    table = TABLE.assign(age=pd.Series(WEIGHTS).where(is_member))
    fit = fit_table(table, 1, ["age"], survey_weight=1.0 * is_member, psu=UNITS, strata=UNITS // 2)
    row = get_row(fit, "mean")
    assert row["upper"] - row["estimate"] == pytest.approx(stats.t(2).ppf(0.975) * row["se"])
    assert fit.summary().tables["Clusters"].loc["rows assigned"].item().startswith("80 ")


def test_design_columns_are_recognized_in_any_form():
    table = TABLE.assign(school=UNITS, region=np.where(UNITS < 6, "north", "south"))
    table["item"] = table["item"].astype("boolean").mask(UNITS == 1)
    polars = pl.from_pandas(table)
    for data, strata, psu in [
        (polars, polars["region"], polars["school"]),
        (table, table["region"].values, table["school"].astype(str)),
        (table, table["region"].tolist(), UNITS),
    ]:
        assert list(fit_table(data, strata=strata, psu=psu).kinds) == ["x", "item"]
    assert "x" in fit_table(TABLE, psu=np.arange(N_ROWS)).kinds


def test_incomplete_covariate_can_predict_missingness():
    table = simulate_cohort(300)[0]
    table["age"] = table["age"].mask(table.index % 7 == 0)
    table["c"] = table["c"].mask(table["age"] > 55)
    fit = mp.fit(mp.Mixture(2, covariates="age"), table, n_starts=4, seed=0)
    assert "c ~ age missing" in repr(fit.summary(full=True))


def test_threads_give_the_same_hessian_and_bootstrap_draws(monkeypatch):
    fit = mp.fit(spec := mp.Mixture(2), mp.simulate(spec, n_rows=200, seed=0).table, seed=0)
    monkeypatch.setattr("mnarpp.model.likelihood._MIN_THREADED_COST", 0)
    monkeypatch.setattr("mnarpp.results.parameter_uncertainty.MAX_LAPLACE_PARAMETERS", 0)

    def compute_arrays(cores):
        monkeypatch.setattr("mnarpp.results.laplace.count_available_cores", lambda: cores)
        root = linearize_fit(fit.space, fit.arrays, fit.table, "map", "observed").root
        return root, dict(fit.sample_parameter_draws(10, np.random.default_rng(0)).arrays)

    np.testing.assert_equal(compute_arrays(3), compute_arrays(1))


def test_errors_of_predicted_rates_match_finite_differences():
    spec = mp.Mixture(2, structure=mp.Structure(missing_predictors={"x0": ["x2"]}))
    fit = mp.fit(spec, mp.simulate(mp.Mixture(2), n_rows=200, seed=0).table, seed=0)

    def compute_rates(vectors):
        draws = ParameterDraws(fit.space, fit.space.compute_variables(vectors, fit.table))
        return compute_missing_rates(draws, fit.table)["missing_rates"][..., 0]

    shares = fit.responsibilities / fit.responsibilities.sum(axis=0)
    influences = shares * (fit.table.mask[:, :1] - fit.arrays["missing_rates"][:, 0])
    variances = fit.linearize().compute_standard_errors(compute_rates) ** 2
    expected = np.sqrt(variances + (influences**2).sum(axis=0))
    actual = fit.estimates().query("quantity == 'missing rate' and column == 'x0'")["se"]
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
