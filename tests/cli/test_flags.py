"""Spelling of options as flags in messages and printed summaries."""

import pandas as pd
import pytest
import typer

from mnarpp.cli.application import app
from mnarpp.cli.flags import FLAGS, format_option
from mnarpp.cli.summaries import format_ranking
from mnarpp.messages import Option, create_info
from mnarpp.results.comparison import Comparison


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (Option("n_clusters"), "--clusters"),
        (Option("index"), "--id"),
        (Option("sample_weight"), "--weight"),
        (Option("n_starts"), "--starts"),
        (Option("n_bootstrap", 0), "--bootstrap 0"),
        (Option("chains", 1), "--chains 1"),
        (Option("target_accept", 0.99), "--target-accept 0.99"),
        (Option("covariance", "diag"), "--covariance diag"),
        (Option("mechanisms", ["MCAR", "MNARz"]), "--mechanism MCAR --mechanism MNARz"),
        (Option("structure", "basic"), "--structure basic"),
        (Option("safeguards", False), "--no-safeguards"),
        (Option("safeguards", True), "--safeguards"),
        (Option("header", False), "--header 0"),
        (Option("kinds", {"n_clusters": "count"}), "--kind n_clusters=count"),
        (Option("kinds", {"heart rate": "count"}), "--kind 'heart rate=count'"),
        (Option("kinds", "lognormal"), "kinds='lognormal'"),
        (Option("na", {"age": 999}), "na={'age': 999}"),
        (Option("method", "map"), "method='map'"),
    ],
)
def test_option_is_formatted_as_flag_if_one_exists(option, expected):
    assert format_option(option) == expected


def test_every_mapped_flag_is_declared():
    parameters = typer.main.get_command(app).commands["analyze"].params
    assert set(FLAGS.values()) <= {flag for parameter in parameters for flag in parameter.opts}


def test_ranking_spells_options_in_problems_and_notes_as_flags():
    column = "n_starts"
    problem = create_info(t"{column!r} needs {Option('covariance', 'diag')}", "example")
    note = create_info(t"{column!r} needs more {Option('n_starts')}.", "example")
    comparison = Comparison(
        table=pd.DataFrame({"icl": [1.0, 2.0], "problem": ["", str(problem)]}, ["a", "b"]),
        results={},
        criterion="icl",
        notes=(note,),
        problems={"b": problem},
    )
    text = format_ranking(comparison)
    assert "'n_starts' needs --covariance diag" in text
    assert "- 'n_starts' needs more --starts." in text
