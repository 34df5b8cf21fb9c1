"""Point fits against StepMix, scikit-learn and MNARclust, on the same cores."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mnarpp as mp
from benchmarks.timing import format_duration, print_header, print_row, run_in_subprocess, time_call
from mnarpp.model.log_posterior import LogPosterior
from tests.support.scenarios import simulate_hospital, simulate_poster, simulate_self_masked

N_STARTS = 20


def _create_stepmix(table, n_clusters, **options):
    """Return a StepMix model equivalent to MNARzj and its input, the table joined to its mask."""
    from stepmix import StepMix

    continuous = all(dtype.kind == "f" for dtype in table.dtypes)
    values = table if continuous else table.apply(lambda c: pd.factorize(c)[0]).where(table.notna())
    parts = {
        "values": {
            "model": "continuous_nan" if continuous else "categorical_nan",
            "n_columns": table.shape[1],
        },
        "mask": {"model": "binary", "n_columns": table.shape[1]},
    }
    model = StepMix(
        n_clusters, measurement=parts, random_state=0, verbose=0, progress_bar=0, **options
    )
    return model, np.hstack([values, table.isna()]).astype(float)


def load_ratings():
    """Return 12 incomplete 4-level ratings: MNARPP_ELECTION (poLCA's election), or simulated."""
    if path := os.environ.get("MNARPP_ELECTION"):
        return mp.read_table(path).iloc[:, :12]
    level_probabilities = np.random.default_rng(0).dirichlet(np.full(4, 2), (12, 3))
    truth = {
        "level_probabilities": {
            f"q{j}": pd.DataFrame(s, columns=list("abcd"))
            for j, s in enumerate(level_probabilities)
        }
    }
    return mp.simulate(mp.Mixture(3, "MNARzj"), truth, n_rows=1785, seed=0).table


def time_full_fit(n_rows):
    table, k = (
        (pd.DataFrame(simulate_hospital(n_rows).values), 4) if n_rows else (load_ratings(), 3)
    )
    spec = mp.Mixture(k, "MNARzj", covariance="diag", structure="basic")
    mnarpp_seconds, fit = time_call(
        lambda: mp.fit(spec, table, method="ml", n_starts=N_STARTS, seed=0, progress=False), 5
    )
    model, joined = _create_stepmix(table, k, n_init=N_STARTS)
    baseline_seconds, _ = time_call(lambda: model.fit(joined))
    return mnarpp_seconds, baseline_seconds, fit.log_likelihood - model.score(joined) * len(table)


def time_iteration(covariance):
    """Return seconds per kernel pass, EM iteration and baseline iteration.

    The baseline's time is the difference between runs of 42 and 2 iterations, divided by 40.
    """
    from sklearn.mixture import GaussianMixture

    scenario = simulate_hospital()
    fit = mp.fit(
        mp.Mixture(4, "MNARz", covariance=covariance, structure="basic"), scenario.values, seed=0
    )
    objective, x = (
        LogPosterior(fit.space, fit.table, "ml"),
        fit.space.compute_vector(fit.arrays),
    )
    parameters = fit.space.layout.constrain_coordinates(x)[1]
    gradient, next_x = np.empty((2, len(x)))

    def run_iteration():
        objective.evaluate_density(x, gradient)
        objective.compute_m_step(next_x)

    def time_baseline(n):
        if covariance == "full":
            model = GaussianMixture(4, max_iter=n, tol=0, init_params="random", random_state=0)
            return time_call(lambda: model.fit(scenario.complete), 5)[0]
        model, joined = _create_stepmix(
            pd.DataFrame(scenario.values), 4, max_iter=n, abs_tol=0, rel_tol=0
        )
        return time_call(lambda: model.fit(joined), 5)[0]

    mnarpp_seconds = time_call(run_iteration, 2000)[0]
    return (
        time_call(lambda: objective.likelihood.evaluate_density(parameters), 2000)[0],
        mnarpp_seconds,
        (time_baseline(42) - time_baseline(2)) / 40,
    )


def time_semiparametric_fit():
    values = simulate_poster().values
    mnarpp_seconds, fit = time_call(
        lambda: mp.fit_semiparametric(values, 2, n_starts=N_STARTS, seed=0), 5
    )
    script = (
        "x <- read.csv('x.csv'); h <- scan('h.txt'); set.seed(0);"
        f"t <- system.time(r <- MNARclust::MNARcluster(x, K=2, nbinit={N_STARTS}, band=h));"
        "cat('\\n', t[3], r$zhat)"
    )
    with tempfile.TemporaryDirectory() as directory:
        pd.DataFrame(values).to_csv(Path(directory, "x.csv"), index=False)
        np.savetxt(Path(directory, "h.txt"), np.asarray(fit.bandwidths))
        process = subprocess.run(
            ["Rscript", "-e", script], cwd=directory, capture_output=True, text=True, check=True
        )
    baseline_seconds, *labels = map(float, process.stdout.splitlines()[-1].split())
    agreement = np.mean(np.array(labels) - 1 == fit.labels)
    return mnarpp_seconds, baseline_seconds, max(agreement, 1 - agreement)


def time_bootstrap_test():
    """Test 2 against 3 and 3 against 4 classes of MNARPP_GSS08 (glca's gss08), or of such items."""
    from stepmix import StepMix
    from stepmix.bootstrap import blrt_sweep

    rng = np.random.default_rng(0)
    shares = np.array([[0.95] * 6, [0.9] * 3 + [0.1] * 3, [0.1] * 6])[rng.integers(3, size=352)]
    items = pd.DataFrame(1.0 * (rng.random(shares.shape) < shares)).mask(
        rng.random(shares.shape) < 0.04
    )
    if path := os.environ.get("MNARPP_GSS08"):
        answers = mp.read_table(path).iloc[:, :6].dropna(how="all")
        items = (1.0 * (answers == "YES")).mask(answers.isna())
    spec = mp.Mixture(2, "MCAR", structure="basic")
    mp.fit(spec, items, seed=0)
    seconds, _ = time_call(
        lambda: mp.run_bootstrap_lrt(spec, items, [2, 3, 4], seed=0, progress=False)
    )
    peer = StepMix(measurement="binary_nan", random_state=0, verbose=0, progress_bar=0)
    return seconds, time_call(lambda: blrt_sweep(peer, items, None, 2, 4, 199))[0]


def time_slope_fit():
    spec = mp.Mixture(3, "MNARyzj", covariance="diag", structure="basic")
    return time_call(lambda: mp.fit(spec, simulate_self_masked().values, seed=0), 3)[0]


def _has_mnarclust():
    command = ["Rscript", "-e", "library(MNARclust)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


def main():
    print_header("Work, on one core", "Against", "mnarpp", "Peer", "Ratio", "Answer")
    for n_rows in (200, 5146, 100_000, 0):
        mnarpp_seconds, baseline_seconds, log_likelihood_gain = run_in_subprocess(
            time_full_fit, n_rows, cores=1
        )[0]
        table = f"n = {n_rows:,}" if n_rows else "twelve ratings, n = 1,785"
        print_row(
            f"Whole fit, {table}",
            "StepMix",
            format_duration(mnarpp_seconds),
            format_duration(baseline_seconds),
            f"{baseline_seconds / mnarpp_seconds:.0f}×",
            f"log-likelihood {log_likelihood_gain:+z.2f}",
        )
    for covariance, baseline in [("diag", "StepMix"), ("full", "scikit-learn, complete data")]:
        *mnarpp_seconds, baseline_seconds = run_in_subprocess(time_iteration, covariance, cores=1)[
            0
        ]
        for label, seconds in zip(["Kernel pass", "EM iteration"], mnarpp_seconds, strict=True):
            print_row(
                f"{label}, {covariance}",
                baseline,
                format_duration(seconds),
                format_duration(baseline_seconds),
                f"{baseline_seconds / seconds:.1f}×",
                "",
            )
    seconds = run_in_subprocess(time_bootstrap_test, cores=1)[0]
    ratio = f"{seconds[1] / seconds[0]:.0f}×"
    print_row("Two bootstrap tests", "StepMix", *map(format_duration, seconds), ratio, "")
    if _has_mnarclust():
        mnarpp_seconds, baseline_seconds, agreement = run_in_subprocess(
            time_semiparametric_fit, cores=1
        )[0]
        print_row(
            "Semiparametric, n = 1,000",
            "MNARclust",
            format_duration(mnarpp_seconds),
            format_duration(baseline_seconds),
            f"{baseline_seconds / mnarpp_seconds:.0f}×",
            f"{agreement:.1%} same labels",
        )
    else:
        print_row("Semiparametric, n = 1,000", "R's MNARclust is not installed", "", "", "", "")
    print_row(
        "MNARyzj, n = 500, all starts",
        "",
        format_duration(run_in_subprocess(time_slope_fit, cores=1)[0]),
        "",
        "",
        "",
    )
