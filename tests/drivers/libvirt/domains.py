"""Domains made without libvirt."""

from crsd.drivers.libvirt.definition import parse_definition
from crsd.drivers.libvirt.demands import demands
from crsd.drivers.libvirt.domain import Domain, DomainState
from crsd.drivers.libvirt.host.facts import Host
from tests.support import settings


def xml(body="", devices=""):
    return (
        "<domain type='kvm'><name>a</name><memory unit='KiB'>4194304</memory><vcpu current='2'>8</vcpu>"
        f"{body}<devices>{devices}</devices></domain>"
    )


def domain(state=DomainState.RUNNING, reason=1, body="", devices="", stored="", **fields):
    active = state != DomainState.SHUT_OFF
    definition = parse_definition(xml(body, devices), stored, active=active)
    defaults = {"name": "a", "uuid": "u", "id": 7 if active else -1, "disks": definition.disks}
    return Domain(state=state, reason=reason, definition=definition, **defaults | fields)


def demands_of(domain, host=None, **agent):
    return demands(domain, host or Host(), settings(agent=agent).agent)
