"""Picks the driver that the configuration names, importing only that one."""

from crsd.drivers.base import Driver
from crsd.settings.schema import Settings


def driver_name(settings: Settings) -> str:
    """The configured driver; for 'auto', Proxmox where its cluster file system is, else libvirt."""
    if settings.agent.driver != "auto":
        return settings.agent.driver
    return "proxmox" if settings.agent.proxmox.root.is_dir() else "libvirt"


def open_driver(settings: Settings) -> Driver:
    """Make this node's driver. Raises InputError if its settings or its Python package are missing."""
    match driver_name(settings):
        case "proxmox":
            from crsd.drivers.proxmox.driver import ProxmoxDriver

            return ProxmoxDriver(settings)
        case "sim":
            from crsd.drivers.sim.driver import SimDriver

            return SimDriver(settings)
        case _:
            from crsd.drivers.libvirt.driver import LibvirtDriver

            return LibvirtDriver(settings)
