"""Whether a bridge of the same name on another node leads to the same network."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from crsd.drivers.proxmox.values import Row, flag, number, properties, ranges, text
from crsd.model.cluster import Objection

_USUAL_MTU = 1500


@dataclass(frozen=True, slots=True)
class Nic:
    bridge: str
    """Nothing for QEMU's own NAT."""
    vlans: tuple[tuple[int, int], ...] = ()
    mtu: int = 0
    """0 for the bridge's own."""
    connected: bool = True
    virtio: bool = False

    @classmethod
    def parse(cls, option: object) -> "Nic":
        """From a guest's `netN`."""
        parts = properties(option, "model")
        mtu = int(number(parts.get("mtu")) or 0)
        return cls(
            text(parts.get("bridge")),
            ranges(parts.get("tag")) + ranges(parts.get("trunks")),
            mtu if mtu > 1 else 0,
            connected=not flag(parts.get("link_down")),
            virtio="virtio" in parts or parts.get("model") == "virtio",
        )


@dataclass(frozen=True, slots=True)
class Bridge:
    is_vnet: bool = False
    has_port: bool = True
    vlans: tuple[tuple[int, int], ...] = ()
    """The only VLANs that its ports carry; none for all."""
    mtu: int = _USUAL_MTU

    def carries(self, vlan: int) -> bool:
        return vlan == 1 or not self.vlans or any(first <= vlan <= last for first, last in self.vlans)


@dataclass(frozen=True, slots=True)
class Vnet:
    is_simple: bool = False
    uplink: str = ""
    """The bridge that its VLAN runs over, if it is of such a zone."""
    vlan: int = 1


def bridges_from(interfaces: list[Row]) -> dict[str, Bridge]:
    """A node's bridges and SDN networks. One that has been configured but not yet applied is left out."""
    bridges = {}
    for row in interfaces:
        if row.get("type") == "vnet":
            bridges[text(row.get("iface"))] = Bridge(is_vnet=True)
        elif row.get("type") in ("bridge", "OVSBridge") and flag(row.get("active")):
            ports = row.get("ovs_ports", "") if row["type"] == "OVSBridge" else row.get("bridge_ports")
            bridges[text(row.get("iface"))] = Bridge(
                has_port=ports not in ("", "none"),
                vlans=ranges(row.get("bridge_vids")) if flag(row.get("bridge_vlan_aware")) else (),
                mtu=int(number(row.get("mtu")) or _USUAL_MTU),
            )
    return bridges


def vnets_from(vnets: list[Row], zones: list[Row]) -> dict[str, Vnet]:
    """The SDN networks whose zones are listed."""
    by_name = {text(zone.get("zone")): zone for zone in zones}
    return {
        text(vnet.get("vnet")): Vnet(
            zone.get("type") == "simple", text(zone.get("bridge")), int(number(zone.get("tag", vnet.get("tag"))) or 1)
        )
        for vnet in vnets
        if (zone := by_name.get(text(vnet.get("zone"))))
    }


def network_objections(
    nic: Nic, source: Mapping[str, Bridge], target: Mapping[str, Bridge], vnets: Mapping[str, Vnet]
) -> Iterator[Objection]:
    """How a move would cut a network device off. A bridge that the target lacks altogether is a need."""
    name = nic.bridge
    if not nic.connected or name not in source or name not in target:
        return
    if not source[name].is_vnet:
        yield from _bridge_objections(nic, source[name], target[name])
    elif (vnet := vnets.get(name)) is None:
        cause = f"crsd cannot see whether the SDN network {name} joins the nodes"
        yield Objection(cause, "grant the token SDN.Audit on /", "unseen")
    elif vnet.is_simple:
        cause = f"its network {name} is in a simple SDN zone, which joins no nodes"
        yield Objection(cause, "use a VLAN, VXLAN or EVPN zone", "network")
    elif vnet.uplink in source and vnet.uplink in target:
        tagged = Nic(vnet.uplink, ((vnet.vlan, vnet.vlan),), _USUAL_MTU)
        yield from _bridge_objections(tagged, source[vnet.uplink], target[vnet.uplink])


def _bridge_objections(nic: Nic, here: Bridge, there: Bridge) -> Iterator[Objection]:
    name = nic.bridge
    if not (here.has_port and there.has_port):
        cause = (
            f"the bridge {name} has no port on {'the target' if here.has_port else 'its node'}, so it joins no nodes"
        )
        yield Objection(cause, "give the bridge a port on every node", "network")
    if here.vlans != there.vlans:
        used = (vlan for first, last in nic.vlans for vlan in range(first, min(last, 4094) + 1))
        if lost := next((vlan for vlan in used if here.carries(vlan) and not there.carries(vlan)), None):
            cause = f"the bridge {name} does not carry VLAN {lost} on the target"
            yield Objection(cause, "add it to the bridge's VLAN IDs there", "network")
    if there.mtu < min(nic.mtu or here.mtu, here.mtu):
        yield Objection(f"the bridge {name} has an MTU of only {there.mtu} on the target", "raise it there", "network")
