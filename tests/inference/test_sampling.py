import _thread
import itertools
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import mnarpp as mp
from mnarpp.inference.mcmc.mixture_target import MixtureTarget
from mnarpp.inference.mcmc.preconditioner import create_preconditioner
from mnarpp.inference.mcmc.sampling import create_aligned_posterior
from mnarpp.kernel.e_step import run_e_step
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import permute_clusters
from mnarpp.results import predictive_criteria
from mnarpp.results.diagnostics import compute_diagnostics
from tests.support import oracle
from tests.support.assertions import assert_same_posterior
from tests.support.scenarios import (
    CLINIC_KINDS,
    simulate_clinic,
    simulate_gaussian,
    simulate_hospital,
    simulate_self_masked,
)

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")


@pytest.fixture(scope="module")
def posterior():
    return mp.sample(mp.Mixture(2, kinds=CLINIC_KINDS), simulate_clinic(200)[0], seed=0)


@pytest.mark.slow
def test_single_cluster_posterior_matches_conjugacy_and_quadrature():
    table = simulate_clinic(40)[0][["visits", "stage"]]
    draws = mp.sample(
        mp.Mixture(1, "MCAR", kinds={"visits": "poisson"}), table, draws=2500, seed=0
    ).idata.posterior
    visits, stages = table["visits"].dropna(), table["stage"].value_counts().sort_index()
    rate = stats.gamma(1.2 + visits.sum(), scale=1 / (0.2 / visits.mean() + len(visits)))
    level_probability = stats.beta(4 / 3 + stages.iloc[0], 8 / 3 + stages.iloc[1:].sum())
    grid = np.linspace(-5, 3, 4001)
    density = (
        stats.norm(0, 2).pdf(grid)
        * special.ndtr(grid) ** (40 - len(visits))
        * special.ndtr(-grid) ** len(visits)
    )
    expected_cdfs = {
        "count_rates": rate.cdf,
        "level_probabilities": level_probability.cdf,
        "intercepts": lambda x: np.interp(x, grid, density.cumsum() / density.sum()),
    }
    for name, cdf in expected_cdfs.items():
        assert stats.kstest(draws[name].values[..., 0, 0].ravel(), cdf).statistic < 0.025, name


@pytest.mark.slow
def test_covariance_posterior_is_inverse_wishart():
    values = simulate_hospital(25, d=3).complete
    spec = mp.Mixture(1, priors=mp.Priors(mean_sd=1e3))
    result = mp.sample(spec, values, draws=2500, seed=0)
    prior_variances = 0.2 * np.array([column.spread for column in result.table.schema.columns]) ** 2
    distribution = stats.invwishart(3 + 2 + 24, np.diag(prior_variances) + 24 * np.cov(values.T))
    draws, expected_draws = (
        result.idata.posterior["covariances"].values.reshape(-1, 9),
        distribution.rvs(40_000, random_state=0).reshape(-1, 9),
    )
    assert stats.ks_2samp(draws, expected_draws).statistic.max() < 0.03


@pytest.mark.slow
@pytest.mark.long
def test_default_hospital_posterior_converges_and_covers_true_parameters():
    scenario = simulate_hospital()
    result = mp.sample(mp.Mixture(4, "MNARz"), scenario.values, seed=0)
    assert result.diagnostics.ok
    assert result.diagnostics.r_hat <= 1.01
    assert result.diagnostics.divergences == 0
    for name in ("weights", "means", "covariances", "intercepts"):
        draws = result.arrays[name]
        assert (
            np.abs(draws.mean(axis=(0, 1)) - scenario.truth[name]) < 4 * draws.std(axis=(0, 1))
        ).all()


@pytest.mark.slow
@pytest.mark.long
def test_default_self_masked_posterior_converges():
    result = mp.sample(
        mp.Mixture(3, "MNARyzj", covariance="diag"), simulate_self_masked().values, seed=0
    )
    assert result.diagnostics.r_hat <= 1.01
    assert result.diagnostics.ess_bulk > 400


@pytest.mark.parametrize("nodes", [False, True])
@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_preconditioned_gradient_matches_finite_differences(covariance, nodes):
    fit = mp.fit(
        mp.Mixture(2, "MNARykzj", covariance=covariance, kinds=CLINIC_KINDS),
        simulate_clinic(80)[0],
        n_starts=2,
        seed=0,
    )
    rng = np.random.default_rng(0)
    start = fit.space.compute_vector(fit.arrays)
    target = MixtureTarget(fit.space, fit.table, start, nodes)
    preconditioner = create_preconditioner(target, start, rng, 1)
    density, z = preconditioner.create_density(), rng.normal(size=preconditioner.size)
    differences = [
        (density(z + step)[0] - density(z - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(z))
    ]
    assert density(z)[1] == pytest.approx(differences, abs=2e-3, rel=1e-4)
    jacobian = [
        (preconditioner.compute_vectors(z + step) - preconditioner.compute_vectors(z - step)) / 2e-6
        for step in 1e-6 * np.eye(len(z))
    ]
    # The sampled density is the target's, times the Jacobian of the map to its vector.
    log_jacobian = np.linalg.slogdet(jacobian[: fit.n_parameters])[1]
    log_jacobian -= np.linalg.slogdet(preconditioner.matrix)[1]
    point = np.append(preconditioner.compute_vectors(z), preconditioner.compute_nodes(z))
    expected = preconditioner.density.evaluate_density(point, np.empty(len(z))) + log_jacobian
    assert density(z)[0] == pytest.approx(expected, abs=1e-4)
    assert preconditioner.transport
    assert preconditioner.axis_maps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mechanism", "link"),
    [
        ("MNARz", "probit"),
        pytest.param("MNARyz", "probit", marks=pytest.mark.long),
        pytest.param("self-masking", "logit", marks=pytest.mark.long),
    ],
)
def test_nodes_and_marginalize_give_the_same_posterior_and_waic(mechanism, link):
    """A complete column keeps each missing value's posterior unimodal, as the MCSE assumes."""
    slopes = np.array([[1.0, -1.0]] * 2) * (mechanism != "MNARz")
    scenario = simulate_gaussian(
        600, np.array([0.65, 0.35]), 0.8, 0.6, np.full((2, 2), -1.4), slopes, 0
    )
    values = np.column_stack(
        [scenario.values, np.random.default_rng(1).normal(3 * scenario.labels)]
    )
    spec = mp.Mixture(2, mechanism, link=link)
    marginal, nodes = (
        mp.sample(spec, values, missing=m, draws=600, seed=0) for m in ("marginalize", "nodes")
    )
    assert_same_posterior(
        marginal.idata, nodes.idata, ["weights", "means", "covariances", "intercepts", "slopes"]
    )
    assert nodes.waic().elpd == pytest.approx(marginal.waic().elpd, abs=1.5)

    missing_values = nodes.idata.posterior["missing_values"]
    missing_indices = missing_values["missing_row"].values, missing_values["missing_column"].values
    assert np.array_equal(missing_indices, np.nonzero(np.isnan(values)))
    assert (
        np.abs(
            missing_values.mean(("chain", "draw")) - marginal.impute().to_numpy()[missing_indices]
        ).mean()
        < 0.05
    )


def test_seeded_draws_are_independent_of_core_count_and_executor():
    fit = mp.fit(mp.Mixture(2), simulate_hospital(2500).values, n_starts=4, seed=5)
    with ThreadPoolExecutor(3) as executor:
        serial, *others = (
            mp.sample(fit, draws=30, tune=30, seed=5, **options)
            for options in ({"cores": 1}, {"cores": 2}, {"executor": executor})
        )
    assert all(serial.idata.posterior.identical(other.idata.posterior) for other in others)


@pytest.mark.slow
@pytest.mark.long
def test_dask_and_process_pools_give_the_local_draws():
    from distributed import Client, LocalCluster

    spec = mp.Mixture(2, "MNARyz", kinds=CLINIC_KINDS)
    fit = mp.fit(spec, simulate_clinic(100)[0], n_starts=2, seed=0)
    run = partial(mp.sample, fit, draws=30, tune=30, chains=2, missing="nodes", seed=0)
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    expected = run().idata.posterior
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        assert run(executor=client).idata.posterior.identical(expected)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert run(executor=executor).idata.posterior.identical(expected)


def test_log_prior_matches_scipy(posterior):
    log_prior, weights = posterior.idata["log_prior"], posterior.arrays["weights"]
    priors = {block.name: block.prior for block in posterior.space.layout.blocks}
    parameters = posterior.space.standardize_variables(posterior.arrays)
    means, wishart = priors["standardized_means"], priors["standardized_precisions"]
    scales = posterior.table.schema.scales[:3]
    precisions = np.linalg.inv(posterior.arrays["covariances"][0, :20] / np.outer(scales, scales))
    expected = {
        "weights": stats.dirichlet([priors["weights"].concentration] * 2).logpdf(weights[0, :20].T),
        "standardized_means": stats.norm(means.mu, means.sigma)
        .logpdf(parameters["means"][0, :20])
        .sum(axis=(1, 2)),
        "standardized_precisions": sum(
            stats.wishart(wishart.nu, np.diag(1 / wishart.scatter)).logpdf(precisions[:, k].T)
            for k in (0, 1)
        ),
    }
    for name, values in expected.items():
        assert np.ptp(log_prior[name].values[0, :20] - values) < 1e-8, name
    sensitivity = az.psense_summary(posterior.idata, var_names=["weights"])
    assert (sensitivity["prior"] < sensitivity["likelihood"]).all()


@pytest.mark.filterwarnings("ignore:Variables is_missing")
def test_predictive_groups_have_a_variable_for_each_column(posterior):
    table, tree = simulate_clinic(200)[0], posterior.sample_posterior_predictive(25)
    observed, replicated = tree["observed_data"], tree["posterior_predictive"]
    assert list(observed) == list(replicated) == [*table, "is_missing"]
    assert observed["marker"].values == pytest.approx(table["marker"], nan_ok=True)
    assert replicated["marker"].shape == (4, 25, 200)
    assert tree["posterior"].sizes["draw"] == 25
    assert (replicated["is_missing"].sel(column="stage") == replicated["stage"].isnull()).all()
    for name in observed:
        assert float(replicated[name].mean()) == pytest.approx(float(observed[name].mean()), 0.1)
    assert len(az.plot_ppc_dist(tree, kind="ecdf", num_samples=2).viz["plot"]) == 7


def test_column_names_become_valid_variable_names():
    values = np.random.default_rng(0).normal(size=(30, 4))
    table = pd.DataFrame(values, columns=["a/b", 1, "1", "row"])
    tree = mp.sample(mp.Mixture(1), table, draws=10, seed=0).sample_posterior_predictive()
    assert list(tree["posterior_predictive"]) == ["a_b", "1", "1'", "row'"]


def test_new_model_or_table_does_not_recompile(posterior):
    signature_count = len(run_e_step.signatures)
    mp.sample(
        mp.Mixture(3, "MCAR", covariance="tied", link="logit"),
        simulate_hospital(90).values,
        draws=10,
        tune=10,
        seed=0,
    )
    assert len(run_e_step.signatures) == signature_count


def test_keyboard_interrupt_stops_sampling():
    fit = mp.fit(mp.Mixture(4), simulate_hospital().values, n_starts=4, seed=0)
    mp.sample(fit, draws=10, tune=10, seed=0)
    threading.Timer(1.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        mp.sample(fit, draws=50_000, seed=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_idata_is_compatible_with_arviz(posterior):
    assert az.summary(posterior.idata, var_names=["weights"])["mean"].to_numpy(
        float
    ) == pytest.approx(posterior.params["weights"].values)
    assert "means[0, age]" in az.summary(posterior.idata).index
    assert az.plot_trace(posterior.idata, var_names=["weights", "means"]).viz["figure"].item().axes
    actual, expected = posterior.loo(), az.loo(posterior.idata, pointwise=True)
    assert actual.pareto_k.values == pytest.approx(expected.pareto_k.values)
    assert actual.elpd_i.values == pytest.approx(expected.elpd_i.values)
    assert (actual.se, actual.p) == pytest.approx((expected.se, expected.p))
    assert dict(posterior.idata.posterior["means"].sizes) == {
        "chain": 4,
        "draw": 1000,
        "cluster": 2,
        "continuous": 3,
    }


def test_stored_pointwise_log_likelihood_matches_oracle(posterior):
    draw_index = {"chain": 2, "draw": 17}
    params = posterior.idata.posterior.to_dataset().isel(draw_index)
    expected = oracle.compute_row_log_likelihood(params, posterior.kinds, simulate_clinic(200)[0])
    assert posterior.idata.log_likelihood["table"].isel(draw_index).values == pytest.approx(
        expected, abs=1e-8
    )


def test_waic_matches_definition_for_any_chunk_size(posterior, monkeypatch):
    terms = posterior.idata.log_likelihood["table"].values.reshape(4000, -1)
    row_elpd = np.log(np.exp(terms).mean(axis=0)) - terms.var(axis=0, ddof=1)
    monkeypatch.setattr(predictive_criteria, "_MAX_CHUNK_TERMS", 100_000)
    for waic in (
        posterior.waic(),
        predictive_criteria.compute_waic(posterior.parameter_draws, posterior.table),
    ):
        assert waic.kind == "waic"
        assert waic.elpd_i.values == pytest.approx(row_elpd)
        assert (waic.elpd, waic.se) == pytest.approx(
            (row_elpd.sum(), row_elpd.std(ddof=1) * 200**0.5)
        )
    assert posterior.loo().elpd == pytest.approx(posterior.waic().elpd, abs=0.5)


def test_alignment_reverses_label_switching_in_every_parameter(posterior):
    switched = np.random.default_rng(0).random((4, 1000, 1)) < 0.3
    permuted = permute_clusters(posterior.arrays, np.where(switched, [1, 0], [0, 1]))
    for start in (posterior.fit, None):
        parts = (posterior.extras, posterior.sample_stats, start, 0, [])
        aligned = create_aligned_posterior(posterior.space, posterior.table, permuted, *parts)
        assert aligned.idata.posterior.identical(posterior.idata.posterior)
        assert aligned.diagnostics.relabelled == pytest.approx(switched.mean())


def test_multiple_imputations_include_parameter_uncertainty():
    values = np.random.default_rng(0).normal(size=(400, 1))
    values[20:] = np.nan
    result = mp.sample(mp.Mixture(1), values, seed=0)
    means = [table[0].iloc[20:].mean() for table in result.impute(n=400)]
    assert np.std(means) == pytest.approx(
        np.nanstd(values, ddof=1) * np.hypot(20**-0.5, 380**-0.5), rel=0.2
    )


def test_each_failed_diagnostic_includes_a_remedy(posterior):
    assert posterior.diagnostics.ok
    unmixed = {"weights": posterior.arrays["weights"] + 0.05 * np.arange(4)[:, None, None]}
    diagnostics = compute_diagnostics(
        unmixed,
        xr.Dataset({"diverging": (("chain", "draw"), np.eye(4, 1000))}),
        [(1.0, 0.3), (9.0, 0.5)],
        0.0,
    )
    assert diagnostics.r_hat == pytest.approx(
        max(az.rhat(unmixed["weights"][..., k]) for k in (0, 1))
    )
    assert diagnostics.rival_modes == ((1.0, 0.3),)
    for problem, advice in zip(
        diagnostics.problems,
        ["draws=4000", "Increase draws", "target_accept"],
        strict=True,
    ):
        assert advice in problem


def test_low_effective_sample_size_emits_a_warning():
    with pytest.warns(mp.MnarppWarning, match="is below 400"):
        assert not mp.sample(
            mp.Mixture(2), simulate_hospital(100).values, draws=20, tune=20, seed=0
        ).diagnostics.ok


@pytest.mark.parametrize("failing_call", [0, 300])
def test_exception_in_the_density_propagates_unchanged(posterior, failing_call, monkeypatch, capfd):
    evaluate, calls = LogPosterior.evaluate_density, itertools.count()

    def raise_in_chain_thread(self, *arguments):
        in_chain = threading.current_thread() is not threading.main_thread()
        if in_chain and next(calls) >= failing_call:
            raise ZeroDivisionError("in the density")
        return evaluate(self, *arguments)

    monkeypatch.setattr(LogPosterior, "evaluate_density", raise_in_chain_thread)
    with pytest.raises(ZeroDivisionError, match="in the density"):
        mp.sample(posterior.fit, draws=50_000, seed=0)
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::RuntimeWarning")
def test_tree_depth_and_bfmi_match_arviz(depth_limited_posterior):
    result = depth_limited_posterior
    _, expected = az.diagnose(result.idata, show_diagnostics=False, return_diagnostics=True)
    assert result.diagnostics.reached_max_treedepth == expected["treedepth"]["n_max"] > 0
    assert result.diagnostics.bfmi == pytest.approx(expected["bfmi"]["bfmi_values"].min())
    assert any("maximum tree depth" in problem for problem in result.diagnostics.problems)
    assert {"tree_depth", "lp", "acceptance_rate", "energy"} <= set(result.idata["sample_stats"])


@pytest.fixture
def depth_limited_posterior(posterior, monkeypatch):
    monkeypatch.setattr("mnarpp.inference.mcmc.chains._MAX_DEPTH", 1)
    return mp.sample(posterior.fit, draws=100, seed=0)


def test_low_bfmi_is_reported(posterior):
    random_walk = np.random.default_rng(0).normal(size=(4, 1000)).cumsum(axis=1)
    stats = xr.Dataset({"energy": (("chain", "draw"), random_walk)})
    [problem] = compute_diagnostics(posterior.arrays, stats, [], 0.0).problems
    assert "BFMI" in problem


def test_loo_rejects_too_few_draws(posterior):
    with pytest.raises(mp.InputError, match=r"at least 25 draws.*has 24"):
        mp.sample(posterior.fit, draws=12, chains=2, seed=0).loo()
    assert np.isfinite(mp.sample(posterior.fit, draws=25, chains=1, seed=0).loo().elpd)
