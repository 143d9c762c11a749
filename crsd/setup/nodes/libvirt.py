"""Whether libvirt's nodes can migrate to each other, and by which URIs."""

from collections.abc import Callable, Mapping

from crsd.drivers.libvirt.link import peer_uri, without_password
from crsd.model.errors import UnavailableError
from crsd.settings.schema import LibvirtSettings
from crsd.setup.nodes.facts import Facts
from crsd.setup.wanted.roster import Member

BINDINGS = "python3-libvirt"
_TRANSPORTS = ("qemu+tls://{}/system", "qemu+ssh://root@{}/system", "qemu+tcp://{}/system")

Ask = Callable[[str, str], bytes]
"""Runs a verb of `node.sh` on the source, or raises UnavailableError."""


def uris_to_try(settings: LibvirtSettings, target: Member) -> list[str]:
    """The configured one, then the usual ones, the safest first."""
    uris = [peer_uri(settings, target.name), *(transport.format(target.host) for transport in _TRANSPORTS)]
    return list(dict.fromkeys(filter(None, uris)))


def find_uri(ask: Ask, settings: LibvirtSettings, target: Member, there: Facts) -> str:
    """The first URI at which root on the source finds the target's libvirtd. Raises UnavailableError."""
    try:
        ask("resolve", there.migration_host)
    except UnavailableError as error:
        raise UnavailableError(f"{error}, to which it would send a guest's memory: add it to /etc/hosts") from None
    failures = []
    for uri in uris_to_try(settings, target):
        try:
            if there.libvirt_uuid.encode() in ask("peer", uri):
                return uri
            cause = "another host answers"
        except UnavailableError as error:
            cause = str(error).rpartition("error: ")[2]
        failures.append(f"{without_password(uri)} ({cause})")
    raise UnavailableError(f"`virsh -c URI` must work there as root, and fails for {', '.join(failures)}")


def clones(nodes: Mapping[str, Facts]) -> list[str]:
    """A sentence for each node that libvirt takes for another."""
    first_with: dict[str, str] = {}
    return [
        f"{name} and {first} have one host UUID, so libvirt will not migrate between them: "
        "give each its own host_uuid in /etc/libvirt/libvirtd.conf"
        for name, facts in nodes.items()
        if facts.libvirt_uuid and (first := first_with.setdefault(facts.libvirt_uuid, name)) != name
    ]
