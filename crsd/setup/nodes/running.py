"""The running cluster, as setup asks and tells it."""

import asyncio
import math
import ssl
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

import aiomqtt

from crsd.certs.authority import Authority
from crsd.certs.signing import key_text, new_key, signing_request
from crsd.client.api import Client, call
from crsd.client.results import StatusResult
from crsd.model.errors import InputError, UnavailableError
from crsd.settings.load import load_settings
from crsd.settings.schema import LEADER_PREFIX
from crsd.setup.wanted.parts import CLEANER, retained_topics
from crsd.setup.wanted.roster import Member, Roster

PATIENCE_S = 180.0
_POLL_S = 2.0
_ELECTION_LEASES = 2


class RunningCluster:
    """Reads the configuration afresh each time, since setup changes it."""

    def __init__(self, config: Path | None = None) -> None:
        self._config = config

    def _status(self) -> StatusResult:
        """That of a ready leader, for which it waits: installing the package may just have restarted it."""
        settings = load_settings(self._config)
        start_s = time.monotonic()
        while time.monotonic() < start_s + PATIENCE_S:
            try:
                if (status := call(settings, Client.status)).ready:
                    return status
            except UnavailableError:
                if time.monotonic() > start_s + _ELECTION_LEASES * settings.leader.lease:
                    raise
            time.sleep(_POLL_S)
        raise UnavailableError("no leader is ready yet: see `crsd doctor`")

    def reporting(self, since_s: float = -math.inf) -> frozenset[str]:
        """The agents and candidates, by identity, that the leader hears, and has heard since that moment."""
        try:
            status = self._status()
        except (InputError, UnavailableError):
            return frozenset()
        within_s = time.monotonic() - since_s
        members = (*status.agents, *status.candidates)
        return frozenset(member.name for member in members if member.live and (member.age_s or 0) <= within_s)

    def await_members(self, identities: Collection[str]) -> list[str]:
        """Wait until each has reported anew, since it may have been restarted. Returns those that have not."""
        start_s = time.monotonic()
        silent = set(identities)
        while silent and time.monotonic() < start_s + PATIENCE_S:
            time.sleep(_POLL_S)
            silent -= self.reporting(start_s)
        return sorted(silent)

    def known_nodes(self) -> set[str]:
        """Those of which the leader remembers anything. Raises UnavailableError if it cannot be asked."""
        status = self._status()
        names = {member.name.removeprefix(LEADER_PREFIX) for member in (*status.agents, *status.candidates)}
        return names | {drain.node for drain in status.drains}

    def guests_on(self, node: str) -> list[str]:
        """Those that run there, by its last report."""
        guests = call(load_settings(self._config), Client.snapshot).guests
        return [guest.sid for guest in guests if guest.node == node and guest.state not in ("stopped", "template")]

    def forget(self, node: str, reason: str) -> None:
        """Have the leaders forget a node."""
        call(load_settings(self._config), Client.forget_node, node, reason=reason)

    def clear(self, authority: Authority, roster: Roster, broker: Member, node: str) -> None:
        """Clear what a broker retains of a node."""
        topics = retained_topics(roster.cluster, node)

        async def publish() -> None:
            async with aiomqtt.Client(broker.address, roster.broker_port, tls_context=_as_cleaner(authority)) as client:
                for topic in topics:
                    await client.publish(topic, b"", qos=1, retain=True)

        try:
            asyncio.run(publish())
        except aiomqtt.MqttError as error:
            raise UnavailableError(f"the broker does not answer: {error}") from None


def identities(roster: Roster, nodes: Collection[str]) -> list[str]:
    """The agents and candidates on these nodes."""
    return [*nodes, *(LEADER_PREFIX + name for name in roster.candidates if name in nodes)]


def _as_cleaner(authority: Authority) -> ssl.SSLContext:
    trust = authority.trust()
    assert trust
    key = new_key()
    context = ssl.create_default_context(cadata=trust.certificate.decode())
    with tempfile.NamedTemporaryFile() as file:
        file.write(authority.sign(signing_request(key), CLEANER, days=1) + key_text(key))
        file.flush()
        context.load_cert_chain(file.name)
    return context
