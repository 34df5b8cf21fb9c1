"""The public interface of fit_semiparametric."""

import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarpp as mp
from tests.support.scenarios import (
    CLINIC_KINDS,
    simulate_clinic,
    simulate_hospital,
    simulate_poster,
)

MECHANISMS = {"MAR": (0.0, 0.0), "by cluster": (1.0, 0.0), "by value": (0.0, 1.0)}


def fit_table(table, n_clusters=2, **options):
    return mp.fit_semiparametric(table, n_clusters, **{"seed": 0, "n_starts": 10, **options})


@pytest.fixture(scope="module")
def patients():
    table = simulate_clinic()[0]
    return table.set_axis([f"p{i}" for i in range(len(table))])


@pytest.fixture(scope="module")
def fitted(patients):
    return fit_table(patients, kinds=CLINIC_KINDS, n_bootstrap=200)


def test_outputs_keep_the_index_and_are_consistent(patients, fitted):
    membership, params = fitted.membership, fitted.params
    assert membership.index.equals(patients.index)
    assert (fitted.labels == simulate_clinic()[1]).mean() > 0.95
    pd.testing.assert_frame_equal(fitted.predict_proba(patients.iloc[:, ::-1]), membership)
    assert params["weights"].values == pytest.approx(membership.mean(), abs=1e-5)
    assert params["weights"][0] > params["weights"][1]
    missing_mask = patients[params["incomplete"].values].isna()
    assert params["missing_rates"].values == pytest.approx(
        (membership / membership.sum()).T.to_numpy() @ missing_mask.to_numpy(), abs=1e-5
    )
    share = membership[patients["stage"] == "II"].sum() / membership[~missing_mask["stage"]].sum()
    assert params["level_probabilities"].sel(level="stage=II").values == pytest.approx(
        share, abs=1e-5
    )
    assert fitted.converged
    assert fitted.history[-1] == fitted.smoothed_log_likelihood
    assert not hasattr(fitted, "impute")
    assert "age: median" in repr(fitted.summary())
    assert "Semiparametric fit: 2 clusters" in fitted._repr_html_()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fitted)).densities, fitted.densities)


def test_medians_match_weighted_medians_of_observed_values(patients, fitted):
    estimates = fitted.estimates().set_index(["quantity", "column", "cluster"])["estimate"]
    for name, tolerance in [("age", 0.01), ("marker", 0.03), ("visits", 0)]:
        observed = patients[name].notna()
        for cluster, weights in fitted.membership[observed].items():
            expected = np.quantile(
                patients[name][observed], 0.5, weights=weights, method="inverted_cdf"
            )
            assert estimates["median", name, cluster] == pytest.approx(expected, rel=tolerance)


def test_densities_integrate_to_one_in_table_units(fitted):
    curves = fitted.densities.groupby(["column", "cluster"])
    assert len(curves) == 4 * 2
    for _, curve in curves:
        assert np.trapezoid(curve["density"], curve["value"]) == pytest.approx(1, abs=2e-3)


def test_lognormal_objective_includes_the_jacobian():
    logs = simulate_poster(300).values
    baseline, lognormal = fit_table(logs), fit_table(np.exp(logs), kinds="lognormal")
    assert lognormal.membership.to_numpy() == pytest.approx(
        baseline.membership.to_numpy(), abs=1e-6
    )
    assert lognormal.smoothed_log_likelihood == pytest.approx(
        baseline.smoothed_log_likelihood - np.nansum(logs)
    )


@pytest.mark.parametrize("bandwidth", [None, "cv"])
def test_fit_is_invariant_to_units_and_row_order(bandwidth):
    values, units = simulate_poster(300, noise="student").values, np.array([1e-9, -1.0, 3.0, 1e12])
    baseline = fit_table(values, bandwidth=bandwidth)
    scaled = fit_table((values * units + 7 * units)[::-1], bandwidth=bandwidth)
    assert scaled.bandwidths.to_numpy() == pytest.approx(baseline.bandwidths * np.abs(units))
    assert scaled.membership.to_numpy()[::-1] == pytest.approx(baseline.membership, abs=5e-3)


def test_categorical_table_matches_the_latent_class_model():
    table = pd.DataFrame(np.round(simulate_poster(400).values).clip(-1, 1))
    spec = mp.Mixture(2, "MNARzj", kinds="categorical")
    classes, actual = mp.fit(spec, table, method="ml", seed=0), fit_table(table, [1, 2, 3])
    assert actual.smoothed_log_likelihood == pytest.approx(classes.log_likelihood, abs=1e-3)
    assert actual.evidence.loc[2, "bic"] == pytest.approx(classes.bic, abs=1e-2)
    for name, values in actual.params.items():
        assert values.values == pytest.approx(classes.params[name].values, abs=1e-3)
    assert actual.densities.empty
    assert actual.bandwidths.empty
    assert "bandwidth" not in repr(actual.summary())


def compute_true_missing_rates(by_cluster, by_value):
    def compute_rate(mean):
        return stats.norm(mean).expect(
            lambda x: special.expit(-(1 + by_cluster * mean + by_value * x))
        )

    return np.array([[compute_rate(-1)], [compute_rate(1)]])


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_estimation_error_decreases_with_sample_size(mechanism):
    rates, errors = compute_true_missing_rates(*MECHANISMS[mechanism]), []
    for n in (200, 2000, 20_000):
        tables = [simulate_poster(n, *MECHANISMS[mechanism], seed=seed).values for seed in range(8)]
        estimates = [fit_table(table, n_starts=2).params for table in tables]
        errors.append(
            [
                np.mean([abs(params["weights"].values[0] - 2 / 3) for params in estimates]),
                np.mean([abs(params["missing_rates"].values - rates) for params in estimates]),
            ]
        )
    errors = np.array(errors)
    assert (np.diff(errors, axis=0) < 0).all()
    assert (errors[-1] < errors[0] / 3).all()


def test_default_bandwidth_and_its_overrides(patients):
    kinds = {"visits": "categorical"}
    default = fit_table(patients, kinds=kinds).bandwidths
    assert default.index.tolist() == ["age", "pressure", "marker"]
    assert default["pressure"] == pytest.approx(patients["pressure"].std() * 400**-0.2)
    assert fit_table(patients, kinds=kinds, bandwidth=2).bandwidths.tolist() == [2, 2, 2]
    some = fit_table(patients, kinds=kinds, bandwidth={"age": 5}).bandwidths
    assert some.tolist() == [5, *default[1:]]
    pd.testing.assert_series_equal(
        fit_table(patients, kinds=kinds, bandwidth=some).bandwidths, some
    )


def test_cross_validation_reduces_the_error_of_skewed_densities():
    values = simulate_poster(1000, noise="skewed").values

    def compute_squared_error(result):
        curves = result.densities
        true_density = stats.lognorm.pdf(curves["value"], 1, loc=2 * curves["cluster"] - 1)
        steps = curves["column"].map(result.bandwidths) / 3
        return (steps * (curves["density"] - true_density) ** 2).sum()

    assert (
        compute_squared_error(fit_table(values, bandwidth="cv"))
        < compute_squared_error(fit_table(values)) / 2
    )


@pytest.mark.parametrize("noise", ["normal", "student", "skewed"])
def test_two_clusters_are_selected_under_each_noise_distribution(noise):
    tables = [simulate_poster(500, noise=noise, seed=seed).values for seed in range(10)]
    assert sum(fit_table(table, range(1, 5), n_starts=4).n_clusters == 2 for table in tables) >= 9


def test_selection_recovers_one_or_four_clusters_and_reports_evidence():
    assert fit_table(np.random.default_rng(0).lognormal(size=(500, 4)), range(1, 4)).n_clusters == 1
    values = simulate_hospital(2000, correlation=0.0).values
    selected, direct = fit_table(values, range(2, 7)), fit_table(values, 4)
    assert selected.evidence.index.tolist() == [2, 3, 4, 5, 6]
    assert selected.evidence.loc[4, "delta_hqc"] == 0
    assert selected.smoothed_log_likelihood == direct.smoothed_log_likelihood
    assert direct.evidence is None
    assert not selected.notes
    assert "largest candidate number of clusters" in fit_table(values, [1, 2]).notes[0]


def test_hqc_usually_selects_a_small_cluster_that_bic_misses():
    results = [
        fit_table(simulate_hospital(500, correlation=0.0, seed=s).values, [3, 4, 5])
        for s in range(10)
    ]
    disagreements = [r for r in results if r.n_clusters == 4 and r.evidence["bic"].idxmin() == 3]
    assert len(disagreements) > 5
    assert all("Inspect both" in result.notes[0] for result in disagreements)


@pytest.mark.parametrize(("n", "n_distant"), [(300, 30), (1000, 20)])
def test_small_distant_cluster_is_selected(n, n_distant):
    values = simulate_poster(n).values
    values[:n_distant] += 12
    result = fit_table(values, range(1, 5))
    assert result.n_clusters == 3
    assert result.params["weights"].values[2] == pytest.approx(n_distant / n, rel=0.3)


def test_out_of_range_values_favor_the_nearest_cluster_without_dominating():
    result = fit_table(simulate_poster(1000).values)
    probabilities = result.predict_proba(np.array([[x] * 4 for x in (-1e99, -50, -6, 6, 50, 1e99)]))
    assert probabilities.to_numpy().argmax(axis=1).tolist() == [0, 0, 0, 1, 1, 1]
    assert probabilities.sum(axis=1).to_numpy() == pytest.approx(1)
    assert result.predict(np.array([[1e6, -2, -2, -2]])).item() == 0


def test_error_rate_on_new_rows_matches_fitted_rows():
    training, new = (simulate_poster(n, noise="student", seed=n) for n in (1000, 5000))
    result = fit_table(training.values)
    fitted_error = (result.labels != 1 - training.labels).mean()
    assert (result.predict(new.values) != 1 - new.labels).mean() < fitted_error + 0.02


def test_new_missing_value_in_a_complete_column_is_uninformative(patients, fitted):
    missing_row = patients.iloc[:1].map(lambda _: np.nan)
    params = fitted.params
    joint = params["weights"].values * params["missing_rates"].values.prod(axis=1)
    assert fitted.predict_proba(missing_row).iloc[0].to_numpy() == pytest.approx(
        joint / joint.sum()
    )


def test_frequency_weights_equal_repeated_rows_including_zero(patients):
    counts = np.random.default_rng(0).integers(0, 4, len(patients))
    options = {"n_clusters": [1, 2, 3], "bandwidth": "cv", "kinds": CLINIC_KINDS}
    weighted = fit_table(patients.assign(n=counts), sample_weight="n", **options)
    copied = fit_table(patients.iloc[np.arange(len(patients)).repeat(counts)], **options)
    assert weighted.smoothed_log_likelihood == pytest.approx(copied.smoothed_log_likelihood)
    pd.testing.assert_series_equal(weighted.bandwidths, copied.bandwidths)
    pd.testing.assert_frame_equal(weighted.evidence, copied.evidence)
    pd.testing.assert_frame_equal(weighted.estimates(), copied.estimates(), atol=1e-4)
    assert weighted.membership.notna().all(axis=None)


def test_survey_weights_correct_oversampling_without_adding_clusters():
    values, _, labels, _ = simulate_poster(6000)
    inclusion_probability = np.where(labels == 0, 0.5, 0.05)
    is_sampled = np.random.default_rng(1).random(6000) < inclusion_probability
    result = fit_table(
        values[is_sampled],
        range(1, 5),
        survey_weight=1000 / inclusion_probability[is_sampled],
        n_bootstrap=100,
    )
    assert result.n_clusters == 2
    weight = result.estimates().iloc[0]
    assert weight["lower"] < 2 / 3 < weight["upper"]
    assert 0.03 < weight["upper"] - weight["lower"] < 0.15


def test_intervals_match_binomial_theory_for_separated_clusters():
    result = fit_table(
        simulate_poster(1000, delta=6.0, gamma=3.0).values, n_bootstrap=600, bandwidth=0.4
    )
    estimates, sizes = result.estimates(0.9), 1000 * result.params["weights"].values
    shares = estimates[estimates["quantity"].isin(["weight", "missing rate"])]
    n = np.where(shares["quantity"] == "weight", 1000, sizes[shares["cluster"]])
    expected = 2 * 1.645 * np.sqrt(shares["estimate"] * (1 - shares["estimate"]) / n)
    assert (shares["upper"] - shares["lower"]).to_numpy() == pytest.approx(expected, rel=0.2)

    peak = result.density_bands(0.9).query("column == 0 and cluster == 0").nlargest(1, "density")
    # The variance of a Gaussian kernel at the mode of a standard normal.
    variance = (1 / (0.4 * np.sqrt(2.16)) - 1 / 1.16) / (2 * np.pi)
    n_observed = sizes[0] * (1 - result.params["missing_rates"].values[0, 0])
    width = (peak["upper"] - peak["lower"]).item()
    assert width == pytest.approx(2 * 1.645 * np.sqrt(variance / n_observed), rel=0.2)


def test_clusters_of_equal_weight_keep_their_labels_across_resamples():
    values = np.random.default_rng(0).normal(size=(300, 3)) + 4 * (np.arange(300) % 2)[:, None]
    estimates = fit_table(values, n_bootstrap=100).estimates()
    medians, weight = estimates[estimates["quantity"] == "median"], estimates.iloc[0]
    assert (medians["upper"] - medians["lower"]).max() < 1
    assert weight["lower"] < 0.48


def test_intervals_are_nan_without_a_bootstrap(patients):
    result = fit_table(patients)
    assert result.estimates()[["lower", "upper"]].isna().all(axis=None)
    assert result.densities[["lower", "upper"]].isna().all(axis=None)


def test_results_do_not_depend_on_the_executor(patients):
    options = {"n_clusters": [1, 2, 3], "n_bootstrap": 70}
    expected = fit_table(patients, **options)
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(1, get_context("spawn"))):
        with executor:
            actual = fit_table(patients, executor=executor, **options)
        np.testing.assert_array_equal(actual.arrays["replicates"], expected.arrays["replicates"])
        pd.testing.assert_frame_equal(actual.evidence, expected.evidence, check_exact=True)


def test_column_unobserved_in_a_cluster_is_undetermined():
    values, _, labels, _ = simulate_poster(400, delta=4.0, gamma=3.0)
    values[labels == 0, 2] = np.nan
    result = fit_table(values, n_bootstrap=100)
    assert np.argwhere(result.undetermined.to_numpy()).tolist() == [[1, 2]]
    assert result.params["missing_rates"].values[1, 2] == pytest.approx(1, abs=1e-3)
    marked = result.densities.query("undetermined")[["cluster", "column"]].drop_duplicates()
    assert marked.to_numpy().tolist() == [[1, 2]]
    assert "undetermined" in result.notes[0]
    assert "†" in repr(result.summary().tables["Profiles"])


@pytest.mark.parametrize("names", [[("a", 1), ("a", 2), ("b", 1), ("b", 2)], [0, "0", 1.5, "<b>"]])
def test_arbitrary_column_names_are_supported(names):
    table = pd.DataFrame(simulate_poster(200).values, columns=pd.Index(names))
    result = fit_table(table, bandwidth={names[1]: 0.7})
    assert result.bandwidths.index.tolist() == names
    assert result.bandwidths.iloc[1] == 0.7
    assert result.densities["column"].unique().tolist() == names
    assert "<b>" not in result.summary()._repr_html_()


@pytest.mark.parametrize("n_clusters", [1, 3])
def test_three_row_table_gives_finite_results(n_clusters):
    table = np.array([[0.1, 2.5, np.nan], [1.7, 0.2, 3.3], [5.5, 1.1, 0.4]])
    result = fit_table(table, n_clusters, bandwidth="cv", n_bootstrap=20)
    assert np.isfinite(result.estimates()[["estimate", "lower", "upper"]]).all(axis=None)
    assert result.predict_proba(table + 40).sum(axis=1).to_numpy() == pytest.approx(1)


def test_too_many_latent_classes_warn():
    table = np.random.default_rng(0).integers(0, 2, (200, 3))
    with pytest.warns(mp.MnarppWarning, match="identifiable"):
        assert "identifiable" in fit_table(table, 3).notes[0]


@pytest.mark.parametrize("extra", [{}, {"site": "north"}, {"dose": 2.5}])
def test_fewer_than_three_columns_are_rejected(patients, extra):
    with pytest.raises(mp.InputError, match=r"at least three columns.*'age', 'pressure'"):
        fit_table(patients[["age", "pressure"]].assign(**extra))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "an integer"),
        ({"n_clusters": [2, 2.5]}, "an integer"),
        ({"n_clusters": "2"}, "an integer"),
        ({"n_clusters": range(3, 3)}, "empty"),
        ({"n_clusters": range(1, 10**12)}, "above the limit"),
        ({"n_clusters": 50}, "only 40 distinct"),
        ({"bandwidth": "silverman"}, "'cv'"),
        ({"bandwidth": 0}, "positive"),
        ({"bandwidth": np.nan}, "positive"),
        ({"bandwidth": [1, 2]}, "mapping"),
        ({"bandwidth": {"age": -1}}, "positive"),
        ({"bandwidth": {"agee": 1}}, "does not have"),
        ({"bandwidth": {"stage": 1}}, "no kernel"),
        ({"n_starts": 0}, "n_starts"),
        ({"n_bootstrap": -1}, "n_bootstrap"),
        ({"n_bootstrap": 100_000, "bandwidth": 1e-6}, "Lower n_bootstrap"),
        ({"executor": "threads", "n_bootstrap": 10}, "executor"),
    ],
)
def test_invalid_options_are_rejected(patients, options, message):
    with pytest.raises(mp.InputError, match=message):
        fit_table(patients.iloc[:40], **options)
