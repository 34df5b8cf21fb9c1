"""The semiparametric numerics against direct computation, with no grid and no binning."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from mnarpp.exceptions import InputError
from mnarpp.semiparametric import multistart
from mnarpp.semiparametric.bandwidth import (
    compute_default_bandwidths,
    compute_held_out_scores,
    select_bandwidth,
)
from mnarpp.semiparametric.grid import Grid
from mnarpp.semiparametric.latent_classes import fit_latent_classes
from mnarpp.semiparametric.mm import run_iteration, run_m_step, run_mm
from mnarpp.semiparametric.quantiles import bin_columns, compute_robust_scale
from mnarpp.semiparametric.resampling import align_clusters, resample_row_weights
from tests.support.scenarios import simulate_poster

CONTINUOUS = np.zeros(4, int)
TERTILES = np.array([1, 2]) / 3
NOISES = ["normal", "student", "skewed"]


def fit_with_defaults(values, n_clusters=2, row_weights=None, n_levels=CONTINUOUS):
    row_weights = np.ones(len(values)) if row_weights is None else row_weights
    bandwidths = compute_default_bandwidths(values, n_levels, row_weights, row_weights.sum())
    rng = np.random.default_rng(0)
    return multistart.fit_mixture(values, n_levels, row_weights, bandwidths, n_clusters, 10, rng)


def compute_log_joint_by_quadrature(values, n_levels, membership, bandwidths):
    """Return the log joint after one M-step from `membership`, smoothed by the trapezoid rule."""
    log_joint = np.tile(np.log(membership.mean(axis=0)), (len(values), 1))
    for cells, levels, bandwidth in zip(values.T, n_levels, bandwidths, strict=True):
        observed = ~np.isnan(cells)
        x, shares = cells[observed], membership[observed] / membership[observed].sum(axis=0)
        observed_rates = membership[observed].sum(axis=0) / membership.sum(axis=0)
        log_joint[observed] += np.log(observed_rates)
        log_joint[~observed] += np.log1p(-observed_rates)
        if levels:
            log_joint[observed] += np.log((x[:, None] == x) @ shares)
            continue
        step = bandwidth / 10
        points = step * np.unique(np.rint(x / step)[:, None] + np.arange(-80, 81))
        log_kernel = stats.norm.logpdf(points[:, None], x, bandwidth)
        for k, share in enumerate(shares.T):
            log_density = logsumexp(log_kernel + np.log(share), axis=1)
            log_joint[observed, k] += step * np.exp(log_kernel).T @ log_density
    return log_joint


def simulate_case(case, n=300):
    noise = case if case in NOISES else "student"
    values, n_levels = simulate_poster(n, noise=noise).values, CONTINUOUS
    if case == "outlier":
        values[0, 0] = 1e6 * np.nanstd(values[:, 0])
    if case == "rounded":
        values = np.round(values)
    if case == "mixed":
        values[:, 1], n_levels = np.sign(np.round(values[:, 1])) + 1, np.array([0, 3, 0, 0])
    return values, n_levels


CASES = [*NOISES, "outlier", "rounded", "mixed"]


@pytest.mark.parametrize("case", CASES)
def test_objective_and_memberships_match_quadrature(case):
    values, n_levels = simulate_case(case)
    best = fit_with_defaults(values, n_levels=n_levels)
    membership = best.mixture.compute_membership(values)
    log_joint = compute_log_joint_by_quadrature(
        values, n_levels, membership, best.mixture.grid.bandwidths
    )
    log_likelihoods = logsumexp(log_joint, axis=1, keepdims=True)
    assert best.objective == pytest.approx(log_likelihoods.sum(), rel=1e-5)
    assert membership == pytest.approx(np.exp(log_joint - log_likelihoods), abs=2e-3)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("n_clusters", [2, 4])
def test_objective_never_decreases(case, n_clusters):
    values, n_levels = simulate_case(case)
    row_weights = np.random.default_rng(1).uniform(0.5, 2, (len(values), 1))
    grid = Grid.from_values(values, n_levels, np.full(4, 0.4))
    design = grid.create_design(values)
    start = np.random.default_rng(2).dirichlet(np.ones(n_clusters), (len(values), 3))
    initial_counts = counts = run_m_step(design, row_weights, start.swapaxes(1, 2))
    plain_history = []
    for _ in range(60):
        objective, counts = run_iteration(grid, design, row_weights, counts)
        plain_history.append(objective)
    accelerated = run_mm(grid, design, row_weights, initial_counts, 1e-9)
    assert accelerated.converged.all()
    for history in (np.array(plain_history), accelerated.history):
        assert np.diff(history, axis=0).min() > -1e-9
        assert (history[-1] > history[0] + 10).all()


def test_reaching_max_cycles_is_reported_as_not_converged():
    values = simulate_poster(300).values
    grid = Grid.from_values(values, CONTINUOUS, np.full(4, 0.4))
    design, row_weights = grid.create_design(values), np.ones((300, 1))
    start = np.random.default_rng(0).dirichlet(np.ones(3), 300)[..., None]
    assert not run_mm(
        grid, design, row_weights, run_m_step(design, row_weights, start), 1e-9, 2
    ).converged[0]


def test_densities_are_weighted_kernel_estimates():
    values = simulate_poster(400, noise="skewed").values
    mixture = fit_with_defaults(values).mixture
    grid, observed = mixture.grid, ~np.isnan(values[:, 2])
    membership = mixture.compute_membership(values)[observed]
    kernel = stats.norm.pdf(
        grid.point_values[grid.get_slots(2), None], values[observed, 2], grid.bandwidths[2]
    )
    expected = (kernel @ membership / membership.sum(axis=0)).T
    assert mixture.compute_distribution(2) == pytest.approx(expected, abs=2e-4)
    assert mixture.compute_distribution(2).sum(axis=1) * grid.steps[2] == pytest.approx(1)


@pytest.mark.parametrize("outlier", [1e6, -1e18, 1e150])
def test_outlier_adds_few_grid_points_and_does_not_change_the_fit(outlier):
    values = simulate_poster(500).values
    row = np.flatnonzero(~np.isnan(values[:, 0]))[0]
    clean = fit_with_defaults(values).mixture
    values[row, 0] = outlier
    contaminated = fit_with_defaults(values).mixture
    assert contaminated.grid.n_points < clean.grid.n_points + 60
    assert contaminated.grid.bandwidths == pytest.approx(clean.grid.bandwidths, rel=0.01)
    assert contaminated.mixing_weights == pytest.approx(clean.mixing_weights, abs=0.005)
    assert contaminated.compute_distribution(0).sum(axis=1) * contaminated.grid.steps[
        0
    ] == pytest.approx(1)


def test_grid_above_the_size_limit_is_rejected():
    values = np.random.default_rng(0).normal(size=(50_000, 4))
    with pytest.raises(InputError, match="wider bandwidth"):
        Grid.from_values(values, CONTINUOUS, np.full(4, 1e-12))


def test_robust_scale_is_the_standard_deviation_without_outliers():
    rng = np.random.default_rng(0)
    for cells in (rng.normal(size=400), np.r_[np.zeros(350), rng.uniform(1, 2, 50)]):
        for extra in ([], [np.nan], [1e9], [-1e200, 1e5]):
            contaminated = np.r_[cells, extra]
            assert compute_robust_scale(contaminated, np.ones(len(contaminated))) == pytest.approx(
                cells.std(ddof=1)
            )


def test_frequency_weights_equal_repeated_rows():
    values = simulate_poster(200, noise="student").values
    row_weights = np.random.default_rng(0).integers(1, 5, 200).astype(float)
    copies = np.repeat(values, row_weights.astype(int), axis=0)
    weighted, copied = fit_with_defaults(values, 3, row_weights), fit_with_defaults(copies, 3)
    assert weighted.mixture.grid.bandwidths == pytest.approx(copied.mixture.grid.bandwidths)
    assert weighted.objective == pytest.approx(copied.objective, rel=1e-8)
    assert weighted.mixture.counts == pytest.approx(copied.mixture.counts, abs=0.02)
    binned = bin_columns(values, CONTINUOUS, row_weights, TERTILES)[0]
    np.testing.assert_array_equal(
        np.repeat(binned, row_weights.astype(int), axis=0),
        bin_columns(copies, CONTINUOUS, np.ones(len(copies)), TERTILES)[0],
    )


def test_starts_on_a_subsample_reach_the_same_optimum(monkeypatch):
    values = simulate_poster(3000, noise="student").values
    values[np.arange(3000) != 1234, 3] = np.nan
    values[1234, 3] = 0.0
    direct = fit_with_defaults(values)
    monkeypatch.setattr(multistart, "MAX_START_ROWS", 300)
    assert fit_with_defaults(values).objective == pytest.approx(direct.objective, abs=0.5)


def test_small_distant_cluster_is_recovered():
    values = simulate_poster(1000).values
    values[:15] += 12
    labels = fit_with_defaults(values, 3).mixture.compute_membership(values).argmax(axis=1)
    # A row with one observed value may correctly be classified by its missingness pattern.
    has_two_values = (~np.isnan(values)).sum(axis=1) >= 2
    np.testing.assert_array_equal(
        (labels == 2)[has_two_values], (np.arange(1000) < 15)[has_two_values]
    )


def test_held_out_score_matches_direct_leave_one_out():
    rng = np.random.default_rng(0)
    cells = np.r_[np.round(rng.standard_t(3, 150), 1), 1e9]
    row_weights, membership = rng.uniform(1, 3, 151), rng.dirichlet([1, 1], 151)
    mass = row_weights[:, None] * membership
    centre = np.quantile(cells, 0.5, weights=row_weights, method="inverted_cdf")
    cauchy_density = stats.cauchy.pdf(cells, centre, compute_robust_scale(cells, row_weights))[
        :, None
    ]
    is_distinct = cells[:, None] != cells
    for bandwidth in (0.2, 0.8):
        # Interpolating the density with the spline multiplies its variance by 37/36.
        kernel = stats.norm.pdf(cells[:, None], cells, bandwidth * np.sqrt(37 / 36))
        expected = (
            mass
            * np.log(((kernel * is_distinct) @ mass + cauchy_density) / (is_distinct @ mass + 1))
        ).sum()
        score = compute_held_out_scores(cells, row_weights, membership, np.array([bandwidth]))[0]
        assert score == pytest.approx(expected, rel=1e-4)


def test_selected_bandwidth_adapts_to_shape_and_is_robust_to_outliers_and_ties():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=2000)

    def select_unweighted_bandwidth(cells):
        ones = np.ones(len(cells))
        return select_bandwidth(cells, ones, ones[:, None], 0.2)

    assert select_unweighted_bandwidth(normal) == pytest.approx(1.06 * 2000**-0.2, rel=0.5)
    assert select_unweighted_bandwidth(np.r_[normal, 1e6]) == select_unweighted_bandwidth(normal)
    assert select_unweighted_bandwidth(np.repeat(normal, 3)) == pytest.approx(
        select_unweighted_bandwidth(normal), rel=0.2
    )
    assert select_unweighted_bandwidth(rng.integers(0, 3, 2000) + normal / 10) < 0.06


def test_one_latent_class_has_the_multinomial_likelihood():
    values, row_weights = simulate_poster(300).values, np.ones(300)
    values[:, 3] = np.arange(300) >= 290
    codes, n_levels = bin_columns(values, CONTINUOUS, row_weights, TERTILES)
    assert n_levels.tolist() == [3, 3, 3, 2]
    level_counts = [np.unique(column, return_counts=True)[1] for column in codes.T]
    assert np.ptp(level_counts[0][:3]) <= 1
    result = fit_latent_classes(codes, n_levels, row_weights, 1, 1, np.random.default_rng(0))
    assert result.log_likelihood == pytest.approx(sum(t @ np.log(t / 300) for t in level_counts))
    assert result.n_parameters == 3 + 3 + 3 + 1
    assert result.hqc == pytest.approx(-2 * result.log_likelihood + 20 * np.log(np.log(300)))


def test_alignment_inverts_a_label_permutation():
    values = simulate_poster(300).values
    mixture = fit_with_defaults(values, 3).mixture
    membership, order = mixture.compute_membership(values), [2, 0, 1]
    aligned = align_clusters(mixture.counts[:, order], membership[:, order], membership)
    np.testing.assert_array_equal(aligned, mixture.counts)


@pytest.mark.parametrize(
    ("has_frequencies", "variance"), [(True, 100 * 0.75), (False, 100**2 * 0.75)]
)
def test_resampling_unit_is_a_copy_or_a_weighted_row(has_frequencies, variance):
    seeds = np.random.SeedSequence(0).spawn(2000)
    resampled = np.array(
        [resample_row_weights(np.full(4, 100.0), has_frequencies, seed) for seed in seeds]
    )
    assert resampled.mean(axis=0) == pytest.approx(100, rel=0.07)
    assert resampled.var(axis=0) == pytest.approx(variance, rel=0.12)


def test_numerical_modules_do_not_import_pandas_pymc_or_numba():
    modules = ", ".join(
        f"mnarpp.semiparametric.{m}" for m in ("bandwidth", "latent_classes", "resampling")
    )
    code = f"import sys, {modules}; print({{'pandas', 'pymc', 'numba'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_fit_and_its_outputs_do_not_import_numba():
    code = """
import sys
import numpy as np
import mnarpp as mp

values = np.random.default_rng(0).normal(size=(50, 3))
result = mp.fit_semiparametric(values, [1, 2], n_starts=2, n_bootstrap=2, seed=0, progress=False)
result.params, result.densities, result.summary()
print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
