"""Predictive checks of missing rates, missing patterns and marginal distributions."""

from dataclasses import replace

import numpy as np
import pytest

import mnarpp as mp
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic, simulate_hospital

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
SPEC = mp.Mixture(2, kinds=CLINIC_KINDS)


def get_flagged_checks(checks):
    rows = checks.table[checks.table["flagged"]]
    return set(zip(rows["check"], rows["column"], rows["detail"], strict=True))


@pytest.mark.parametrize("estimate", [mp.fit, pytest.param(mp.sample, marks=pytest.mark.slow)])
def test_correctly_specified_model_passes_checks(estimate):
    table, _ = simulate_clinic(600)
    checks = mp.check(estimate(SPEC, table, seed=0))
    assert not checks.notes
    observed = checks.table.set_index(["check", "column"])["observed"].sort_index()
    assert observed["missing rate", "stage"].item() == pytest.approx(table["stage"].isna().mean())
    assert observed["50% point", "marker"].item() == pytest.approx(
        table["marker"].median(), rel=0.02
    )


def test_jointly_missing_columns_are_flagged():
    table, _ = simulate_clinic(1000)
    table.loc[table["marker"].isna(), "pressure"] = np.nan
    assert not mp.check(mp.fit(SPEC, table, seed=0)).notes
    checks = mp.check(mp.fit(replace(SPEC, structure="basic"), table, seed=0))
    assert ("missing together", "pressure", "marker") in get_flagged_checks(checks)
    assert "'pressure' and 'marker'" in checks.notes[0]
    ignorable_spec = replace(SPEC, ignorable=["pressure", "marker"])
    assert not any(
        "together" in note for note in mp.check(mp.fit(ignorable_spec, table, seed=0)).notes
    )


def test_misspecified_missing_rates_and_distributions_are_flagged():
    table, _ = simulate_clinic(2000)
    table["marker"] = (table["marker"] ** 3).mask(np.arange(2000) % 3 == 0)
    flagged = get_flagged_checks(
        mp.check(mp.fit(mp.Mixture(1, "MCAR-uniform", kinds={"visits": "poisson"}), table, seed=0))
    )
    assert {
        ("missing rate", "marker", None),
        ("5% point", "marker", None),
        ("sd", "visits", None),
    } <= flagged


def test_misspecified_missing_counts_per_row_are_flagged():
    flagged = get_flagged_checks(
        mp.check(
            mp.fit(mp.Mixture(4, "MCAR", structure="basic"), simulate_hospital(3000).values, seed=0)
        )
    )
    assert {("gaps per row", None, "0"), ("gaps per row", None, "1")} <= flagged
