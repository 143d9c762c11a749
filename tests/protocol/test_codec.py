import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crsd.model.cluster import Guest, Node
from crsd.model.moves import Reason
from crsd.protocol.agent import Command, Info
from crsd.protocol.codec import MessageError, decode, encode
from crsd.protocol.operator import Member, Reply, Status
from crsd.protocol.topics import Envelope, Topics

TOPICS = Topics("c")
STATS = {"v": 1, "boot": "b", "seq": 1, "clock_s": 5}
MIGRATION = {"id": "1-a", "sid": "vm:1", "target": "n2"}
WORDY = {"result": "failed", "detail": "x" * 1001}


def info(node="n1", guest_node="n1"):
    return encode(Info(revision="r", interval_s=10, node=Node(node, 1, 1), guests=(Guest("vm:1", guest_node),)))


def stats(**changes):
    return json.dumps(STATS | changes).encode()


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=20), st.text(min_size=1, max_size=20))
def test_any_name_is_one_plain_topic_level(cluster, node):
    topics, sent = Topics(cluster), Envelope("leader-x", Command(step="recall", id="i", epoch=1, boot="b"), (node,))
    topic = topics.of(sent)
    assert topic.count("/") == 6 and not set(topic) & set("+#") and topic.isprintable()
    assert decode(topics, topic, encode(sent.message)) == sent


@pytest.mark.parametrize(
    ("topic", "payload", "fault"),
    [
        ("node/n1/stats", b"\xff{", "malformed"),
        ("node/n1/stats", b"", "malformed"),
        ("node/n1/stats", b"[]", "malformed"),
        ("node/n1/stats", stats(cpu=float("nan")), "malformed"),
        ("node/n1/stats", stats(mem=-1), "malformed"),
        ("node/n1/stats", stats(guest_cpu=[1]), "malformed"),
        ("node/n1/stats", stats()[:-1] + b',"x":' + b"[" * 300 + b"]" * 300 + b"}", "malformed"),
        ("node/n1/stats", stats(guest_cpu=[0] * 2001, guest_mem=[0] * 2001, guest_memhost=[0] * 2001), "malformed"),
        ("node/n1/stats", stats(journal=[{"migration": MIGRATION | {"id": "a/b"}, "epoch": 1}]), "malformed"),
        ("node/n1/stats", stats(journal=[{"migration": MIGRATION, "epoch": 1, "outcome": WORDY}]), "malformed"),
        ("node/n1/info", info().replace(b'"sid"', b'"migrating_to":"nowhere","sid"'), "malformed"),
        ("leader/leader-x/ledger", b'{"chains":{"c":{"todo":[]}}}', "malformed"),
        ("node/n1/stats", stats(v=2), "unknown_version"),
        ("node/n1/stats", stats(pad="x" * 300_000), "oversized"),
        ("node/n1/gossip", stats(), "unknown_topic"),
        ("node/n1/stats/more", stats(), "unknown_topic"),
        ("node/n%31/stats", stats(), "unknown_topic"),
        ("node/operator-ann/stats", stats(), "wrong_speaker"),
        ("operator/n1/request", b'{"id":"i","verb":"pause"}', "wrong_speaker"),
        ("leader/n1/lease", b'{"epoch":9,"boot":"b","seq":1}', "wrong_speaker"),
        ("node/n1/info", info(node="n2"), "wrong_speaker"),
        ("node/n1/info", info(guest_node="n2"), "wrong_speaker"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_with_its_fault(topic, payload, fault):
    with pytest.raises(MessageError) as refusal:
        decode(TOPICS, TOPICS.prefix + topic, payload)
    assert refusal.value.fault == fault


def test_only_facts_and_the_ledger_may_come_retained():
    assert decode(TOPICS, TOPICS.prefix + "node/n1/info", info(), retained=True).sender == "n1"
    with pytest.raises(MessageError, match="retained"):
        decode(TOPICS, TOPICS.prefix + "node/n1/stats", stats(), retained=True)


def test_a_later_release_may_add_fields_and_reasons():
    result = {"step": "admit", "id": "i", "epoch": 1, "holder": "h", "new": 1}
    result["refusal"] = {"reason": "moon_phase", "detail": "not tonight", "newer": True}
    message = decode(TOPICS, TOPICS.prefix + "node/n1/result", json.dumps(result).encode()).message
    assert (message.refusal.reason, message.refusal.detail) == (Reason.OTHER, "not tonight")


def test_a_status_may_list_an_agent_that_has_never_reported():
    status = Status("c", "a", 1, True, "auto", "steady", False, 0, "", agents=(Member("n1", False, None),))
    sent = Envelope("leader-a", Reply(id="i", status=status), ("operator-o", "s"))
    assert decode(TOPICS, TOPICS.of(sent), encode(sent.message)) == sent
