"""What setup will do, how far it is, and how it has ended."""

import sys

from rich.text import Text

from crsd.cli.views.doctor import print_finding
from crsd.cli.views.layout import Rows, cell, report_console
from crsd.model.hypervisor import Finding
from crsd.model.words.text import count, listed
from crsd.setup.results import SetupResult


class SetupView:
    def __init__(self, *, to_stderr: bool) -> None:
        self._out = report_console(stderr=to_stderr)

    def _line(self, label: str, style: str, text: str) -> None:
        self._out.print(Text.assemble(cell(label, style), cell(text)), soft_wrap=True)

    def proposal(self, result: SetupResult) -> None:
        if result.nodes and not result.problems:
            rows = [(cell(node.name, "bold"), cell(node.address), cell(", ".join(node.roles))) for node in result.nodes]
            self._out.print(Rows(rows, ("Node", "Address", "Roles"), indent=0))
            self._out.print()
        nodes_with: dict[tuple[str, ...], list[str]] = {}
        for name in dict.fromkeys(step.node for step in result.steps):
            nodes_with.setdefault(tuple(step.text for step in result.steps if step.node == name), []).append(name)
        for texts, names in nodes_with.items():
            self._line(f"On {', '.join(names)}:", "bold", "")
            for text in texts:
                self._line("  ", "", text)
        for warning in result.warnings:
            self._line("Note: ", "yellow", warning)
        self._left_out(result)
        for problem in result.problems:
            self._line("Problem: ", "bold red", problem)
        if not (result.steps or result.problems):
            self._out.print("Nothing is to be done.")

    def _left_out(self, result: SetupResult) -> None:
        for each in result.left_out:
            self._line(f"{each.node} is left out: ", "yellow", each.reason)

    def confirm(self) -> bool:
        """The end of the input is a no."""
        self._out.print("\nGo ahead? [y/N] ", end="")
        answer = sys.stdin.readline() if sys.stdin else ""
        return answer.strip().casefold() in ("y", "yes")

    def nothing_changed(self, *why: str) -> None:
        self._out.print(cell("; ".join(["Nothing was changed", *why]) + "."))

    def step(self, number: int, total: int, node: str, text: str) -> None:
        if number == 1:
            self._out.print()
        self._line(f"[{number:{len(str(total))}}/{total}] {node}: ", "bold", text)

    def examining(self) -> None:
        self._out.print("Waiting for the nodes' reports, then running `crsd doctor`.")

    def outcome(self, result: SetupResult, login: str) -> None:
        for found in result.findings:
            where = f" on {listed(found.nodes)}" if found.nodes else ""
            print_finding(self._out, Finding(found.check + where, found.level, found.detail, found.fix))
        if result.changed:
            self._left_out(result)
        if result.state == "done":
            self._line("Done", "bold green", f", with {count(len(result.nodes), 'node')}." if result.nodes else ".")
        else:
            self._line("Incomplete", "bold red", ": see above.")
        if result.consoles:
            self._line("", "", login)
            self._line("The console: ", "bold", "  ".join(result.consoles))
