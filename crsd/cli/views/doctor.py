"""The doctor's findings for people."""

from rich.console import Console
from rich.text import Text

from crsd.cli.views.layout import cell
from crsd.model.hypervisor import Finding

_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


def print_finding(out: Console, finding: Finding) -> None:
    level = cell(f"{finding.level:8}", _STYLES[finding.level])
    out.print(Text.assemble(level, cell(f"{finding.check}: ", "bold"), cell(finding.detail)), soft_wrap=True)
    for line in finding.fix.split("\n") if finding.fix else ():
        out.print(cell(f"{'':10}{line}", "cyan"), soft_wrap=True)
