"""Fit, sample, save, load and read once, to verify an installation."""

import tempfile
from pathlib import Path

import pandas as pd

import mnarpp as mp

spec = mp.Mixture(2, "MNARz")
table = mp.simulate(spec, n_rows=300, seed=0).table.round(3)
table["ward"] = pd.Series(["north", "south", "east"] * 100)
with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    table.to_csv(directory / "table.csv", index=False)
    table.to_excel(directory / "table.xlsx", index=False)
    table.to_parquet(directory / "table.parquet")
    for path in directory.glob("table.*"):
        pd.testing.assert_frame_equal(mp.read_table(path), table, check_dtype=False)
    posterior = mp.sample(mp.fit(spec, table, seed=0), seed=0)
    loaded = mp.load(posterior.save(directory / "posterior.nc"))
    pd.testing.assert_frame_equal(loaded.membership, posterior.membership)
    assert loaded.loo().elpd == posterior.loo().elpd
    assert "</html>" in loaded.report(directory / "report.html").read_text("utf-8")
assert "table" in mp.build_model(posterior.fit).named_vars
print("The smoke test passed.")
