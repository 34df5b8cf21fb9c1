"""Censored columns through each public interface."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from mnarpp.cli.main import main
from mnarpp.data.table import prepare_table
from tests.support.censored_scenarios import create_censored_table

SPEC = mp.Mixture(2, "MNARz")
TABLE, COMPLETE, LABELS = create_censored_table()


@pytest.fixture(scope="module")
def fit():
    return mp.fit(SPEC, TABLE, n_starts=4, seed=0)


def test_kind_and_scale_are_inferred(fit):
    assert fit.kinds == {"marker": "censored_lognormal", "level": "censored", "age": "continuous"}
    assert prepare_table(TABLE, fit.kinds).schema == fit.table.schema
    declared = prepare_table(TABLE, {"marker": "censored_normal"})
    assert declared.schema.columns[0].limits == (2, 40)


def test_positive_normal_column_keeps_its_scale():
    cells = COMPLETE["age"][LABELS == 0] - 30
    table = cells.astype(object).mask(cells < 12, "<12").to_frame()
    assert prepare_table(table).schema.columns[0].kind == "censored"


def test_mostly_censored_positive_column_is_lognormal():
    table = COMPLETE[["marker"]].astype(object).mask(COMPLETE < 25, "<25")
    assert prepare_table(table).schema.columns[0].kind == "censored_lognormal"


def test_search_tries_no_slope_on_censored_column():
    table = create_censored_table(missing_rate=0)[0]
    table["level"] = table["level"].mask(COMPLETE["age"] + 6 * COMPLETE["level"] > 85)
    structure = mp.Structure(missing_predictors=None)
    best = mp.search(table, n_clusters=2, structure=structure, n_starts=2, seed=0).best
    assert not best.params["slopes"].any()


@pytest.mark.parametrize(
    ("cell", "limit", "sign"),
    [("<5", 5, -1), (" <= 0.5", 0.5, -1), ("≤-1", -1, -1), (">1e3", 1000, 1), ("≥10", 10, 1)],
)
def test_limit_is_parsed(cell, limit, sign):
    table = prepare_table(pd.DataFrame({"x": [cell, "-1.5", 2, None]}))
    assert (table.censoring.limits[0, 0], table.censoring.signs[0, 0]) == (limit, sign)
    assert table.mask[:, 0].tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("cells", "kinds", "expected"),
    [
        (["160", "<10", "20", ">160"], None, ("categorical", ("<10", "20", "160", ">160"))),
        (["160", "<10", "20", ">160"], "ordinal", ("ordinal", ("<10", "20", "160", ">160"))),
        (["<=50", ">50"], None, ("categorical", ("<=50", ">50"))),
        (["<18", "18-65", ">65"], None, ("categorical", ("18-65", "<18", ">65"))),
    ],
)
def test_limits_among_codes_are_levels(cells, kinds, expected):
    [column] = prepare_table(pd.DataFrame({"x": cells * 5}), kinds).schema.columns
    assert (column.kind, column.levels) == expected


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda: prepare_table([["<5"], [">9"], [7]], "censored"), "degenerate_scale"),
        (lambda: prepare_table([["<0"], [1], [2]], "censored_lognormal"), "outside_support"),
        (lambda: prepare_table([["<LOD"], [1], [2]], "censored"), "non_numeric_values"),
        (lambda: prepare_table(TABLE.dropna(), covariates=["marker"]), "non_numeric_values"),
        (lambda: mp.fit(mp.Mixture(2, "MNARy"), TABLE[["marker"]]), "slope_not_supported"),
        (lambda: mp.sample(SPEC, TABLE, missing="nodes"), "censored_nodes"),
        (lambda: mp.fit_semiparametric(TABLE, 2), "censored_not_supported"),
    ],
)
def test_unsupported_input_is_rejected(call, code):
    with pytest.raises(mp.InputError) as error:
        call()
    assert error.value.message.code == code


def test_censored_cells_count_as_observed(fit):
    rates = fit.params["weights"] @ fit.params["missing_rates"]
    assert rates.to_numpy() == pytest.approx(TABLE.isna().mean(axis=None), abs=0.005)
    assert fit.outliers.empty


@pytest.mark.parametrize("n", [None, 1])
def test_imputations_lie_within_intervals(fit, n):
    imputed = fit.impute(n, seed=0)[0] if n else fit.impute()
    assert imputed.dtypes.eq(float).all()
    assert imputed.notna().all(axis=None)
    assert imputed["marker"][TABLE["marker"] == "<2"].between(0, 2, "neither").all()
    assert imputed["marker"][TABLE["marker"] == ">40"].min() > 40
    assert imputed["level"][TABLE["level"] == "≥ 3"].min() > 3
    is_exact = TABLE == COMPLETE
    assert imputed[is_exact].equals(COMPLETE[is_exact])


def test_whole_numbers_are_not_imputed_at_their_limit():
    markers = COMPLETE["marker"].round()
    table = COMPLETE.assign(marker=markers.astype(object).mask(markers < 2, "<2"))
    fit = mp.fit(replace(SPEC, kinds={"marker": "censored_normal"}), table, n_starts=4, seed=0)
    assert fit.impute(1, seed=0)[0]["marker"][markers < 2].between(0, 2 - 1e-9, "neither").all()


def test_stochastic_em_agrees_with_maximum_likelihood():
    fit, other = (mp.fit(SPEC, TABLE, method=name, n_starts=2, seed=0) for name in ("ml", "sem"))
    assert other.params["means"].values == pytest.approx(fit.params["means"].values, abs=0.05)
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=1)


def test_frequency_weights_equal_copies_with_covariate():
    table = TABLE[:120].assign(dose=np.linspace(0, 1, 120) + LABELS[:120])
    spec, weights = replace(SPEC, covariates=["dose"]), 1 + np.arange(120) % 3
    weighted = mp.fit(spec, table, sample_weight=weights, n_starts=2, seed=0)
    copied = mp.fit(spec, table.loc[table.index.repeat(weights)], n_starts=2, seed=0)
    assert weighted.bic == pytest.approx(copied.bic, abs=1e-3)


def test_compare_ranks_scales_and_rejects_other_limits(fit):
    spec = replace(SPEC, kinds={"marker": "censored_normal"}, structure="basic")
    normal = mp.fit(spec, TABLE, n_starts=2, seed=0)
    assert mp.compare({"normal": normal, "lognormal": fit}).best is fit
    other = mp.fit(SPEC, TABLE.replace(">40", 40.0), n_starts=2, seed=0)
    with pytest.raises(mp.InputError, match="differ in the values"):
        mp.compare([fit, other])


def test_pymc_model_has_likelihood_of_fit(fit):
    model = mp.build_model(fit)
    compute_logp = model.compile_logp([model["table"]], mode="FAST_COMPILE")
    assert compute_logp(model.initial_point()) == pytest.approx(fit.log_likelihood)


def test_simulation_censors_at_fitted_limits(fit):
    simulation = mp.simulate(fit, n_rows=5000, seed=0)
    cells, values = simulation.table["marker"], simulation.complete["marker"]
    assert (cells == "<2").equals((values < 2) & cells.notna())
    assert (cells == ">40").mean() == pytest.approx((TABLE["marker"] == ">40").mean(), abs=0.02)


def test_predictive_checks_pass(fit):
    checks = mp.check(fit, seed=0).table
    assert not checks["flagged"].any()
    lowest = checks.query("check == '5% point' and column == 'marker'")
    assert lowest[["observed", "expected"]].to_numpy() == pytest.approx(2)


def test_save_and_load_round_trip(fit, tmp_path):
    loaded = mp.load(fit.save(tmp_path / "fit.nc"))
    assert loaded.table.schema == fit.table.schema
    assert loaded.predict_proba(TABLE).equals(fit.membership)


@pytest.mark.parametrize(
    "content",
    [
        "x;y\n< 0,5;1\n1.234,5;2\n-999;3\nn.a.;4\n≥10;5\n",
        'x,y\n<0.5,1\n"1,234.5",2\n-999,3\n,4\n≥ 10,5\n',
    ],
)
def test_read_table_normalizes_numbers_of_censored_column(content, tmp_path):
    (path := tmp_path / "table.csv").write_text(content, "utf-8")
    cells = mp.read_table(path, na=-999)["x"]
    assert cells.fillna("").tolist() == ["<0.5", "1234.5", "", "", "≥10"]


def test_command_line_infers_censored_columns(fit, tmp_path, monkeypatch):
    monkeypatch.setattr("mnarpp.reporting.page.render_report", lambda *_, **__: b"")
    TABLE.to_csv(path := tmp_path / "table.csv", index=False, na_rep="NA")
    flags = "--clusters 2 --mechanism MNARz --covariance full --starts 2 --seed 0 --no-posterior"
    assert main(["analyze", str(path), *flags.split(), "--out", str(tmp_path / "output")]) == 0
    assert mp.load(tmp_path / "output/result.nc").bic == pytest.approx(fit.bic, abs=0.01)
