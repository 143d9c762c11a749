"""`crsd doctor`."""

from typing import Annotated

import typer

from crsd.cli.common import ConfigOption, JsonOption, print_json, settings_from
from crsd.model.words.text import count


def doctor(
    notify: Annotated[
        bool, typer.Option("--notify", help="Only send each [[notify]] endpoint a test message.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test the set-up, and say how to fix each fault.

    Checks credentials, the hypervisor, the state directory, the broker with its TLS and its access list, the leader,
    missing agents, broken rules, and versions or settings that differ. Changes nothing. Exits with 1 if it finds an
    error.
    """
    from crsd.cli.views.doctor import print_finding
    from crsd.cli.views.layout import console
    from crsd.client.results import DoctorResult
    from crsd.doctor.examine import examine
    from crsd.doctor.notify import send_tests

    out = console()
    findings = []
    for finding in (send_tests if notify else examine)(settings_from(config)):
        findings.append(finding)
        if not as_json:
            print_finding(out, finding)
    result = DoctorResult.of(tuple(findings))
    if as_json:
        print_json(result)
    else:
        out.print(f"\n{count(result.errors, 'error')}, {count(result.warnings, 'warning')}.")
    raise typer.Exit(0 if result.ok else 1)
