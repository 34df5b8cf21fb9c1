import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import adjusted_rand_score

import mnarpp as mp
from mnarpp.inference.em.stochastic import run_stochastic_em
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.progress import create_progress_bar
from mnarpp.results.laplace import compute_hessian
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.spec.mechanism import PRESETS
from tests.support import oracle
from tests.support.scenarios import (
    CLINIC_KINDS,
    simulate_clinic,
    simulate_gaussian,
    simulate_hospital,
    simulate_self_masked,
)

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
LINKS = {"probit": special.ndtr, "logit": special.expit}


def test_parameter_counts_match_mechanism_formulas():
    k, d = 3, 5
    expected = {
        "MCAR": d, "MNARz": k, "MNARzj": k * d, "MNARy": 1 + d, "MNARyk": 1 + k * d,
        "MNARyz": k + d, "MNARykz": k * (d + 1), "MNARyzj": (k + 1) * d, "MNARykzj": 2 * k * d,
        "MCAR-uniform": 1, "MNARz+j": k + d - 1, "self-masking": 2 * d,
    }  # fmt: skip
    scenario = simulate_hospital(300, d + 1, k)
    values = np.column_stack([scenario.values[:, :d], scenario.complete[:, d]])
    mixture_parameter_count = k - 1 + 2 * k * (d + 1)
    fits = {
        m: mp.fit(
            mp.Mixture(k, m, covariance="diag", structure="basic"), values, n_starts=1, seed=0
        )
        for m in PRESETS
    }
    assert {m: fit.n_parameters - mixture_parameter_count for m, fit in fits.items()} == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "covariance"), [("probit", "diag"), ("logit", "diag"), ("probit", "full")]
)
@pytest.mark.long
def test_nesting_mechanism_never_has_lower_likelihood(link, covariance):
    values = simulate_self_masked(200, 0.3).values[:, [0, 1, 4]] + 2
    specs = {
        m: mp.Mixture(2, m, link=link, covariance=covariance, structure="basic")
        for m in PRESETS.values()
    }
    log_likelihoods = {
        m: mp.fit(spec, values, method="ml", seed=0).log_likelihood for m, spec in specs.items()
    }
    for outer in log_likelihoods:
        for inner in filter(outer.contains_mechanism, log_likelihoods):
            assert log_likelihoods[outer] >= log_likelihoods[inner] - 1e-4, (outer.name, inner.name)


def simulate_preset(mechanism, link, n, correlation=0.6):
    preset, link_scale = PRESETS[mechanism], 1.7 if link == "logit" else 1
    cluster, column = np.indices((2, 3))
    effects = {
        "shared": 0 * cluster,
        "column": 0.3 * column,
        "cluster": 0.5 * cluster,
        "cluster+column": 0.5 * cluster + 0.2 * column,
        "cluster*column": 0.6 * (cluster == column) + 0.1 * column,
    }
    slopes = (
        (-1.0) ** (column + 1) * (0.7 + effects[preset.slope] / 2) if preset.slope else 0 * cluster
    )
    intercepts = effects[preset.intercept] - 1.2
    weights = np.array([0.6, 0.4])
    return simulate_gaussian(
        n, weights, 1.8, correlation, link_scale * intercepts, link_scale * slopes, 0, LINKS[link]
    )


def compute_standard_errors(fit):
    """Return each array's standard errors, by the delta method on the observed information."""
    x = fit.space.compute_vector(fit.arrays)
    factor = np.linalg.cholesky(
        np.linalg.inv(compute_hessian(LogPosterior(fit.space, fit.table, "map"), x))
    )
    perturbed = fit.space.compute_variables(x + 1e-3 * factor.T, fit.table)
    return {
        name: np.linalg.norm(perturbed[name] - array, axis=0) * 1e3
        for name, array in fit.arrays.items()
    }


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("mechanism", PRESETS)
def test_large_sample_recovers_parameters(mechanism, link):
    scenario = simulate_preset(mechanism, link, 6000)
    fit = mp.fit(mp.Mixture(2, mechanism, link=link), scenario.values, n_starts=4, seed=0)
    errors = compute_standard_errors(fit)
    for name, expected in scenario.truth.items():
        assert (np.abs(fit.arrays[name] - expected) <= 4 * errors[name] + 1e-12).all(), name
    assert errors["means"].max() < 0.1
    assert errors["slopes"].max() < 0.4


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("mechanism", PRESETS)
def test_stochastic_em_reaches_the_em_optimum_from_a_perturbed_start(mechanism, link):
    fit = mp.fit(
        mp.Mixture(2, mechanism, link=link),
        simulate_preset(mechanism, link, 1500).values,
        n_starts=4,
        seed=0,
    )
    objective, rng = LogPosterior(fit.space, fit.table, "ml"), np.random.default_rng(0)
    x = fit.space.compute_vector(fit.arrays)
    start, optimum = x + rng.normal(0, 0.15, len(x)), objective.evaluate_density(x, x.copy())
    assert objective.evaluate_density(start, x.copy()) < optimum - 50
    # An offset of one standard error per parameter would lower the objective by len(x) / 2.
    assert (
        run_stochastic_em(objective, start, rng, create_progress_bar(0, "", False)).value
        > optimum - 2
    )


def test_sem_method_matches_ml_on_a_mixed_table():
    spec = mp.Mixture(2, "MNARyz", kinds=CLINIC_KINDS)
    em, sem = (
        mp.fit(spec, simulate_clinic()[0], method=method, n_starts=4, seed=0)
        for method in ("ml", "sem")
    )
    assert 0 < em.log_likelihood - sem.log_likelihood < 1
    assert (em.labels == sem.labels).mean() > 0.99


@pytest.mark.parametrize(("kind", "link"), [("poisson", "probit"), ("negative_binomial", "logit")])
def test_self_masked_count_parameters_and_imputations_are_recovered(kind, link):
    rng = np.random.default_rng(0)
    labels = (rng.random(20_000) < 0.4).astype(int)
    rates = np.array([3.0, 9.0])[labels]
    counts = rng.poisson(rates if kind == "poisson" else rates * rng.gamma(4, 1 / 4, len(labels)))
    missing_mask = rng.random(len(labels)) < LINKS[link](-2.5 + 0.25 * counts)
    table = pd.DataFrame({"x": rng.normal(4 * labels), "n": pd.array(counts, "Int64")})
    table.loc[missing_mask, "n"] = None
    fit = mp.fit(
        mp.Mixture(2, "self-masking", link=link, kinds={"n": kind}), table, n_starts=4, seed=0
    )
    assert fit.params["count_rates"].values.ravel() == pytest.approx([3, 9], rel=0.03)
    assert fit.params["slopes"].values.ravel() == pytest.approx(0.25, rel=0.1)
    assert fit.params["missing_rates"].values.ravel() == pytest.approx(
        pd.Series(missing_mask).groupby(labels).mean(), abs=0.01
    )
    sampled = fit.impute(n=1)[0]["n"]
    assert sampled.dtype == "Int64"
    for imputed in (fit.impute()["n"], sampled):
        assert imputed[missing_mask].mean() == pytest.approx(counts[missing_mask].mean(), rel=0.05)


@pytest.mark.slow
@pytest.mark.long
def test_self_masked_fit_reaches_true_parameter_likelihood_and_reduces_bias():
    aris, biases = [], []
    for seed in range(10):
        scenario = simulate_self_masked(seed=seed)
        fits = [
            mp.fit(mp.Mixture(3, m, covariance="diag"), scenario.values, seed=0)
            for m in ("MNARyzj", "MCAR")
        ]
        true_parameters = ParameterDraws(
            fits[0].space, {name: array[None] for name, array in scenario.truth.items()}
        )
        assert fits[0].log_likelihood >= true_parameters.compute_log_likelihood(fits[0].table).sum()
        bayes_labels = true_parameters.compute_responsibilities(fits[0].table).argmax(axis=1)
        aris.append(
            [
                adjusted_rand_score(scenario.labels, labels)
                for labels in (fits[0].labels, bayes_labels)
            ]
        )
        biases.append([(fit.impute() - scenario.complete).mean().to_numpy()[:5] for fit in fits])
    fitted_ari, bayes_ari = np.mean(aris, axis=0)
    assert fitted_ari > bayes_ari - 0.025
    mnar_bias, mcar_bias = np.abs(np.mean(biases, axis=0)).mean(axis=1)
    assert mnar_bias < mcar_bias / 4


def test_correlated_self_masked_fit_reaches_true_parameter_likelihood():
    scenario = simulate_self_masked(correlation=0.5)
    fit = mp.fit(mp.Mixture(3, "MNARyzj"), scenario.values, seed=0)
    true_parameters = ParameterDraws(
        fit.space, {name: array[None] for name, array in scenario.truth.items()}
    )
    assert fit.log_likelihood >= true_parameters.compute_log_likelihood(fit.table).sum()


def test_shared_intercept_applies_to_unstandardized_values():
    table, _ = simulate_clinic(150)
    fit = mp.fit(mp.Mixture(2, "MNARy", covariance="diag", kinds=CLINIC_KINDS), table, seed=0)
    assert np.ptp(fit.params["intercepts"].values) < 1e-9
    assert not fit.params["slopes"].sel(incomplete=["stage", "smoker"]).any()
    assert fit.log_likelihood == pytest.approx(
        oracle.compute_row_log_likelihood(fit.params, fit.kinds, table).sum(), abs=1e-5
    )


@pytest.mark.parametrize("slope", ["shared", "cluster", "cluster+column"])
def test_tied_slope_likelihood_lies_between_nested_mechanisms(slope):
    values = simulate_self_masked(300).values[:, [0, 2, 3]]
    mechanisms = [mp.Mechanism("column", tying) for tying in (None, slope, "cluster*column")]
    no_slope_fit, tied_fit, untied_fit = (
        mp.fit(
            mp.Mixture(2, mechanism, covariance="diag", structure="basic"),
            values,
            method="ml",
            seed=0,
        )
        for mechanism in mechanisms
    )
    assert no_slope_fit.log_likelihood < tied_fit.log_likelihood <= untied_fit.log_likelihood + 1e-4
    assert (
        tied_fit.n_parameters - no_slope_fit.n_parameters
        == {"shared": 1, "cluster": 2, "cluster+column": 4}[slope]
    )


def test_slopes_are_rejected_when_only_categorical_columns_are_incomplete():
    with pytest.raises(mp.InputError, match=r"not identifiable.*Proposition 3.*MNARzj"):
        mp.fit(mp.Mixture(2, "MNARy"), simulate_clinic()[0][["age", "stage", "smoker"]])


def test_fixed_slope_on_a_categorical_column_is_rejected():
    with pytest.raises(mp.InputError, match="'stage' cannot have a slope"):
        mp.fit(mp.Mixture(2, mp.Mechanism("column", {"stage": 1})), simulate_clinic()[0])


def test_weakly_identified_slope_emits_a_warning():
    y = np.random.default_rng(0).normal(size=(40, 2))
    y[y[:, 0] > 0.3, 0] = np.nan
    with pytest.warns(mp.MnarppWarning, match="slope of 0 is weakly identified"):
        mp.fit(mp.Mixture(1, "self-masking"), y, seed=0)


def test_slope_confounded_with_skewness_emits_a_warning():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"skewed": rng.lognormal(0, 1, 2000)}).mask(rng.random((2000, 1)) < 0.3)
    with pytest.warns(mp.MnarppWarning, match="'skewed' far outside the observed range"):
        mp.fit(mp.Mixture(1, "self-masking", structure="basic"), table, seed=0)
    fit = mp.fit(mp.Mixture(1, "self-masking"), table, seed=0)
    assert fit.structure.transforms == ("skewed",)
    assert fit.impute()["skewed"].between(0, table["skewed"].max()).all()


def test_identified_slopes_produce_no_notes():
    assert not mp.fit(
        mp.Mixture(2, "self-masking"),
        simulate_preset("self-masking", "probit", 2000).values,
        seed=0,
    ).notes
