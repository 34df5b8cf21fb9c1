"""Notes and errors are strings that carry a code, a severity and fields."""

import ast
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import mnarpp as mp
from mnarpp.messages import Message, Option, Severity, create_info, create_message


def format_flag(option):
    return f"--{option.name} {option.value}"


def test_interpolated_names_and_attributes_become_fields():
    column, diagnostics = "age", SimpleNamespace(r_hat=1.2345)
    template = t"{column!r}: {diagnostics.r_hat:.2f}, {len(column)}"
    message = create_message(template, "example", Severity.WARNING, {"n_rows": 7})
    assert message == "'age': 1.23, 3"
    assert (message.code, message.severity) == ("example", "warning")
    assert message.fields == {"column": "age", "r_hat": 1.2345, "n_rows": 7}


def test_plain_string_is_not_interpolated():
    message = create_info("{column}", "example")
    assert (message, message.severity, message.fields) == ("{column}", "info", {})


def test_list_format_truncates_text_but_not_field():
    columns = ["a", np.int64(2), "c"]
    assert create_info(t"{columns:list}", "example") == "'a', 2, 'c'"
    message = create_info(t"{columns:list:2}", "example")
    assert message == "'a', 2 and 1 more"
    assert message.fields == {"columns": ("a", 2, "c")}


def test_list_format_shows_twelve_items_by_default():
    assert create_info(t"{range(14):list}", "example").endswith("10, 11 and 2 more")


def test_options_render_in_python_syntax_or_with_formatter():
    option = Option("link", "logit")
    message = create_info(t"Use {option}.", "example")
    assert message == "Use link='logit'."
    assert message.render_text(format_flag) == "Use --link logit."
    assert message.fields == {"option": "link"}
    assert create_info(t"Increase {Option('draws')}.", "example") == "Increase draws."


def test_nested_message_preserves_options():
    cause = create_info(t"use {Option('chains', 4)}", "inner")
    message = create_info(t"Failed: {cause}.", "outer")
    assert (message, message.code) == ("Failed: use chains=4.", "outer")
    assert message.render_text(format_flag) == "Failed: use --chains 4."
    assert message.fields["cause"].code == "inner"
    assert create_info(cause, "outer").render_text(format_flag) == "use --chains 4"


def test_message_round_trips_through_pickle():
    column = "age"
    expected = create_info(t"{column}: use {Option('chains', 4)}", "example")
    actual = pickle.loads(pickle.dumps(expected))
    assert type(actual) is Message
    assert (actual, vars(actual)) == (expected, vars(expected))


def test_input_error_round_trips_through_pickle():
    column = "age"
    expected = mp.InputError(t"{column}: use {Option('chains', 4)}", "example")
    actual = pickle.loads(pickle.dumps(expected))
    assert type(actual) is mp.InputError
    assert str(actual) == "age: use chains=4"
    assert (actual.message.code, actual.message.severity) == ("example", "error")
    assert vars(actual.message) == vars(expected.message)


def test_fit_notes_are_strings_with_code_severity_and_fields():
    table = mp.simulate(mp.Mixture(2), n_rows=100, seed=0).table.assign(sparse=np.nan)
    table.loc[:3, "sparse"] = [0.1, 1.7, 2.4, 3.9]
    fit = mp.fit(mp.Mixture(2, covariance="diag"), table, n_starts=2, seed=0, progress=False)
    assert all(isinstance(note, str) for note in fit.notes)
    note = {note.code: note for note in fit.notes}["few_observations"]
    assert "'sparse'" in note
    assert note.severity == "info"
    assert "sparse" in note.fields["columns"]


def has_f_string(node):
    # The format specification of a t-string's interpolation is a JoinedStr too.
    if isinstance(node, ast.Interpolation):
        return has_f_string(node.value)
    return isinstance(node, ast.JoinedStr) or any(map(has_f_string, ast.iter_child_nodes(node)))


def test_every_input_error_has_explicit_code_and_no_f_string():
    calls = {
        f"{path}:{node.lineno}": node
        for path in Path(mp.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "InputError"
    }
    assert calls
    without_code = [
        location
        for location, call in calls.items()
        if len(call.args) < 2 and all(keyword.arg != "code" for keyword in call.keywords)
    ]
    assert without_code == []
    assert [location for location, call in calls.items() if has_f_string(call)] == []
