from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

import mnarpp as mp
from mnarpp.inference.mcmc.bridge_sampling import estimate_log_integral
from mnarpp.inference.mcmc.driver import sample_target
from mnarpp.inference.mcmc.mixture_target import MixtureTarget
from mnarpp.inference.mcmc.mode_weights import interleave_draws
from mnarpp.inference.mcmc.options import SamplerOptions
from mnarpp.results.sample_stats import take_retained_draws

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
SPEC = mp.Mixture(2, covariance="diag", structure="basic")
CORNERS = np.array([[0, 0], [0, 10], [10, 0], [10, 10]])


def simulate_square(seed):
    """Return 40 rows at each corner. Exchanging the columns only reorders the rows."""
    half = CORNERS[:, None] + np.random.default_rng(seed).normal(size=(4, 20, 2))
    return np.hstack([half, half[[0, 2, 1, 3], :, ::-1]]).reshape(-1, 2)


def test_memberships_of_a_loaded_fit_average_two_equal_modes(tmp_path):
    mp.fit(SPEC, simulate_square(0), seed=0).save(tmp_path / "fit.nc")
    with pytest.warns(mp.MnarppWarning, match="2 modes, with weights.*50% of rows"):
        result = mp.sample(mp.load(tmp_path / "fit.nc"), draws=500, chains=2, seed=0)
    assert result.arrays["weights"].shape == (2, 500, 2)
    assert result.mode_weights == pytest.approx((0.5, 0.5), abs=0.04)
    by_corner = result.responsibilities[:, 0].reshape(4, 40).mean(axis=1)
    assert np.sort(by_corner) == pytest.approx([0, 0.5, 0.5, 1], abs=0.04)
    assert result.diagnostics.r_hat < 1.03
    assert result.diagnostics.relabelled == 0
    result.save(tmp_path / "posterior.nc")
    assert mp.load(tmp_path / "posterior.nc").mode_weights == result.mode_weights


def test_too_few_draws_to_weight_modes_fail_the_diagnostics():
    result = mp.sample(SPEC, simulate_square(0), draws=8, tune=20, chains=1, n_starts=4, seed=0)
    assert result.mode_weights == (1.0,)
    assert "omitted_modes" in [problem.code for problem in result.diagnostics.problems]


def test_draws_leave_a_fit_whose_mode_has_little_mass():
    values = simulate_square(1)
    fit = mp.fit(SPEC, values, n_starts=4, seed=0)
    # Widening the column that the fit splits favours splitting the other one.
    split = int(np.ptp(fit.arrays["means"], axis=0).argmax())
    values[:, split] += 0.05 * (values[:, split] - np.repeat(CORNERS[:, split], 40))
    fit = replace(fit, table=replace(fit.table, values=np.asfortranarray(values)))
    with pytest.warns(mp.MnarppWarning, match="another mode than the point fit's"):
        result = mp.sample(fit, draws=100, chains=2, seed=0)
    assert np.ptp(result.params["means"].values, axis=0)[1 - split] > 9
    assert result.diagnostics.relabelled == 0


def integrate_partition(result, labels):
    """Return the log marginal likelihood of certain labels, up to a constant, by quadrature."""
    priors = {block.name: block.prior for block in result.space.layout.blocks}
    mean_prior, precision_prior = priors["standardized_means"], priors["standardized_precisions"]
    schema, total = result.table.schema, 0.0
    standardized = (result.table.values - schema.centres) / schema.scales
    means, precisions = np.linspace(-2, 2, 500)[:, None], np.geomspace(0.2, 100, 500)
    for k, j in np.ndindex(2, 2):
        y = standardized[labels == k, j]
        alpha, beta, mu, sigma = (
            np.resize(a, (2, 2))[k, j]
            for a in (precision_prior.alpha, precision_prior.beta, mean_prior.mu, mean_prior.sigma)
        )
        terms = len(y) / 2 * (np.log(precisions) - precisions * (y.var() + (y.mean() - means) ** 2))
        terms += stats.norm.logpdf(means, mu, sigma)
        terms += stats.gamma.logpdf(precisions, alpha, scale=1 / beta) + np.log(precisions)
        total += special.logsumexp(terms)
    return total


def test_weights_of_unequal_modes_match_quadrature():
    values = simulate_square(1)
    values[:, 0] += 0.012 * (values[:, 0] - np.repeat(CORNERS[:, 0], 40))
    result = mp.sample(SPEC, values, draws=500, chains=2, seed=0)
    log_masses = [integrate_partition(result, values[:, j] > 5) for j in (0, 1)]
    expected = special.softmax(log_masses)
    assert 0.1 < expected[0] < 0.3
    is_split_by_first = np.abs(np.diff(result.arrays["means"][..., 0])) > 5
    assert is_split_by_first.mean() == pytest.approx(expected[0], abs=0.03)


class BimodalTarget(MixtureTarget):
    """A mixture of two normals, with a third of its mass around a slope of -1 and the rest at 1."""

    def __init__(self, sd):
        values = np.append(np.linspace(-1, 1, 20), [np.nan] * 5)[:, None]
        fit = mp.fit(mp.Mixture(1, "MNARy", structure="basic"), values, n_starts=1, seed=0)
        super().__init__(fit.space, fit.table, np.zeros(fit.n_parameters))
        [self.index], self.slope_coordinates = self.slope_coordinates, np.empty(0, int)
        self.centres = np.outer([-1, 1], np.eye(self.size)[self.index])
        self.sds = np.array([sd, 1.2 * sd])

    def evaluate_density(self, x, gradient):
        scaled = (self.centres - x) / self.sds[:, None]
        terms = np.log([1, 2]) - self.size * np.log(self.sds) - (scaled**2).sum(axis=1) / 2
        value = np.logaddexp(*terms)
        gradient[:] = np.exp(terms - value) / self.sds @ scaled
        return value

    def maximize(self, x, fixed_indices=None):
        return optimize.minimize(lambda v: -self.evaluate_density(v, np.empty(self.size)), x).x


@pytest.mark.parametrize(
    ("sd", "n_runs"),
    [
        pytest.param(0.1, 2, marks=pytest.mark.long, id="no transitions"),
        pytest.param(0.26, 2, id="few transitions"),
        pytest.param(0.55, 1, marks=pytest.mark.long, id="many transitions"),
    ],
)
def test_mass_is_counted_once_however_often_chains_change_modes(sd, n_runs):
    target = BimodalTarget(sd)
    options = SamplerOptions(
        draws=1000, tune=None, chains=2, cores=1, executor=None, target_accept=None, n_starts=None,
        seed=0, progress=False,
    )  # fmt: skip
    samples = sample_target(target, list(target.centres), options)
    assert samples.stats["mode"].max() + 1 == n_runs
    slopes = take_retained_draws(samples.vectors, samples.stats)[..., target.index]
    expected = np.array([1, 2]) / 3 @ stats.norm.cdf(0, [-1, 1], target.sds)
    assert (slopes < 0).mean() == pytest.approx(expected, abs=0.06)


def test_bridge_sampling_matches_the_gamma_function():
    rng, shapes = np.random.default_rng(0), np.linspace(2, 9, 30)
    estimate, error = estimate_log_integral(
        np.log(rng.gamma(shapes, size=(4000, 30))),
        lambda x: (shapes * x - np.exp(x)).sum(axis=1),
        rng,
    )
    assert abs(estimate - special.gammaln(shapes).sum()) < 3 * error < 0.1


@pytest.mark.parametrize("n_thinned", [20, 200, 1000])
def test_thinned_draws_have_the_weights_of_the_modes(n_thinned):
    indices = interleave_draws([1000, 900], np.array([700, 300]), 4)
    assert all(len(set(chain)) == 1000 for chain in indices)
    thinned = indices.ravel()[np.arange(n_thinned) * 4000 // n_thinned]
    assert (thinned >= 1000).mean() == pytest.approx(0.3, abs=0.5 / np.sqrt(n_thinned))
