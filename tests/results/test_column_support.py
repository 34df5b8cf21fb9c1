"""Imputed values lie in their column's support."""

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from tests.support.tables import fit_quickly


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    complete = pd.DataFrame(
        {
            "positive": rng.exponential(size=300),
            "whole": pd.array(rng.integers(-40, 40, 300), "Int64"),
            "signed": rng.normal(size=300),
            "level": rng.choice(["a", "b"], 300),
        }
    )
    kinds = dict.fromkeys(["positive", "whole", "signed"], "continuous")
    table = complete.mask(rng.random(complete.shape) < 0.3)
    return fit_quickly(table, 1, kinds=kinds, structure="basic")


def get_imputed_cells(fit, name, **options):
    is_missing = fit.table.frame[name].isna()
    return pd.concat(table[name][is_missing] for table in fit.impute(10, **options))


def test_positive_column_stays_positive(fit):
    assert get_imputed_cells(fit, "positive").min() > 0
    assert get_imputed_cells(fit, "signed").min() < 0


def test_draws_are_whole_and_expected_values_are_not(fit):
    assert get_imputed_cells(fit, "whole").dtype == "Int64"
    assert (fit.impute()["whole"] % 1).any()


def test_bounds_apply_to_imputed_cells_only(fit):
    bounds = {"whole": (-2.5, 10.5), "signed": (None, -0.5), "positive": (-0.1, None)}
    assert get_imputed_cells(fit, "whole", bounds=bounds).agg(["min", "max"]).tolist() == [-2, 10]
    assert get_imputed_cells(fit, "signed", bounds=bounds).max() == -0.5
    assert get_imputed_cells(fit, "positive", bounds=bounds).min() == -0.1
    expected = fit.table.frame["signed"].fillna(-0.5)
    pd.testing.assert_series_equal(fit.impute(bounds=bounds)["signed"], expected)


@pytest.mark.parametrize(
    ("bounds", "code"),
    [
        ((0, 1), "invalid_bounds"),
        ({"absent": (0, 1)}, "unknown_column"),
        ({"level": (0, 1)}, "invalid_bounds"),
        ({"signed": 0}, "invalid_bounds"),
        ({"signed": (1, 0)}, "invalid_bounds"),
        ({"signed": (0, np.nan)}, "invalid_bounds"),
        ({"signed": ("0", "1")}, "invalid_bounds"),
        ({"whole": (0.2, 0.8)}, "invalid_bounds"),
    ],
    ids=str,
)
def test_invalid_bounds_are_rejected(fit, bounds, code):
    with pytest.raises(mp.InputError) as error:
        fit.impute(bounds=bounds)
    assert error.value.message.code == code
