"""Assertions that several test modules share."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from pandas.testing import assert_frame_equal

from mnarpp.messages import Message


def assert_same(a, b):
    """Compare every dataclass field recursively, to detect fields that serialization omits."""
    if dataclasses.is_dataclass(a):
        assert type(a) is type(b)
        for field in dataclasses.fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, pd.DataFrame):
        assert_frame_equal(a, b, check_exact=True, check_index_type=True, check_column_type=True)
    elif isinstance(a, xr.Dataset):
        xr.testing.assert_equal(a, b)
        assert {k: v.dtype for k, v in a.items()} == {k: v.dtype for k, v in b.items()}
    elif isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b, strict=True)
    elif isinstance(a, Mapping):
        assert list(a) == list(b)
        assert_same(list(a.values()), list(b.values()))
    elif isinstance(a, tuple | list):
        assert type(a) is type(b)
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    elif isinstance(a, Message):
        assert (a, a.code, a.severity, a.fields) == (b, b.code, b.severity, b.fields)
    else:
        assert a == b or (a != a and b != b)


def assert_same_posterior(first, second, names):
    """Assert that means and standard deviations agree within 4 Monte Carlo standard errors."""
    import arviz as az

    a, b = (tree["posterior"].to_dataset()[names] for tree in (first, second))
    for moment, method in [("mean", "mean"), ("std", "sd")]:
        with np.errstate(invalid="ignore"):  # Constant entries have no Monte Carlo error.
            errors = np.hypot(az.mcse(a, method=method), az.mcse(b, method=method)).fillna(0)
        first_moments, second_moments = (
            getattr(draws, moment)(["chain", "draw"]) for draws in (a, b)
        )
        differences = abs(first_moments - second_moments)
        for name in names:
            assert (differences[name] <= 4 * errors[name] + 1e-9).all(), (name, moment)
