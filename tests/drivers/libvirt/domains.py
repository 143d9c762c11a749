"""Domains made without libvirt."""

from crsd.drivers.libvirt.definition import parse_definition
from crsd.drivers.libvirt.domain import Domain, DomainState


def xml(body="", devices=""):
    return (
        "<domain type='kvm'><name>a</name><memory unit='KiB'>4194304</memory><vcpu current='2'>8</vcpu>"
        f"{body}<devices>{devices}</devices></domain>"
    )


def domain(state=DomainState.RUNNING, reason=1, **fields):
    active = state != DomainState.SHUT_OFF
    defaults = {"name": "a", "uuid": "u", "id": 7 if active else -1}
    return Domain(state=state, reason=reason, definition=parse_definition(xml(), active=active), **defaults | fields)
