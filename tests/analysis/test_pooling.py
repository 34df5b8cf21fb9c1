"""Rubin's rules agree with R's mice and with statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.imputation.mice import MICE

import mnarpp as mp


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    x = sm.add_constant(pd.DataFrame({"x": rng.normal(size=30)}))
    return [sm.OLS(x["x"] + rng.normal(size=30), x).fit() for _ in range(5)]


def test_pooled_values_match_output_of_mice():
    # Two rows that mice's pool() printed for 50 imputations of a regression with dfcom = 148.
    means, within, between = [72.6409950, 0.1636463], [6.8054, 5.224431e-4], [1.082784, 1.390522e-4]
    estimates = means + np.outer(stats.zscore(np.arange(50), ddof=1), np.sqrt(between))
    pooled = mp.pool_estimates(estimates, np.tile(within, (50, 1)), complete_df=148)
    assert pooled["estimate"].tolist() == pytest.approx(means)
    assert (pooled["standard_error"] ** 2).tolist() == pytest.approx([7.90984, 6.642763e-4])
    assert pooled["df"].tolist() == pytest.approx([119.6660, 103.7690])
    assert pooled["missing_information"].tolist() == pytest.approx([0.1536564, 0.2282479])


def test_fitted_results_match_statsmodels(results):
    reference = MICE("y ~ x", sm.OLS, None)
    reference.results_list, reference.exog_names, reference.endog_names = (
        results,
        ["const", "x"],
        "y",
    )
    expected, pooled = reference.combine(), mp.pool_estimates(results, probability=0.9)
    assert pooled.index.tolist() == ["const", "x"]
    assert pooled["estimate"].to_numpy() == pytest.approx(expected.params)
    assert pooled["standard_error"].to_numpy() == pytest.approx(expected.bse)
    distribution = stats.t(pooled["df"], pooled["estimate"], pooled["standard_error"])
    assert distribution.cdf(pooled["lower"]) == pytest.approx(0.05)
    assert distribution.sf(pooled["upper"]) == pytest.approx(0.05)
    tails = np.minimum(distribution.cdf(0), distribution.sf(0))
    assert pooled["p_value"].to_numpy() == pytest.approx(2 * tails)


def test_terms_are_matched_by_label(results):
    estimates = pd.DataFrame([result.params for result in results])
    variances = [result.bse[::-1] ** 2 for result in results]
    pooled = mp.pool_estimates(estimates, variances, complete_df=28)
    pd.testing.assert_frame_equal(pooled, mp.pool_estimates(results))


def test_identical_estimates_give_the_normal_interval():
    [pooled] = mp.pool_estimates([3.0, 3.0], [4.0, 4.0]).itertuples()
    assert (pooled.lower, pooled.upper) == pytest.approx(stats.norm(3, 2).interval(0.95))
    assert (pooled.df, pooled.missing_information) == (np.inf, 0)


@pytest.mark.parametrize(
    ("estimates", "variances", "options", "code"),
    [
        ([1.0], [1.0], {}, "too_few_imputations"),
        (1.0, 1.0, {}, "too_few_imputations"),
        ([1, 2], None, {}, "absent_variances"),
        ([1, 2], [1, 1, 1], {}, "shape_mismatch"),
        ([[1, 2], [1]], [[1, 1], [1]], {}, "shape_mismatch"),
        ([{"a": 1}, {"b": 1}], [1, 1], {}, "shape_mismatch"),
        ([1, np.nan], [1, 1], {}, "invalid_estimates"),
        (["a", "b"], [1, 1], {}, "invalid_estimates"),
        ([1, 2], [1, -1], {}, "invalid_estimates"),
        ([1, 2], [1, 1], {"complete_df": 0}, "invalid_df"),
        ([1, 2], [1, 1], {"probability": 95}, "invalid_fraction"),
    ],
)
def test_invalid_input_is_rejected(estimates, variances, options, code):
    with pytest.raises(mp.InputError) as error:
        mp.pool_estimates(estimates, variances, **options)
    assert error.value.message.code == code
