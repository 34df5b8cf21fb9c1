"""Direct effects, against enumeration of the parents, quadrature and simulation."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarpp as mp
from mnarpp.data.table import prepare_new_rows
from mnarpp.model.generation import sample_rows
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.results.imputation import compute_expected_values, sample_completions
from mnarpp.results.parametric import create_dataset
from tests.support import oracle
from tests.support.gradients import assert_gradient_matches_differences
from tests.support.model_point import ModelPoint

PAIRS = [("sex", "x"), ("sex", "stage"), ("stage", "x"), ("stage", "y"), ("stage", "sign")]
LEVELS = {"sex": ["f", "m"], "stage": ["I", "II", "III"], "sign": ["no", "yes"]}


def create_table(n_rows=40):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(levels, n_rows) for name, levels in LEVELS.items()})
    table = table.assign(x=rng.normal(170, 9, n_rows), y=rng.normal(size=n_rows))
    return table.mask(rng.random(table.shape) < 0.25)


def create_point(mechanism="MNARzj", covariance="full", **fields):
    defaults = {"missing_predictors": None, "transforms": None, "heavy_tails": False}
    structure = mp.Structure(direct_effects=PAIRS, **(defaults | fields))
    return ModelPoint(
        mp.Mixture(2, mechanism, covariance=covariance, structure=structure), create_table()
    )


def get_centred_effects(params, parent, child):
    """Return the (parent's level, child's level) table that sums to 0, from the variable."""
    effects = params["direct_effects"].sel(cluster=0).to_series()
    suffixes = [f"={level}" for level in LEVELS[child]] if child in LEVELS else [""]
    table = np.array(
        [[effects.get(f"{child}{b} ~ {parent}={a}", 0.0) for b in suffixes] for a in LEVELS[parent]]
    )
    table -= table.mean(axis=0)
    return table - table.mean(axis=1, keepdims=True) * (child in LEVELS)


def compute_reference_log_likelihood(point):
    """Sum the normal oracle over every combination of levels that agrees with the row."""
    params, table, terms = create_dataset(point.arrays, point.space), point.table.frame, []
    kinds = {"x": "continuous", "y": "continuous"}
    intercepts = params["intercepts"].sel(incomplete=list(LEVELS)).to_numpy()
    signs = np.where(table[list(LEVELS)].isna(), 1, -1)[:, None]
    mask_terms = special.log_ndtr(signs * intercepts).sum(axis=2)
    for indices in product(*(range(len(levels)) for levels in LEVELS.values())):
        index = dict(zip(LEVELS, indices, strict=True))
        offsets = {
            child: sum(get_centred_effects(params, a, b)[index[a]] for a, b in PAIRS if b == child)
            for child in table
        }
        total = np.log(params["weights"].to_numpy()) + mask_terms
        for name, levels in LEVELS.items():
            base = params["base_level_probabilities"].sel(level=[f"{name}={v}" for v in levels])
            total += special.log_softmax(np.log(base.to_numpy()) + offsets[name], 1)[:, index[name]]
            total[table[name].notna() & (table[name] != levels[index[name]])] = -np.inf
        means = params["latent_means"] + np.append(offsets["x"], offsets["y"])
        shifted = params.assign(means=means, covariances=params["latent_covariances"])
        terms.append(total + oracle.compute_log_joint(shifted, kinds, table, "probit"))
    return special.logsumexp(terms, axis=(0, 2))


@pytest.mark.parametrize(
    ("mechanism", "covariance"),
    [("MNARzj", "full"), ("MNARyzj", "diag"), (mp.Mechanism(self_masked=["x"]), "tied")],
)
def test_likelihood_matches_enumeration(mechanism, covariance):
    point = create_point(mechanism, covariance)
    actual = point.draws.compute_log_likelihood(point.table)[0]
    np.testing.assert_allclose(actual, compute_reference_log_likelihood(point), atol=1e-7)


@pytest.mark.parametrize("has_nodes", [False, True])
@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.parametrize("mechanism", ["MNARz+j", "MNARyzj"])
def test_gradient_matches_finite_differences(mechanism, covariance, has_nodes):
    fields = {"transforms": ["x"], "heavy_tails": True, "missing_predictors": {"y": ["sex"]}}
    point = create_point(mechanism, covariance, **fields)
    objective = LogPosterior(point.space, point.table, "nuts", has_nodes)
    assert_gradient_matches_differences(objective, point.x, tolerance=1e-4, step_size=1e-6)


@pytest.fixture(scope="module")
def simulated():
    point = create_point("MNARyzj", transforms=["y"], heavy_tails=True)
    point.arrays["transform_skews"][:] = point.arrays["transform_tails"][:] = 0.1
    point.arrays |= point.space.compute_derived_variables(point.draws.get_parameters(0))
    rng, draws = np.random.default_rng(0), point.draws
    template = point.table.take_rows(np.zeros(200_000, int))
    log_weights = draws.compute_log_weights(0, template)
    return point, *sample_rows(point.space, draws.get_parameters(0), log_weights, template, rng)


def test_marginals_match_simulation(simulated):
    point, values, mask, labels = simulated
    for k in range(2):
        own, arrays = values[labels == k], {name: a[k] for name, a in point.arrays.items()}
        shares = [np.bincount(cells.astype(int)) / len(own) for cells in own[:, :3].T]
        sds = own[:, 3:].std(axis=0)
        np.testing.assert_allclose(
            np.concatenate(shares), arrays["level_probabilities"], atol=0.008
        )
        np.testing.assert_allclose((own[:, 3:].mean(axis=0) - arrays["means"]) / sds, 0, atol=0.02)
        errors = (np.cov(own[:, 3:].T) - arrays["covariances"]) / np.outer(sds, sds)
        np.testing.assert_allclose(errors, 0, atol=0.03)
        np.testing.assert_allclose(mask[labels == k].mean(0), arrays["missing_rates"], atol=0.008)
        quartiles = point.space.gaussian.compute_quantiles(point.arrays, 1, np.array([0.25, 0.75]))
        np.testing.assert_allclose(np.quantile(own[:, 4], [0.25, 0.75]), quartiles[:, k], atol=0.03)


def test_imputations_match_simulated_missing_values(simulated):
    point, values, mask, _ = simulated
    values, mask = values[:40_000], mask[:40_000]
    frame = pd.DataFrame(values, columns=point.table.frame.columns)
    for name, levels in LEVELS.items():
        frame[name] = np.take(levels, frame[name].astype(int))
    rows = prepare_new_rows(frame.mask(mask), point.table)
    [sampled] = sample_completions(point.draws, rows, 1, np.random.default_rng(1))
    np.testing.assert_allclose(np.corrcoef(sampled.T), np.corrcoef(values.T), atol=0.025)
    expected = compute_expected_values(point.draws, rows)
    for j in (3, 4):
        line = stats.linregress(expected[mask[:, j], j], values[mask[:, j], j])
        assert line.slope == pytest.approx(1, abs=4 * line.stderr)
    # The most probable level is right more often than a draw from the same distribution.
    for j in range(3):
        truth = values[mask[:, j], j]
        assert (expected[mask[:, j], j] == truth).mean() > (sampled[mask[:, j], j] == truth).mean()


def test_one_cluster_equals_the_saturated_table_and_the_group_means():
    table = create_table(300).dropna()[["sex", "stage", "x"]]
    structure = mp.Structure(direct_effects=[("sex", "stage"), ("sex", "x")], transforms=None)
    fit = mp.fit(mp.Mixture(1, structure=structure), table, method="ml", seed=0)
    effects, means = fit.params["direct_effects"][0].to_series(), table.groupby("sex")["x"].mean()
    counts = pd.crosstab(table["sex"], table["stage"])
    odds = np.log(counts["III"] / counts["I"])
    assert effects["x ~ sex=m"] == pytest.approx(means["m"] - means["f"], abs=1e-3)
    assert effects["stage=III ~ sex=m"] == pytest.approx(odds["m"] - odds["f"], abs=1e-3)
    assert fit.params["means"].item() == pytest.approx(table["x"].mean())
    simulated = mp.simulate(mp.Mixture(1), fit.params, seed=0).params["direct_effects"][0]
    assert simulated.to_series().to_dict() == pytest.approx(effects.to_dict())


@pytest.mark.parametrize(
    ("pairs", "mechanism", "message"),
    [
        ([("x", "y")], "MCAR", "'x' cannot have a direct effect on 'y'"),
        ([("sex", "x")], "MNARyk", "slope that varies by cluster"),
        ([("sex", "sign"), ("sign", "sex")], "MCAR", "cycle"),
        ([("sex", "z")], "MCAR", "direct_effects names 'z'"),
        (("sex", "x"), "MCAR", "must be pairs"),
    ],
)
def test_invalid_effects_are_rejected(pairs, mechanism, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit(
            mp.Mixture(2, mechanism, structure=mp.Structure(direct_effects=pairs)), create_table()
        )


def test_gradient_with_covariates_counts_a_row_with_a_missing_parent_once():
    structure = create_point().space.spec.structure
    table = create_table().assign(dose=np.linspace(0, 1, 40))
    point = ModelPoint(mp.Mixture(2, "MNARz", covariates="dose", structure=structure), table)
    assert_gradient_matches_differences(
        LogPosterior(point.space, point.table, "map"), point.x, 1e-5
    )


def test_copies_of_a_row_stay_together_across_blocks():
    point, repeats = create_point(), 101
    rows = point.table.take_rows(np.tile(np.arange(point.table.n_rows), repeats))
    expected = np.tile(compute_reference_log_likelihood(point), repeats)
    np.testing.assert_allclose(point.draws.compute_log_likelihood(rows)[0], expected, atol=1e-7)
