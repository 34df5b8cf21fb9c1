"""A frequency of w is w copies of the row; survey weights give a pseudo-likelihood."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mnarpp as mp
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic
from tests.support.tables import IGNORE_MNARPP_WARNINGS

pytestmark = IGNORE_MNARPP_WARNINGS

TABLE = simulate_clinic(200)[0]
COUNTS = np.random.default_rng(0).integers(0, 4, len(TABLE))
COPIES = TABLE.loc[TABLE.index.repeat(COUNTS)]
SPEC = mp.Mixture(2, "MNARz", kinds=CLINIC_KINDS)
FIT_OPTIONS = {"n_starts": 8, "seed": 0, "progress": False}


def assert_same_clusters(weighted, copied):
    xr.testing.assert_allclose(weighted.params, copied.params, rtol=2e-3, atol=2e-3)
    np.testing.assert_allclose(weighted.membership.loc[COPIES.index], copied.membership, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"mechanism": "MNARz"}, "map"),
        ({"mechanism": "MNARzj", "covariance": "diag"}, "ml"),
        ({"mechanism": "self-masking", "covariance": "tied"}, "map"),
        ({"covariates": ["age"]}, "map"),
        ({"kinds": {"visits": "negative_binomial", "marker": "binned"}}, "map"),
    ],
    ids=str,
)
def test_frequency_weights_equal_repeated_rows_in_fit(options, method):
    spec = mp.Mixture(2, **{"kinds": CLINIC_KINDS, **options})
    weighted = mp.fit(spec, TABLE, sample_weight=COUNTS, method=method, **FIT_OPTIONS)
    copied = mp.fit(spec, COPIES, method=method, **FIT_OPTIONS)
    assert_same_clusters(weighted, copied)
    for name in ("log_likelihood", "n_parameters", "bic", "icl"):
        assert getattr(weighted, name) == pytest.approx(getattr(copied, name), abs=0.05)


def test_frequency_weights_equal_repeated_rows_in_search():
    options = {"mechanisms": ["MCAR", "MNARz"], "kinds": CLINIC_KINDS, **FIT_OPTIONS}
    weighted = mp.search(TABLE.assign(n=COUNTS), [1, 2], sample_weight="n", **options)
    copied = mp.search(COPIES, [1, 2], **options)
    pd.testing.assert_frame_equal(weighted.table, copied.table, rtol=1e-5, atol=1e-3)


def test_frequency_weights_equal_repeated_rows_in_semiparametric_fit():
    weighted = mp.fit_semiparametric(TABLE, [1, 2], sample_weight=COUNTS, **FIT_OPTIONS)
    copied = mp.fit_semiparametric(COPIES, [1, 2], **FIT_OPTIONS)
    assert_same_clusters(weighted, copied)
    np.testing.assert_allclose(weighted.bandwidths, copied.bandwidths)
    np.testing.assert_allclose(weighted.evidence["hqc"], copied.evidence["hqc"], atol=0.05)


def render_report(result, output_directory):
    return result.report(output_directory / "report.html").read_text("utf-8")


def extract_section_words(section, page):
    [markup] = re.findall(f'<section id="{section}".*?</section>', page, re.DOTALL)
    return re.sub("<[^>]*>", " ", markup).split()


def test_frequency_weights_equal_repeated_rows_in_report(tmp_path):
    weighted = render_report(mp.fit(SPEC, TABLE, sample_weight=COUNTS, **FIT_OPTIONS), tmp_path)
    copied = render_report(mp.fit(SPEC, COPIES, **FIT_OPTIONS), tmp_path)
    # The other sections mention the weights or list individual rows.
    for name in ("findings", "clusters", "gaps", "checks"):
        assert extract_section_words(name, weighted) == extract_section_words(name, copied)
    assert f"{len(COPIES)} rows (frequency weights)" in weighted


def test_survey_weights_are_rescaled_to_the_number_of_rows():
    # An automatic structure would be selected with different sample sizes.
    spec = replace(SPEC, structure="basic")
    frequency = mp.fit(spec, TABLE, sample_weight=COUNTS + 1, method="ml", **FIT_OPTIONS)
    for scale in (1e-3, 1e4):
        survey = mp.fit(spec, TABLE, survey_weight=scale * (COUNTS + 1), method="ml", **FIT_OPTIONS)
        xr.testing.assert_allclose(survey.params, frequency.params, rtol=2e-3, atol=2e-3)
        expected = frequency.log_likelihood / (COUNTS + 1).mean()
        assert survey.log_likelihood == pytest.approx(expected, abs=0.01)
        assert survey.bic == pytest.approx(-2 * expected + survey.n_parameters * np.log(200))


def test_survey_criteria_are_labelled_as_pseudo_likelihood(tmp_path):
    comparison = mp.search(
        TABLE, [1, 2], mechanisms="MNARz", survey_weight=COUNTS + 0.5, **FIT_OPTIONS
    )
    for text in (repr(comparison), repr(comparison.best), render_report(comparison, tmp_path)):
        assert "pseudo-likelihood" in text or "pseudo-BIC" in text
    assert "pseudo" not in repr(mp.fit(SPEC, TABLE, sample_weight=COUNTS, **FIT_OPTIONS)).lower()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"sample_weight": COUNTS + 0.5}, "use survey_weight"),
        ({"sample_weight": COUNTS - 1}, "no negative values"),
        ({"survey_weight": np.where(COUNTS, 1, np.nan)}, "no missing values"),
        ({"survey_weight": COUNTS[1:]}, "200 rows"),
        ({"sample_weight": COUNTS, "survey_weight": COUNTS}, "not both"),
    ],
)
def test_invalid_weights_are_rejected(weights, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit(SPEC, TABLE, **weights)


def test_survey_weights_do_not_change_row_counts(tmp_path):
    fit = mp.fit(SPEC, TABLE, survey_weight=1 + 9 * simulate_clinic(200)[1], **FIT_OPTIONS)
    counts = fit.labels.value_counts().sort_index()
    shares = pd.Series(fit.table.row_weights / 200).groupby(fit.labels).sum()
    expected = [f"{n} ({share:.1%} weighted)" for n, share in zip(counts, shares, strict=True)]
    assert fit.summary().tables["Clusters"].loc["rows assigned"].tolist() == expected
    page = render_report(fit, tmp_path)
    assert all(text.replace(" (", " rows assigned (") in page for text in expected)
    assert f">{TABLE['stage'].isna().sum()} (" in page
    bars = mp.plots.uncertainty(fit).axes[0].containers
    assert [sum(bar.get_height() for bar in cluster) for cluster in bars] == counts.tolist()


def test_masked_weights_are_missing_values():
    with pytest.raises(mp.InputError, match="no missing values"):
        mp.fit(SPEC, TABLE, sample_weight=np.ma.masked_equal(COUNTS, 3))
