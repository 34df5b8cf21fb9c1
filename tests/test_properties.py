"""Any table gives finite results or an InputError, and results round-trip through save."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mnarpp as mp
from mnarpp.data.kinds import KINDS
from mnarpp.spec.mechanism import PRESETS
from mnarpp.spec.mixture import COVARIANCES
from tests.support.assertions import assert_same

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::mnarpp.exceptions.MnarppWarning"
)

#: MNARPP_EXAMPLES=10 multiplies the number of examples by 10.
EXAMPLE_MULTIPLIER = int(os.environ.get("MNARPP_EXAMPLES", "1"))
MIN_ACCEPTANCE_RATE = 0.4
FAST_OPTIONS = {"n_starts": 2, "seed": 0, "progress": False}
#: Each column's generator, a function of the rng and group labels, and its compatible kinds.
COLUMN_GENERATORS = {
    "normal": (lambda rng, g: rng.normal(4 * g), ["continuous", "binned"]),
    "huge": (lambda rng, g: 1e12 * rng.normal(g) + 1e15, ["continuous", "lognormal"]),
    "tiny": (lambda rng, g: 1e-12 * rng.lognormal(g), ["continuous", "lognormal"]),
    "heavy_tailed": (lambda rng, g: rng.standard_cauchy(len(g)) ** 3, ["continuous", "binned"]),
    "censored": (lambda rng, g: np.maximum(rng.normal(g), 0), ["continuous", "binned"]),
    "group": (lambda rng, g: g, ["continuous", "categorical", "poisson"]),
    "counts": (lambda rng, g: rng.poisson(1 + 6 * g), ["count", "poisson", "negative_binomial"]),
    "overdispersed": (
        lambda rng, g: rng.geometric(0.3 / (1 + 9 * g)),
        ["count", "negative_binomial"],
    ),
    "strings": (lambda rng, g: np.array(list("abcd"))[g + rng.integers(2, size=len(g))], []),
    "booleans": (lambda rng, g: rng.random(len(g)) < 0.2 + 0.3 * g, ["categorical"]),
    "constant": (lambda rng, g: np.full(len(g), 3.0), ["continuous", "count"]),
}


def create_settings(n):
    return settings(
        max_examples=n * EXAMPLE_MULTIPLIER,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def generate_table(draw, min_columns=1, weighted=True):
    """Return a table, its declared kinds, and its row weights as keyword arguments."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n_rows = draw(st.sampled_from([*[40, 25, 80] * 3, 12, 5, 2, 1]))
    groups = rng.integers(draw(st.integers(1, 3)), size=n_rows)
    names = st.text(max_size=3) | st.integers(0, 9)
    columns, kinds = {}, {}
    for name in draw(st.lists(names, min_size=min_columns, max_size=5, unique=True)):
        generate_column, compatible_kinds = COLUMN_GENERATORS[
            draw(st.sampled_from(list(COLUMN_GENERATORS)))
        ]
        rates = draw(st.lists(st.sampled_from([0.2, 0, 0.6, 1]), min_size=3, max_size=3))
        missing_mask = rng.random(n_rows) < np.take(rates, groups) * draw(
            st.sampled_from([1, 1, 0])
        )
        columns[name] = pd.Series(generate_column(rng, groups)).mask(missing_mask)
        arbitrary_kind = draw(st.sampled_from(list(KINDS)))
        if kind := draw(st.sampled_from([*[None, *compatible_kinds] * 4, arbitrary_kind])):
            kinds[name] = kind
    weights = [
        {},
        {"sample_weight": rng.integers(4, size=n_rows)},
        {"survey_weight": rng.lognormal(0, 2, n_rows)},
    ]
    return pd.DataFrame(columns), kinds, draw(st.sampled_from(weights)) if weighted else {}


@st.composite
def generate_problem(draw, weighted=True):
    """Return a specification, a table and its row weights."""
    table, kinds, weights = draw(generate_table(weighted=weighted))
    complete = [name for name, cells in table.items() if cells.notna().all()][: table.shape[1] - 1]
    mechanism = draw(st.sampled_from(list(PRESETS)))
    ignorable = list(table)[: draw(st.integers(0, 1))]
    spec = mp.Mixture(
        draw(st.sampled_from([2, 3, 1, 4])),
        mechanism,
        link=draw(st.sampled_from(["probit", "logit"])),
        covariance=draw(st.sampled_from(list(COVARIANCES))),
        kinds=kinds,
        ignorable=ignorable,
        covariates=[name for name in complete if name not in ignorable][: draw(st.integers(0, 1))],
    )
    return spec, table, weights


#: Whether each call of the running test was accepted.
ACCEPTED = []


@pytest.fixture(autouse=True)
def require_min_acceptance_rate():
    """Fail a property that holds vacuously because too many tables are rejected."""
    ACCEPTED.clear()
    yield
    assert np.mean(ACCEPTED) >= MIN_ACCEPTANCE_RATE, ACCEPTED


def call_unless_rejected(function, *arguments, **options):
    try:
        result = function(*arguments, **options)
    except mp.InputError as error:
        if "finite likelihood" in str(error):
            raise
        result = None
    ACCEPTED.append(result is not None)
    return result


def assert_valid_result(result, table):
    membership = result.membership.to_numpy()
    assert len(membership) == len(table)
    assert (membership >= 0).all()
    np.testing.assert_allclose(membership.sum(axis=1), 1)
    assert np.isfinite(result.params["weights"]).all()
    assert "clusters" in repr(result.summary()).lower()


def assert_finite(result, table):
    assert_valid_result(result, table)
    assert all(np.isfinite(array).all() for array in result.params.values())
    for imputed in (result.impute(), *result.impute(1)):
        assert imputed[list(result.kinds)].notna().all(axis=None)


def assert_save_round_trip(result):
    with tempfile.TemporaryDirectory() as directory:
        loaded = mp.load(result.save(Path(directory) / "result.nc"))
    assert_same(result, loaded)
    assert_same(result.membership, loaded.membership)
    assert repr(loaded.summary()) == repr(result.summary())


@pytest.mark.slow
@create_settings(100)
@given(generate_problem(), st.sampled_from(["map", "ml", "sem"]))
def test_fit_is_finite_or_rejected(problem, method):
    spec, table, weights = problem
    if fit := call_unless_rejected(mp.fit, spec, table, method=method, **weights, **FAST_OPTIONS):
        assert_finite(fit, table)
        assert np.isfinite([fit.log_likelihood, fit.bic, fit.icl]).all()


@create_settings(20)
@given(generate_problem())
def test_fit_round_trips_through_save_and_load(problem):
    spec, table, weights = problem
    if fit := call_unless_rejected(mp.fit, spec, table, **weights, **FAST_OPTIONS):
        assert_save_round_trip(fit)


@create_settings(15)
@given(generate_table(min_columns=3), st.sampled_from([2, 1, [1, 2, 3]]), st.sampled_from([0, 3]))
def test_semiparametric_fit_is_finite_or_rejected(table_input, n_clusters, n_bootstrap):
    table, kinds, weights = table_input
    options = {"kinds": kinds, "n_bootstrap": n_bootstrap, **weights, **FAST_OPTIONS}
    if fit := call_unless_rejected(mp.fit_semiparametric, table, n_clusters, **options):
        assert_valid_result(fit, table)
        assert np.isfinite(fit.smoothed_log_likelihood)
        assert_save_round_trip(fit)


@create_settings(12)
@given(generate_table(), st.sampled_from(["icl", "bic"]))
def test_search_is_finite_or_rejected(table_input, criterion):
    table, kinds, weights = table_input
    options = {"kinds": kinds, "criterion": criterion, **weights, **FAST_OPTIONS}
    comparison = call_unless_rejected(
        mp.search, table, [1, 2], mechanisms=["MCAR", "MNARzj"], **options
    )
    if comparison is not None and (best := call_unless_rejected(lambda: comparison.best)):
        assert_finite(best, table)


@create_settings(6)
@given(generate_problem(weighted=False))
@pytest.mark.long
def test_posterior_is_finite_or_rejected(problem):
    spec, table, _ = problem
    if posterior := call_unless_rejected(
        mp.sample, spec, table, draws=8, tune=10, chains=2, **FAST_OPTIONS
    ):
        assert_finite(posterior, table)
        assert_save_round_trip(posterior)
