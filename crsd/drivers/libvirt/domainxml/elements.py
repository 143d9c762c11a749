"""Every element of libvirt's domain XML, and whether it ties a guest to its node.

The tables follow the schema of libvirt 9.0, and add the later elements. What they lack is a risk of the kind "unseen".
"""

from dataclasses import dataclass
from typing import Literal

QEMU = "{http://libvirt.org/schemas/domain/qemu/1.0}"


@dataclass(frozen=True, slots=True)
class Tie:
    """Something that a guest has, and the way to be rid of it. Without a `risk`, the guest cannot leave at all."""

    what: str
    fix: str = "detach it"
    risk: str = ""
    only: Literal["running", "stopped", ""] = ""
    """The state in which it binds, if not in both."""


Judgement = Tie | Literal["harmless", "need"]
"""A "need" is something that a target must offer. The modules beside this one read those."""

HARMLESS: Judgement = "harmless"
NEED: Judgement = "need"


def _all(judgement: Judgement, names: str) -> dict[str, Judgement]:
    return dict.fromkeys(names.split(), judgement)


def _unseen(what: str, fix: str = "remove it") -> Tie:
    return Tie(what, fix, "unseen")


def _own_network(what: str, only: Literal["running", ""] = "") -> Tie:
    return Tie(what, "connect it to a bridge that all nodes share", "network", only)


_FOREIGN = _unseen("a setting of another hypervisor")
_RAW_QEMU = _unseen("QEMU options that libvirt passes on unread", "express them in libvirt's own XML")
_HOST_CACHE = _unseen("a share of the host's CPU cache or memory bandwidth")
_HOST_GPU = Tie("3D graphics on the host's GPU", "turn acceleration off", only="running")
_HOST_INPUT = Tie("an input device of the host")

CHILDREN: dict[str, dict[str, Judgement]] = {
    ".": {
        **_all(HARMLESS, "name uuid hwuuid genid title description metadata clock pm perf keywrap features resource"),
        **_all(HARMLESS, "maxMemory currentMemory memtune blkiotune throttlegroups vcpus iothreads iothreadids"),
        **_all(HARMLESS, "defaultiothread on_reboot on_poweroff on_crash on_lockfailure devices"),
        **_all(NEED, "os cpu vcpu memory memoryBacking cputune numatune sysinfo seclabel"),
        **_all(_FOREIGN, "bootloader bootloader_args idmap"),
        **_all(_RAW_QEMU, f"{QEMU}commandline {QEMU}capabilities {QEMU}override"),
        f"{QEMU}deprecation": HARMLESS,
        "launchSecurity": Tie("encrypted memory", "stop it first", only="running"),
    },
    "os": {
        **_all(HARMLESS, "firmware cmdline boot bootmenu smbios bios"),
        **_all(NEED, "type loader nvram kernel initrd dtb shim acpi"),
        **_all(_FOREIGN, "root init initarg initenv initdir inituser initgroup"),
    },
    "cpu": {**_all(HARMLESS, "vendor topology numa cache maxphysaddr"), **_all(NEED, "model feature")},
    "cputune": {
        **_all(HARMLESS, "shares period quota global_period global_quota emulator_period emulator_quota"),
        **_all(HARMLESS, "iothread_period iothread_quota vcpusched iothreadsched emulatorsched"),
        **_all(NEED, "vcpupin emulatorpin iothreadpin"),
        **_all(_HOST_CACHE, "cachetune memorytune"),
    },
    "numatune": _all(NEED, "memory memnode"),
    "memoryBacking": {
        **_all(HARMLESS, "nosharepages source access discard"),
        **_all(NEED, "hugepages locked allocation"),
    },
    "features": {
        **_all(HARMLESS, "pae apic acpi hap hyperv kvm pvspinlock pmu vmport gic smm ioapic hpt vmcoreinfo htm msrs"),
        **_all(HARMLESS, "nested-hv ccf-assist cfpc sbbc ibs tcg privnet viridian async-teardown ras ps2 aia"),
        **_all(_FOREIGN, "xen capabilities"),
    },
    "devices": {
        **_all(HARMLESS, "controller input sound audio hub redirfilter watchdog memballoon nvram panic iommu rng"),
        **_all(HARMLESS, "console serial parallel channel smartcard redirdev memory"),
        **_all(NEED, "emulator disk lease interface graphics video tpm"),
        "hostdev": HARMLESS,  # Judged by its type.
        "filesystem": Tie("a folder shared from the host"),
        "shmem": Tie("memory shared with the host"),
        "vsock": _unseen("a vsock to programs on its host"),
        "crypto": Tie("a crypto device, which QEMU cannot migrate", only="running"),
        "pstore": _unseen("a crash log in a file of its host"),
    },
    "devices/disk": {
        **_all(HARMLESS, "driver target readonly serial wwn vendor product geometry blockio iotune throttlefilters"),
        **_all(HARMLESS, "boot alias acpi address privateData diskSecretsPlacement"),
        **_all(NEED, "source backingStore shareable auth encryption"),
        "mirror": HARMLESS,  # A block job, which locks the guest while it lasts.
        "backenddomain": _FOREIGN,
        "transient": Tie("a transient disk", "stop it first", only="running"),
    },
}
"""For each parent, its children. One that is harmless here may still be caught by its type, or by a detail."""

_CHARACTER_DEVICE = {
    **_all(HARMLESS, "null stdio vc pty spicevmc spiceport qemu-vdagent dbus"),
    **_all(NEED, "file unix"),
    **_all(_unseen("a character device on a network port of its host"), "tcp udp"),
    "pipe": _unseen("a character device on a pipe of its host"),
    "dev": Tie("a serial or parallel port of the host"),
    "nmdm": _FOREIGN,
}
CHARACTER_DEVICES = ("serial", "parallel", "console", "channel", "redirdev", "smartcard", "rng/backend")

TYPES: dict[tuple[str, str], dict[str, Judgement]] = {
    **{(f"devices/{device}", "type"): _CHARACTER_DEVICE for device in CHARACTER_DEVICES},
    ("devices/disk", "type"): {
        **_all(NEED, "file block dir volume network"),
        "nvme": Tie("an NVMe disk of the host"),
        "vhostvdpa": Tie("a vDPA disk of the host"),
        "vhostuser": Tie("a disk that a program on the host serves"),
    },
    ("devices/interface", "type"): {
        **_all(NEED, "network bridge direct"),
        **_all(_own_network("a network made of sockets on its host"), "mcast udp client server"),
        **_all(_FOREIGN, "internal vds"),
        "null": HARMLESS,
        "user": _own_network("user networking, whose connections end with a move", only="running"),
        "ethernet": _own_network("a tap device that its host connects in a way that crsd cannot see"),
        "vhostuser": _own_network("a vhost-user port that its host connects in a way that crsd cannot see"),
        "hostdev": Tie("a network card of the host"),
        "vdpa": Tie("a vDPA network card of the host"),
    },
    ("devices/hostdev", "type"): {
        "pci": Tie("a PCI device of the host"),
        "usb": Tie("a USB device of the host"),
        "mdev": Tie("a mediated device of the host"),
        **_all(Tie("a SCSI device of the host"), "scsi scsi_host"),
        **_all(Tie("a device of the host"), "storage misc net"),
    },
    ("devices/input", "type"): {**_all(HARMLESS, "tablet mouse keyboard"), **_all(_HOST_INPUT, "passthrough evdev")},
    ("devices/graphics", "type"): {
        **_all(NEED, "vnc spice dbus rdp"),
        **_all(_unseen("a window on its host's desktop", "use VNC"), "sdl desktop"),
        "egl-headless": _HOST_GPU,
    },
    ("devices/audio", "type"): {
        **_all(HARMLESS, "none spice dbus"),
        **_all(_unseen("sound played on its host"), "alsa coreaudio jack oss pulseaudio pipewire sdl file"),
    },
    ("devices/smartcard", "mode"): {
        "passthrough": HARMLESS,
        **_all(Tie("the host's smart card"), "host host-certificates"),
    },
    ("devices/rng/backend", "model"): _all(HARMLESS, "random builtin egd"),
    ("devices/tpm/backend", "type"): {
        "emulator": Tie("TPM state, which moves only while the guest runs", "start it", only="stopped"),
        "passthrough": Tie("the host's TPM"),
        "external": Tie("a TPM that a program on the host serves"),
    },
    ("devices/memory", "model"): {
        **_all(HARMLESS, "dimm virtio-mem"),
        "nvdimm": Tie("an NVDIMM of the host"),
        "virtio-pmem": Tie("persistent memory of the host"),
        "sgx-epc": Tie("SGX memory, whose contents cannot leave the CPU", "stop it first", only="running"),
    },
}
"""For an element and the attribute that names its type, each type."""

DETAILS: dict[str, Tie] = {
    "cpu[@migratable='off']": Tie("a CPU that is marked as not migratable", "set migratable='on'", only="running"),
    "features/hyperv[@mode='passthrough']": _unseen("whichever Hyper-V features its host has", "name them instead"),
    "os/smbios[@mode='host']": _unseen("its host's SMBIOS identity"),
    "blkiotune/device": _unseen("I/O limits for a disk of its host"),
    "devices/disk/source[@fdgroup]": Tie("a disk that a program on the host has opened for it"),
    "devices/disk/source/reservations": _unseen("SCSI reservations, which its host's adapter holds"),
    "devices/disk/source/host[@transport='unix']": Tie("a disk that a program on the host serves"),
    "devices/disk/source/host[@name='localhost']": _unseen("a disk served by localhost", "name the server"),
    "devices/disk/source/host[@name='127.0.0.1']": _unseen("a disk served by localhost", "name the server"),
    "devices/interface/portForward": _own_network("ports that are forwarded from its host's address"),
    "devices/interface/source[@mode='passthrough']": _unseen("a network card of its host to itself"),
    "devices/graphics/gl[@enable='yes']": _HOST_GPU,
    "devices/video/model/acceleration[@accel3d='yes']": _HOST_GPU,
    "devices/video/driver[@name='vhostuser']": _HOST_GPU,
    "devices/rng[backend='/dev/hwrng']": _unseen("its host's hardware random generator", "use /dev/urandom"),
}
"""Paths that tie a guest wherever they are found."""
