"""The TOML spelling of values, and of the options that messages mention."""

import json
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from mnarpp.cli.config import AnalysisConfig
from mnarpp.cli.flags import FLAGS, format_option
from mnarpp.exceptions import InputError
from mnarpp.messages import Option

#: The key of each flag.
_KEYS = {FLAGS.get(f.name, f"--{f.name}"): f.name for f in fields(AnalysisConfig)}


def format_toml_value(value: Any) -> str:
    """Return text, a number, a boolean or a list of those, on one line."""
    # TOML's syntax for these is JSON's, except that it also forbids a literal DEL.
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", r"\u007f")


def translate_error(
    error: InputError, config: AnalysisConfig, overridden: Collection[str]
) -> InputError:
    """Return the error with its options as TOML, except those that flags have ``overridden``."""

    def format_setting(option: Option) -> str:
        key, value = _KEYS.get(FLAGS.get(option.name, "")), option.value
        if key is None or key in overridden:
            return format_option(option)
        if value is None:
            return key
        if isinstance(value, Mapping):
            key = "na_by_column" if key == "na" else key
            pairs = (map(format_toml_value, (str(name), own)) for name, own in value.items())
            return ", ".join(f"{key}.{name} = {own}" for name, own in pairs)
        if isinstance(current := getattr(config, key), list) and key != "clusters":
            # The line replaces the one in the file.
            value = [*current, *(value if isinstance(value, list | tuple) else [value])]
        return f"{key} = {format_toml_value(int(value) if key == 'header' else value)}"

    return InputError(error.message.render_text(format_setting), error.message.code)
