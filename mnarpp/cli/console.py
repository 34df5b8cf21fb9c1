"""Printing to standard output and standard error."""

import re

import typer

from mnarpp.cli.flags import render_message

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
#: Starts an item of a list in a message, which is the only line break that is kept.
_ITEM_BREAK = "\n  "


def print_text(text: str, use_stderr: bool = False) -> None:
    """Print text, replacing control characters: those from a table must not reach a terminal."""
    typer.echo(_CONTROL_CHARACTERS.sub("?", text), err=use_stderr)


def print_error(message: str) -> None:
    """Print an error as one line on standard error."""
    _print_diagnostic("Error", message)


def print_warning(warning: Warning | str) -> None:
    """Print a warning as one line on standard error."""
    match warning:
        case Warning(args=[str() as message]):
            _print_diagnostic("Warning", message)
        case _:
            _print_diagnostic("Warning", str(warning))


def _print_diagnostic(label: str, message: str) -> None:
    items = (" ".join(item.splitlines()) for item in render_message(message).split(_ITEM_BREAK))
    print_text(f"{label}: {_ITEM_BREAK.join(items)}", use_stderr=True)
