from types import SimpleNamespace

import pytest

from crsd.actions import LogLine, Save, SendHistory
from crsd.agent.journal import Journal
from crsd.daemon.agent import AgentDaemon
from tests.support import settings


@pytest.fixture
def agent(tmp_path):
    return AgentDaemon(settings(node="n1", state_dir=tmp_path, agent={"driver": "sim"}))


def test_a_bug_in_one_action_does_not_drop_the_next(agent, monkeypatch):
    performed = []
    monkeypatch.setattr(agent, "perform", performed.append)
    agent.handle(lambda: [LogLine("no such level", "text", {}), SendHistory()])
    assert (performed, agent.errors["internal"]) == ([SendHistory()], 1)


def test_a_document_that_cannot_be_encoded_counts_as_not_stored(agent):
    agent.handle(lambda: [Save(Journal().model_copy(update={"holder": "\udc80"}))])
    assert "agent.db" in agent.machine.storage_error


def test_the_machine_is_told_of_each_of_several_brokers(agent, monkeypatch):
    joined = []
    monkeypatch.setattr(agent.machine, "broker_joined", lambda now_s: joined.append(now_s) or [])
    for _ in range(2):
        agent.links.append(SimpleNamespace(connection=object()))
        agent._connected()
    assert len(joined) == 2
