"""``mnarpp inspect``, and the command line on tables with unusable or redundant columns."""

import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from mnarpp.cli.main import main
from tests.support.redundant_tables import PARTS, simulate_clean_table

FIT_FLAGS = shlex.split(
    "--clusters 2 --mechanism MCAR --covariance diag --starts 2 --seed 0 --no-posterior"
)
DATE_NAME = 'visit "date", \\ # ]'


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """A working directory with ward.csv, which a fit refuses. No report is rendered."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mnarpp.reporting.page.render_report", lambda *_: b"")
    table = simulate_clean_table()[[*PARTS, "site"]]
    table["patient"] = 1001 + 1000 * (table.index // 80) + table.index % 80
    table["household"] = [f"H{index // 2:03}" for index in table.index]
    table[DATE_NAME] = pd.date_range("2021-01-01", periods=len(table)).strftime("%d%b%Y")
    table["grams"] = 1000 * table["a"]
    table["blank"] = np.nan
    table.to_csv("ward.csv", index=False)
    return table


def test_starter_analysis_runs_on_a_file_that_a_fit_refuses(table, capsys):
    assert main(["inspect", "ward.csv", "--na", "-999", "--out", "plans/ward.toml"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert f"continuous   {table['a'].isna().sum()} (" in lines["a"]
    assert "a copy of 'a' in other units" in lines["grams"]
    kinds = [lines[name].split()[1] for name in ("site", "patient", "grams", "blank")]
    assert kinds == ["categorical", "unusable", "redundant", "empty"]
    settings = tomllib.loads(Path("plans/ward.toml").read_text())
    assert (settings["id"], settings["na"]) == ("patient", ["-999"])
    assert settings["drop"] == ["household", DATE_NAME]

    assert main(["analyze", "plans/ward.toml", *FIT_FLAGS]) == 0
    assert list(mp.load("mnarpp-output/result.nc").kinds) == [*PARTS, "site"]
    # The copy stands in for its source in new rows too.
    table.assign(a=np.nan).to_csv("new.csv", index=False)
    assert main(["predict", "mnarpp-output/result.nc", "new.csv", "--out", "new-clusters.csv"]) == 0
    expected = pd.read_csv("mnarpp-output/memberships.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new-clusters.csv"), expected)


def test_existing_analysis_is_replaced_only_by_force(capsys):
    Path("ward.toml").write_text("seed = 7")
    assert main(["inspect", "ward.csv"]) == 1
    output = capsys.readouterr()
    assert "redundant" in output.out
    assert "--force" in output.err
    assert Path("ward.toml").read_text() == "seed = 7"
    assert main(["inspect", "ward.csv", "--force", "--out", "ward.csv"]) == 1
    assert main(["inspect", "ward.csv", "--force"]) == 0
    assert tomllib.loads(Path("ward.toml").read_text())["file"] == "ward.csv"


def test_no_analysis_is_written_without_a_usable_column(table, capsys):
    table[["patient", "household"]].to_csv("ids.csv", index=False)
    assert main(["inspect", "ids.csv"]) == 1
    assert "'household' looks like an identifier" in capsys.readouterr().out
    assert not Path("ids.toml").exists()


def test_variable_labels_are_listed(table, capsys):
    table[PARTS].to_stata("ward.dta", write_index=False, variable_labels={"b": "Grip strength"})
    assert main(["inspect", "ward.dta"]) == 0
    [line] = (line for line in capsys.readouterr().out.splitlines() if "Grip strength" in line)
    assert line.startswith("b ")


def test_flags_of_the_error_can_be_pasted(capsys):
    assert main(["analyze", "ward.csv"]) == 1
    *lines, last = capsys.readouterr().err.splitlines()
    assert len(lines) == 4
    flags = shlex.split(last.partition(", use ")[2])
    assert main(["analyze", "ward.csv", *flags, *FIT_FLAGS]) == 0


def test_key_of_the_error_can_be_pasted_into_toml(capsys):
    Path("plan.toml").write_text('file = "ward.csv"\ndrop = ["c"]')
    assert main(["analyze", "plan.toml"]) == 1
    error = capsys.readouterr().err
    assert 'kinds."patient" = "continuous"' in error
    settings = tomllib.loads(error.rpartition(", use ")[2])
    assert settings == {"drop": ["c", "patient", "household", DATE_NAME]}


def test_repeated_id_is_noted(capsys):
    arguments = ["--id", "household", "--column", "a,b,c", "--structure", "basic"]
    assert main(["analyze", "ward.csv", *arguments, *FIT_FLAGS]) == 0
    assert "not independent" in " ".join(capsys.readouterr().out.split())
    [note] = mp.load("mnarpp-output/result.nc").notes
    assert (note.code, note.fields["n_ids"]) == ("repeated_ids", 120)
