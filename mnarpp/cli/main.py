"""The entry point of the ``mnarpp`` command: exit statuses, and one-line errors and warnings."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from mnarpp.cli.application import app
from mnarpp.cli.console import print_error, print_warning
from mnarpp.exceptions import InputError

# Typer exports only a subclass of the error that every usage error derives from.
_UsageError: Any = typer.BadParameter.__base__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. An error is one line on standard error."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_warning(message)
            return app(arguments, prog_name="mnarpp", standalone_mode=False) or 0
    except _UsageError as error:
        print_error(f"{error.format_message()} See --help.")
        return 2
    except InputError as error:
        print_error(error.message)
    except OSError as error:
        print_error(f"{error.strerror}: {error.filename}" if error.filename else str(error))
    except MemoryError:
        print_error("Out of memory. Use fewer rows, columns, clusters or draws.")
    except Exception as error:
        if os.environ.get("MNARPP_TRACEBACK"):
            raise
        print_error(
            f"Internal error in mnarpp ({type(error).__name__}: {error}). "
            "MNARPP_TRACEBACK=1 shows the traceback."
        )
    return 1
