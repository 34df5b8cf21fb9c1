"""Loading a configuration from a TOML file and from flags."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from mnarpp.cli.config import AnalysisConfig
from mnarpp.exceptions import InputError
from mnarpp.validation import validate_choice


def load_config(source: Path | None, flags: Mapping[str, Any]) -> AnalysisConfig:
    """Configure the analysis of a table, a TOML file or, if ``source`` is None, an example.

    ``flags`` override the TOML file. A mapping is merged with the file's, key by key.
    """
    settings: dict[str, Any]
    if source is None:
        settings = {"example": "hospital", "title": "A simulated hospital table"}
    elif is_toml_file(source):
        settings = _read_toml(source)
    else:
        settings = {"file": str(source), "title": source.name}
    # Both keys select the structure, so a flag for either overrides the other key too.
    if "structure" in flags:
        settings.pop("safeguards", None)
    if flags.get("safeguards") is False:
        settings.pop("structure", None)
    for key, value in flags.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    return AnalysisConfig(**settings)


def is_toml_file(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _read_toml(path: Path) -> dict[str, Any]:
    file_name = path.name
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        reason = str(error)
        raise InputError(t"{file_name} is not valid TOML: {reason}.", "invalid_toml") from None
    key_types = get_type_hints(AnalysisConfig)
    # Keys are checked one by one, because the configuration is complete only with the flags.
    for key, value in settings.items():
        validate_choice(f"key of {file_name}", key, key_types)
        try:
            msgspec.convert(value, key_types[key])
        except msgspec.ValidationError as error:
            # TOML has no null, and msgspec calls the root of the value "$".
            reason = str(error).replace(" | null", "").replace("`$", f"`{key}")
            raise InputError(
                t"In {file_name}, {key} = {value!r} has the wrong type. {reason}.",
                "invalid_config_type",
            ) from None
    if "file" in settings:
        settings["file"] = str(path.parent / Path(settings["file"]).expanduser())
    return settings
