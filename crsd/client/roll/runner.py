"""Decides when the operator's own command may run. It uses each claim once, and repeats how that has ended."""

import re

from crsd.protocol.base import MAX_DETAIL
from crsd.protocol.roll import RollReport, RollRequest, UpdateEnd
from crsd.protocol.timing import MAX_TOKEN_S


def unfit_name(node: str) -> str:
    """Why a name from the broker may not be given to a command, which could take it for an option or for code."""
    if re.fullmatch(r"\w[\w.-]*", node):
        return ""
    return "--run takes only a node's name of letters, digits, dots, dashes and underscores"


class Runner:
    def __init__(self, mark: str) -> None:
        self.mark = mark
        self.updating = ""
        """The node whose update runs."""
        self._claim = ""
        self._ends: dict[str, tuple[UpdateEnd, str]] = {}
        self._updated: set[str] = set()

    def sign_of_life(self) -> RollRequest:
        return RollRequest(runner=self.mark, claim=self._claim)

    def begins(self, report: RollReport, took_s: float) -> bool:
        """Whether to begin the update of the report's node at once. `took_s` is the time since it was asked for."""
        progress = report.progress
        if not report.claim or report.claim in self._ends or self.updating:
            return False
        if progress.node in self._updated:
            self._ends[report.claim] = "done", ""
        elif progress.aborting or progress.state != "running":
            self.decline(report)
        elif why := unfit_name(progress.node):
            self._ends[report.claim] = "failed", why
        elif report.may_begin and took_s < MAX_TOKEN_S:
            self._claim, self.updating = report.claim, progress.node
        return bool(self.updating)

    def decline(self, report: RollReport) -> None:
        """Give the report's claim back, unless it has been used."""
        if report.claim not in ("", self._claim):
            self._ends.setdefault(report.claim, ("skipped", ""))

    def ended(self, end: UpdateEnd, detail: str = "") -> None:
        self._ends[self._claim] = end, detail[:MAX_DETAIL]
        if end == "done":
            self._updated.add(self.updating)
        self.updating = ""

    def news(self, report: RollReport) -> RollRequest | None:
        """The order `end_update` to give, if the leader still waits for an update that has ended."""
        if report.claim not in self._ends:
            return None
        end, detail = self._ends[report.claim]
        return RollRequest(report.progress.id, self.mark, claim=report.claim, end=end, detail=detail)
