"""What a domain needs, and what the shared judge makes of that."""

from dataclasses import replace

import pytest

from crsd.drivers.libvirt.domain import DomainState
from crsd.drivers.libvirt.host.facts import Host, Offers, Pools, pages_label
from crsd.drivers.libvirt.host.pools import backing_chain
from crsd.drivers.libvirt.host.storage import Place
from crsd.drivers.libvirt.migration.precheck import last_check
from crsd.drivers.libvirt.report import guest_of, node_of
from crsd.model.cluster import Node
from crsd.model.hypervisor import MigrationSpec
from crsd.model.moves import Reason
from crsd.model.needs import objections
from crsd.model.words.units import GIB, MIB
from tests.drivers.libvirt.domains import demands_of, domain, xml
from tests.system.guests import write_qcow2

MODELS = {"kvm64": frozenset({"sse2"}), "Haswell": frozenset({"sse2", "avx2", "rtm"})}
PLACES = {
    "/nfs/a": Place("shared", "/nfs"),
    "/lustre/a": Place("shared", "/lustre", doubted=True),
    "/own/a": Place("local"),
    "/dev/sr0": Place("local"),
    "/dev/sdb": Place("shared", "naa.1", unstable=True),
}
COPYING = {"migration": {"local_disks": True}}
FORCING = {"libvirt": {"force_shared_paths": True}}


def host(*labels, **facts):
    return Host(Offers(frozenset({"hypervisor:kvm", *labels})), "Intel", MODELS, **facts)


def flags(*names):
    return [f"cpu-flag:{name}" for name in names]


def judged(own, source, target):
    guest = guest_of(own, "n1", demands_of(own, source))
    return [
        (found.risk, found.cause) for found in objections(guest, node_of("n1", source, {}), node_of("n2", target, {}))
    ]


def disk(path, inside="", driver="type='raw'", target="vda"):
    return f"<disk type='file'><driver {driver}/><source file='{path}'/><target dev='{target}'/>{inside}</disk>"


NEW = host("cpu-model:Haswell", *flags("sse2", "avx2", "rtm", "md-clear", "avx512f"))
OLD = host("cpu-model:Haswell", *flags("sse2", "avx2", "rtm", "md-clear"))
UNPATCHED = host("cpu-model:Haswell", *flags("sse2", "avx2", "rtm"))
NO_TSX = host(*flags("sse2", "avx2"))


@pytest.mark.parametrize("mode", ["host-passthrough", "maximum"])
def test_a_guest_that_sees_its_hosts_cpu_must_not_lose_a_feature(mode):
    own = domain(body=f"<cpu mode='{mode}'/>")
    assert judged(own, OLD, NEW) == []
    assert judged(own, NEW, OLD) == [
        ("cpu-flags", "it uses its host's CPU, and can crash on a target that lacks avx512f")
    ]
    assert judged(domain(DomainState.SHUT_OFF, body=f"<cpu mode='{mode}'/>"), NEW, OLD) == []


def test_a_host_model_goes_by_what_it_became_at_its_start():
    live = "<cpu><model>Haswell</model><feature policy='require' name='md-clear'/></cpu>"
    own = domain(body=live, stored=xml("<cpu mode='host-model'/>"))
    assert judged(own, NEW, OLD) == []
    assert judged(own, NEW, UNPATCHED) == [("", "the target lacks the CPU feature md-clear")]


def test_a_named_model_needs_only_the_features_that_it_keeps():
    assert judged(domain(body="<cpu><model>Haswell</model></cpu>"), NEW, NO_TSX) == [
        ("", "the target lacks the CPU model Haswell")
    ]
    reduced = domain(body="<cpu><model>Haswell</model><feature policy='disable' name='rtm'/></cpu>")
    assert judged(reduced, NEW, NO_TSX) == []
    assert judged(reduced, NEW, host(*flags("sse2"))) == [("", "the target lacks the CPU feature avx2")]


@pytest.mark.parametrize(
    ("body", "devices", "needs"),
    [
        ("<os><type arch='x86_64' machine='pc-q35-9.0'/></os>", "", {"arch:x86_64", "machine:pc-q35-9.0"}),
        ("<os><type machine='of-its-own-emulator'/></os>", "<emulator>/opt/qemu</emulator>", {"file:/opt/qemu"}),
        ("<cputune><vcpupin cpuset='2-9,^9'/><emulatorpin cpuset='1'/></cputune>", "", {"threads:9"}),
        ("<numatune><memory nodeset='0'/><memnode nodeset='1'/></numatune>", "", {"numa-nodes:2"}),
        ("<os><kernel>/own/a</kernel><initrd>/nfs/a</initrd></os>", "", {"file:/own/a", "storage:/nfs"}),
        ("", disk("/own/a", "<readonly/>"), {"file:/own/a"}),
        ("", disk("/nfs/a"), {"storage:/nfs"}),
        ("", "<disk type='network'><auth><secret uuid='s'/></auth></disk>", {"secret:s"}),
        ("", "<tpm><backend type='emulator'/></tpm>", {"device:tpm emulator"}),
        (
            "",
            "<interface type='direct'><source dev='eth0'/><filterref filter='f'/></interface>",
            {"interface:eth0", "uplink:eth0", "filter:f"},
        ),
        (
            "",
            "<interface type='bridge'><source network='n' bridge='b'/></interface>",
            {"network:n", "uplink:network n"},
        ),
    ],
)
def test_needs(body, devices, needs):
    found = demands_of(
        domain(body=body, devices=devices, places=PLACES), host("machine:pc-q35-9.0", "device:tpm emulator")
    )
    assert (found.needs - {"hypervisor:kvm"}, found.blockers, found.objections) == (needs, [], [])


def test_huge_pages_are_counted_by_numa_cell_and_module():
    body = """<memoryBacking><hugepages><page size='1048576' nodeset='1'/><page size='4' nodeset='2'/>
        <page size='2048'/></hugepages></memoryBacking>
        <cpu><numa><cell id='0' memory='1024'/><cell id='1' memory='2097152'/>
        <cell id='2' memory='512'/></numa></cpu>"""
    module = "<memory model='dimm'><target><size>3072</size><node>0</node></target></memory>"
    pools = {pages_label(2 * MIB): 4 * MIB, pages_label(GIB): 2 * GIB}
    assert demands_of(domain(body=body, devices=module)).takes == pools
    stopped = demands_of(domain(DomainState.SHUT_OFF, body=body))
    assert (stopped.takes, stopped.needs) == ({}, {"hypervisor:kvm", *pools})


@pytest.mark.parametrize(
    ("devices", "agent", "words"),
    [
        (disk("/own/a", "<shareable/>"), COPYING, "which other guests may write to"),
        (
            disk("/nfs/a", "<backingStore><source file='/own/a'/><backingStore/></backingStore>"),
            COPYING,
            "backing file /own/a",
        ),
        (disk("/dev/sr0", "<readonly/>"), COPYING, "the host's drive /dev/sr0"),
        (disk("/dev/sdb"), {}, "may be another device elsewhere"),
        (disk("/lustre/a"), {}, "force_shared_paths"),
        (disk("/lustre/a"), FORCING, "disk vda's cache"),
        (disk("/lustre/a", driver="cache='none'") + disk("/nfs/a", target="vdb"), FORCING, "disk vdb's cache"),
        (disk("/nfs/a", f"<backingStore><source file='/{'x' * 999}'/></backingStore>"), {}, "backing file /xxx"),
    ],
)
def test_disks_that_tie_a_guest(devices, agent, words):
    (blocker,) = demands_of(domain(devices=devices, places=PLACES), **agent).blockers
    assert words in blocker
    assert blocker.endswith(")")
    assert len(blocker) <= 255


def test_a_migration_is_forced_only_for_a_running_guest_on_storage_that_libvirt_doubts():
    def forced(path, state=DomainState.RUNNING):
        found = demands_of(domain(state, devices=disk(path, driver="cache='none'"), places=PLACES), **FORCING)
        assert found.blockers == []
        return found.forced

    assert [forced("/lustre/a"), forced("/nfs/a"), forced("/lustre/a", DomainState.SHUT_OFF)] == [True, False, False]


def test_an_image_that_cannot_be_read_may_have_a_backing_file():
    own = domain(DomainState.SHUT_OFF, devices=disk("/nfs/a", driver="type='qcow2'"), places=PLACES)
    assert [objection.risk for objection in demands_of(own).objections] == ["unseen"]
    assert demands_of(domain(devices=disk("/nfs/a", "<backingStore/>", "type='qcow2'"), places=PLACES)).objections == []


def test_a_backing_chain_is_followed_to_its_end_but_never_in_a_circle_or_onto_dead_storage(tmp_path):
    (tmp_path / "base").write_bytes(b"raw")
    for name, below in {"top": "middle", "middle": tmp_path / "base", "loop": "loop", "remote": "nbd://x/y"}.items():
        write_qcow2(tmp_path / name, below)

    def chain(name, dead=""):
        return backing_chain(None, str(tmp_path / name), lambda image: image != str(tmp_path / dead))

    assert chain("top") == (str(tmp_path / "middle"), str(tmp_path / "base"))
    assert chain("loop") is chain("remote") is chain("top", dead="middle") is None


def test_the_free_space_in_a_report_is_steady_and_never_too_high():
    def reported(free):
        return node_of("n", Host(pools=Pools(free={"/own": free})), {}).free["storage:pool at /own"]

    assert 470 * GIB < reported(500 * GIB) == reported(505 * GIB) <= 500 * GIB


def test_long_paths_fit_a_report_and_stay_apart():
    offers = node_of("n", Host(Offers(frozenset(f"file:/{'x' * 300}{end}" for end in "ab"))), {}).offers
    assert [len(label) for label in set(offers)] == [255, 255]


def test_the_last_check_refuses_only_what_the_two_libvirtds_can_show():
    guest = guest_of(domain(), "n1", demands_of(domain()))
    source = Node("n1", offers=("interface:br0", "storage:pool at /own"))

    def refused(*needs, unseen=(), takes=None):
        target = Node("n2", offers=("storage:pool at /own",), unseen=unseen, free={"storage:pool at /own": GIB})
        migration = MigrationSpec("1", "vm:a", "n2", risks=())
        outcome = last_check(migration, replace(guest, needs=needs, takes=takes), source, target)
        return outcome and outcome.reason

    assert refused("storage:/nfs", "file:/usr/share/OVMF/OVMF_CODE.fd", "interface:ovs0") is None
    assert refused("network:lan", unseen=("network",)) is None
    assert refused("network:lan") == refused("interface:br0") == Reason.NOT_ALLOWED
    assert refused(takes={"storage:pool at /own": 2 * GIB}) == Reason.STORAGE
    assert refused(takes={pages_label(GIB): GIB}) == Reason.MEMORY
