"""Reading the table of an analysis, and the rows of a prediction."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import mnarpp as mp
from mnarpp.cli.columns import select_columns
from mnarpp.cli.config_file import load_config
from mnarpp.cli.input_tables import load_analysis_table
from mnarpp.cli.main import main

FIT_FLAGS = "--clusters 2 --mechanism MCAR --covariance diag --structure basic --no-posterior"
METADATA = {
    "column_labels": {"score": "Test score", "answer": "Do you agree?"},
    "variable_value_labels": {
        "answer": {1: "Disagree", 2: "Neutral", 3: "Agree"},
        "rating": {1: "Never", 5: "Always"},
    },
}


@pytest.fixture(autouse=True)
def survey(tmp_path, monkeypatch):
    """The codes in survey.sav, in a fresh working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mnarpp.reporting.page.render_report", lambda *_: b"")
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(101, 181),
            "score": rng.normal(np.arange(80) % 2 * 4).round(2),
            "answer": rng.integers(1, 4, 80),
            "rating": rng.integers(1, 6, 80),
        }
    )
    pyreadstat.write_sav(table, "survey.sav", **METADATA)
    return table


def run_analysis(arguments):
    assert main(f"analyze {arguments} {FIT_FLAGS} --starts 2 --seed 0 --out out".split()) == 0
    return mp.load("out/result.nc")


def run_prediction(arguments, capsys):
    capsys.readouterr()
    assert main(f"predict {arguments}".split()) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out), index_col=0).iloc[:, 1:]


def get_levels(result):
    return {column.name: (column.kind, column.levels) for column in result.table.schema.columns}


@pytest.mark.parametrize("flags", [{"id": "id", "drop": ["rating"]}, {"columns": ["score"]}])
def test_column_labels_survive_column_selection(flags):
    config = load_config(Path("survey.sav"), flags | {"outcomes": ["answer"]})
    table, _ = select_columns(config, load_analysis_table(config))
    assert list(table) == ["score"]
    assert table.attrs["column_labels"] == METADATA["column_labels"]


def test_labelled_column_can_be_declared_ordinal():
    result = run_analysis("survey.sav --id id --kind answer=ordinal")
    assert get_levels(result)["answer"] == ("ordinal", ("Disagree", "Neutral", "Agree"))


@pytest.mark.parametrize("flag", ["", "--no-value-labels"])
def test_prediction_reads_labels_as_analysis_did(survey, capsys, flag):
    result = run_analysis(f"survey.sav --id id {flag}")
    assert get_levels(result)["answer"][1][0] == (1 if flag else "Disagree")
    is_end_point = survey["rating"].isin([1, 5]).to_numpy()
    pyreadstat.write_sav(survey[is_end_point], "new.sav", **METADATA)
    predicted = run_prediction("out/result.nc new.sav", capsys)
    assert list(predicted.index) == list(survey["id"][is_end_point])
    np.testing.assert_allclose(predicted, result.membership[is_end_point], atol=1e-6)


def test_skip_rows_is_flag_and_key(survey, capsys):
    Path("units.csv").write_text(survey.to_csv(index=False).replace("rating", "rating\n,pt,a,b"))
    assert main(["analyze", "units.csv"]) == 1
    assert "--skip-rows" in capsys.readouterr().err
    Path("plan.toml").write_text('file = "units.csv"\nid = "id"\nskip_rows = 1')
    result = run_analysis("plan.toml")
    predicted = run_prediction("out/result.nc units.csv --skip-rows 1", capsys)
    np.testing.assert_allclose(predicted, result.membership, atol=1e-6)


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_prediction_matches_names_and_levels_with_extra_whitespace(survey, capsys, name):
    answers = survey["answer"].map({1: "Do not\nagree", 2: "Neutral ", 3: "Agree"})
    table = pd.DataFrame({"Test\nscore": survey["score"], " Your  answer": answers})
    result = mp.fit(mp.Mixture(2, structure="basic"), table, n_starts=2, seed=0)
    result.save("fit.nc")
    table.to_csv("new.csv", index=False)
    table.to_parquet("new.parquet")
    np.testing.assert_allclose(
        run_prediction(f"fit.nc {name}", capsys), result.membership, atol=1e-6
    )
