"""The shipped Mosquitto configuration and access list, and those that `crsd setup` writes, against real Mosquitto."""

import contextlib
import dataclasses
import itertools
import json
import queue
import socket
import ssl
from functools import partial

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from crsd.certs.authority import Authority
from crsd.daemon.archive import answers
from crsd.daemon.archive.file import ArchiveFile
from crsd.model.cluster import Node
from crsd.protocol.agent import Command, Info, Stats
from crsd.protocol.archive import Query
from crsd.protocol.codec import encode
from crsd.protocol.ledger import Lease, Ledger, Version
from crsd.protocol.operator import ORDERS, Reply, Request
from crsd.protocol.topics import CHANNELS, Envelope, Topics
from crsd.setup.nodes.running import RunningCluster
from crsd.setup.wanted.roster import Member, Roster
from crsd.transport.credentials import Login, login_for
from tests.support import crsd, settings, wait_for
from tests.system.secured import IDENTITIES, VIEWER, certs, secured
from tests.system.site import write_toml
from tests.system.test_upgrade import released, start  # noqa: F401

pytestmark = pytest.mark.system

PREFIX = "crsd/v1/test/"
PROOFS = ("certificates", "passwords", "setup")


class Peer:
    """A client with one identity's credentials, which speaks MQTT 3.1.1 as crsd does."""

    def __init__(self, site, login, will=None):
        self.received, self._answers = [], queue.Queue()
        client = self.client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.tls_set_context(login.tls)
        client.username_pw_set(login.username, login.password)
        client.on_connect = lambda _client, _data, _flags, reason, _more: self._answers.put(not reason.is_failure)
        client.on_subscribe = lambda *_: self._answers.put(True)
        client.on_disconnect = lambda *_: self._answers.put(False)
        client.on_message = lambda _client, _data, message: self.received.append((message.topic, message.payload))
        if will:
            client.will_set(*will)
        client.connect(site.host, site.mosquitto.port)
        client.loop_start()
        self.admitted = self._answers.get(timeout=60)

    def subscribe(self, topic, qos=0):
        """Whether the connection is still up. By its answer, the broker has dealt with all that came before."""
        self.client.subscribe(topic, qos)
        return self._answers.get(timeout=60)

    def sync(self):
        return self.subscribe("nothing")

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


def login(site, identity):
    kind, tables = site.tables_of(identity)
    return login_for(settings(**json.loads(json.dumps(tables, default=str))), kind)


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def make(site, who, **options):
            peer = Peer(site, login(site, who) if isinstance(who, str) else who, **options)
            return stack.enter_context(contextlib.closing(peer))

        yield make


@pytest.fixture(params=PROOFS)
def either(request, tmp_path):
    with secured(tmp_path, request.param) as site:
        yield site


@pytest.fixture
def certified(tmp_path):
    with secured(tmp_path) as site:
        yield site


@pytest.fixture(params=("certificates", "setup"))
def signed(request, tmp_path):
    with secured(tmp_path, request.param) as site:
        yield site


def conversations():
    """Every topic of the protocol, with the one identity that may speak on it and those that may hear it."""
    nodes, leaders, operators = IDENTITIES[:4], IDENTITIES[4:6], IDENTITIES[6:]
    for node, name in itertools.product(nodes, ("info", "stats", "result", "past")):
        yield f"node/{node}/{name}", node, leaders
    for operator in operators:
        yield f"operator/{operator}/request", operator, leaders
    for leader in leaders:
        yield f"leader/{leader}/lease", leader, IDENTITIES
        yield from ((f"leader/{leader}/{name}", leader, leaders) for name in ("presence", "ledger"))
        yield from ((f"leader/{leader}/command/{node}", leader, [node]) for node in nodes)
        yield from ((f"leader/{leader}/reply/{operator}/1a", leader, [operator]) for operator in operators)


def test_the_conversations_cover_the_protocol():
    assert {topic.split("/")[2] for topic, _, _ in conversations()} == set(CHANNELS)


def test_each_identity_sends_only_as_itself_and_receives_only_what_it_needs(either, connect):
    either.mosquitto.start()
    peers = {identity: connect(either, identity) for identity in IDENTITIES}
    topics = [PREFIX + topic for topic, _, _ in conversations()]
    topics += [topic.replace("/test/", "/other/") for topic in topics]
    topics += [f"{PREFIX}node/n1/other", f"{PREFIX}leader/leader-n3/lease", f"{PREFIX}leader/n1/lease", "other"]
    for peer in peers.values():
        assert peer.subscribe("#")
        assert peer.subscribe("$SYS/#")
    for identity, peer in peers.items():
        for topic in topics:
            peer.client.publish(topic, identity, retain=True)
        assert peer.sync()

    for identity, peer in peers.items():
        expected = [(PREFIX + topic, by.encode()) for topic, by, hearers in conversations() if identity in hearers]
        assert peer.sync()
        assert sorted(peer.received) == sorted(expected), identity
        # A denied publish has not replaced a retained message either.
        late = connect(either, identity)
        assert late.subscribe("#")
        assert late.sync()
        assert sorted(late.received) == sorted(expected), identity


def forgeries(thief, epoch):
    """Well-formed messages that would each disturb the cluster, in another's name and in the thief's own."""
    boot, future = "f0", epoch + 100
    for name in ("leader-n1", "leader-n2", "leader-n9", thief):
        yield Envelope(name, Lease(epoch=future, boot=boot, seq=1))
        yield Envelope(name, Ledger(version=Version(future, 1, f"{name}#{boot}"), paused=True))
        yield Envelope(name, Command(step="prepare", id="f1", epoch=future, boot=boot, sid="vm:100"), ("n1",))
    for name in {"n1", "n4", "n9"} | ({thief} if "-" in thief else set()):
        yield Envelope(name, Info(revision="f2", interval_s=1, node=Node(name, 999, 2**40), version="forged"))
        yield Envelope(name, Stats(boot=boot, seq=1, clock_s=1, epoch=future, holder="leader-n9#f0"))
    for name in {"operator-alice"} | (set() if thief.startswith("operator-") else {thief}):
        yield Envelope(name, Request(id="f3-1", verb="pause", ticket="f4"))


def test_a_cluster_works_under_the_list_and_no_forgery_has_an_effect(either, connect):
    either.configure(balancer={"mode": "auto", "policy": "proxmox", "proxmox": {"hold": 0}})
    either.start_cluster()
    before, topics = either.status(), Topics("test")
    spy = connect(either, "operator-alice")
    assert spy.subscribe(f"{PREFIX}leader/+/reply/operator-alice/f3")

    for thief in ("n3", "operator-bob"):
        forged = [(topics.of(envelope), encode(envelope.message)) for envelope in forgeries(thief, before.epoch)]
        peer = connect(either, thief, will=forged[0])
        for topic, payload in forged:
            peer.client.publish(topic, payload)
        assert peer.sync()
        peer.client.socket().shutdown(socket.SHUT_RDWR)

    # The patterns let a node use an operator's topic in its own name, and an operator a node's. Receivers refuse that.
    for candidate in either.leaders.values():
        wait_for(lambda c=candidate: c.metric("crsd_messages_dropped_total", reason="wrong_speaker") == 3, "refusals")
    after = either.status()
    assert (after.epoch, after.leader, after.paused) == (before.epoch, before.leader, False)
    assert [(agent.name, agent.version) for agent in after.agents] == [(a.name, a.version) for a in before.agents]
    assert [agent.metric("crsd_agent_epoch") for agent in either.agents.values()] == [before.epoch] * 2
    assert spy.sync()
    assert spy.received == []

    wait_for(lambda: any(record.outcome == "succeeded" for record in either.ask("history").records), "a migration")
    assert either.crsd("pause").returncode == 0
    assert either.events("leader", "order", operator="operator-alice", verb="pause")
    # Only the leader measures the load, so the standby has it from their exchange.
    for archive in (ArchiveFile(candidate.state_dir / "archive.db") for candidate in either.leaders.values()):
        wait_for(lambda own=archive: own.read(partial(answers.page, query=Query("totals"))).days, "the totals")

    # The forgeries were fit for their purpose: from a real candidate, the same lease is believed.
    lease = Envelope("leader-n2", Lease(epoch=before.epoch + 100, boot="f0", seq=1))
    connect(either, "leader-n2").client.publish(topics.of(lease), encode(lease.message))
    wait_for(lambda: either.agents["n1"].metric("crsd_agent_epoch") >= before.epoch + 100, "the agent to follow")


def test_a_viewer_may_ask_and_each_of_its_orders_is_refused_by_name(certified, connect):
    certified.start_cluster()
    config = write_toml(certified.folder / "viewer.toml", certified.tables_of(VIEWER)[1])
    assert json.loads(crsd("status", "--json", "--config", config).stdout)["ready"]
    refused = crsd("pause", "--config", config)
    assert (refused.returncode, f"{VIEWER} may only ask" in refused.stderr) == (1, True)

    viewer = connect(certified, VIEWER)
    assert viewer.subscribe(f"{PREFIX}leader/+/reply/{VIEWER}/f3")
    for verb in ORDERS:
        order = Envelope(VIEWER, Request(id=f"f3-{verb}", verb=verb, nodes=("n1",), sid="vm:100"))
        viewer.client.publish(Topics("test").of(order), encode(order.message))
    wait_for(lambda: len(viewer.received) == len(ORDERS), "the refusals")
    assert all("may only ask" in Reply.from_json(payload).text for _, payload in viewer.received)
    status = certified.status()
    assert (status.paused, status.drains) == (False, ())


def test_a_leader_of_the_first_release_takes_a_viewer_for_no_operator_and_no_agent(certified, connect, released):  # noqa: F811
    certified.mosquitto.start()
    leader = start(certified.leader("n1"), released)
    certified.status()
    viewer = connect(certified, VIEWER)
    assert viewer.subscribe("#")
    node = Info(revision="f2", interval_s=1, node=Node(VIEWER, 999, 2**40))
    for message in (node, Request(id="f3-1", verb="ticket"), Request(id="f3-2", verb="pause", ticket="f4")):
        viewer.client.publish(Topics("test").of(Envelope(VIEWER, message)), encode(message))
    wait_for(lambda: leader.metric("crsd_messages_dropped_total", reason="wrong_speaker") == 2, "refusals")
    status = certified.status()
    assert (status.paused, status.agents) == (False, ())
    assert viewer.sync()
    assert [topic for topic, _ in viewer.received if not topic.endswith("/lease")] == []


def test_a_stranger_is_not_let_in(either, connect):
    either.mosquitto.start()
    anonymous = ssl.create_default_context(cafile=either.authority)
    certs(either.folder / "other", "agent", "n1")
    foreign = ssl.create_default_context(cafile=either.authority)
    foreign.load_cert_chain(either.folder / "other/nodes/n1/agent.crt", either.folder / "other/nodes/n1/agent.key")
    assert connect(either, "n1").admitted
    for stranger in (Login("", tls=anonymous), Login("", "n1", "guess", anonymous), Login("", "n1", None, foreign)):
        assert not connect(either, stranger).admitted


def test_the_certificate_overrides_the_user_name(signed, connect):
    signed.mosquitto.start()
    listener = connect(signed, "n2")
    assert listener.subscribe("#")
    liar = connect(signed, dataclasses.replace(login(signed, "n1"), username="leader-n1"))
    liar.client.publish(f"{PREFIX}leader/leader-n1/lease", "forged")
    assert liar.sync()
    assert listener.sync()
    assert listener.received == []


def test_a_revoked_certificate_is_refused_and_its_successor_is_not(certified, connect):
    stolen = login(certified, "n1")
    certified.certs("revoke", "n1")
    certified.certs("agent", "n1")
    certified.mosquitto.start()
    assert not connect(certified, stolen).admitted
    assert connect(certified, "n1").admitted
    assert connect(certified, "leader-n1").admitted


def test_a_node_that_setup_removes_is_refused_and_leaves_nothing_retained(tmp_path, connect):
    with secured(tmp_path, "setup") as site:
        removed = {identity: login(site, identity) for identity in ("n2", "leader-n2")}
        topics = {"n1": "node/n1/info", "n2": "node/n2/info", "leader-n2": "leader/leader-n2/ledger"}
        site.mosquitto.start()
        for identity, topic in topics.items():
            connect(site, identity).client.publish(PREFIX + topic, "kept", qos=1, retain=True).wait_for_publish(60)
        site.set_up(["n1", "n3", "n4"])
        site.mosquitto.terminate()
        site.mosquitto.start()
        assert [connect(site, own).admitted for own in removed.values()] == [False, False]

        def retained():
            candidate = connect(site, "leader-n1")
            assert candidate.subscribe("#") and candidate.sync()
            return {topic.removeprefix(PREFIX) for topic, _ in candidate.received}

        assert retained() == set(topics.values())
        roster = Roster(cluster="test", home="n1", broker_port=site.mosquitto.port)
        RunningCluster().clear(Authority(site.pki), roster, Member(name="n1", address=site.host), "n2")
        assert retained() == {"node/n1/info"}


def test_a_nodes_certificate_cannot_pose_as_a_broker_of_its_name(certified, connect):
    certified.certs("agent", "localhost")
    stolen = certified.broker_config.replace("broker/broker.", "nodes/localhost/agent.")
    certified.mosquitto.configure(stolen)
    certified.mosquitto.start()
    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        connect(certified, "n1")


def test_the_largest_message_passes_and_a_larger_one_does_not(certified, connect):
    certified.mosquitto.start()
    largest, topic = max(channel.max_bytes for channel in CHANNELS.values()), f"{PREFIX}leader/leader-n1/ledger"
    listener, speaker = connect(certified, "leader-n2"), connect(certified, "leader-n1")
    assert listener.subscribe(topic)
    speaker.client.publish(topic, bytes(largest))
    assert speaker.sync()
    speaker.client.publish(topic, bytes(largest + 2**21))
    assert not speaker.sync()
    assert listener.sync()
    assert [len(payload) for _, payload in listener.received] == [largest]


def test_a_candidate_gets_the_retained_messages_of_thousands_of_nodes(certified, connect):
    with certified.acl.open("a") as acl:
        acl.write(f"user n1\ntopic write {PREFIX}node/+/info\n")
    certified.mosquitto.start()
    nodes = connect(certified, "n1")
    for number in range(3000):
        sent = nodes.client.publish(f"{PREFIX}node/x{number}/info", bytes(10_000), qos=1, retain=True)
    sent.wait_for_publish(60)
    candidate = connect(certified, "leader-n1")
    assert candidate.subscribe(f"{PREFIX}node/+/+", qos=1)
    wait_for(lambda: len(candidate.received) == 3000, "every node's facts", timeout=60)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["agent", "n1", "../n2"], "'../n2' is not a name"),
        (["agent", "leader-n1"], "without 'leader-'"),
        (["viewer", "viewer@ann"], "without 'viewer@'"),
        (["operator", "a/CN=leader-n1"], "is not a name"),
        (["leader", "n" * 56], "longer than 55"),
        (["broker", "mqtts://host:8883"], "is not a host"),
        (["broker", "host:8883"], "leave out the scheme and the port"),
        (["acl", "test"], "each node that runs a leader candidate"),
        (["acl", "test", "n1\ntopic #"], "is not a name"),
        (["revoke", "n1"], "holds no authority"),
        (["-t", "0", "agent", "n1"], "a number of days"),
        (["agnet", "n1"], "no command 'agnet'"),
        (["agent"], "Usage"),
    ],
)
def test_crsd_certs_refuses_bad_input_and_writes_nothing(tmp_path, arguments, complaint):
    result = certs(tmp_path / "pki", *arguments, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr
    assert not (tmp_path / "pki").exists()


def test_crsd_certs_keeps_keys_private_and_meets_strict_verification(certified, connect):
    assert {key.stat().st_mode & 0o777 for key in certified.pki.rglob("*.key")} == {0o600}
    certified.mosquitto.start()
    strict = login(certified, "n1")
    strict.tls.verify_flags |= ssl.VERIFY_X509_STRICT
    assert connect(certified, strict).admitted
