"""BCH weights and three-step regressions, against statsmodels on the true labels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import mnarpp as mp

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")


class Cohort:
    """Three clusters, with a covariate and outcomes that depend on both."""

    def __init__(self, n, separation, **options):
        rng = np.random.default_rng(0)
        self.labels = rng.choice(3, n, p=[0.5, 0.3, 0.2])
        self.table = pd.DataFrame(rng.normal(separation * np.eye(3)[self.labels]))
        self.age = pd.Series(rng.normal(50 + 5 * self.labels, 10), name="age")
        linear = 0.6 * self.labels + 0.04 * (self.age - 50)
        self.score = pd.Series(rng.normal(linear), name="score")
        self.died = pd.Series(rng.random(n) < special.expit(linear - 1), name="died")
        times, censoring = rng.weibull(1.3, n) * np.exp(-linear / 1.3), rng.exponential(2, n)
        self.time, self.event = np.minimum(times, censoring).rename("time"), times < censoring
        self.design = np.column_stack([self.labels == 1, self.labels == 2, self.age, np.ones(n)])
        spec = mp.Mixture(3, covariance="tied_diag", structure="basic")
        self.fit = mp.fit(spec, self.table, n_starts=6, seed=0, **options)


@pytest.fixture(scope="module")
def separated():
    return Cohort(600, 30)


@pytest.fixture(scope="module")
def overlapping():
    return Cohort(20_000, 2)


def test_bch_weights_invert_the_classification_errors(overlapping):
    membership, labels = overlapping.fit.membership, overlapping.fit.labels
    errors = (membership.groupby(labels).sum() / membership.sum()).T.to_numpy()
    weights = mp.compute_bch_weights(overlapping.fit)
    np.testing.assert_allclose(weights, np.linalg.inv(errors)[labels])
    assert weights.index.equals(overlapping.table.index)
    expected = overlapping.score.groupby(overlapping.labels).mean()
    for own in (weights, mp.compute_bch_weights(overlapping.fit, assignment="proportional")):
        np.testing.assert_allclose(overlapping.score @ own / own.sum(), expected, atol=0.03)


@pytest.mark.parametrize(("name", "model"), [("score", sm.OLS), ("died", sm.Logit)])
def test_certain_labels_give_the_ordinary_regression(separated, name, model):
    outcome = getattr(separated, name)
    options = {"disp": False} if model is sm.Logit else {}
    expected = model(outcome.to_numpy(float), separated.design).fit(cov_type="HC0", **options)
    actual = mp.regress_outcome(separated.fit, outcome, separated.age, method="bch")
    assert actual.coefficients["term"].tolist() == ["cluster 1", "cluster 2", "age", "(intercept)"]
    np.testing.assert_allclose(actual.coefficients["estimate"], expected.params, rtol=1e-5)
    np.testing.assert_allclose(actual.coefficients["se"], expected.bse, rtol=0.01)
    omnibus = expected.wald_test(np.eye(2, 4), use_f=False, scalar=True).statistic
    assert actual.omnibus["statistic"].item() == pytest.approx(omnibus, rel=0.02)
    contrast, last = expected.t_test([-1, 1, 0, 0]), actual.pairwise.iloc[-1]
    assert last[["cluster", "reference"]].tolist() == [2, 1]
    assert [last["estimate"], last["se"]] == pytest.approx(
        [contrast.effect.item(), contrast.sd.item()], rel=0.01
    )


def test_certain_labels_give_nearly_the_cox_regression(separated):
    expected = sm.PHReg(separated.time, separated.design[:, :3], separated.event).fit()
    actual = mp.regress_outcome(separated.fit, separated.time, separated.age, event=separated.event)
    assert actual.measure == "hazard ratio"
    differences = actual.coefficients["estimate"] - expected.params
    assert np.abs(differences / expected.bse).max() < 0.25
    np.testing.assert_allclose(actual.coefficients["se"], expected.bse, rtol=0.15)
    assert "2 against 1" in repr(actual)


def test_survey_design_gives_the_cluster_robust_errors():
    weights, units = np.random.default_rng(1).uniform(1, 4, 600), np.arange(600) % 20
    cohort = Cohort(600, 30, survey_weight=weights, psu=units)
    model = sm.WLS(cohort.score.to_numpy(), cohort.design, weights)
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": units})
    actual = mp.regress_outcome(cohort.fit, cohort.score, cohort.age, method="bch").coefficients
    np.testing.assert_allclose(
        actual[["estimate", "se"]].T, [expected.params, expected.bse], rtol=0.01
    )


def test_uncertain_labels_leave_effects_unbiased_also_with_a_dependent_outcome(overlapping):
    outcome = overlapping.score + overlapping.table[1]
    expected = sm.OLS(outcome.to_numpy(), overlapping.design).fit().params[:2]
    adjusted, bch = (
        mp.regress_outcome(overlapping.fit, outcome, overlapping.age, method=method).pairwise[:2]
        for method in ("adjusted", "bch")
    )
    np.testing.assert_allclose(adjusted["estimate"], expected, atol=0.06)
    assert bch["estimate"][0] > expected[0] + 0.2


def test_missing_covariates_are_imputed_without_residual_confounding(separated):
    # Dropping these rows, or adding an indicator for them, would bias the effects.
    is_missing = np.random.default_rng(0).random(600) < special.expit(separated.score - 1)
    confounded = separated.score + 0.2 * separated.age
    expected = sm.OLS(confounded.to_numpy(), separated.design).fit().params
    actual = mp.regress_outcome(
        separated.fit, confounded, separated.age.mask(is_missing & (separated.labels > 0))
    )
    assert "imputed 20 times" in repr(actual)
    assert "600 rows" in repr(actual)
    np.testing.assert_allclose(actual.coefficients["estimate"][:2], expected[:2], atol=0.5)


def test_invalid_regressions_are_rejected(separated):
    fit, age, score = separated.fit, separated.age, separated.score
    cases = {
        "numeric or binary": {"outcome": np.array(list("abc"))[separated.labels]},
        "True or 1 for the event": {"outcome": separated.time, "event": separated.labels},
        "non-negative": {"outcome": score, "event": separated.event},
        "'double' is constant, or determined": {
            "outcome": score,
            "covariates": age.to_frame().assign(double=2 * age),
        },
        "no finite estimate": {"outcome": separated.died & (separated.labels > 0)},
        "at least two clusters": {"outcome": score.mask(separated.labels == 2)},
        "the outcome itself": {"outcome": score, "covariates": score},
        "a row with a time": {
            "outcome": separated.time.mask(separated.event),
            "event": separated.event,
        },
        "was clustered on": {"outcome": separated.table[0]},
    }
    for message, arguments in cases.items():
        with pytest.raises(mp.InputError, match=message):
            mp.regress_outcome(fit, **arguments)


def test_tied_times_lose_less_than_under_breslow_approximation(separated):
    times, events, design = np.ceil(2 * separated.time), separated.event, separated.design[:, :2]
    breslow, efron = (
        sm.PHReg(times, design, events, ties=t).fit().params for t in ("breslow", "efron")
    )
    actual = mp.regress_outcome(separated.fit, times, event=events).coefficients["estimate"]
    assert (np.abs(actual - efron) < np.abs(breslow - efron) / 2).all()


def test_imputed_covariate_keeps_its_relation_to_the_clustered_columns():
    rng, n = np.random.default_rng(0), 8000
    labels = rng.random(n) < 0.4
    noise = rng.normal(size=(n, 3))
    spec = mp.Mixture(2, covariance="tied_diag", structure="basic")
    fit = mp.fit(spec, noise + 1.6 * labels[:, None], n_starts=4, seed=0)
    covariate = pd.Series(rng.normal(noise.sum(axis=1) / 2, 0.5))
    outcome = rng.normal(labels + covariate)
    complete, imputed = (
        mp.regress_outcome(fit, outcome, cells).pairwise["estimate"].item()
        for cells in (covariate, covariate.mask(rng.random(n) < 0.4))
    )
    assert imputed == pytest.approx(complete, abs=0.07)
