"""Delta analysis, against closed forms and maximum likelihood under missing at random."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import mnarpp as mp
from mnarpp.analysis.delta.tipping import find_tipping_point
from mnarpp.plots.style import render_svg

run_analysis = partial(mp.run_delta_analysis, n_imputations=5, progress=False)


def simulate_trial(n_rows):
    """Dropout follows the last visit in one arm, and the arms differ in their slopes."""
    rng = np.random.default_rng(0)
    is_active, baseline = np.arange(n_rows) % 2 == 1, rng.normal(0, 8, n_rows)
    week4 = 0.7 * baseline - 2 * is_active + rng.normal(0, 5, n_rows)
    week8 = np.where(is_active, 0.9 * week4 - 4, 0.3 * week4) + rng.normal(0, 4, n_rows)
    has_left = rng.random(n_rows) < special.expit(0.1 * baseline - 2)
    is_missing = has_left | (rng.random(n_rows) < special.expit(0.25 * is_active * week4 - 1))
    columns = {
        "arm": np.where(is_active, "active", "placebo"),
        "baseline": baseline,
        "week4": np.where(has_left, np.nan, week4),
        "week8": np.where(is_missing, np.nan, week8),
    }
    return pd.DataFrame(columns, np.arange(n_rows)[::-1] // 2)


def estimate_ml_mean(table):
    """Return the last visit's mean by the factored likelihood of monotone data (Anderson, 1957)."""
    terms = np.column_stack([np.ones(len(table)), table["baseline"]])
    for name in ("week4", "week8"):
        values, observed = table[name].to_numpy(), table[name].notna().to_numpy()
        coefficients = np.linalg.lstsq(terms[observed], values[observed])[0]
        terms = np.column_stack([terms, np.where(observed, values, terms @ coefficients)])
    return terms[:, -1].mean()


def fit_trial(table, n_clusters=1, mechanism="MNARz+j", fit_options=None, **options):
    spec = mp.Mixture(n_clusters, mechanism, structure="basic", **options)
    return mp.fit(spec, table, n_starts=2, seed=0, progress=False, **(fit_options or {}))


TRIAL, LARGE_TRIAL = simulate_trial(300), simulate_trial(2000)
MISSING_SHARES = TRIAL["week8"].isna().groupby(TRIAL["arm"].to_numpy()).mean()


@pytest.fixture(scope="module")
def fit():
    return fit_trial(TRIAL)


@pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
@pytest.mark.parametrize(
    ("options", "is_arm_fitted"),
    [
        ({"n_clusters": 2}, True),
        ({"mechanism": mp.Mechanism("column", {"week8": -2.0})}, True),
        ({"covariates": ["arm", "baseline"], "covariance": "diag"}, True),
        ({}, False),
    ],
    ids=["cluster effects", "slope", "covariates", "arm not fitted"],
)
def test_delta_0_matches_maximum_likelihood_under_mar(options, is_arm_fitted):
    table, by = LARGE_TRIAL, "arm"
    if not is_arm_fitted:
        table, by = table.drop(columns="arm"), table["arm"]
    analysis = run_analysis(fit_trial(table, **options), "week8", [0], by=by, n_imputations=50)
    active, placebo = (estimate_ml_mean(rows) for _, rows in LARGE_TRIAL.groupby("arm"))
    row = analysis.table.iloc[0]
    monte_carlo_error = row["standard_error"] * np.sqrt(row["missing_information"] / 50)
    assert row["estimate"] == pytest.approx(active - placebo, abs=4 * monte_carlo_error)
    observed = LARGE_TRIAL.groupby("arm")["week8"].mean()
    assert abs(observed["active"] - observed["placebo"] - row["estimate"]) > 40 * monte_carlo_error


def test_list_shifts_the_active_arm_by_its_missing_share(fit):
    analysis = run_analysis(fit, "week8", [4, -2], by="arm")
    table = analysis.table.set_index("delta")
    assert table.index.tolist() == [-2, 0, 4]
    assert set(table["term"]) == {"active - placebo"}
    changes = table["estimate"] - table.loc[0, "estimate"]
    assert changes.to_numpy() == pytest.approx(table.index * MISSING_SHARES["active"])
    assert analysis.arms["missing_share"].to_dict() == pytest.approx(MISSING_SHARES.to_dict())
    assert analysis.tipping_point is None
    text = " ".join(repr(analysis).split())
    assert "imputed values in 'active'; those in 'placebo' stay missing at random" in text
    assert "no tipping point for delta from -2 to 4" in text


def test_mapping_gives_a_grid_and_a_tuple_shifts_arms_equally(fit):
    grid = run_analysis(fit, "week8", {"active": [10, 30], "placebo": [-3, 3]}, by="arm")
    table = grid.table.set_index(["delta_active", "delta_placebo"])["estimate"]
    expected = np.array(table.index.tolist()) @ (MISSING_SHARES * [1, -1])
    assert len(table) == 9
    assert (table - table[0, 0]).to_numpy() == pytest.approx(expected)
    assert grid.tipping_points["delta_placebo"].tolist() == [-3, 0, 3]
    assert grid.tipping_points["delta_active"].is_monotonic_increasing
    assert grid.tipping_point == grid.tipping_points["delta_active"][1]
    markers = grid.plot().axes[0].lines[-1].get_xydata()
    assert markers == pytest.approx(grid.tipping_points[["delta_active", "delta_placebo"]].values)
    both = run_analysis(fit, "week8", {("active", "placebo"): [3]}, by="arm").table["estimate"]
    assert both[1] - both[0] == pytest.approx(3 * MISSING_SHARES @ [1, -1])


@pytest.mark.parametrize("null_value", [0, 2])
def test_p_value_at_the_tipping_point_is_the_significance_level(fit, null_value):
    run = partial(run_analysis, fit, "week8", by="arm", probability=0.9, null_value=null_value)
    # The effect is significant at both ends of this single step, with opposite signs.
    analysis = run([60])
    assert (analysis.table["p_value"] < 0.1).all()
    row = run([analysis.tipping_point]).table.iloc[1]
    assert row["p_value"] == pytest.approx(0.1, abs=1e-3)
    assert row["upper"] == pytest.approx(null_value, abs=0.01)
    marker = analysis.plot().axes[0].lines[-1].get_xydata()
    assert marker.tolist() == [[analysis.tipping_point, null_value]]


def test_nearest_root_is_the_tipping_point():
    def compute_bounds(delta):
        return np.array([delta - 3.0, delta + 2.5])

    assert find_tipping_point(compute_bounds, [-9, -1, 0, 4]) == pytest.approx(-2.5)
    assert np.isnan(find_tipping_point(compute_bounds, [-2, 0, 2]))


def test_estimator_gets_the_same_imputations_shifted_and_bounded():
    fit, tables = fit_trial(TRIAL.drop(columns="arm")), []

    def fit_regression(table):
        tables.append(table.copy())
        result = smf.ols("week8 ~ arm + baseline", table).fit()
        table["baseline"] = 0.0
        return result

    options = {"by": TRIAL["arm"], "estimator": fit_regression, "bounds": {"week8": (None, 6)}}
    analysis = run_analysis(fit, "week8", [1.5], **options)
    is_imputed = TRIAL["week8"].isna().to_numpy()
    shifts = 1.5 * (TRIAL["arm"] == "active").to_numpy()
    for before, after in zip(tables[:5], tables[5:], strict=True):
        assert not after.isna().any(axis=None)
        pd.testing.assert_frame_equal(after[TRIAL.columns].where(TRIAL.notna()), TRIAL)
        expected = np.minimum(before["week8"] + shifts, 6)
        assert after["week8"][is_imputed].tolist() == pytest.approx(expected[is_imputed].tolist())
    pooled = mp.pool_estimates([fit_regression(table) for table in tables[5:]])
    row = analysis.table.iloc[1]
    assert row["term"] == "arm[T.placebo]"
    assert row[pooled.columns].tolist() == pytest.approx(pooled.loc[row["term"]].tolist())


def test_default_estimator_matches_the_weighted_mean_and_welch_error(fit):
    def compute_difference(table):
        active, placebo = (values for _, values in table.groupby("arm")["week8"])
        difference = active.mean() - placebo.mean()
        return difference, (difference / stats.ttest_ind(active, placebo, equal_var=False)[0]) ** 2

    default, custom = (
        run_analysis(fit, "week8", [2], by="arm", estimator=e).table[["estimate", "standard_error"]]
        for e in (None, compute_difference)
    )
    pd.testing.assert_frame_equal(default, custom)
    weights = np.where(TRIAL["baseline"] > 0, 5.0, 1.0)
    weighted = fit_trial(TRIAL, fit_options={"survey_weight": weights})
    estimates = run_analysis(weighted, "week8", [2]).table["estimate"]
    share = np.average(TRIAL["week8"].isna(), weights=weights)
    assert estimates[1] - estimates[0] == pytest.approx(2 * share)


def test_reference_is_the_control_label_or_is_assumed_with_a_warning(fit):
    labels = np.array(["low", "high", "none"])[np.arange(len(TRIAL)) % 3]
    with pytest.warns(mp.MnarppWarning, match="reference arm is 'high'"):
        run_analysis(fit, "week8", [0], by=labels)
    ordered = pd.Categorical(labels, ["none", "low", "high"])
    for options in ({"by": labels, "reference": "none"}, {"by": pd.Series(ordered, TRIAL.index)}):
        analysis = run_analysis(fit, "week8", [1], **options)
        assert set(analysis.tipping_points["term"]) == {"low - none", "high - none"}
    with pytest.raises(mp.InputError, match="tipping_points"):
        _ = analysis.tipping_point


@pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
def test_posterior_is_accepted():
    posterior = mp.load(Path(__file__).parents[1] / "fixtures" / "posterior-v1.nc")
    column = next(c.name for c in posterior.table.schema.columns if c.incomplete and not c.levels)
    estimates = run_analysis(posterior, column, [2]).table["estimate"]
    share = posterior.table.frame[column].isna().mean()
    assert estimates[1] - estimates[0] == pytest.approx(2 * share)


def test_names_render_literally():
    table = TRIAL.replace({"active": "$x_1$"}).rename(columns={"week8": "<b>$y$"})
    analysis = run_analysis(fit_trial(table), "<b>$y$", [1], by="arm")
    svg = render_svg(analysis.plot()).decode()
    assert "$x_1$ - placebo" in svg
    assert "&lt;b&gt;$y$" in svg
    assert "No tipping point in range" in svg
    assert "<b>" not in analysis._repr_html_()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"result": TRIAL}, "invalid_result_type"),
        ({"column": "week9"}, "unknown_column"),
        ({"column": "baseline"}, "ineligible_column"),
        ({"deltas": []}, "invalid_deltas"),
        ({"deltas": [1, np.nan]}, "invalid_deltas"),
        ({"deltas": "1"}, "invalid_deltas"),
        ({"deltas": {"active": 1}, "by": None}, "invalid_deltas"),
        ({"deltas": {"active": 1, ("active", "placebo"): 2}}, "invalid_deltas"),
        ({"deltas": {"drug": 1}}, "unknown_arm"),
        ({"deltas": {"active": range(200), "placebo": range(200)}}, "limit_exceeded"),
        ({"by": "week4"}, "invalid_arms"),
        ({"by": np.zeros(300)}, "invalid_arms"),
        ({"by": "baseline"}, "too_few_rows"),
        ({"reference": "drug"}, "unknown_arm"),
        ({"estimator": "mean"}, "invalid_estimator"),
        ({"estimator": lambda table: 1.0}, "invalid_estimator"),
        ({"estimator": lambda table: (np.nan, 1.0)}, "invalid_estimates"),
        ({"estimator": lambda t: smf.ols("week8 ~ arm * baseline", t).fit()}, "ambiguous_term"),
        ({"term": "age"}, "unknown_term"),
        ({"null_value": None}, "invalid_null_value"),
        ({"n_imputations": 1}, "invalid_integer"),
    ],
)
def test_invalid_arguments_are_rejected(fit, options, code):
    arguments = {"result": fit, "column": "week8", "deltas": [1], "by": "arm"} | options
    with pytest.raises(mp.InputError) as error:
        run_analysis(**arguments)
    assert error.value.message.code == code


def test_levels_frequencies_and_sampling_units_are_rejected():
    for other, message in [
        (fit_trial(TRIAL.assign(week8=np.sign(TRIAL["week8"]))), "has levels"),
        (fit_trial(TRIAL, fit_options={"sample_weight": np.full(300, 2)}), "Repeat the rows"),
        (fit_trial(TRIAL, fit_options={"psu": np.arange(300) // 10}), "rows as independent"),
    ]:
        with pytest.raises(mp.InputError, match=message):
            run_analysis(other, "week8", [1])
