"""The table of libvirt's elements, against the schema that is installed."""

from pathlib import Path
from xml.etree.ElementTree import parse

import pytest

from crsd.drivers.libvirt.domainxml.elements import CHILDREN, QEMU, TYPES
from tests.drivers.libvirt.domains import demands_of, domain, xml

SCHEMAS = Path("/usr/share/libvirt/schemas")
RNG = "{http://relaxng.org/ns/structure/1.0}"


class Schema:
    def __init__(self):
        self._defined = {}
        for name in ("domaincommon", "basictypes", "storagecommon", "networkcommon", "cputypes", "privatedata"):
            for file in SCHEMAS.glob(f"{name}.rng"):
                for define in parse(file).iter(f"{RNG}define"):
                    self._defined.setdefault(define.get("name"), []).append(define)

    def inside(self, patterns, kind):
        """The elements, attributes or values that these patterns allow directly."""
        for part in (part for pattern in patterns for part in pattern):
            if part.tag == f"{RNG}{kind}":
                yield part
            elif part.tag == f"{RNG}ref":
                yield from self.inside(self._defined.get(part.get("name"), ()), kind)
            elif part.tag not in (f"{RNG}element", f"{RNG}attribute"):
                yield from self.inside([part], kind)

    def at(self, path):
        found = list(self.inside(self._defined["domain"], "element"))
        for name in Path(path).parts:
            found = [child for child in self.inside(found, "element") if child.get("name") == name]
        return found


@pytest.fixture(scope="module")
def schema():
    if not SCHEMAS.exists():
        pytest.skip("needs libvirt's schemas")
    return Schema()


@pytest.mark.system
@pytest.mark.parametrize("parent", CHILDREN)
def test_no_element_is_missing(schema, parent):
    children = list(schema.inside(schema.at(parent), "element"))
    names = {f"{{{own.get('ns')}}}{own.get('name')}" if own.get("ns") else own.get("name") for own in children}
    # The other namespaces are those of other hypervisors.
    names = {name for name in names if name.startswith(QEMU) or not name.startswith("{")}
    assert names
    assert names - CHILDREN[parent].keys() == set()


@pytest.mark.system
@pytest.mark.parametrize(("path", "attribute"), TYPES)
def test_no_type_is_missing(schema, path, attribute):
    attributes = [own for own in schema.inside(schema.at(path), "attribute") if own.get("name") == attribute]
    types = {value.text for value in schema.inside(attributes, "value")}
    assert types
    assert types - TYPES[path, attribute].keys() == set()


@pytest.mark.parametrize(
    ("body", "devices", "risk", "words"),
    [
        ("<quantum/>", "", "unseen", "<quantum>, which crsd does not know"),
        ("<features><warp/></features>", "", "unseen", "<warp>"),
        ("", "<teleporter/>", "unseen", "<teleporter>"),
        ("", "<interface type='laser'/>", "unseen", "<interface type='laser'>"),
        (f"<q:commandline xmlns:q='{QEMU[1:-1]}'/>", "", "unseen", "QEMU options"),
        (f"<q:override xmlns:q='{QEMU[1:-1]}'/>", "", "unseen", "QEMU options"),
        ("<resource><partition>/gold</partition></resource>", "", "unseen", "/gold"),
        ("", "<graphics type='vnc'><listen type='address' address='10.0.0.1'/></graphics>", "unseen", "10.0.0.1"),
        ("", "<serial type='file'><source path='/srv/a.log'/></serial>", "file", "/srv/a.log"),
        ("", "<interface type='user'/>", "network", "user networking"),
        ("", "<interface type='ethernet'/>", "network", "tap device"),
    ],
)
def test_risks(body, devices, risk, words):
    found = demands_of(domain(body=body, devices=devices, stored=xml(body, devices)))
    assert (found.blockers, [(own.risk, words in own.cause) for own in found.objections]) == ([], [(risk, True)])


def test_what_virt_install_gives_a_guest_is_harmless():
    body = """<metadata/><resource><partition>/machine</partition></resource><os firmware='efi'><type>hvm</type>
        <boot dev='hd'/></os><features><acpi/><apic/><vmport state='off'/></features><cpu mode='host-passthrough'
        migratable='on'/><clock/><on_crash/><pm/><seclabel type='dynamic' model='dac'/>"""
    devices = """<controller type='usb'/><serial type='pty'/><console type='pty'/><channel type='spicevmc'/>
        <channel type='unix'><source path='/run/libvirt/qemu/channel/1-a/agent'/></channel><input type='tablet'/>
        <tpm><backend type='emulator'/></tpm><graphics type='spice'><listen type='address' address='127.0.0.1'/>
        </graphics><sound/><audio type='spice'/><video/><redirdev type='spicevmc'/><watchdog/><memballoon/>
        <rng><backend model='random'>/dev/urandom</backend></rng><disk type='file' device='cdrom'><readonly/></disk>"""
    found = demands_of(domain(body=body, devices=devices, stored=xml(body, devices)))
    assert (found.blockers, found.objections, found.needs) == ([], [], {"hypervisor:kvm"})
