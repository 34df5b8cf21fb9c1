"""Errors about unusable columns, and their combination into one."""

from collections.abc import Hashable, Mapping

from mnarpp.exceptions import InputError
from mnarpp.messages import Option

_MAX_DESCRIBED = 20


def combine_column_errors(errors: Mapping[Hashable, InputError]) -> InputError:
    """Return an error that has each column's message, and the option that drops them all.

    Its code is the one that the errors share, or else ``"unusable_columns"``.
    """
    columns, messages = list(errors), [error.message for error in errors.values()]
    if len(columns) == 1:
        return errors[columns[0]]
    text = t"{len(columns)} columns cannot be used."
    for message in messages[:_MAX_DESCRIBED]:
        text += t"\n  - {message}"
    if rest := columns[_MAX_DESCRIBED:]:
        text += t"\n  - And {rest:list}."
    option = Option("drop", columns, f"table.drop(columns={columns!r})")
    codes = {message.code for message in messages}
    error = InputError(
        text + t"\n  To leave them out, use {option}",
        codes.pop() if len(codes) == 1 else "unusable_columns",
    )
    error.message.fields = {"columns": tuple(columns)}
    return error


def create_empty_covariate_error(name: Hashable) -> InputError:
    return InputError(t"Covariate {name!r} has no values. Drop it.", "incomplete_covariate")
