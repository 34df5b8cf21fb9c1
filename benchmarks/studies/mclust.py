"""Running R's mclust, which must be installed (Debian: r-cran-mclust)."""

import io
import subprocess

import pandas as pd


def run_r(code, table=None):
    """Return the data frame that ``code`` evaluates to. It can read ``table`` from stdin."""
    script = f"suppressMessages(library(mclust)); write.csv({code}, row.names = FALSE)"
    process = subprocess.run(
        ["Rscript", "-e", script],
        input=None if table is None else table.to_csv(index=False),
        capture_output=True,
        text=True,
        check=True,
    )
    return pd.read_csv(io.StringIO(process.stdout))


def cluster_complete_rows(table):
    """Return the labels of ``Mclust`` with its defaults: 14 covariances, 1 to 9 clusters, BIC."""
    code = 'Mclust(read.csv(file("stdin")), verbose = FALSE)$classification'
    rows = table.dropna()
    return run_r(code, rows).iloc[:, 0].set_axis(rows.index)
