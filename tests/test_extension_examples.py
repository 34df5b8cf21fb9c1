"""The examples of docs/architecture.md extend the model with no other change to the source."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytensor
import pytest
from scipy import special, stats

import mnarpp as mp
from mnarpp.data import kinds, transforms
from mnarpp.model.families import get_family
from mnarpp.results.imputation import compute_expected_values

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
ROOT = Path(__file__).parents[1]
#: The path and the code of each example, whose first line is a comment with the path.
EXAMPLES = re.findall(
    r"^```py\n# (\S+)\n(.*?)^```",
    (ROOT / "docs" / "architecture.md").read_text("utf-8"),
    re.MULTILINE | re.DOTALL,
)
WEIGHTS, MISSING_RATES = np.array([0.65, 0.35]), np.array([0.1, 0.3])
#: The columns of the new kind. Their table also has the continuous column "x".
COLUMNS = ["a", "b"]
X_MEANS = np.array([0.0, 4.0])
#: For each kind, the name of its variable and the true (cluster, column) values.
TRUE_VALUES = {
    "geometric": ("geometric_rates", np.array([[1.0, 6.0], [9.0, 0.5]])),
    "arcsinh": ("means", np.array([[-1.0, 2.0], [2.5, 0.0]])),
}


def get_examples(path):
    return [code for example_path, code in EXAMPLES if example_path == path]


def execute_in_copy(module, code):
    """Execute ``code`` in a copy of the namespace of ``module``, and return the copy."""
    namespace = dict(vars(module))
    exec(code, namespace)
    return namespace


@pytest.fixture(scope="module", autouse=True)
def registered_examples():
    with pytest.MonkeyPatch.context() as monkeypatch:
        family = ModuleType("mnarpp.model.families.geometric")
        (code,) = get_examples("mnarpp/model/families/geometric.py")
        exec(code, vars(family))
        monkeypatch.setitem(sys.modules, family.__name__, family)
        (code,) = get_examples("mnarpp/data/transforms.py")
        transform = execute_in_copy(transforms, code)["ArcsinhTransform"]
        monkeypatch.setattr(transforms, transform.__name__, transform, raising=False)
        for code in get_examples("mnarpp/data/kinds.py"):
            for name, row in execute_in_copy(kinds, code)["KINDS"].items():
                monkeypatch.setitem(kinds.KINDS, name, row)
        yield
    get_family.cache_clear()


@pytest.fixture(scope="module", params=TRUE_VALUES)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def spec(kind):
    return mp.Mixture(2, "MNARz", covariance="diag", kinds=dict.fromkeys(COLUMNS, kind))


@pytest.fixture(scope="module")
def table(kind):
    """A table that is sampled without mnarpp."""
    rng = np.random.default_rng(0)
    labels = rng.choice(2, 4000, p=WEIGHTS)
    true_values = TRUE_VALUES[kind][1][labels]
    if kind == "geometric":
        values = rng.geometric(1 / (1 + true_values)) - 1.0
    else:
        values = np.sinh(rng.normal(true_values))
    complete = pd.DataFrame(values, columns=COLUMNS).assign(x=rng.normal(X_MEANS[labels]))
    return complete.mask(rng.random(complete.shape) < MISSING_RATES[labels, None])


@pytest.fixture(scope="module")
def fit(spec, table):
    return mp.fit(spec, table, n_starts=4, seed=0)


def get_column_values(params, kind):
    """Return the (..., cluster, column) values of the new kind's variable."""
    variable = params[TRUE_VALUES[kind][0]]
    return variable.sel({variable.dims[-1]: COLUMNS}).to_numpy()


def create_distribution(fit, name):
    """Return the SciPy distribution of a column, on the model scale, with one for each cluster."""
    if fit.kinds[name] == "geometric":
        rates = fit.params["geometric_rates"].sel(geometric=name).to_numpy()
        return stats.geom(1 / (1 + rates), loc=-1)
    params = fit.params.sel(continuous=name, continuous_bis=name)
    return stats.norm(params["means"].to_numpy(), np.sqrt(params["covariances"].to_numpy()))


def test_log_likelihood_matches_scipy(fit, table):
    log_joint = np.log(fit.params["weights"].to_numpy())
    for name in table:
        values, distribution = table[[name]].to_numpy(), create_distribution(fit, name)
        if fit.kinds[name] == "geometric":
            log_density = distribution.logpmf(values)
        elif fit.kinds[name] == "arcsinh":
            log_density = distribution.logpdf(np.arcsinh(values)) - np.log1p(values**2) / 2
        else:
            log_density = distribution.logpdf(values)
        rates = fit.params["missing_rates"].sel(incomplete=name).to_numpy()
        log_observed = np.log1p(-rates) + log_density
        log_joint = log_joint + np.where(np.isnan(values), np.log(rates), log_observed)
    assert fit.log_likelihood == pytest.approx(special.logsumexp(log_joint, axis=1).sum())


def test_fit_recovers_parameters(fit, kind):
    assert fit.converged
    assert fit.params["weights"].to_numpy() == pytest.approx(WEIGHTS, abs=0.03)
    expected = TRUE_VALUES[kind][1]
    assert get_column_values(fit.params, kind) == pytest.approx(expected, rel=0.1, abs=0.1)


@pytest.mark.slow
def test_posterior_is_centred_on_mode(spec, table, kind):
    posterior = mp.sample(spec, table[:400], draws=100, tune=100, chains=2, n_starts=4, seed=0)
    draws = get_column_values(posterior.idata.posterior, kind)
    errors = draws.mean(axis=(0, 1)) - get_column_values(posterior.fit.params, kind)
    assert (np.abs(errors) < 0.5 * draws.std(axis=(0, 1))).all()


def test_simulated_values_have_fitted_means(fit, kind):
    simulation = mp.simulate(fit, n_rows=20_000, seed=0)
    values = simulation.complete[COLUMNS]
    values = np.arcsinh(values) if kind == "arcsinh" else values
    means = values.groupby(np.asarray(simulation.labels)).mean().to_numpy()
    assert means == pytest.approx(get_column_values(fit.params, kind), rel=0.05, abs=0.05)


def test_default_simulation_can_be_fitted(spec):
    simulation = mp.simulate(spec, n_rows=300, seed=0)
    labels = mp.fit(spec, simulation.table, n_starts=4, seed=0).labels
    assert np.mean(np.asarray(labels) == np.asarray(simulation.labels)) > 0.9


def test_imputation_is_conditional_mean(fit, table, kind):
    distribution, is_missing = create_distribution(fit, "a"), table["a"].isna()
    means = distribution.mean()
    if kind == "arcsinh":
        components = map(stats.norm, means, distribution.std(), strict=True)
        means = [c.expect(np.sinh, lb=-30, ub=30) for c in components]
    expected = fit.membership[is_missing].to_numpy() @ means
    own = compute_expected_values(fit.parameter_draws, fit.table)
    assert own[is_missing, fit.table.schema.names.index("a")] == pytest.approx(expected)
    # The table has no main effects, so estimating them changes little.
    assert np.std(fit.impute()["a"][is_missing] - expected) < 0.05 * table["a"].std()


def test_multiple_imputation_keeps_observed_values(fit, table):
    for imputed in fit.impute(n=2, seed=0):
        assert imputed.notna().all(axis=None)
        pd.testing.assert_frame_equal(imputed.mask(table.isna()), table, check_dtype=False)


def test_geometric_quantiles_match_scipy():
    rates, probabilities = np.array([[0.4], [7.0]]), np.array([[0.05], [0.5], [0.95]])
    actual = get_family("geometric").compute_quantiles(
        None, {"geometric_rates": rates}, 0, probabilities
    )
    assert np.array_equal(actual, stats.geom.ppf(probabilities, 1 / (1 + rates[:, 0]), loc=-1))


def test_only_family_with_slope_support_has_slopes(spec, table, kind):
    sloped_spec = replace(spec, mechanism="self-masking")
    slopes = mp.fit(sloped_spec, table[:300], n_starts=2, seed=0).params["slopes"]
    assert slopes.sel(incomplete="x").all()
    assert slopes.sel(incomplete=COLUMNS).any() == (kind == "arcsinh")


def test_summary_names_kind(fit, kind):
    assert kind in str(fit.summary())


def test_predictive_checks_pass(fit):
    checks = mp.check(fit, seed=0).table
    assert len(checks)
    assert not checks["flagged"].any()


def test_save_and_load_round_trip(fit, table, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = mp.load(tmp_path / "fit.nc")
    assert loaded.kinds == fit.kinds
    assert loaded.params.equals(fit.params)
    assert loaded.predict_proba(table).equals(fit.predict_proba(table))


def test_report_describes_kind(fit, kind, tmp_path):
    fit.report(tmp_path / "report.html")
    assert kinds.KINDS[kind].description in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["marginalize", "nodes"])
def test_pymc_model_starts_at_mode(spec, table, missing):
    fit = mp.fit(spec, table[:100], n_starts=4, seed=0)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        model = mp.build_model(fit, missing=missing)
        point = model.initial_point()
        log_likelihood = model.compile_logp(model.observed_RVs)(point)
        gradient = model.compile_dlogp(jacobian=False)(point)
    assert np.isfinite([log_likelihood, *gradient]).all()
    # With nodes the density is that of the missing values too, whose mode differs.
    if missing == "marginalize":
        assert log_likelihood == pytest.approx(fit.log_likelihood)
        assert gradient == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("path", ["mnarpp/model/covariance/tied_diag.py", "mnarpp/spec/mixture.py"])
def test_covariance_example_quotes_source(path):
    (code,) = get_examples(path)
    assert code in (ROOT / path).read_text("utf-8")
