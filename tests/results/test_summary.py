"""Summaries show the estimates, with enough digits, and escape column names."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from mnarpp.quantities import Quantity, Role
from mnarpp.results.estimates import Estimate
from mnarpp.results.summary import format_estimate
from tests.support.tables import ANCHOR, GROUP, STRINGS, fit_quickly, mask_values


def format_values(quantity, values, margin=np.nan, undetermined=False):
    role = Role.LOCATION if quantity == "mean" else Role.WEIGHT
    bounds = np.add.outer([0, -margin, margin], values)
    marks = np.full(len(values), undetermined)
    return format_estimate(
        replace(Estimate.from_bounds(Quantity(role, quantity), bounds), undetermined=marks)
    )


@pytest.mark.parametrize(
    ("estimates", "expected"),
    [
        ([49.234, 62.71], ["49.2", "62.7"]),
        ([2019.21, 2019.58], ["2,019.2", "2,019.6"]),
        ([-0.00001, 5], ["0.00", "5.00"]),
        ([1.234e-9, 5e-9], ["1.23e-09", "5.00e-09"]),
        ([0.0, 0.0], ["0.00", "0.00"]),
    ],
)
def test_precision_distinguishes_the_clusters(estimates, expected):
    assert format_values("mean", estimates) == expected


def test_probabilities_are_percentages_with_intervals_and_daggers():
    assert format_values("missing rate", [0.25], 0.05, True) == ["25.0% [20.0%, 30.0%]†"]


def test_summary_matches_the_sample_statistics():
    summary = fit_quickly(pd.DataFrame({"x": ANCHOR, "word": mask_values(STRINGS, str)})).summary()
    assert summary.facts[0] == "90 rows, 2 columns, 7.2% of cells missing."
    assert summary.tables["Clusters"].loc["rows assigned"].tolist() == ["60", "30"]
    means = summary.tables["Profiles"].loc["x: mean"].str.split().str[0].astype(float)
    np.testing.assert_allclose(means, pd.Series(ANCHOR).groupby(GROUP).mean(), atol=0.06)


def test_control_characters_and_html_in_names_are_escaped():
    summary = fit_quickly(pd.DataFrame({"<script>": ANCHOR, "\x1b[2J": ANCHOR**2})).summary()
    assert "\x1b" not in repr(summary)
    assert r"\x1b[2J" in repr(summary)
    assert "<script>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()


@pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
@pytest.mark.parametrize("n_clusters", [2, 7])
def test_printed_summary_fits_a_screen_and_starts_with_the_cautions(n_clusters):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(400, 30))).add_prefix("a long column name ")
    table = table.mask(rng.random((400, 1)) < 0.2 * (np.arange(30) < 9)).assign(empty=np.nan)
    spec = mp.Mixture(n_clusters, "MCAR", covariance="diag", structure="basic")
    fit = mp.fit(spec, table, n_starts=2, seed=0)
    abridged, full = (repr(fit.summary(full=full)).splitlines() for full in (False, True))
    assert len(abridged) <= 50 < 120 < len(full)
    assert max(map(len, abridged)) <= 124
    assert abridged[2] == "Cautions"
    assert "missing together" in abridged[3]
    assert "summary(full=True)" in " ".join(abridged[-3:])
    assert "Profiles" in abridged
    assert "Columns" in full
