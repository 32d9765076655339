"""Plain messages: results go to stdout, and notices and errors to stderr."""

import logging
import sys
import traceback
from typing import Any

import click

from gpuc.errors import DeviceError, GpucError


def printable(text: str) -> str:
    """The text with its control characters spelt out, since names come from models and a terminal would obey them."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def notice(text: str) -> None:
    print(f"gpuc: {printable_lines(text)}", file=sys.stderr)  # A progress bar stands in for sys.stderr, and makes way.


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


class ReportingGroup(click.Group):
    """Prints the library's notices, and turns a failure into a message and an exit status."""

    def invoke(self, context: click.Context) -> Any:
        log, handler = logging.getLogger("gpuc"), _Notices()
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        try:
            return super().invoke(context)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            notice(f"error: {_explain(error)}")
            context.exit(3 if isinstance(error, DeviceError) else 1)
        finally:
            log.removeHandler(handler)


def _explain(error: Exception) -> str:
    if isinstance(error, GpucError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    origin = traceback.extract_tb(error.__traceback__)[-1]
    return f"{error!r} at {origin.filename}:{origin.lineno}. This is a bug in gpuc"
