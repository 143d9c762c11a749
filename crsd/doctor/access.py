"""The broker's access list, tried out. To a daemon a denied publish looks like a success; MQTT 5 tells them apart.

A running cluster notices nothing. Each probe is an empty message, which receivers ignore; none is retained, so none
replaces a real one; and those that ought to be denied speak for a node, a leader and an operator that do not exist.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping

from paho.mqtt.client import topic_matches_sub

from crsd.doctor.session import Session
from crsd.model.hypervisor import Finding
from crsd.protocol.topics import CHANNELS, Channel, Envelope, Topics, role_of
from crsd.settings.schema import LEADER_PREFIX, OPERATOR_PREFIX, Settings
from crsd.transport.credentials import Kind

DELIVERY_S = 2.0


class _Probes:
    """The topics to try, and what the protocol needs of each."""

    def __init__(self, settings: Settings, operator: str | None) -> None:
        self._topics = Topics(settings.cluster)
        self._node = settings.node
        self._nobody = f"doctor-{secrets.token_hex(4)}"
        self._operator = operator or OPERATOR_PREFIX + self._nobody

    def _topic(self, channel: Channel, sender: str, to: tuple[str, ...]) -> str:
        return self._topics.of(Envelope(sender, channel.message.model_construct(), to))

    def _said_by(self, identity: str, node: str, operator: str) -> set[str]:
        addressees = ((), (node,), (operator, self._nobody))
        channels = (channel for channel in CHANNELS.values() if channel.role == role_of(identity))
        return {self._topic(channel, identity, addressees[channel.addressees]) for channel in channels}

    def _to_nobody(self, identity: str) -> set[str]:
        return self._said_by(identity, self._nobody, f"{OPERATOR_PREFIX}{self._nobody}-2")

    def own(self, identity: str) -> set[str]:
        return self._said_by(identity, self._node, self._operator) | self._to_nobody(identity)

    def others(self) -> set[str]:
        return set().union(*(self._to_nobody(prefix + self._nobody) for prefix in ("", LEADER_PREFIX, OPERATOR_PREFIX)))

    def retained(self) -> list[str]:
        """Filters on which a running cluster shows a leak at once, whichever credentials are at hand."""
        return [f"{self._topics.prefix}leader/+/ledger", self._topic(CHANNELS["info"], self._node, ())]

    def needed(self, kind: Kind, among: Iterable[str]) -> set[str]:
        topics = self._topics
        filters = {
            "agent": topics.for_agent(self._node),
            "leader": (*topics.for_candidate(), topics.from_sender("node"), topics.from_sender("operator")),
            "operator": topics.for_operator(self._operator, self._nobody),
        }[kind]
        return {topic for topic in among if any(topic_matches_sub(wanted, topic) for wanted in filters)}

    def named(self, topics: Iterable[str]) -> str:
        """'info, stats'."""
        return ", ".join(sorted({parsed[0].name for topic in topics if (parsed := self._topics.parse(topic))}))


def check(url: str, settings: Settings, sessions: Mapping[Kind, Session]) -> Iterator[Finding]:
    """Whether each identity may do all that it must, and no more."""
    if not all(session.mqtt5 for session in sessions.values()):
        detail = f"not checked, as {url} lacks MQTT 5, without which a denied publish looks like a success"
        yield Finding("access list", "warning", detail, "compare the broker's rules with what `crsd-certs acl` prints")
        return
    probes = _Probes(settings, sessions["operator"].login.identity if "operator" in sessions else None)
    own = {kind: probes.own(session.login.identity) for kind, session in sessions.items()}
    for session in sessions.values():
        session.subscribe(set(probes.retained()).union(*own.values()))
    sent = {kind: session.allowed(own[kind]) for kind, session in sessions.items()}
    fix = f"on the broker: crsd-certs acl {settings.cluster} LEADER_NODE... > /etc/mosquitto/crsd/acl\n"
    fix += "check that acl_file names that file, then: systemctl reload mosquitto"

    open_to_all = False
    for kind, session in sessions.items():
        forged = session.allowed(probes.others())
        needed = probes.needed(kind, set().union(*sent.values()))
        received = session.received(needed, DELIVERY_S)
        # Who leads is no secret, and a pattern cannot tell it to agents alone.
        leaked = {topic for topic in received - probes.needed(kind, received) if not topic.endswith("/lease")}
        faults = [
            (own[kind] - sent[kind], "may not publish {}"),
            (needed - received, "may not read {}"),
        ]
        if session.login.username:
            faults.append((forged, "may publish {} in another's name"))
        else:
            open_to_all = open_to_all or bool(forged)
            leaked = set()
        who = f"on {url}, {session.login.identity}"
        if errors := [text.format(probes.named(topics)) for topics, text in faults if topics]:
            yield Finding("access list", "error", f"{who} {' and '.join(errors)}", fix)
        elif leaked:
            yield Finding("access list", "warning", f"{who} may read more than it needs: {probes.named(leaked)}", fix)
        elif not forged:
            yield Finding("access list", "ok", f"{who} may speak for itself, and for no one else")
    if open_to_all:
        detail = f"{url} has none, so whoever can reach it can move guests"
        yield Finding("access list", "warning", detail, "set up certificates as in docs/tasks/broker.md")
