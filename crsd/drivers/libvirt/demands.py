"""What one domain asks of a target, and what ties it to its node. Nothing here does I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from crsd.drivers.libvirt.definition import MAX_LABEL, Definition
from crsd.drivers.libvirt.domain import Domain
from crsd.drivers.libvirt.domainxml.disks import Disk
from crsd.drivers.libvirt.domainxml.elements import Tie
from crsd.drivers.libvirt.host.facts import Host, pages_label, pool_label
from crsd.drivers.libvirt.host.networks import uplink_of
from crsd.drivers.libvirt.host.storage import Place
from crsd.model.cluster import Objection
from crsd.model.words.text import count
from crsd.settings.schema import AgentSettings

_TO_SHARED = "move it to shared storage"
_DECLARE = "if every node has it, name it in agent.libvirt.shared_paths"
_OLDEST_MODEL = "kvm64"
"""Every x86 host has its features, so no guest's report repeats them."""
_LARGEST_ORDINARY_PAGE = 4096


@dataclass(slots=True)
class Demands:
    """The parts of a `Guest` that say where it can go, and how its disks must be migrated."""

    blockers: list[str] = field(default_factory=list)
    needs: set[str] = field(default_factory=set)
    takes: dict[str, int] = field(default_factory=dict)
    objections: list[Objection] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    """The disks that a migration copies."""
    forced: bool = False
    """Whether libvirt must be told to skip its check of the disks."""

    def tie(self, tie: Tie) -> None:
        if tie.risk:
            self.objections.append(Objection(f"it has {tie.what[:MAX_LABEL]}", tie.fix, tie.risk))
        else:
            self.blockers.append(f"{tie.what[: MAX_LABEL - len(tie.fix) - 3]} ({tie.fix})")

    def take(self, label: str, size: int) -> None:
        self.needs.add(label)
        self.takes[label] = self.takes.get(label, 0) + size


def demands(domain: Domain, host: Host, settings: AgentSettings) -> Demands:
    """libvirt checks none of this for a stopped guest: it moves the definition and leaves the data behind."""
    definition = domain.definition
    found = Demands(needs={*definition.needs, *_cpu_needs(definition, host)})
    found.needs |= host.offers.labels.intersection(definition.built_ins)
    for tie in (*definition.ties, *_state_ties(domain)):
        found.tie(tie)
    _add_networks(found, definition, host)
    _add_huge_pages(found, domain, host)
    for file in definition.files:
        found.needs.add(_file_need(file, domain.place(file)))
    for disk in domain.disks:
        _add_disk(found, disk, domain, host, settings)
    if found.forced:
        _check_caches(found, domain)
    return found


def _state_ties(domain: Domain) -> Iterator[Tie]:
    nvram = domain.definition.nvram
    if nvram and not domain.active and domain.place(nvram).reach != "shared":
        yield Tie("UEFI variables, which move only while the guest runs", "start it")
    if domain.saved:
        yield Tie("a saved state", "start it")
    for number, kind in ((domain.snapshots, "snapshot"), (domain.checkpoints, "checkpoint")):
        if number:
            yield Tie(count(number, kind), f"see `virsh {kind}-delete`")


def _cpu_needs(definition: Definition, host: Host) -> Iterator[str]:
    """A named model, which is also what a host model has become in a running guest. An emulated CPU needs nothing."""
    cpu = definition.named_cpu
    if cpu is None or definition.hypervisor != "kvm":
        return
    own = host.models.get(cpu.name, frozenset())
    model = f"cpu-model:{cpu.name}"
    if model in host.offers.labels and not own & cpu.removed:
        yield model
        flags = cpu.added - own
    else:
        flags = (own | cpu.added) - cpu.removed - host.models.get(_OLDEST_MODEL, frozenset())
    # QEMU supplies a few features that no host lists.
    yield from host.offers.labels.intersection(f"cpu-flag:{flag}" for flag in flags)


def _add_networks(found: Demands, definition: Definition, host: Host) -> None:
    for attachment in definition.attachments:
        found.needs.add(attachment)
        if island := host.islands.get(attachment):
            cause = f"{island}, so a move cuts it off from its neighbours and ends its connections"
            found.objections.append(Objection(cause, "connect it to a bridge that all nodes share", "network"))
        else:
            found.needs.add(uplink_of(attachment))


def _add_huge_pages(found: Demands, domain: Domain, host: Host) -> None:
    for named, size in domain.definition.huge_pages.items():
        page = named or host.default_page
        if page > _LARGEST_ORDINARY_PAGE and domain.active:
            found.take(pages_label(page), size)
        elif page > _LARGEST_ORDINARY_PAGE:
            found.needs.add(pages_label(page))


def _file_need(file: str, place: Place) -> str:
    """For a file that the guest only reads, a copy on the target will do."""
    return f"storage:{place.storage}" if place.storage else f"file:{file}"


def _add_disk(found: Demands, disk: Disk, domain: Domain, host: Host, settings: AgentSettings) -> None:
    if disk.pool:
        found.needs.add(f"storage:pool {disk.pool}")
    _add_backing(found, disk, domain)
    if not disk.path and not disk.volume:
        return
    place = domain.place(disk.path)
    if place.unstable:
        what = f"disk {disk.target} at {disk.path}, which may be another device elsewhere"
        found.tie(Tie(what, "name it by /dev/disk/by-id"))
    elif disk.read_only and disk.path and (place.storage or not disk.path.startswith("/dev/")):
        found.needs.add(_file_need(disk.path, place))
    elif place.reach == "unknown":
        found.tie(Tie(f"disk {disk.target}, on storage that is not known to be shared", _DECLARE))
    elif place.reach == "local":
        _add_local_disk(found, disk, domain, host, settings)
    else:
        _add_shared_disk(found, disk, domain, settings)


def _add_backing(found: Demands, disk: Disk, domain: Domain) -> None:
    for file in disk.backing:
        place = domain.place(file)
        if place.storage and not place.unstable:
            found.needs.add(f"storage:{place.storage}")
        else:
            # Another file of the same name on the target would corrupt the disk, so no risk covers this.
            found.tie(Tie(f"disk {disk.target}'s unshared backing file {file}", f"{_TO_SHARED}, or {_DECLARE}"))
    if disk.open_ended and domain.place(disk.path).reach == "shared":
        cause = f"crsd cannot see whether disk {disk.target} has a backing file that only its node has"
        found.objections.append(Objection(cause, "start it, or put the image in a storage pool", "unseen"))


def _add_shared_disk(found: Demands, disk: Disk, domain: Domain, settings: AgentSettings) -> None:
    place = domain.place(disk.path)
    found.needs.add(f"storage:{place.storage}")
    if not (place.doubted and domain.active and disk.attached):
        return
    if settings.libvirt.force_shared_paths:
        found.forced = True
    else:
        what = f"disk {disk.target}, on storage that libvirt does not know to be shared"
        found.tie(Tie(what, "stop the guest, or set agent.libvirt.force_shared_paths"))


def _add_local_disk(found: Demands, disk: Disk, domain: Domain, host: Host, settings: AgentSettings) -> None:
    name = f"local disk {disk.target}"
    folder = str(PurePosixPath(disk.path).parent)
    if disk.read_only:
        found.tie(Tie(f"the host's drive {disk.path}"))
    elif disk.shareable:
        found.tie(Tie(f"{name}, which other guests may write to", _TO_SHARED))
    elif not settings.migration.local_disks:
        found.tie(Tie(name, f"{_TO_SHARED}, or set agent.migration.local_disks"))
    elif not (domain.active and disk.attached):
        found.tie(Tie(f"{name}, which is copied only while the guest runs with it", "start it anew"))
    else:
        found.copied.append(disk.target)
        if disk.path in host.pools.sizes:
            found.take(pool_label(folder), host.pools.sizes[disk.path])
        else:
            # libvirt makes the target's copy only in a pool.
            found.needs.add(f"file:{disk.path}")


def _check_caches(found: Demands, domain: Domain) -> None:
    """A forced migration skips libvirt's check for stale caches too, on all disks."""
    for disk in domain.disks:
        stays = disk.path and disk.attached and disk.target not in found.copied
        if stays and disk.cached and not (disk.read_only or disk.shareable):
            found.tie(Tie(f"disk {disk.target}'s cache, which is unsafe in a forced migration", "set cache='none'"))
