"""Type validation of TOML keys."""

import tomllib

import pytest

from mnarpp.cli.config_file import load_config
from mnarpp.exceptions import InputError


def load_toml(directory, text, **flags):
    path = directory / "plan.toml"
    path.write_text(f'example = "hospital"\n{text}')
    return load_config(path, flags)


@pytest.mark.parametrize(
    "text",
    [
        "clusters = 3",
        'clusters = "2-5"',
        "clusters = [2, 4]",
        'na = [-999, -9.5, "refused", nan, 99999999999999999999]',
        'na_by_column.age = [998, "?"]',
        "priors = {mean_sd = 3}",
        "drop = []",
        "safeguards = false",
        'structure = "basic"',
        'structure.missing_predictors = "auto"',
        'structure = {missing_predictors.a = ["b"], indicator_only.a = ["c"]}',
        "header = 0",
    ],
)
def test_valid_value_is_loaded_unchanged(tmp_path, text):
    [(key, expected)] = tomllib.loads(text).items()
    assert repr(getattr(load_toml(tmp_path, text), key)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "key", "reason"),
    [
        ('drop = "age"', "drop", "Expected `array`, got `str`"),
        ('drop = ["age", 1]', "drop", "Expected `str`, got `int` - at `drop[1]`"),
        ('seed = "1"', "seed", "Expected `int`, got `str`"),
        ("seed = true", "seed", "Expected `int`, got `bool`"),
        ("draws = 100.0", "draws", "Expected `int`, got `float`"),
        ("posterior = 0", "posterior", "Expected `bool`, got `int`"),
        ("title = 2020-01-31", "title", "Expected `str`, got "),
        ("clusters = 2.5", "clusters", "Expected `int | str | array`, got `float`"),
        ('priors.mean_sd = "3"', "priors", "Expected `float | object`, got `str`"),
        ("structure = true", "structure", "got `bool`"),
        ("na_by_column.age = 999", "na_by_column", "Expected `array`, got `int`"),
    ],
)
def test_type_error_names_file_key_and_expected_type(tmp_path, text, key, reason):
    with pytest.raises(InputError, match=rf"\AIn plan\.toml, {key} = .*\Z") as caught:
        load_toml(tmp_path, text)
    assert caught.value.message.code == "invalid_config_type"
    assert reason in caught.value.message


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ('structure = "basik"', "'basik'.*'basic'|'basic'.*'basik'"),
        ('structure.missing_predictor.a = ["b"]', "key of structure.*missing_predictors"),
        ('structure.missing_predictors = ["b"]', "structure.missing_predictors must be a table"),
        ('structure.indicator_only = "auto"', "structure.indicator_only must be a table"),
        ("structure.indicator_only.a = [1]", "indicator_only.a must be a list of column names"),
        ('structure.indicator_only.alk.phos = ["b"]', "Quote a column name"),
        ('structure.missing_predictors.a = ["a"]', "cannot predict its own missingness"),
        ('structure = "auto"\nsafeguards = false', "cannot be combined"),
        ('structure = "basic"\nsemiparametric = true', "Remove.*structure"),
    ],
)
def test_invalid_structure_is_rejected(tmp_path, text, pattern):
    with pytest.raises(InputError, match=pattern):
        load_toml(tmp_path, text)


def test_structure_flag_overrides_safeguards_key(tmp_path):
    config = load_toml(tmp_path, "safeguards = false", structure="auto")
    assert (config.structure, config.safeguards) == ("auto", None)


def test_no_safeguards_flag_overrides_structure_key(tmp_path):
    config = load_toml(tmp_path, 'structure.indicator_only.a = ["b"]', safeguards=False)
    assert (config.structure, config.safeguards) == (None, False)
