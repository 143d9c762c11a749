"""`crsd doctor`."""

import typer

from crsd.cli.common import ConfigOption, JsonOption, console, print_json, settings_from
from crsd.model.text import count, printable

_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


def doctor(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Test the set-up, and say how to mend each fault.

    Checks credentials, the hypervisor, the state directory, the broker with its TLS and its access list, the leader,
    missing agents, and versions or settings that differ. Changes nothing. Exits with 1 if it finds an error.
    """
    from rich.text import Text

    from crsd.doctor.examine import examine

    out, findings = console(), []
    for finding in examine(settings_from(config)):
        findings.append(finding)
        if not as_json:
            level = (f"{finding.level:8}", _STYLES[finding.level])
            check = (f"{printable(finding.check)}: ", "bold")
            out.print(Text.assemble(level, check, printable(finding.detail)), soft_wrap=True)
            for line in finding.fix.split("\n") if finding.fix else ():
                out.print(f"{'':10}{printable(line)}", style="cyan", soft_wrap=True)
    errors, warnings = (sum(finding.level == level for finding in findings) for level in ("error", "warning"))
    if as_json:
        print_json({"ok": not errors, "errors": errors, "warnings": warnings, "findings": findings})
    else:
        out.print(f"\n{count(errors, 'error')}, {count(warnings, 'warning')}.")
    raise typer.Exit(1 if errors else 0)
