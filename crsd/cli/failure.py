"""How a command ends that has failed: a message for people, one for scripts that ask for it, and an exit status."""

import contextlib
import itertools
import sys
import traceback
from collections.abc import Iterator, Sequence

import typer

from crsd.cli.common import print_error, print_json_error
from crsd.model.errors import InputError, UnavailableError


@contextlib.contextmanager
def ending_on_failure(arguments: Sequence[str]) -> Iterator[None]:
    """It goes by the words as they were typed, since the mistake may be one that keeps them from being parsed."""
    words = list(itertools.takewhile("--".__ne__, arguments))
    try:
        yield
        return
    except (InputError, UnavailableError) as error:
        print_error(error)
        cause = str(error)
        status = 2 if isinstance(error, InputError) else 1
    except SystemExit as ending:
        # Typer explains a wrong command line itself, and exits while it handles that error.
        if not isinstance(mistake := ending.__context__, typer.TyperException):
            raise
        cause = mistake.format_message()
        status = mistake.exit_code
    except Exception as error:
        traceback.print_exc()
        cause = f"an internal error: {error!r}"
        status = 1
    if "--json" in words:
        print_json_error(cause)
    if words[:1] == ["status"] and "--check" in words:
        from crsd.client.check import EXIT_STATUS, CheckResult

        # To a monitoring system, the usual 1 and 2 would be judgements of the cluster.
        status = EXIT_STATUS["unknown"]
        if "--json" not in words:
            print(CheckResult("unknown", cause).line())
    sys.exit(status)
