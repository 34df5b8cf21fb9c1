"""Mixing proportions that depend on covariates."""

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import mnarpp as mp
from tests.support import oracle
from tests.support.scenarios import COVARIATE_EFFECTS, simulate_cohort

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
COVARIATE_SPEC = mp.Mixture(2, "MNARz", covariance="diag", covariates=["age", "sex"])


def test_coefficients_match_logistic_regression_for_separated_clusters():
    table, labels, _ = simulate_cohort(800, separation=30)
    table = table.dropna(subset=list("abcd"), how="all")
    fit = mp.fit(COVARIATE_SPEC, table, method="ml", seed=0)
    design = table[["age"]].assign(male=table["sex"] == "m")
    regression = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10).fit(
        design, labels[table.index]
    )
    coefficients = fit.params["coefficients"]
    assert coefficients["term"].values.tolist() == ["(intercept)", "age", "sex=m"]
    assert coefficients.values == pytest.approx(
        np.array([[0, 0, 0], [*regression.intercept_, *regression.coef_[0]]]), abs=1e-3
    )
    assert fit.n_parameters == 3 + 16 + 2
    assert list(fit.kinds) == list("abcd")


def test_covariates_enter_the_likelihood_and_predictions():
    table, _, _ = simulate_cohort(150)
    fit = mp.fit(COVARIATE_SPEC, table, seed=0)
    design = np.column_stack([np.ones(150), table["age"], table["sex"] == "m"])
    mixing = special.softmax(design @ fit.params["coefficients"].values.T, axis=1)
    joint = oracle.compute_log_joint(fit.params, fit.kinds, table, "probit") + np.log(mixing)
    assert fit.log_likelihood == pytest.approx(special.logsumexp(joint, axis=1).sum())
    assert fit.predict_proba(table.iloc[::-1, ::-1]).to_numpy()[::-1] == pytest.approx(
        special.softmax(joint, axis=1)
    )
    assert fit.params["weights"].values == pytest.approx(mixing.mean(axis=0))


@pytest.mark.slow
def test_posterior_intervals_cover_covariate_effects_and_outcome_means():
    table, _, outcome = simulate_cohort(1500)
    result = mp.sample(COVARIATE_SPEC, table, draws=400, seed=0)
    effects = result.estimates(0.99).query("quantity == 'coefficient' and cluster == 1")
    assert ((effects["lower"] < COVARIATE_EFFECTS) & (effects["upper"] > COVARIATE_EFFECTS)).all()
    means = mp.outcomes(result, outcome, probability=0.99)
    assert ((means["lower"] < [10, 13]) & (means["upper"] > [10, 13])).all()


def test_search_with_covariates_selects_the_true_model():
    comparison = mp.search(
        simulate_cohort(1000, separation=2)[0],
        range(1, 4),
        mechanisms="MNARz",
        covariances="diag",
        covariates=["age", "sex"],
        n_starts=5,
        seed=0,
    )
    assert comparison.best.spec == COVARIATE_SPEC


def test_new_rows_cannot_lack_a_covariate_that_was_complete():
    table = simulate_cohort(50)[0]
    fit = mp.fit(mp.Mixture(1, covariates="age"), table, seed=0)
    with pytest.raises(mp.InputError, match="Covariate 'age' has missing values"):
        fit.predict(table.assign(age=np.nan))
