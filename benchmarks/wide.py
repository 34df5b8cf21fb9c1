"""Every public function at two sizes, and fits of computationally expensive tables."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import mnarpp as mp
from benchmarks.timing import format_duration, print_header, print_row, run_in_subprocess, time_call
from tests.support.scenarios import (
    CLINIC_KINDS,
    simulate_clinic,
    simulate_hospital,
    simulate_self_masked,
)

SIZES = (3_000, 30_000)
FIT_OPTIONS = {"seed": 0, "progress": False}


def time_public_functions(n_rows):
    table, sick = simulate_clinic(n_rows)
    spec, weights = mp.Mixture(2, kinds=CLINIC_KINDS, structure="basic"), 1 + np.arange(n_rows) % 3
    directory, results = Path((temporary_directory := tempfile.TemporaryDirectory()).name), {}
    table.to_csv(directory / "table.csv", index=False)
    calls = {
        "read_table": lambda: mp.read_table(directory / "table.csv"),
        "fit": lambda: mp.fit(spec, table, **FIT_OPTIONS),
        "fit, automatic structure": lambda: mp.fit(
            replace(spec, structure="auto"), table, **FIT_OPTIONS
        ),
        "fit, weights": lambda: mp.fit(spec, table, sample_weight=weights, **FIT_OPTIONS),
        "fit, a covariate": lambda: mp.fit(
            mp.Mixture(2, kinds=CLINIC_KINDS, covariates="age", structure="basic"),
            table,
            **FIT_OPTIONS,
        ),
        "fit, negative binomial": lambda: mp.fit(
            mp.Mixture(2, kinds={"visits": "negative_binomial"}, structure="basic"),
            table,
            **FIT_OPTIONS,
        ),
        "fit, stochastic EM": lambda: mp.fit(spec, table, method="sem", **FIT_OPTIONS),
        "MixtureEstimator.fit": lambda: mp.MixtureEstimator(
            2, structure="basic", random_state=0
        ).fit(table),
        "fit_semiparametric": lambda: mp.fit_semiparametric(table, 2, **FIT_OPTIONS),
        "fit_semiparametric, 100 bootstraps": lambda: mp.fit_semiparametric(
            table, 2, n_bootstrap=100, **FIT_OPTIONS
        ),
        "search, K = 1 to 3": lambda: mp.search(
            table, range(1, 4), kinds=CLINIC_KINDS, structure="basic", **FIT_OPTIONS
        ),
        "sensitivity": lambda: mp.sensitivity(results["fit"], **FIT_OPTIONS),
        "sample": lambda: mp.sample(results["fit"], **FIT_OPTIONS),
        "simulate": lambda: mp.simulate(results["fit"], seed=0),
        "estimates, with standard errors": lambda: results["fit"].estimates(),
        "estimates, with weights": lambda: results["fit, weights"].estimates(
            information="sandwich"
        ),
        "tabulate_clusters": lambda: results["fit"].tabulate_clusters(),
        "run_bootstrap_lrt, 19 replicates": lambda: mp.run_bootstrap_lrt(
            results["fit"], n_clusters=[1, 2], n_bootstrap=19, **FIT_OPTIONS
        ),
        "compute_stability, 20 samples": lambda: mp.compute_stability(
            results["fit"], n_bootstrap=20, **FIT_OPTIONS
        ),
        "regress_outcome": lambda: mp.regress_outcome(results["fit"], weights, "pressure"),
        "run_delta_analysis": lambda: mp.run_delta_analysis(results["fit"], "pressure", [-5, 5]),
        "summary": lambda: results["fit"].summary(),
        "predict": lambda: results["fit"].predict(table),
        "impute": lambda: results["fit"].impute(),
        "predict, posterior": lambda: results["sample"].predict(table),
        "impute, posterior": lambda: results["sample"].impute(),
        "impute(n=20), posterior": lambda: results["sample"].impute(20),
        "waic": lambda: results["sample"].waic(),
        "loo": lambda: results["sample"].loo(),
        "check": lambda: mp.check(results["sample"]),
        "outcomes": lambda: mp.outcomes(results["sample"], sick),
        "plots.projection": lambda: mp.plots.projection(results["sample"]).savefig(
            directory / "a.png"
        ),
        "report, with its plots": lambda: results["sample"].report(directory / "report.html"),
        "save": lambda: results["sample"].save(directory / "result.nc"),
        "load": lambda: mp.load(directory / "result.nc"),
    }
    times = {}
    with temporary_directory:
        for name, call in calls.items():
            times[name], results[name] = time_call(call)
    return times


def time_after_warmup(n_rows):
    time_public_functions(200)
    return time_public_functions(n_rows)


def _mask_values(values, missing_rate):
    return np.where(np.random.default_rng(1).random(values.shape) < missing_rate, np.nan, values)


def _simulate_binary():
    rng = np.random.default_rng(0)
    return _mask_values(
        rng.random((2000, 500)) < rng.beta(2, 2, (4, 500))[rng.integers(4, size=2000)], 0.1
    )


def _simulate_counts():
    rng = np.random.default_rng(0)
    rates = rng.gamma(2, 10, (3, 8))[rng.integers(3, size=5000)]
    return pd.DataFrame(_mask_values(rng.poisson(rates * rng.gamma(2, 0.5, rates.shape)), 0.2))


STRESS_CASES = {
    "50 correlated columns, a pattern for each of 5,000 rows": lambda: (
        mp.Mixture(3, structure="basic"),
        _mask_values(simulate_hospital(5000, 50, 3).complete, 0.15),
    ),
    "K = 12, 12 columns, 10,000 rows": lambda: (
        mp.Mixture(12, structure="basic"),
        simulate_hospital(10_000, 12, 12).values,
    ),
    "60% missing, 12 columns, 5,000 rows": lambda: (
        mp.Mixture(4, structure="basic"),
        _mask_values(simulate_hospital(5000, 12).complete, 0.6),
    ),
    "500 binary columns, 2,000 rows": lambda: (
        mp.Mixture(4, "MNARzj", structure="basic"),
        _simulate_binary(),
    ),
    "8 overdispersed counts, 5,000 rows": lambda: (
        mp.Mixture(3, kinds="count", structure="basic"),
        _simulate_counts(),
    ),
    "The same, self-masking": lambda: (
        mp.Mixture(3, "self-masking", kinds="count", structure="basic"),
        _simulate_counts(),
    ),
    "MNARyzj, full, probit, 2,000 rows": lambda: (
        mp.Mixture(3, "MNARyzj", structure="basic"),
        simulate_self_masked(2000, 0.5).values,
    ),
    "MNARyzj, full, logit, 2,000 rows": lambda: (
        mp.Mixture(3, "MNARyzj", link="logit", structure="basic"),
        simulate_self_masked(2000, 0.5).values,
    ),
}


def time_stress_cases():
    mp.fit(*STRESS_CASES["MNARyzj, full, probit, 2,000 rows"](), n_starts=1, **FIT_OPTIONS)
    problems = {name: create_problem() for name, create_problem in STRESS_CASES.items()}
    return {
        name: time_call(lambda p=problem: mp.fit(*p, **FIT_OPTIONS))[0]
        for name, problem in problems.items()
    }


def main():
    print_header("Call, on a mixed table of 6 columns with K = 2", *(f"{n:,} rows" for n in SIZES))
    runs = [run_in_subprocess(time_after_warmup, n_rows) for n_rows in SIZES]
    for name in runs[0][0]:
        print_row(name, *(format_duration(times[name]) for times, _, _ in runs))
    print_row("Peak memory of all these", *(f"{memory:.2f} GB" for _, _, memory in runs))
    print_header("Fit of", "Time")
    for name, seconds in run_in_subprocess(time_stress_cases)[0].items():
        print_row(name, format_duration(seconds))
