"""The flags and parameters with which libvirtd is asked to migrate a guest."""

from dataclasses import dataclass

from crsd.drivers.libvirt.demands import Demands
from crsd.drivers.libvirt.domain import Domain
from crsd.drivers.libvirt.library import load_library
from crsd.model.words.units import MIB
from crsd.settings.schema import AgentSettings


@dataclass(frozen=True, slots=True)
class MigrateCall:
    flags: int
    parameters: dict[str, object]


def call_for(domain: Domain, demands: Demands, settings: AgentSettings) -> MigrateCall:
    """A peer-to-peer migration, which goes on if the agent dies."""
    libvirt = load_library()
    flags = libvirt.VIR_MIGRATE_PEER2PEER
    parameters: dict[str, object] = {}
    if domain.persistent:
        flags |= libvirt.VIR_MIGRATE_PERSIST_DEST | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
    if not domain.active:
        return MigrateCall(flags | libvirt.VIR_MIGRATE_OFFLINE, parameters)
    flags |= libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_ABORT_ON_ERROR
    if settings.libvirt.max_throttle:
        flags |= libvirt.VIR_MIGRATE_AUTO_CONVERGE
    if settings.libvirt.encrypt:
        flags |= libvirt.VIR_MIGRATE_TLS
    if demands.forced:
        flags |= libvirt.VIR_MIGRATE_UNSAFE
    if demands.copied:
        flags |= libvirt.VIR_MIGRATE_NON_SHARED_DISK
        # Without the list, libvirt would copy the shared disks too, each onto itself.
        parameters["migrate_disks"] = demands.copied
    if settings.migration.bandwidth:
        parameters["bandwidth"] = max(1, round(settings.migration.bandwidth / MIB))
    return MigrateCall(flags, parameters)
