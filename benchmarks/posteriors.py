"""Smallest effective sample size per second, over the mixing weights and the means.

The section compares with bayesm's Gibbs sampler and, with slopes, with plain PyMC under nutpie.
``python -m benchmarks.posteriors`` compares with plain PyMC without slopes, which takes longer.
Times for mnarpp are of the whole call, EM included; those for PyMC leave out its compilation.
"""

import shutil
import statistics
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import format_duration, print_header, print_row, run_in_subprocess, time_call
from tests.support.scenarios import simulate_hospital, simulate_self_masked

CASES = {
    "diagonal": (partial(simulate_hospital, correlation=0.0), "MNARz", "diag", 4),
    "full": (simulate_hospital, "MNARz", "full", 4),
} | {
    f"slopes, table {seed}": (partial(simulate_self_masked, seed=seed), "MNARyzj", "diag", 3)
    for seed in range(5)
}
SETTINGS = {"chains": 2, "cores": 2, "draws": 1000, "seed": 0}
GIBBS_BURN_IN, GIBBS_DRAWS = 500, 4000


def _compute_min_ess(*arrays):
    """Return the smallest bulk ESS of (chain, draw, ...) arrays."""
    from arviz_stats.base import array_stats

    return min(float(array_stats.ess(a, chain_axis=0, draw_axis=1).min()) for a in arrays)


def _time_sample(spec, values, **settings):
    import mnarpp as mp

    # A first small call imports the sampler and loads the compiled kernel.
    mp.sample(spec, values[:150], draws=10, tune=10, chains=1, n_starts=1, seed=0, progress=False)
    seconds, result = time_call(lambda: mp.sample(spec, values, progress=False, **settings))
    return seconds, _compute_min_ess(result.arrays["weights"], result.arrays["means"])


def time_mnarpp_complete():
    import mnarpp as mp

    return _time_sample(mp.Mixture(4, structure="basic"), simulate_hospital().complete, seed=0)


def time_bayesm():
    script = (
        "y <- as.matrix(read.table('y.txt')); set.seed(0); library(bayesm);"
        f"mcmc <- list(R={GIBBS_BURN_IN + GIBBS_DRAWS}, keep=1, nprint=0);"
        "t <- system.time(r <- rnmixGibbs(list(y=y), list(ncomp=4), mcmc)$nmix);"
        "means <- sapply(r$compdraw, function(d) sapply(d, function(k) k$mu));"
        "write.table(cbind(r$probdraw, t(means)), 'draws.txt', row.names=FALSE, col.names=FALSE);"
        "cat('\\n', t[3])"
    )
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "y.txt"), simulate_hospital().complete)
        process = subprocess.run(
            ["Rscript", "-e", script], cwd=directory, capture_output=True, text=True, check=True
        )
        draws = np.loadtxt(Path(directory, "draws.txt"))[GIBBS_BURN_IN:]
    return float(process.stdout.split()[-1]), _compute_min_ess(draws[None])


def time_mnarpp(cases):
    """Return seconds and the smallest ESS for each case, with the borrowing that is the default."""
    import mnarpp as mp
    from mnarpp.spec.structure import BASIC

    structure = replace(BASIC, borrowing="auto")
    return [
        _time_sample(
            mp.Mixture(k, mechanism, covariance=covariance, structure=structure),
            simulate().values,
            **SETTINGS,
        )
        for simulate, mechanism, covariance, k in map(CASES.get, cases)
    ]


def time_pymc(cases):
    """Return seconds without compilation and the smallest ESS for each case."""
    import nutpie

    from benchmarks.plain_pymc import build_pymc_model

    results = []
    for simulate, *arguments in map(CASES.get, cases):
        model = build_pymc_model(simulate(), *arguments)
        compiled = nutpie.compile_pymc_model(model, jitter_rvs=set())
        seconds, trace = time_call(partial(nutpie.sample, compiled, progress_bar=False, **SETTINGS))
        draws = (trace["posterior"][name].to_numpy() for name in ("weights", "means"))
        results.append((seconds, _compute_min_ess(*draws)))
    return results


def _print_comparison(label, *timings):
    """Print (seconds, ESS) of mnarpp and a peer, and return the ratio of their rates."""
    rates = [size / seconds for seconds, size in timings]
    cells = [
        f"{size / seconds:,.1f} ({size:,.0f} in {format_duration(seconds)})"
        for seconds, size in timings
    ]
    print_row(label, *cells, f"{rates[0] / rates[1]:.1f}×")
    return rates[0] / rates[1]


def compare_with_pymc(cases):
    print_header("Smallest ESS per second, on two cores", "mnarpp", "Plain PyMC", "Ratio")
    timings = (
        run_in_subprocess(measure, cases, cores=2)[0] for measure in (time_mnarpp, time_pymc)
    )
    return [_print_comparison(*row) for row in zip(cases, *timings, strict=True)]


def _has_bayesm():
    command = ["Rscript", "-e", "library(bayesm)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


def main():
    if _has_bayesm():
        print_header("Smallest ESS per second, on one core", "mnarpp", "bayesm", "Ratio")
        measures = time_mnarpp_complete, time_bayesm
        timings = (run_in_subprocess(measure, cores=1)[0] for measure in measures)
        _print_comparison("K = 4, full, complete table", *timings)
    ratios = compare_with_pymc([case for case in CASES if case.startswith("slopes")])
    print_row("Median with slopes", "", "", f"{statistics.median(ratios):.1f}×")


if __name__ == "__main__":
    # Subprocesses import the functions by their module's name, which here is __main__.
    from benchmarks import posteriors

    posteriors.compare_with_pymc(["diagonal", "full"])
