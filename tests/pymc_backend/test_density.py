"""The graph's log density and derivatives, against the function that ``mp.sample`` uses."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import verify_grad

import mnarpp as mp
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.pymc_backend.distribution import find_observed_table
from mnarpp.pymc_backend.factory import create_mixture_model
from mnarpp.pymc_backend.graph_target import GraphTarget
from mnarpp.pymc_backend.observed_table import ObservedTable
from mnarpp.pymc_backend.ops import RowLogLikelihood
from mnarpp.results.laplace import compute_hessian
from mnarpp.spec.mechanism import PRESETS
from mnarpp.spec.mixture import COVARIANCES
from mnarpp.spec.structure import BASIC
from tests.support.censored_scenarios import create_censored_table
from tests.support.model_point import MIXED_KINDS, ModelPoint, create_mixed_table
from tests.support.ordinal_scenarios import ORDINAL_KINDS, create_ordinal_table
from tests.support.predictor_oracle import create_predictor_spec, create_predictor_table
from tests.support.scenarios import simulate_hospital, simulate_seldom_shown
from tests.support.shape_scenarios import simulate_shapes

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")


def create_model(point, has_nodes=False):
    # Any mode marks the model as built-in.
    observed = ObservedTable(point.space, point.table, mode=point)
    return create_mixture_model(observed, point.x, has_nodes)


def compile_density(model):
    """Return the function from the flat unconstrained values to the density and its gradient."""
    start, logp = model.initial_point(), model.logp()
    gradient = pt.concatenate([own.ravel() for own in pytensor.grad(logp, model.value_vars)])
    function = pm.compile(model.value_vars, [logp, gradient])
    shapes = [start[value.name].shape for value in model.value_vars]
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1]
    return function, lambda x: list(map(np.reshape, np.split(x, ends), shapes, strict=True))


def assert_density_matches(model, space, table, x, has_nodes=False):
    """Compare both routes through the graph, Jacobian included, at the start and near it."""
    objective = LogPosterior(space, table, "nuts", has_nodes, mode=x)
    start = np.concatenate([*model.initial_point().values()], axis=None)
    assert start[: len(x)] == pytest.approx(x, abs=1e-8)
    function, split_vector = compile_density(model)
    target, rng = GraphTarget(model, *find_observed_table(model)), np.random.default_rng(0)
    target = target.create_joint_density(x, rng).density if has_nodes else target
    differences = []
    for vector in start + rng.normal(0, 0.1, (3, len(start))):
        expected, actual = np.empty((2, len(vector)))
        if has_nodes:
            objective.likelihood.set_nodes(vector[len(x) :])
        value = objective.evaluate_density(vector[: len(x)], expected[: len(x)])
        expected[len(x) :] = objective.likelihood.node_score
        logp, gradient = function(*split_vector(vector))
        differences.append([logp - value, target.evaluate_density(vector, actual) - value])
        np.testing.assert_allclose([gradient, actual], [expected] * 2, rtol=1e-6, atol=1e-6)
    assert np.ptp(differences, axis=0).max() < 1e-7


def list_mechanism_cases():
    options = zip(PRESETS, cycle(COVARIANCES), cycle(["probit", "logit"] * 2 + ["probit"]))
    for index, (mechanism, covariance, link) in enumerate(options):
        spec = mp.Mixture(
            2 + index % 2, mechanism, covariance=covariance, link=link, kinds=MIXED_KINDS
        )
        marks = [pytest.mark.slow] * (index % 4 > 0)
        yield pytest.param(spec, create_mixed_table, index % 3 == 2, id=mechanism, marks=marks)


@pytest.mark.parametrize(
    ("spec", "create_table", "has_nodes"),
    [
        *list_mechanism_cases(),
        (mp.Mixture(1, "MCAR", kinds=MIXED_KINDS, ignorable="stage"), create_mixed_table, False),
        (mp.Mixture(3, kinds=MIXED_KINDS, covariates="height"), create_mixed_table, True),
        (create_predictor_spec("MNARzj"), create_predictor_table, False),
        (create_predictor_spec("MNARyzj", covariance="diag"), create_predictor_table, True),
        (mp.Mixture(3, kinds=ORDINAL_KINDS), lambda: create_ordinal_table(60)[0], False),
        (mp.Mixture(2), lambda: create_censored_table(100)[0], False),
    ],
)
def test_graph_matches_log_posterior(spec, create_table, has_nodes):
    point = ModelPoint(spec, create_table(), 0.3)
    model = create_model(point, has_nodes)
    assert_density_matches(model, point.space, point.table, point.x, has_nodes)


def assert_fit_density_matches(fit, missing="marginalize"):
    model, x = mp.build_model(fit, missing=missing), fit.space.compute_vector(fit.arrays)
    assert_density_matches(model, fit.space, fit.table, x, missing == "nodes")
    return model


@pytest.mark.parametrize("missing", ["marginalize", "nodes"])
def test_graph_has_shapes_direct_effects_and_outliers(missing):
    table = simulate_shapes("skewed", 60)[0]
    table.loc[0, "a"] = 1e5
    table["c"], table["d"] = (table[n].gt(2).astype(float).mask(table[n].isna()) for n in "cd")
    structure = mp.Structure(
        transforms=["b"], heavy_tails=True, direct_effects=[("c", "b"), ("c", "d")]
    )
    spec = mp.Mixture(2, mp.Mechanism(self_masked=["b"]), structure=structure)
    fit = mp.fit(spec, table, n_starts=2, seed=0)
    model, names = assert_fit_density_matches(fit, missing), ["means", "level_probabilities"]
    outputs = model.replace_rvs_by_values([model[name] for name in names])
    function = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
    for name, array in zip(names, function(model.initial_point()), strict=True):
        np.testing.assert_allclose(array, fit.arrays[name], rtol=1e-6)

    given = {name: fit.arrays[name] for name in find_observed_table(model)[0].names}
    with pm.Model() as own:
        mp.observe("table", fit, **given)
    assert own.compile_logp()({}) == pytest.approx(fit.log_likelihood)


def test_graph_has_borrowing_column_priors_and_frequencies():
    table, rng = simulate_seldom_shown(0, 120), np.random.default_rng(0)
    table["n"] = rng.poisson(4, len(table)) + 0 * table["d"]
    options = {
        "structure": replace(BASIC, borrowing=["d", "n"]),
        "priors": mp.Priors(means={"a": (1, 0.5)}),
    }
    spec = mp.Mixture(2, "MNARzj", kinds={"n": "poisson"}, **options)
    fit = mp.fit(spec, table, sample_weight=rng.integers(1, 4, len(table)), n_starts=2, seed=0)
    assert [term.name for term in assert_fit_density_matches(fit).potentials] == ["borrowed_prior"]


@pytest.fixture(scope="module")
def small_point():
    spec = mp.Mixture(2, "MNARyz", structure="basic")
    return ModelPoint(spec, simulate_hospital(40, d=2, n_clusters=2).values, 0.3)


@pytest.mark.parametrize("has_nodes", [False, True])
def test_op_has_first_and_second_derivatives(small_point, has_nodes):
    space, table, rng = small_point.space, small_point.table, np.random.default_rng(0)
    op = RowLogLikelihood(space, table, has_offsets=True, has_nodes=has_nodes)
    rest = rng.normal(size=2 * table.n_rows + has_nodes * table.missing.sum())
    flat = space.layout.constrain_coordinates(small_point.x)[1]
    is_free = np.isin(np.arange(len(flat)), space.layout.mapping.tie_indices[0])
    start, mask = np.append(flat, rest), np.append(is_free, np.ones(len(rest)))

    def compute_outputs(step, row_weights):
        terms, gradient = op(op.key, start + mask * step, row_weights)
        return pt.concatenate([terms, mask * gradient])

    point = [np.zeros(len(start)), rng.uniform(0.5, 2, table.n_rows)]
    verify_grad(compute_outputs, point, n_tests=1, rng=rng, eps=1e-5, abs_tol=1e-4, rel_tol=1e-4)


def test_hessian_of_the_model_matches_log_posterior(small_point):
    model, x = create_model(small_point), small_point.x
    expected = compute_hessian(LogPosterior(small_point.space, small_point.table, "nuts"), x)
    hessian = model.d2logp(negate_output=False)
    actual = model.compile_fn(hessian, inputs=model.value_vars)(model.initial_point())
    np.testing.assert_allclose(-actual, expected, rtol=1e-3, atol=1e-3)


def test_priors_are_printed_as_what_they_are(small_point):
    model = create_model(small_point)
    text, diagram = model.str_repr(), pm.model_to_mermaid(model)
    for name, distribution in [
        ("weights", "Dirichlet"),
        ("standardized_means", "Normal"),
        ("standardized_precisions", "Wishart"),
        ("table", "MixtureTable"),
    ]:
        assert f"{name} ~ {distribution}" in text
        assert f"{name} ~ {distribution}" in diagram
    assert "means = Deterministic(f(standardized_means))" in text


@pytest.mark.parametrize("name", ["weights", "means", "covariances", "intercepts", "slopes"])
def test_intervention_on_a_variable_reaches_the_likelihood(small_point, name):
    changed = small_point.arrays | {name: small_point.arrays[name][::-1] * 1.0}
    changed["slopes"] = changed["slopes"] + (name == "slopes")
    names = {name, "intercepts"} if name == "slopes" else {name}
    model = pm.do(create_model(small_point), {own: changed[own] for own in names})
    [actual] = model.compile_logp([model["table"]], sum=False)(model.initial_point())
    draws = type(small_point.draws).from_point(small_point.space, changed)
    assert actual == pytest.approx(draws.compute_log_likelihood(small_point.table)[0])


def test_replaced_cells_are_evaluated(small_point):
    model = create_model(small_point)
    cells = model.rvs_to_values[model["table"]].data
    other = pm.observe(model, {"table": cells[::-1].copy()})
    first, second = (
        own.compile_logp([own["table"]], sum=False)(own.initial_point())[0]
        for own in (model, other)
    )
    assert second == pytest.approx(first[::-1])


@pytest.mark.long
def test_numba_backend_makes_one_pass_without_python(small_point):
    function, split_vector = compile_density(create_model(small_point))
    operations = [node.op for node in function.maker.fgraph.toposort()]
    assert sum(isinstance(op, RowLogLikelihood) for op in operations) == 1
    objective = LogPosterior(small_point.space, small_point.table, "nuts")
    objective.evaluate_density(small_point.x, expected := np.empty(len(small_point.x)))
    arguments, modules = split_vector(small_point.x), []
    assert function(*arguments)[1] == pytest.approx(expected)
    sys.setprofile(lambda frame, *_: modules.append(frame.f_globals["__name__"]))
    function(*arguments)
    sys.setprofile(None)
    assert modules
    assert not [name for name in modules if name.startswith("mnarpp")]
    restored = pickle.loads(cloudpickle.dumps(function))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(restored, *arguments).result()[1] == pytest.approx(expected)
