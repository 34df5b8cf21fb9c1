"""The command-line spelling of the options that messages mention."""

import shlex
from collections.abc import Mapping

from mnarpp.messages import Message, Option

#: The flag of each library parameter and configuration key that has one.
FLAGS = {
    "na": "--na",
    "index": "--id",
    "sheet": "--sheet",
    "separator": "--separator",
    "decimal": "--decimal",
    "encoding": "--encoding",
    "header": "--header",
    "skip_rows": "--skip-rows",
    "value_labels": "--value-labels",
    "letter_case": "--letter-case",
    "columns": "--column",
    "drop": "--drop",
    "kinds": "--kind",
    "ignorable": "--ignorable",
    "covariates": "--covariate",
    "outcomes": "--outcome",
    "sample_weight": "--weight",
    "weight": "--weight",
    "survey_weight": "--survey-weight",
    "strata": "--strata",
    "psu": "--psu",
    "lrt": "--lrt",
    "stability": "--stability",
    "regress": "--regress",
    "event": "--event",
    "events": "--event",
    "adjust": "--adjust",
    "delta": "--delta",
    "deltas": "--deltas",
    "arm": "--arm",
    "by": "--arm",
    "n_clusters": "--clusters",
    "mechanism": "--mechanism",
    "mechanisms": "--mechanism",
    "covariance": "--covariance",
    "covariances": "--covariance",
    "link": "--link",
    "criterion": "--criterion",
    "structure": "--structure",
    "safeguards": "--safeguards",
    "drop_candidates": "--drop-candidates",
    "n_starts": "--starts",
    "starts": "--starts",
    "seed": "--seed",
    "posterior": "--posterior",
    "draws": "--draws",
    "tune": "--tune",
    "chains": "--chains",
    "target_accept": "--target-accept",
    "n_bootstrap": "--bootstrap",
    "bootstrap": "--bootstrap",
}


def format_option(option: Option) -> str:
    """Return an option as shell-quoted arguments, or in Python syntax if no flag can set it."""
    flag = FLAGS.get(option.name)
    if flag is None:
        return str(option)
    match option.name, option.value:
        case (_, None) | (_, True):
            return flag
        case "header", False:
            values = ["0"]
        case _, False:
            return f"--no-{flag.removeprefix('--')}"
        case "kinds", Mapping() as kinds:
            values = [f"{column}={kind}" for column, kind in kinds.items()]
        case ("kinds", _) | (_, Mapping()):
            # No flag sets one kind for all columns, or other values by column.
            return str(option)
        case _, [*items]:
            values = list(map(str, items))
        case _, value:
            values = [str(value)]
    return " ".join(f"{flag} {shlex.quote(value)}" for value in values)


def render_message(text: str) -> str:
    """Return a ``Message`` with its options spelled as flags. Other text is unchanged."""
    return text.render_text(format_option) if isinstance(text, Message) else text
