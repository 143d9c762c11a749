"""Logs: readable on a terminal, one line with its priority for the journal, and JSON anywhere else."""

import logging
import os
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from crsd.model.words.text import printable
from crsd.settings.schema import LogSettings

_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "critical": 2}
_as_pairs = structlog.processors.LogfmtRenderer(bool_as_flag=False)


def _as_text(_logger: WrappedLogger, _level: str, event: EventDict) -> EventDict:
    """Keep other people's text from breaking a line or acting on a terminal."""
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}


def _for_journal(logger: WrappedLogger, level: str, event: EventDict) -> str:
    return f"<{_PRIORITIES.get(level, 3)}>{event.pop('event')} {_as_pairs(logger, level, event)}".rstrip()


def _detected_format() -> str:
    if sys.stderr.isatty():
        return "console"
    try:
        stream = os.fstat(sys.stderr.fileno())
    except OSError:
        return "json"
    return "journal" if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}" else "json"


class _StandardError:
    """A full disk or a closed pipe under the log must not stop the daemon."""

    def _write(self, line: str) -> None:
        try:
            print(line, file=sys.stderr, flush=True)
        except (OSError, ValueError):
            return

    debug = info = warning = error = critical = exception = _write


def configure_logging(settings: LogSettings) -> None:
    """Send the log to standard error."""
    level = structlog.processors.add_log_level
    stamp = structlog.processors.TimeStamper
    error = structlog.processors.format_exc_info
    processors: list[Processor]
    match _detected_format() if settings.format == "auto" else settings.format:
        case "console":
            console = structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), sort_keys=False, exception_formatter=structlog.dev.plain_traceback
            )
            processors = [level, stamp("%H:%M:%S", utc=False), _as_text, console]
        case "journal":
            processors = [error, _as_text, _for_journal]
        case _:
            processors = [level, stamp("iso"), error, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[settings.level.upper()]),
        logger_factory=lambda *_: _StandardError(),
    )
