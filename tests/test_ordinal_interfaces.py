"""Ordinal columns through each public interface."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytensor
import pytest

import mnarpp as mp
from mnarpp.cli.main import main
from mnarpp.data.kinds import KINDS
from mnarpp.results.imputation import compute_expected_values
from tests.support.ordinal_scenarios import ORDINAL_KINDS, SEVERITY, create_ordinal_table

SPEC = mp.Mixture(2, "MNARz", kinds=ORDINAL_KINDS)
TABLE, LABELS = create_ordinal_table()


@pytest.fixture(scope="module")
def fit():
    return mp.fit(SPEC, TABLE, n_starts=4, seed=0)


def get_probabilities(result, name):
    """Return a column's (level, cluster) probabilities."""
    rows = result.estimates().query("quantity == 'probability' and column == @name")
    return rows["estimate"].to_numpy().reshape(-1, 2)


def fit_column(cells, kind="ordinal"):
    table = pd.DataFrame({"item": cells})
    return mp.fit(mp.Mixture(1, kinds=kind), table, seed=0).table.schema.columns[0]


def test_ordered_categorical_is_ordinal_unless_basic_or_declared(fit):
    def get_kind(**options):
        return mp.fit(replace(SPEC, **options), TABLE, n_starts=1, seed=0).kinds["pain"]

    assert (fit.kinds["pain"], fit.kinds["site"]) == ("ordinal", "categorical")
    assert get_kind(structure=fit.structure) == "ordinal"
    assert get_kind(structure="basic") == "categorical"
    assert get_kind(kinds={"pain": "categorical"}) == "categorical"


def test_summary_suggests_ordinal_for_consecutive_codes():
    summary = mp.fit(mp.Mixture(1), TABLE, seed=0).summary()
    remarks = summary.tables["Columns"]["remark"]
    assert remarks.index[remarks.str.contains("'ordinal'")].tolist() == ["rating", "mood"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([10, 2, 1], (1, 2, 10)),
        (["10", "2", "1"], ("1", "2", "10")),
        ([True, False], (False, True)),
        (pd.Categorical([1, 2, 3], [2, 3, 1]), (1, 2, 3)),
        (pd.Categorical([1, 2, 3], [2, 3, 1], ordered=True), (2, 3, 1)),
        (pd.Categorical(["severe", "mild", "none"], dtype=SEVERITY), ("none", "mild", "severe")),
    ],
)
def test_declared_column_uses_order_of_levels(cells, expected):
    column = fit_column(cells)
    assert (column.kind, column.levels) == ("ordinal", expected)


def test_constant_column_is_categorical():
    assert fit_column([3, 3, 3]).kind == "categorical"


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        (["low", "high", "medium"], "unordered_levels"),
        (pd.Categorical(["low", "high"]), "unordered_levels"),
        (["1", "1.0", "2"], "unordered_levels"),
        (np.arange(102), "limit_exceeded"),
    ],
)
def test_invalid_ordinal_column_is_rejected(cells, code):
    with pytest.raises(mp.InputError, match="'item'") as error:
        fit_column(cells)
    assert error.value.message.code == code


@pytest.mark.parametrize("method", ["ml", "sem"])
def test_other_methods_agree_with_mode(method):
    fit, other = (
        mp.fit(mp.Mixture(2), TABLE[["age", "pain"]], method=name, n_starts=2, seed=0)
        for name in ("map", method)
    )
    expected = get_probabilities(fit, "pain")
    assert get_probabilities(other, "pain") == pytest.approx(expected, abs=0.01)


def test_frequency_weights_equal_copies_with_covariate():
    table = TABLE[:120].assign(dose=np.linspace(0, 1, 120) + LABELS[:120])
    spec, weights = replace(SPEC, covariates=["dose"]), 1 + np.arange(120) % 3
    weighted = mp.fit(spec, table, sample_weight=weights, n_starts=2, seed=0)
    copied = mp.fit(spec, table.loc[table.index.repeat(weights)], n_starts=2, seed=0)
    assert weighted.bic == pytest.approx(copied.bic, abs=1e-3)


def test_search_finds_two_clusters():
    options = {"mechanisms": ["MNARz"], "kinds": {"mood": "ordinal"}, "n_starts": 2, "seed": 0}
    best = mp.search(TABLE[["age", "pain", "mood"]], n_clusters=[1, 2, 3], **options).best
    assert (best.spec.n_clusters, best.kinds["pain"]) == (2, "ordinal")


def test_compare_prefers_ordinal_to_categorical(fit):
    categorical = mp.fit(mp.Mixture(2, "MNARz", structure="basic"), TABLE, n_starts=2, seed=0)
    assert mp.compare({"categorical": categorical, "ordinal": fit}).best is fit


@pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
def test_posterior_is_centred_on_mode():
    fit = mp.fit(mp.Mixture(2), TABLE[["age", "pain"]], n_starts=2, seed=0)
    posterior = mp.sample(fit, draws=100, tune=100, chains=2, seed=0)
    draws = posterior.idata.posterior["ordinal_thresholds"]
    errors = draws.mean(("chain", "draw")) - fit.params["ordinal_thresholds"]
    assert (abs(errors) < 0.5 * draws.std(("chain", "draw"))).all()


@pytest.mark.slow
def test_pymc_model_starts_at_mode(fit):
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        model = mp.build_model(fit)
        gradient = model.dlogp(jacobian=False)
        log_likelihood, gradient = model.compile_fn(
            [model.logp(model.observed_RVs), gradient], inputs=model.value_vars
        )(model.initial_point())
    assert log_likelihood == pytest.approx(fit.log_likelihood)
    assert gradient == pytest.approx(0, abs=0.05)


def test_simulated_levels_have_fitted_probabilities(fit):
    from_fit = mp.simulate(fit, n_rows=40_000, seed=0)
    from_params = mp.simulate(SPEC, fit.params, n_rows=40_000, seed=0)
    assert from_fit.table["pain"].dtype == SEVERITY
    for simulation in (from_fit, from_params):
        for name in ("pain", "rating", "relapse"):
            shares = pd.crosstab(simulation.complete[name], simulation.labels, normalize="columns")
            assert shares.to_numpy() == pytest.approx(get_probabilities(fit, name), abs=0.015)


def test_default_simulation_can_be_fitted():
    spec = mp.Mixture(2, "MNARz", kinds="ordinal")
    simulation = mp.simulate(spec, n_rows=400, seed=0)
    labels = mp.fit(spec, simulation.table, n_starts=4, seed=0).labels
    assert np.mean(labels == simulation.labels) > 0.85


@pytest.mark.parametrize("thresholds", [[1, 0], [0, 0], [], [[0, 1], [0, 2]]])
def test_simulate_rejects_invalid_thresholds(thresholds):
    params = {"ordinal_locations": {"item": [0, 1]}, "ordinal_thresholds": {"item": thresholds}}
    with pytest.raises(mp.InputError, match="ordinal_thresholds"):
        mp.simulate(mp.Mixture(2), params)


def test_imputation_is_most_probable_level(fit):
    is_missing = TABLE["pain"].isna()
    probabilities = fit.membership[is_missing].to_numpy() @ get_probabilities(fit, "pain").T
    assert fit.impute()["pain"].dtype == SEVERITY
    # The mixture's own imputations: ``impute`` adds the other columns' main effects to them.
    imputed = compute_expected_values(fit.parameter_draws, fit.table)
    codes = imputed[is_missing, TABLE.columns.get_loc("pain")]
    assert codes.tolist() == probabilities.argmax(axis=1).tolist()


def test_multiple_imputation_keeps_observed_cells_and_levels(fit):
    for imputed in fit.impute(n=2, seed=0):
        assert set(imputed["stage"]) == {0, 10, 20}
        pd.testing.assert_frame_equal(imputed.mask(TABLE.isna()), TABLE)


def test_predictive_checks_of_levels_pass(fit):
    checks = mp.check(fit, seed=0).table
    assert len(checks.query("check == 'level share' and column == 'rating'")) == 6
    assert not checks["flagged"].any()


def test_save_and_load_round_trip(fit, tmp_path):
    loaded = mp.load(fit.save(tmp_path / "fit.nc"))
    assert loaded.kinds == fit.kinds
    assert loaded.params.equals(fit.params)
    assert loaded.predict_proba(TABLE.astype({"pain": object})).equals(fit.membership)


def test_estimator_matches_fit(fit):
    estimator = mp.MixtureEstimator(
        2, mechanism="MNARz", kinds=ORDINAL_KINDS, n_starts=4, random_state=0
    )
    assert estimator.fit(TABLE).predict_proba(TABLE) == pytest.approx(fit.membership.to_numpy())


def test_semiparametric_fit_takes_ordinal_as_categorical():
    declared = mp.fit_semiparametric(TABLE, 2, kinds=ORDINAL_KINDS, n_starts=2, seed=0)
    inferred = mp.fit_semiparametric(TABLE, 2, n_starts=2, seed=0)
    assert declared.kinds == inferred.kinds
    assert declared.membership.equals(inferred.membership)


@pytest.mark.slow
def test_command_line_fits_and_reports_ordinal_columns(tmp_path):
    TABLE[["rating", "pain", "age"]].to_parquet(path := tmp_path / "table.parquet")
    flags = "--clusters 2 --mechanism MNARz --covariance diag --starts 2 --seed 0 --no-posterior"
    flags += " --kind rating=ordinal"
    assert main(["analyze", str(path), *flags.split(), "--out", str(tmp_path / "output")]) == 0
    kinds = mp.load(tmp_path / "output/result.nc").kinds
    assert kinds == {"rating": "ordinal", "pain": "ordinal", "age": "continuous"}
    assert KINDS["ordinal"].description in (tmp_path / "output/report.html").read_text("utf-8")
