import pytest

from crsd.drivers.libvirt.definition import MAX_LABEL, MAX_TAGS, TAGS_NAMESPACE, parse_definition
from tests.drivers.libvirt.domains import xml


def tagged(text, namespace=TAGS_NAMESPACE):
    return xml(f"<metadata><x:tags xmlns:x='{namespace}'>{text}</x:tags></metadata>")


def test_sizes_are_the_plugged_cpus_and_the_whole_memory():
    definition = parse_definition(xml(), active=True)
    assert (definition.vcpus, definition.maxmem, definition.ties) == (2, 4 * 2**30, ())


def test_tags_of_the_live_and_the_stored_definition_add_up():
    definition = parse_definition(tagged("a, b;c"), tagged("<x:tag>c</x:tag><x:tag>d</x:tag>"), active=True)
    assert definition.tags == ("a", "b", "c", "d")
    assert parse_definition(tagged("a", "urn:other"), active=True).tags == ()


def test_tags_stay_within_what_a_report_may_hold():
    tags = parse_definition(tagged("x" * 999 + " " + " ".join(map(str, range(999)))), active=True).tags
    assert (len(tags), len(tags[0])) == (MAX_TAGS, MAX_LABEL)


@pytest.mark.parametrize(
    ("live", "stored", "model"),
    [
        ("", "", ""),
        ("<cpu mode='host-passthrough'/>", "", "host"),
        ("<cpu mode='custom'><model>EPYC</model></cpu>", "<cpu mode='host-model'/>", "host-model"),
        ("<cpu mode='custom'><model>EPYC</model></cpu>", "", "EPYC"),
    ],
)
def test_the_cpu_model(live, stored, model):
    assert parse_definition(xml(live), xml(stored), active=True).cpu_model == model


def test_only_disks_off_the_network_matter():
    disks = """
        <disk type='file'><source file='/a'/><target dev='vda'/></disk>
        <disk type='block'><source dev='/dev/b'/><target dev='vdb'/></disk>
        <disk type='volume'><source pool='p' volume='c'/><target dev='vdc'/></disk>
        <disk type='network'><source protocol='rbd' name='p/d'/><target dev='vdd'/></disk>
        <disk type='file' device='cdrom'><source file='/e.iso'/><target dev='sda'/><readonly/></disk>
        <disk type='file' device='floppy'><target dev='fda'/></disk>"""
    found = parse_definition(xml(devices=disks), active=True).disks
    assert [(disk.target, disk.path, disk.pool, disk.volume, disk.read_only) for disk in found] == [
        ("vda", "/a", "", "", False),
        ("vdb", "/dev/b", "", "", False),
        ("vdc", "", "p", "c", False),
        ("sda", "/e.iso", "", "", True),
    ]


@pytest.mark.parametrize("nvram", ["<nvram>/v.fd</nvram>", "<nvram type='file'><source file='/v.fd'/></nvram>"])
def test_both_ways_to_name_the_uefi_variables(nvram):
    assert parse_definition(xml(f"<os>{nvram}</os>"), active=False).nvram == "/v.fd"


INVTSC = "<cpu><feature policy='require' name='invtsc'/></cpu>"


@pytest.mark.parametrize(
    ("body", "devices", "running", "stopped"),
    [
        ("", "<hostdev mode='subsystem' type='pci'/>" * 2, "a PCI device of the host", "a PCI device of the host"),
        ("", "<interface type='hostdev'/>", "a network card of the host", "a network card of the host"),
        ("", "<interface type='hostdev'><teaming type='transient'/></interface>", "", ""),
        ("", "<disk type='nvme'/>", "an NVMe disk of the host", "an NVMe disk of the host"),
        ("", "<filesystem type='mount'/>", "a folder shared from the host", "a folder shared from the host"),
        ("", "<tpm><backend type='emulator'/></tpm>", "", "TPM state, which moves only while the guest runs"),
        ("<launchSecurity type='sev'/>", "", "encrypted memory", ""),
        (INVTSC, "", "an invariant TSC without a fixed frequency", ""),
        (INVTSC + "<clock><timer name='tsc' frequency='1'/></clock>", "", "", ""),
    ],
)
def test_blockers(body, devices, running, stopped):
    definitions = [parse_definition(xml(body, devices), active=active) for active in (True, False)]
    assert [", ".join(tie.what for tie in own.ties) for own in definitions] == [running, stopped]
    assert not any(tie.risk for own in definitions for tie in own.ties)


def test_what_a_guest_gets_at_its_next_start_binds_it_too():
    disk = "<disk type='file'><source file='/next'/><target dev='vdb'/></disk>"
    definition = parse_definition(xml(), xml(devices=f"<hostdev type='usb'/>{disk}"), active=True)
    assert [tie.what for tie in definition.ties] == ["a USB device of the host"]
    assert [(disk.path, disk.attached) for disk in definition.disks] == [("/next", False)]
