"""Coverage of 90% intervals and calibration of membership probabilities.

Each replicate draws new parameters from a range of plausible values, then a table, without the
package's simulator. The priors scale with the data, so parameters cannot be drawn from them: this
measures coverage, and is not simulation-based calibration.
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import mnarpp as mp
from benchmarks.studies.runner import create_rng

REPLICATES = 200
N_ROWS = 400
SAMPLER = {"chains": 2, "cores": 1, "draws": 300, "tune": 150, "n_starts": 10}
#: With 99 draws a value has 100 possible ranks, of which the middle 90 are a 90% interval.
N_IMPUTATIONS = 99
MODELS = {
    "MNARz, full": mp.Mixture(2, "MNARz", structure="basic"),
    "MNARzj, mixed": mp.Mixture(
        2, "MNARzj", kinds={"stage": "categorical", "visits": "poisson"}, structure="basic"
    ),
    "self-masking": mp.Mixture(2, "self-masking", structure="basic"),
}
BIN_EDGES = np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1])


def sample_parameters(model, rng):
    d = 2 if model == "MNARzj, mixed" else 3
    minor_weight, sds = rng.uniform(0.3, 0.5), rng.uniform(0.8, 1.25, (2, d))
    lags = np.abs(np.subtract.outer(range(d), range(d)))
    correlations = rng.uniform(-0.3, 0.6, (2, 1, 1)) ** lags
    means = np.outer([-0.5, 0.5], rng.uniform(1.8, 2.6, d) * (-1) ** np.arange(d))
    truth = {
        "weights": np.array([1 - minor_weight, minor_weight]),
        "means": means,
        "covariances": correlations * sds[:, None] * sds[:, :, None],
    }
    if model == "self-masking":
        slopes = np.tile(rng.uniform(0.5, 1.2, d) * rng.choice([-1, 1], d), (2, 1))
        intercepts = np.tile(rng.uniform(-1.8, -1.0, d), (2, 1))
        rates = special.ndtr((intercepts + slopes * means) / np.hypot(1, slopes * sds))
        return truth | {"intercepts": intercepts, "slopes": slopes, "missing_rates": rates}
    if model == "MNARz, full":
        rates = np.outer(rng.uniform([0.05, 0.2], [0.15, 0.4]), np.ones(d))
    else:
        rates = rng.uniform(0.05, 0.4, (2, 4))
        truth["level_probabilities"] = np.array([rng.dirichlet(a) for a in ([8, 4, 3], [3, 4, 8])])
        truth["count_rates"] = rng.uniform([[1], [3]], [[3], [6]])
    return truth | {"intercepts": special.ndtri(rates), "missing_rates": rates}


def simulate_table(truth, rng):
    """Return the complete table, its missing-value mask and the cluster labels."""
    labels = rng.choice(2, N_ROWS, p=truth["weights"])
    cholesky_factors = np.linalg.cholesky(truth["covariances"])[labels]
    noise = np.einsum("nij,nj->ni", cholesky_factors, rng.normal(size=cholesky_factors.shape[:2]))
    complete = pd.DataFrame(truth["means"][labels] + noise).add_prefix("x")
    if "count_rates" in truth:
        complete["stage"] = rng.multinomial(1, truth["level_probabilities"][labels]).argmax(axis=1)
        complete["visits"] = rng.poisson(truth["count_rates"][labels, 0])
    linear_predictor = truth["intercepts"][labels]
    if "slopes" in truth:
        linear_predictor = linear_predictor + truth["slopes"][labels] * complete.to_numpy()
    return (
        complete.astype(float),
        rng.random(complete.shape) < special.ndtr(linear_predictor),
        labels,
    )


def group_parameters(arrays):
    """Split covariances into standard deviations and correlations, keeping leading dimensions."""
    groups = {name.replace("_", " "): array for name, array in arrays.items()}
    covariances = groups.pop("covariances")
    sds = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
    i, j = np.triu_indices(sds.shape[-1], 1)
    return groups | {
        "standard deviations": sds,
        "correlations": covariances[..., i, j] / sds[..., i] / sds[..., j],
    }


def count_interval_misses(quantity, below, above):
    return {"what": quantity, "n": below.size, "below": below.sum(), "above": above.sum()}


def run_replicate(model, seed):
    rng = create_rng("calibration", model, seed)
    truth = sample_parameters(model, rng)
    complete, missing_mask, labels = simulate_table(truth, rng)
    posterior = mp.sample(
        MODELS[model], complete.mask(missing_mask), seed=seed, progress=False, **SAMPLER
    )
    order = [0, 1] if (posterior.labels == labels).mean() >= 0.5 else [1, 0]

    draws = posterior.idata.posterior
    grouped_draws = group_parameters({name: draws[name].to_numpy()[:, :, order] for name in truth})
    records = []
    for name, value in group_parameters(truth).items():
        lower, upper = np.quantile(grouped_draws[name], [0.05, 0.95], axis=(0, 1))
        records.append(count_interval_misses(name, value < lower, value > upper))

    imputed = np.array([table.to_numpy(float) for table in posterior.impute(N_IMPUTATIONS)])
    actual = complete.to_numpy()
    # Ties, in levels and counts, are broken at random, which keeps the ranks uniform.
    ranks = (imputed < actual).sum(axis=0) + rng.integers((imputed == actual).sum(axis=0) + 1)
    kinds = np.array(list(posterior.kinds.values()))
    for kind in dict.fromkeys(kinds):
        missing_ranks = ranks[missing_mask & (kinds == kind)]
        records.append(
            count_interval_misses(f"imputed {kind} cells", missing_ranks < 5, missing_ranks > 94)
        )

    predicted = posterior.membership.to_numpy()[:, order[1]]
    bin_indices = np.digitize(predicted, BIN_EDGES[1:-1])
    for bin_index in np.unique(bin_indices):
        in_bin = bin_indices == bin_index
        counts = {
            "n": in_bin.sum(),
            "stated": predicted[in_bin].sum(),
            "actual": labels[in_bin].sum(),
        }
        records.append({"what": "membership", "band": bin_index, **counts})
    checks = {
        "R-hat above 1.05": posterior.diagnostics.r_hat > 1.05,
        "any divergence": bool(posterior.idata.sample_stats["diverging"].any()),
    }
    return pd.DataFrame(records).assign(model=model, seed=seed, **checks)


def compute_coverage(records):
    """Return coverage in percent.

    Intervals of one table are dependent, so the standard error is clustered by replicate.
    """
    covered = records["n"] - records["below"] - records["above"]
    total = records["n"].sum()
    coverage = covered.sum() / total
    return pd.Series(
        {
            "coverage %": 100 * coverage,
            "standard error": 100 * np.linalg.norm(covered - coverage * records["n"]) / total,
            "truth below %": 100 * records["below"].sum() / total,
            "truth above %": 100 * records["above"].sum() / total,
        }
    )


def run_study(run, replicates=REPLICATES):
    records = run(run_replicate, product(MODELS, range(replicates)))
    is_membership = records["what"] == "membership"
    intervals = records[~is_membership].groupby(["model", "what"], sort=False)
    yield "Coverage of 90% intervals", intervals.apply(compute_coverage).round(1)

    sums = records[is_membership].groupby(["band", "model"])[["n", "stated", "actual"]].sum()
    proportions = sums[["stated", "actual"]].div(sums["n"], axis=0).map("{:.3f}".format)
    cells = (proportions["stated"] + " / " + proportions["actual"]).unstack()
    cells.index = [f"{BIN_EDGES[int(b)]:g} to {BIN_EDGES[int(b) + 1]:g}" for b in cells.index]
    yield "Membership: mean stated / share that belongs", cells.rename_axis("stated probability")

    fits = records.drop_duplicates(["model", "seed"]).groupby("model", sort=False)
    yield "Runs with a sampler problem", fits[["R-hat above 1.05", "any divergence"]].sum()
