"""Notes and error messages as records: text with a code, a severity and fields.

Messages are built from template strings. Each interpolated name or attribute becomes a field,
``{names:list}`` formats a collection, and an :class:`Option` is spelled by the interface that
shows the message. Code matches on ``code``, never on the text.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from string.templatelib import Template, convert
from typing import Any

_FIELD = re.compile(r"(?:\w+\.)*([a-z]\w*)")
_LIST_FORMAT = re.compile(r"list(?::(\d+))?")
_MAX_LISTED = 12


class Severity(StrEnum):
    """A warning is also emitted as a ``MnarppWarning``; an error is raised."""

    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class Option:
    """A parameter that a message refers to, optionally with a value to pass.

    ``expression`` is its spelling in Python, if it is a setting of the command line alone.
    """

    name: str
    value: Any = None
    expression: str = ""

    def __str__(self) -> str:
        if self.expression:
            return self.expression
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class Message(str):
    """The text of a note or an error. Create one with :func:`create_message`.

    Attributes
    ----------
    code
        Identifies the kind of message, independently of its wording.
    severity
        ``"info"``, ``"warning"`` or ``"error"``.
    fields
        The values that the text mentions, by name.
    """

    code: str
    severity: Severity
    fields: Mapping[str, Any]
    parts: tuple[str | Option, ...]

    def render_text(self, format_option: Callable[[Option], str]) -> str:
        """Return the text with each option spelled by ``format_option``."""
        return "".join(p if isinstance(p, str) else format_option(p) for p in self.parts)


def create_message(
    template: Template | str, code: str, severity: Severity, fields: Mapping[str, Any] | None = None
) -> Message:
    """Build a message. ``fields`` add to those that the template interpolates."""
    parts: list[str | Option] = []
    fields = dict(fields or {})
    for item in [template] if isinstance(template, str) else template:
        if isinstance(item, str):
            parts += item.parts if isinstance(item, Message) else [item]
            continue
        value = item.value
        if isinstance(value, Option):
            parts.append(value)
            value = value.name
        elif isinstance(value, Message):
            parts += value.parts
        elif list_format := _LIST_FORMAT.fullmatch(item.format_spec):
            value = tuple(value)
            parts.append(format_list(value, int(list_format[1] or _MAX_LISTED)))
        else:
            parts.append(format(convert(value, item.conversion), item.format_spec))
        if field := _FIELD.fullmatch(item.expression):
            fields.setdefault(field[1], value)
    message = Message("".join(map(str, parts)))
    vars(message).update(code=code, severity=severity, fields=fields, parts=tuple(parts))
    return message


def create_info(template: Template | str, code: str) -> Message:
    """Build a note that is only shown with the result."""
    return create_message(template, code, Severity.INFO)


def create_warning(template: Template | str, code: str) -> Message:
    """Build a note that is also emitted as a warning."""
    return create_message(template, code, Severity.WARNING)


def format_list(items: Iterable[Any], max_count: int = _MAX_LISTED) -> str:
    """Return the quoted items, truncated after ``max_count``."""
    shown = [repr(item.item() if getattr(item, "shape", None) == () else item) for item in items]
    rest = f" and {len(shown) - max_count} more" if len(shown) > max_count else ""
    return ", ".join(shown[:max_count]) + rest
