"""A migration's phases: the table, and what a change of mind does in them."""

import re

import pytest

from crsd.leader.migrations.phases import TRANSITIONS, Event, Phase
from crsd.protocol.agent import Result
from tests.leader.rig import Rig, vm
from tests.support import ROOT, settings


def test_the_manual_shows_the_table():
    section = (ROOT / "docs/internals/protocol.md").read_text().split("## A migration's phases")[1].split("\n## ")[0]
    head, _, *rows = (re.findall(r"\| `?(.*?)`? ?(?=\|)", line) for line in section.splitlines() if line[:1] == "|")
    shown = {row[0]: {event: to for event, to in zip(head[2:], row[2:], strict=True) if to} for row in rows}
    assert shown == TRANSITIONS
    assert (list(shown), head[2:]) == (list(Phase), list(Event))


def test_once_a_commit_may_have_been_sent_only_the_reports_close_a_migration():
    for phase in (Phase.COMMITTING, Phase.FOLLOWING):
        assert [event for event, to in TRANSITIONS[phase].items() if to is Phase.CLOSED] == [Event.SETTLED]


@pytest.mark.parametrize("step", ["admit", "prepare"])
@pytest.mark.parametrize(("mode", "starts"), [("auto", True), ("rules", False), ("advise", False)])
def test_a_reload_to_a_mode_that_does_not_balance_stops_a_prepared_move(step, mode, starts):
    rig = Rig([vm(1, "a", gib=24, cpu=4), vm(2, "a", gib=28, cpu=4)], nodes="ab", candidates="a")
    delayed = []

    def delay(envelope, _listener):
        if is_answer := isinstance(envelope.message, Result) and envelope.message.step == step:
            delayed.append(envelope)
        return is_answer

    rig.lose = delay
    rig.until(lambda: delayed)
    rig.leader.reconfigure(settings(node="a", balancer={"mode": mode}))
    rig.lose = lambda *_: False
    rig.send(delayed[0])
    rig.run(60)
    assert bool(rig.started) == starts
    assert [record.outcome for record in rig.ask("history").records] == ["succeeded" if starts else "refused"]
