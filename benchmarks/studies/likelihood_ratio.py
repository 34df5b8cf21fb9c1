"""How often the bootstrap likelihood-ratio test rejects the true number of clusters."""

import pandas as pd

import mnarpp as mp
from benchmarks.studies.runner import create_rng

REPLICATES = 200
#: The type of the columns, and the true number of clusters.
CASES = (("binary", 2), ("normal", 1), ("normal", 2))
N_ROWS = 300


def run_replicate(columns, k, replicate):
    rng = create_rng("likelihood ratio", columns, k, replicate)
    labels = (rng.random((N_ROWS, 1)) < 0.4) * (k - 1)
    if columns == "binary":
        values = 1.0 * (rng.random((N_ROWS, 6)) < 0.25 + 0.5 * labels)
    else:
        values = rng.normal(2 * labels, size=(N_ROWS, 3))
    table = pd.DataFrame(values).mask(rng.random(values.shape) < 0.1 + 0.1 * labels)
    spec = mp.Mixture(k, "MNARz", covariance="diag", structure="basic")
    # With 19 replicates, the smallest p-value is exactly 0.05.
    options = {"n_bootstrap": 19, "seed": replicate, "progress": False}
    p_value = mp.run_bootstrap_lrt(spec, table, [k, k + 1], **options)["p_value"]
    return {"columns": columns, "true K": k, "rejected %": 100.0 * (p_value <= 0.05)}


def run_study(run, replicates=REPLICATES):
    records = run(run_replicate, [(*case, r) for case in CASES for r in range(replicates)])
    yield "Rejections at the 5% level", records.groupby(["columns", "true K"]).mean().round(1)
