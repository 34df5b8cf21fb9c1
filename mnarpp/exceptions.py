"""The exception and the warning category that mnarpp raises."""

import os
import warnings
from collections.abc import Iterable
from string.templatelib import Template

from mnarpp.messages import Message, Severity, create_message, create_warning


class InputError(ValueError):
    """A table, file or option that cannot be used. The message names the cause and a remedy.

    Attributes
    ----------
    message
        The text, with its ``code`` and ``fields``.
    """

    def __init__(self, template: Template | str, code: str = "invalid_input") -> None:
        self.message = create_message(template, code, Severity.ERROR)
        super().__init__(self.message)


class MnarppWarning(UserWarning):
    """A possible problem with a table or a result. Results repeat these in their ``notes``."""


def emit_warnings(notes: Iterable[Message]) -> None:
    """Emit the notes whose severity is ``"warning"``, attributed to the user's own line."""
    for note in notes:
        if note.severity is Severity.WARNING:
            warnings.warn(MnarppWarning(note), skip_file_prefixes=(os.path.dirname(__file__),))


def emit_warning(template: Template | str, code: str) -> None:
    """Emit a warning that no result keeps as a note."""
    emit_warnings([create_warning(template, code)])
