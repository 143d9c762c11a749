"""What each node should have. A new service is one more row of PARTS, and a unit in systemd/."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib.resources import files

from crsd.certs.access import access_list
from crsd.certs.trust import Trust, viewers_among
from crsd.files.text import to_text
from crsd.protocol.topics import Topics
from crsd.settings.schema import LEADER_PREFIX, OPERATOR_PREFIX
from crsd.setup.wanted import places
from crsd.setup.wanted.roster import FIRST_BROKER_PORT, Member, Roster

AGENT, LEADER, BROKER, ETCD, WEB = "crsd-agent", "crsd-leader", "crsd-broker", "crsd-etcd", "crsd-web"
WEB_PORT = 9743
ETCD_CLIENT_PORT, ETCD_PEER_PORT = 9744, 9745
CLEANER = "crsd setup"
"""The identity that clears what a removed node left on a broker. No node can have a name with a space."""


@dataclass(frozen=True, slots=True)
class Identity:
    """A key, STEM.key, that is made on its node, and its certificate, STEM.crt."""

    stem: str
    name: str
    authority: str = places.AUTHORITY
    hosts: tuple[str, ...] = ()
    peer: bool = False

    @property
    def key(self) -> str:
        return f"{self.stem}.key"

    @property
    def certificate(self) -> str:
        return f"{self.stem}.crt"


@dataclass(frozen=True, slots=True)
class File:
    """A file with no secret. Its content may follow from an authority, which is made or changed in the same run."""

    path: str
    content: Callable[[Trust], bytes]
    authority: str = places.AUTHORITY


@dataclass(frozen=True, slots=True)
class Needs:
    files: tuple[File, ...]
    identities: tuple[Identity, ...] = ()
    tokens: tuple[str, ...] = ()
    """Files with a random secret, which is made on the node."""


@dataclass(frozen=True, slots=True)
class Part:
    """One role that a node can have."""

    role: str
    nodes: Callable[[Roster], Collection[str]]
    needs: Callable[[Roster, Member], Needs]
    paths: tuple[str, ...]
    """What a node without this part must not have."""
    unit: str = ""
    package: str = ""
    """A package of Debian's whose program the unit runs."""
    package_unit: str = ""
    """The service that this package starts by itself."""
    state: tuple[str, ...] = ()
    """What the unit stores."""


def etcd_authority(roster: Roster) -> str:
    """etcd lets in all that its authority has signed, so that cannot be the agents'."""
    return f"{places.AUTHORITIES}/etcd-{roster.etcd_id}"


def authorities(roster: Roster) -> list[str]:
    return [places.AUTHORITY, *([etcd_authority(roster)] if roster.etcd_members else [])]


def identities_of(node: str) -> set[str]:
    """Every name that the authority may have signed for a node."""
    return {node, LEADER_PREFIX + node, OPERATOR_PREFIX + node, f"broker {node}", f"web {node}"}


def retained_topics(cluster: str, node: str) -> list[str]:
    """Where a broker keeps messages of a node; of every node, for '+'."""
    leader = node if node == "+" else LEADER_PREFIX + node
    prefix = Topics(cluster).prefix
    return [f"{prefix}node/{node}/info", f"{prefix}leader/{leader}/ledger"]


def _client(kind: str, name: str) -> Needs:
    authority = File(f"{places.ETC}/ca.crt", lambda trust: trust.certificate)
    return Needs((authority,), (Identity(f"{places.ETC}/{kind}", name),))


def _etcd_client(roster: Roster, node: Member) -> Needs:
    folder = etcd_authority(roster)
    authority = File(f"{places.ETC}/etcd-ca.crt", lambda trust: trust.certificate, folder)
    own = Identity(f"{places.ETC}/etcd", f"etcd {node.name}", folder, (node.address,), peer=True)
    return Needs((authority,), (own,))


def _leader(roster: Roster, node: Member) -> Needs:
    own = _client("leader", LEADER_PREFIX + node.name)
    etcd = _etcd_client(roster, node) if roster.etcd_members else Needs(())
    return Needs(own.files + etcd.files, own.identities + etcd.identities)


def _etcd(roster: Roster, node: Member) -> Needs:
    peers = ",".join(f"{member.name}=https://{member.host}:{ETCD_PEER_PORT}" for member in roster.etcd_members)
    options = {
        "NAME": node.name,
        "DATA_DIR": f"/var/lib/crsd-etcd/{roster.etcd_id}",
        "INITIAL_CLUSTER": peers,
        "INITIAL_CLUSTER_TOKEN": roster.etcd_id,
        "LISTEN_CLIENT_URLS": f"https://0.0.0.0:{ETCD_CLIENT_PORT}",
        "ADVERTISE_CLIENT_URLS": f"https://{node.host}:{ETCD_CLIENT_PORT}",
        "LISTEN_PEER_URLS": f"https://0.0.0.0:{ETCD_PEER_PORT}",
        "INITIAL_ADVERTISE_PEER_URLS": f"https://{node.host}:{ETCD_PEER_PORT}",
    }
    text = "".join(f"ETCD_{key}={value}\n" for key, value in options.items())
    client = _etcd_client(roster, node)
    return Needs((*client.files, File(f"{places.ETC}/etcd.env", lambda _: text.encode())), client.identities)


def _broker_config(port: int) -> bytes:
    """The manual's configuration, for a Mosquitto of crsd's own."""
    shipped = to_text(files("crsd.setup.wanted").joinpath("mosquitto.conf").read_bytes())
    shipped = shipped.replace("/etc/mosquitto/crsd/broker.key", f"/run/credentials/{BROKER}.service/broker.key")
    shipped = shipped.replace("/etc/mosquitto/crsd", places.BROKER)
    shipped = shipped.replace(f"listener {FIRST_BROKER_PORT}", f"listener {port}")
    lines = [line for line in shipped.splitlines() if line and not line.startswith("#")]
    own = ["persistence true", "persistence_location /var/lib/crsd-broker/", "log_timestamp false"]
    return "\n".join(["# `crsd setup` writes this file, and undoes changes to it.", *lines, *own, ""]).encode()


def _access_list(roster: Roster, trust: Trust) -> bytes:
    shared = access_list(roster.cluster, roster.candidates, viewers_among(trust.valid.values()))
    clearing = "".join(f"topic write {topic}\n" for topic in retained_topics(roster.cluster, "+"))
    comment = "# `crsd node remove`, with a certificate that it makes for the moment."
    return f"{shared}{comment}\nuser {CLEANER}\n{clearing}".encode()


def _broker(roster: Roster, node: Member) -> Needs:
    contents: dict[str, Callable[[Trust], bytes]] = {
        "mosquitto.conf": lambda _: _broker_config(roster.broker_port),
        "acl": lambda trust: _access_list(roster, trust),
        "ca.crt": lambda trust: trust.certificate,
        "crl.pem": lambda trust: trust.revocations,
    }
    own = Identity(f"{places.BROKER}/broker", f"broker {node.name}", hosts=(node.address,))
    return Needs(tuple(File(f"{places.BROKER}/{name}", content) for name, content in contents.items()), (own,))


def _operator(_: Roster, node: Member) -> Needs:
    return _client("operator", OPERATOR_PREFIX + node.name)


def _console(roster: Roster, node: Member) -> Needs:
    """To the broker, it is the node's operator."""
    operator = _operator(roster, node)
    if roster.is_proxmox:
        return operator
    server = Identity(f"{places.ETC}/web", f"web {node.name}", hosts=(node.address,))
    return Needs(operator.files, (*operator.identities, server), (places.WEB_TOKEN,))


def _in_etc(*names: str) -> tuple[str, ...]:
    return tuple(f"{places.ETC}/{name}" for name in names)


def _own_state(unit: str) -> tuple[str, ...]:
    """systemd keeps the folder of a unit with a user of its own in private/, and links it."""
    return f"/var/lib/private/{unit}", f"/var/lib/{unit}"


PARTS = (
    Part(
        role="etcd",
        nodes=lambda roster: [member.name for member in roster.etcd_members],
        needs=_etcd,
        paths=_in_etc("etcd.env", "etcd.key", "etcd.crt", "etcd-ca.crt"),
        unit=ETCD,
        package="etcd-server",
        package_unit="etcd.service",
        state=_own_state(ETCD),
    ),
    Part(
        role="broker",
        nodes=lambda roster: [member.name for member in roster.brokers],
        needs=_broker,
        paths=(places.BROKER,),
        unit=BROKER,
        package="mosquitto",
        package_unit="mosquitto.service",
        state=_own_state(BROKER),
    ),
    Part(
        role="candidate",
        nodes=lambda roster: roster.candidates,
        needs=_leader,
        paths=_in_etc("leader.key", "leader.crt"),
        unit=LEADER,
    ),
    Part(
        role="agent",
        nodes=lambda roster: roster.names,
        needs=lambda _, node: _client("agent", node.name),
        paths=(*_in_etc("agent.key", "agent.crt", "ca.crt"), places.TOKEN),
        unit=AGENT,
        state=("/var/lib/crsd",),
    ),
    Part(
        role="operator",
        nodes=lambda roster: roster.names,
        needs=_operator,
        paths=_in_etc("operator.key", "operator.crt"),
    ),
    Part(
        role="console",
        nodes=lambda roster: roster.consoles,
        needs=_console,
        paths=(*_in_etc("web.key", "web.crt"), places.WEB_TOKEN),
        unit=WEB,
    ),
)
"""In the order in which they start."""

UNITS = tuple(part.unit for part in PARTS if part.unit)


def parts_of(roster: Roster, node: str) -> list[Part]:
    return [part for part in PARTS if node in part.nodes(roster)]
