"""Detection of redundant columns, and the table that is left to fit."""

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from mnarpp.data.column_notes import check_converted_columns
from mnarpp.inference.structure.automatic import prepare_screened_table
from tests.support.redundant_tables import (
    DERIVED_COLUMNS,
    ITEMS,
    PARTS,
    create_dummies,
    simulate_clean_table,
)

CLEAN = simulate_clean_table()
COMPLETE = simulate_clean_table(missing_rate=0)


def prepare(table, sample_weight=None, **options):
    return prepare_screened_table(mp.Mixture(2, **options), table, sample_weight)


def assert_same_model_input(actual, expected):
    assert actual.schema.columns == expected.schema.columns
    np.testing.assert_array_equal(actual.values, expected.values)


@pytest.mark.parametrize("kind", DERIVED_COLUMNS)
def test_derived_column_leaves_the_clean_table(kind):
    table = CLEAN.assign(extra=DERIVED_COLUMNS[kind])
    prepared = prepare(table)
    assert_same_model_input(prepared, prepare(CLEAN))
    [note] = check_converted_columns(prepared.schema)
    assert note.fields == {"columns": ("extra",)}
    assert "'extra'" in note
    pd.testing.assert_frame_equal(prepared.input_frame, table)


@pytest.mark.parametrize("kind", DERIVED_COLUMNS)
def test_order_only_decides_between_equivalent_columns(kind):
    table = CLEAN.assign(extra=DERIVED_COLUMNS[kind]).sample(frac=1, random_state=0).iloc[:, ::-1]
    equivalent = {
        "duplicate": "a",
        "other units": "a",
        "reversed item": "q1",
        "text duplicate": "site",
    }
    assert prepare(table).schema.redundant == (equivalent.get(kind, "extra"),)


@pytest.mark.parametrize("kind", ["other units", "total", "item total", "code", "reversed item"])
def test_redundant_column_fills_a_single_missing_source(kind):
    extra = DERIVED_COLUMNS[kind](COMPLETE)
    prepared = prepare(CLEAN.assign(extra=extra), kinds={"a": "continuous", "q1": "categorical"})
    [relation] = prepared.schema.relations
    sources = list(relation.sources)
    is_determined = CLEAN[sources].isna().sum(axis=1) <= 1
    expected = CLEAN[sources].mask(is_determined, COMPLETE[sources])
    pd.testing.assert_frame_equal(prepared.frame[sources], expected, check_exact=True)


def test_subscales_beside_their_total():
    first, second = (CLEAN[items].sum(axis=1, skipna=False) for items in (ITEMS[:2], ITEMS[2:]))
    table = CLEAN.assign(
        first=first, second=second, total=first + second, mean=(first + second) / 4
    )
    for own in (table, table.iloc[:, ::-1]):
        sources = {r.target: sorted(r.sources) for r in prepare(own).schema.relations}
        assert sources == {"first": ITEMS[:2], "second": ITEMS[2:], "total": ITEMS, "mean": ITEMS}


def test_total_of_a_long_questionnaire_among_other_items():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.binomial(4, rng.beta(3, 3, (3000, 1)), (3000, 60)))
    table = table.mask(rng.random(table.shape) < 0.04)
    table["total"] = table.iloc[:, :30].sum(axis=1, skipna=False)
    [relation] = prepare(table).schema.relations
    assert (relation.target, relation.sources) == ("total", tuple(range(30)))


@pytest.mark.parametrize("function", ["sum", "mean"])
def test_score_of_the_answered_items_needs_no_complete_row(function):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(1 + rng.binomial(4, rng.beta(3, 3, (1000, 1)), (1000, 40)))
    table = table.mask(rng.random(table.shape) < 0.25)
    table["score"] = table.iloc[:, :30].agg(function, axis=1).round(2)
    [relation] = prepare(table).schema.relations
    assert (relation.target, relation.sources) == ("score", tuple(range(30)))
    assert relation.is_partial


def test_total_of_parts_that_were_rounded_afterwards():
    parts = pd.DataFrame(np.random.default_rng(0).normal(50, 10, (200, 3)), columns=PARTS)
    assert prepare(parts.assign(total=parts.sum(axis=1)).round()).schema.redundant == ("total",)


def test_typing_error_does_not_hide_a_total():
    table = COMPLETE.assign(total=DERIVED_COLUMNS["total"])
    table.loc[3, "total"] += 20
    [note] = check_converted_columns(prepare(table).schema)
    assert "'total': the total of 'a', 'b', 'c', except in 1 row" in note


@pytest.mark.parametrize("code", [-999, -999 / 2.54, np.nan])
def test_missing_value_code_does_not_hide_a_copy(code):
    table = COMPLETE.assign(inches=COMPLETE["a"] / 2.54)
    table.loc[::12, ["a", "inches"]] = -999, code
    assert_same_model_input(prepare(table), prepare(table.drop(columns="inches")))


@pytest.mark.parametrize("options", [{}, {"drop_first": True}])
@pytest.mark.parametrize("is_named", [True, False])
def test_dummies_are_one_categorical_column(options, is_named):
    dummies = create_dummies(CLEAN["site"], **options)
    dummies = dummies if is_named else dummies.rename(columns=lambda name: name[5:])
    prepared = prepare(CLEAN.drop(columns="site").join(dummies))
    [name] = prepared.schema.merged
    assert (name == "site") == is_named
    assert prepared.schema.names == [*PARTS, *ITEMS, name]
    np.testing.assert_array_equal(
        pd.factorize(prepared.frame[name])[0], CLEAN["site"].factorize()[0]
    )


def test_dummy_of_missing_values_is_not_a_level():
    table = pd.get_dummies(CLEAN, dummy_na=True)
    assert_same_model_input(prepare(table), prepare(CLEAN))


def test_partly_missing_dummies_give_the_level_where_they_determine_it():
    dummies = create_dummies(COMPLETE["site"])
    dummies = dummies.mask(np.random.default_rng(0).random(dummies.shape) < 0.2)
    is_known = dummies.eq(1).any(axis=1) | (dummies.isna().sum(axis=1) == 1)
    merged = prepare(COMPLETE[PARTS].join(dummies)).frame["site"]
    pd.testing.assert_series_equal(merged.astype("str"), COMPLETE["site"].where(is_known))


@pytest.mark.parametrize("options", [{}, {"drop_first": True}, {"dummy_na": True}])
def test_dummies_beside_their_column(options):
    table = CLEAN.join(pd.get_dummies(CLEAN["site"], prefix="site", **options))
    assert_same_model_input(prepare(table), prepare(CLEAN))


def simulate_related_columns():
    """Yield tables whose columns are related, but do not determine each other."""
    rng = np.random.default_rng(0)
    trait = rng.normal(size=(400, 1))
    yield "repeated measurements", (100 + 15 * trait + rng.normal(0, 0.5, (400, 4))).round(1)
    yield "agreeing raters", (3 + trait + rng.normal(0, 0.1, (400, 5))).round().clip(1, 5)
    yield "agreeing tests", trait + rng.normal(0, 0.05, (400, 4)) > 0
    yield "growth", (120 + 6 * trait + np.cumsum(rng.normal(6, 0.7, (400, 6)), axis=1)).round()
    rare = np.zeros((400, 6))
    rare[np.arange(30), np.arange(30) % 6] = 1
    yield "rare items", pd.DataFrame(rare).add_prefix("symptom_")
    yield "rare unnamed items", rare
    smokes = rng.random(400) < 0.4
    amount = np.where(smokes, rng.choice(["light", "heavy"], 400), "not asked")
    quit_attempt = smokes & (rng.random(400) < 0.5)
    yield (
        "skip pattern",
        pd.DataFrame(
            {
                "smokes": smokes,
                "amount": amount,
                "tried": pd.Series(1.0 * quit_attempt).where(smokes),
                "succeeded": pd.Series(rng.integers(2, size=400)).where(quit_attempt),
                "ever": ~smokes & (rng.random(400) < 0.5),
            }
        ),
    )
    yield "tiny", COMPLETE.head(8).assign(total=DERIVED_COLUMNS["total"])
    yield "copies of a few rows", rng.random((12, 30)).repeat(10, axis=0)
    yield "wide", rng.normal(size=(30, 60)).round(1)


@pytest.mark.parametrize(
    "table", [pytest.param(table, id=name) for name, table in simulate_related_columns()]
)
def test_related_columns_are_kept(table):
    assert prepare(table).schema.relations == ()


@pytest.mark.parametrize(
    "options",
    [
        {"structure": "basic"},
        {"kinds": {"total": "continuous"}},
        {"ignorable": ["total"]},
        {"structure": mp.Structure(transforms=["total"])},
    ],
)
def test_exempt_column_is_kept(options):
    table = CLEAN.assign(total=DERIVED_COLUMNS["total"])
    assert prepare(table, **options).schema.names == list(table)


def test_total_is_found_among_many_correlated_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame((rng.normal(size=(600, 150)) + 2 * rng.normal(size=(600, 1))).round(1))
    table["total"] = table.iloc[:, 20:28].sum(axis=1)
    assert prepare(table.mask(rng.random(table.shape) < 0.05)).schema.redundant == ("total",)


def test_dummies_are_merged_under_hierarchical_names():
    table = pd.concat({"wave 1": pd.get_dummies(COMPLETE)}, axis=1)
    assert [len(names) for names in prepare(table).schema.merged.values()] == [4]


def test_declared_copy_replaces_its_original():
    table = CLEAN.assign(inches=DERIVED_COLUMNS["other units"])
    assert prepare(table, kinds={"inches": "lognormal"}).schema.redundant == ("a",)


def test_frequencies_are_evidence_and_rows_without_weight_are_not():
    table = pd.DataFrame({"sex": list("ffmmm"), "code": [1, 1, 2, 2, 1], "ill": [0, 1, 0, 1, 1]})
    assert prepare(table, [20, 20, 20, 20, 0]).schema.redundant == ("code",)
    assert prepare(table, [2, 2, 2, 2, 0]).schema.redundant == ()
    assert prepare(table, [20, 20, 20, 20, 1]).schema.redundant == ()
