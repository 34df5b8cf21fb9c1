"""The scikit-learn estimator."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import mnarpp as mp
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic
from tests.support.tables import IGNORE_MNARPP_WARNINGS

pytestmark = IGNORE_MNARPP_WARNINGS

TABLE, LABELS = simulate_clinic(300)


def create_estimator(**options):
    return mp.MixtureEstimator(**{"n_starts": 4, "random_state": 0, **options})


@pytest.mark.slow
def test_scikit_learn_estimator_checks_pass():
    check_results = check_estimator(mp.MixtureEstimator(), on_skip=None)
    # check_array_api_input is skipped unless SCIPY_ARRAY_API is set.
    unpassed_checks = {
        check["check_name"] for check in check_results if check["status"] != "passed"
    }
    assert unpassed_checks <= {"check_array_api_input"}


@pytest.mark.parametrize(
    ("structure", "expected"),
    [
        ("basic", None),
        (mp.Structure(missing_predictors={"pressure": ["age"]}), {"pressure": ("age",)}),
    ],
)
def test_clone_fits_given_structure(structure, expected):
    estimator = clone(create_estimator(structure=structure))
    assert estimator.get_params()["structure"] == structure
    assert estimator.fit(TABLE).result_.structure.missing_predictors == expected


def test_default_structure_selects_predictors():
    table = TABLE.copy()
    table.loc[::3, ["pressure", "marker"]] = np.nan
    estimator = create_estimator().fit(table)
    assert estimator.result_.structure.missing_predictors
    assert estimator.structure == "auto"


def test_defaults_match_fit():
    fitted = mp.MixtureEstimator(kinds=CLINIC_KINDS, random_state=3).fit(TABLE)
    expected = mp.fit(mp.Mixture(2, kinds=CLINIC_KINDS), TABLE, seed=3)
    assert fitted.n_starts is None
    assert fitted.result_.n_starts == expected.n_starts
    np.testing.assert_array_equal(fitted.predict_proba(TABLE), expected.membership)
    assert fitted.score(TABLE) == pytest.approx(expected.log_likelihood / len(TABLE))


def test_pipeline_preserves_missing_values():
    values = TABLE[["age", "pressure", "marker"]].to_numpy()
    scaled_labels = make_pipeline(StandardScaler(), create_estimator()).fit_predict(values)
    np.testing.assert_array_equal(scaled_labels, create_estimator().fit_predict(values))
    assert adjusted_rand_score(LABELS, scaled_labels) > 0.7


def test_grid_search_selects_the_true_model():
    grid = {"n_clusters": [1, 2], "mechanism": ["MCAR", "MNARz"]}
    grid_search = GridSearchCV(
        create_estimator(kinds=CLINIC_KINDS), grid, cv=3, error_score="raise"
    ).fit(TABLE)
    assert grid_search.best_params_ == {"n_clusters": 2, "mechanism": "MNARz"}


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "arrow"])
def test_polars_and_arrow_input_matches_pandas(convert):
    fitted = create_estimator().fit(convert(TABLE))
    assert fitted.feature_names_in_.tolist() == list(TABLE)
    expected = create_estimator().fit(TABLE).predict_proba(TABLE)
    np.testing.assert_allclose(fitted.predict_proba(convert(TABLE)), expected)


@pytest.mark.parametrize(("weight", "weighting"), [(2, "frequency"), (0.5, "survey")])
def test_weighting_is_frequency_for_integers_and_survey_otherwise(weight, weighting):
    fitted = create_estimator().fit(TABLE, sample_weight=np.full(len(TABLE), weight))
    assert fitted.result_.table.weighting == weighting


@pytest.mark.parametrize("dtype", [float, int])
def test_masked_array_result_matches_fit(dtype):
    values = simulate_clinic(200)[0][["age", "pressure"]].to_numpy()
    masked = np.ma.array(np.nan_to_num(values).astype(dtype), mask=np.isnan(values))
    estimator = mp.MixtureEstimator(2, random_state=0).fit(masked)
    expected = mp.fit(mp.Mixture(2), masked, seed=0)
    assert expected.table.missing.sum() == np.isnan(values).sum()
    assert estimator.result_.log_likelihood == expected.log_likelihood
    np.testing.assert_allclose(estimator.predict_proba(masked), expected.membership)
    assert estimator.score_samples(masked).sum() == pytest.approx(expected.log_likelihood)
    with pytest.raises(ValueError, match="NaN"):
        estimator.fit(masked, sample_weight=masked[:, 1])
