"""Searches and a latent class fit against mclust, poLCA and release 0.1.0, and how they scale.

``MNARPP_SUPPORT2`` names a CSV file of the SUPPORT2 study. ``MNARPP_POLCA_RSCRIPT`` names an
Rscript that has poLCA, if the one on the path does not. mnarpp is imported only in subprocesses.
"""

import io
import os
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.timing import (
    ROOT,
    format_duration,
    print_header,
    print_row,
    run_in_subprocess,
    time_call,
)
from tests.support.scenarios import simulate_hospital

RELEASE_COMMIT = "423ce89"
#: Each covariance structure, with its name in mclust.
MCLUST_MODELS = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
MCLUST_SCRIPT = """
suppressMessages(library(mclust)); set.seed(0); rows <- read.csv(file("stdin"))
models <- strsplit(commandArgs(TRUE), ",")[[1]]
times <- replicate(3, system.time(fit <<- Mclust(rows, 1:6, models, verbose = FALSE))[["elapsed"]])
write.csv(data.frame(seconds = min(times), bic = -fit$bic, label = fit$classification))
"""
POLCA_SCRIPT = """
suppressMessages(library(poLCA)); data(election); set.seed(0); items <- election[1:12]
model <- as.formula(sprintf("cbind(%s) ~ 1", paste(names(items), collapse = ",")))
times <- replicate(3, system.time(fit <<- poLCA(
    model, items, 3, nrep = 20, na.rm = FALSE, calc.se = FALSE, verbose = FALSE
))[["elapsed"]])
write.csv(data.frame(seconds = min(times), log_likelihood = fit$llik, items), na = "")
"""


def run_r_script(script, *arguments, table=None, executable="Rscript"):
    """Return the table that an R script prints. It can read ``table`` from stdin."""
    process = subprocess.run(
        [executable, "-e", script, *arguments],
        input="" if table is None else table.to_csv(index=False),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    return pd.read_csv(io.StringIO(process.stdout), index_col=0)


def load_table(name, *shape):
    """Return a table and its classes."""
    if name == "support2":
        frame = pd.read_csv(os.environ["MNARPP_SUPPORT2"], keep_default_na=False, na_values=[""])
        return frame.drop(columns=["dzgroup", "dzclass", "hospdead", "death"]), frame["dzclass"]
    scenario = simulate_hospital(*shape)
    return pd.DataFrame(getattr(scenario, name)), scenario.labels


def time_search(table_arguments, options, repeats, source_directory):
    """Return the seconds, the BIC and a description of the best model, without compilation."""
    sys.path[:0] = [source_directory] * bool(source_directory)
    import mnarpp as mp

    table, labels = load_table(*table_arguments)
    options = {"seed": 0, "progress": False} | options
    mp.search(table.iloc[:300, :25], **options | {"n_clusters": 2, "n_starts": 1})
    seconds, comparison = time_call(lambda: mp.search(table, **options), repeats)
    best, name = comparison.best, comparison.table.index[0]
    score = adjusted_rand_score(labels, best.labels)
    return seconds, best.bic, f"{name}; ICL {best.icl:,.0f}; ARI {score:.3f}"


def measure_search(*table_arguments, cores=1, repeats=1, source_directory="", **options):
    arguments = table_arguments, options, repeats, source_directory
    return run_in_subprocess(time_search, *arguments, cores=cores)[0]


def time_latent_class_fit(path):
    """Return the seconds, and the log-likelihood without the term of the mask."""
    import mnarpp as mp

    table, spec = pd.read_csv(path), mp.Mixture(3, "MCAR", structure="basic", kinds="categorical")
    seconds, fit = time_call(
        lambda: mp.fit(spec, table, method="ml", n_starts=20, seed=0, progress=False), 10
    )
    counts = np.array([table.isna().sum(), table.notna().sum()])
    return seconds, fit.log_likelihood - float((counts * np.log(counts / len(table))).sum())


def print_comparison(work, against, own, other):
    """Print two results, each of which begins with its seconds and ends with its answer."""
    times = format_duration(own[0]), format_duration(other[0]), f"{other[0] / own[0]:.3g}×"
    print_row(work, against, *times, own[-1], other[-1])


def compare_with_mclust():
    options = {"n_clusters": range(1, 7), "covariances": list(MCLUST_MODELS), "criterion": "bic"}
    seconds, bic, answer = measure_search("complete", repeats=3, structure="basic", **options)
    table, labels = load_table("complete")
    peer = run_r_script(MCLUST_SCRIPT, ",".join(MCLUST_MODELS.values()), table=table)
    first, score = peer.iloc[0], adjusted_rand_score(labels, peer["label"])
    print_comparison(
        "Basic search, K = 1 to 6, four covariances",
        "Mclust",
        (seconds, f"{answer}; BIC {bic:,.1f}"),
        (first["seconds"], f"K={peer['label'].max()}; ARI {score:.3f}; BIC {first['bic']:,.1f}"),
    )


def compare_with_polca():
    peer = run_r_script(POLCA_SCRIPT, executable=os.environ.get("MNARPP_POLCA_RSCRIPT", "Rscript"))
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        peer.iloc[:, 2:].to_csv(file.name, index=False)
        own = run_in_subprocess(time_latent_class_fit, file.name, cores=1)[0]
    results = [(seconds, f"log L {value:,.2f}") for seconds, value in (own, peer.iloc[0, :2])]
    print_comparison("Latent class fit of `election`, 20 starts", "poLCA", *results)


def compare_with_release(name, label, repeats):
    """This release's work depends on the optima that it finds, so it has the median of 3 seeds."""
    with tempfile.TemporaryDirectory() as directory:
        archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT, "mnarpp"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        own = sorted(measure_search(name, repeats=repeats, seed=seed) for seed in range(3))
        other = measure_search(name, repeats=repeats, source_directory=directory)
    work = f"Default search of `{label}`; {' to '.join(format_duration(r[0]) for r in own[::2])}"
    print_comparison(work, "Release 0.1.0", own[1], other)


def compare_row_counts():
    results = [measure_search("values", n_rows) for n_rows in (20_000, 200_000)]
    print_comparison("Default search, 20,000 rows", "200,000 rows", *results)


def measure_wide_table():
    seconds, _, answer = measure_search("values", 1000, 100)
    print_row("Default search, 1,000 × 100", "", format_duration(seconds), "", "", answer, "")


def compare_core_counts():
    for n_rows in (5146, 20_000):
        results = [measure_search("values", n_rows, cores=n, repeats=2) for n in (2, 1)]
        print_comparison(f"Default search, {n_rows:,} rows, two cores", "One core", *results)


ROWS = {
    "mclust": compare_with_mclust,
    "polca": compare_with_polca,
    "hospital": lambda: compare_with_release("values", "hospital", 2),
    "support2": lambda: compare_with_release("support2", "support2", 1),
    "rows": compare_row_counts,
    "columns": measure_wide_table,
    "cores": compare_core_counts,
}


def main(*rows):
    if unknown := set(rows) - set(ROWS):
        sys.exit(f"Unknown rows {sorted(unknown)}. The rows are {list(ROWS)}.")
    print_header("Work, on one core", "Against", "mnarpp", "Other", "Ratio", "Answer", "Other's")
    for row in rows or ROWS:
        if row == "support2" and "MNARPP_SUPPORT2" not in os.environ:
            print_row("`support2` is skipped: MNARPP_SUPPORT2 is not set", *[""] * 6)
            continue
        try:
            ROWS[row]()
        except (OSError, subprocess.CalledProcessError) as error:
            print_row(f"`{row}` failed with {type(error).__name__}", *[""] * 6)
