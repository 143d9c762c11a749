"""The tables of verbs, and requests between releases."""

import pytest

from crsd.client import request as client
from crsd.client.request import PendingRequest
from crsd.leader.ledger import replica
from crsd.leader.requests import server
from crsd.leader.requests.orders import ORDER_TABLE
from crsd.leader.requests.server import RequestServer
from crsd.model.errors import UnavailableError
from crsd.protocol.ledger import Presence
from crsd.protocol.operator import ORDERS, VERBS, Reply, Request
from crsd.protocol.topics import Envelope
from tests.leader.rig import Rig, vm


def test_every_verb_has_a_row_and_every_row_a_verb():
    assert sorted(RequestServer.HANDLERS) == sorted(VERBS)
    assert sorted(ORDER_TABLE) == sorted(ORDERS)


def test_a_leader_refuses_an_unknown_verb_by_name_and_changes_nothing():
    rig = Rig([vm(1, "a")], candidates="a").ready()
    rig.ask("drain", nodes=["c"])
    ticket = Request(id="s-1", verb="ticket")
    rig.send(Envelope("operator-ann", ticket))
    order = Request(id="s-2", verb="dance", nodes=("c",), ticket=rig.replies.pop().ticket)
    rig.send(Envelope("operator-ann", order))
    reply = rig.replies.pop()
    assert reply.state == "failed" and "on a does not know `dance`" in reply.text
    assert list(rig.leader.balancer.writer.ledger.draining) == ["c"]


@pytest.fixture
def later_order(monkeypatch):
    """An order `halt`, as a later release would add it."""
    monkeypatch.setitem(ORDER_TABLE, "halt", ORDER_TABLE["pause"])
    monkeypatch.setitem(RequestServer.HANDLERS, "halt", RequestServer.HANDLERS["pause"])
    monkeypatch.setattr(server, "VERBS", (*VERBS, "halt"))
    for module in (client, replica):
        monkeypatch.setattr(module, "ORDERS", (*ORDERS, "halt"))


@pytest.mark.usefixtures("later_order")
@pytest.mark.parametrize("disk_error", ["", "disk full"])
def test_an_order_is_refused_while_a_live_candidate_could_not_keep_it(disk_error):
    rig = Rig([vm(1, "a")]).ready()
    for name in ("leader-y", "leader-x"):
        rig.send(Envelope(name, Presence.model_validate({"boot": "b", "seq": 1, "ledger": [], "trouble": disk_error})))
    with pytest.raises(UnavailableError, match=r"`halt` has no effect.*upgrade crsd on x, y$"):
        rig.ask("halt")
    assert not rig.ask("status").status.paused
    rig.run(rig.leader.settings.leader.lease)
    rig.ask("halt")
    assert rig.ask("status").status.paused


@pytest.mark.usefixtures("later_order")
@pytest.mark.parametrize("verb", ["halt", "later_question"])
def test_a_client_names_the_verb_that_the_first_release_lacks(verb):
    call = PendingRequest(Request(id="s-1", verb=verb), 15, 60, 0)
    first = call.due(0)
    assert first.verb == "ticket"
    with pytest.raises(UnavailableError, match=f"does not know `{verb}`: upgrade"):
        call.receive(Reply(id=first.id, ticket="t"), 0)


def test_a_later_question_is_put_to_a_leader_that_knows_it():
    call = PendingRequest(Request(id="s-1", verb="later_question"), 15, 60, 0)
    first = call.due(0)
    assert call.receive(Reply(id=first.id, ticket="t", verbs=("later_question",)), 0) is None
    question = call.due(0)
    assert (question.verb, question.ticket) == ("later_question", None) and question.id != first.id
    assert call.receive(Reply(id=question.id, text="yes"), 0).text == "yes"
