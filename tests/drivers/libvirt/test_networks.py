from types import SimpleNamespace

import pytest

from crsd.drivers.libvirt.host import networks


class RefusedError(Exception):
    pass


def network(name, inside):
    return SimpleNamespace(name=lambda: name, isActive=lambda: 1, XMLDesc=lambda: f"<network>{inside}</network>")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "load_library", lambda: SimpleNamespace(libvirtError=RefusedError))
    for path in (
        "eth0",
        "br0/bridge",
        "br0/brif/eth0",
        "br1/bridge",
        "br1/brif/vnet3",
        "br1/brif/own",
        "own/tun_flags",
    ):
        (tmp_path / "sys/class/net" / path).mkdir(parents=True)
    return tmp_path


@pytest.mark.parametrize(
    ("inside", "island"),
    [
        ("<forward mode='nat'/><bridge name='br1'/>", "NAT"),
        ("<forward/>", "NAT"),
        ("<forward mode='route'/>", "routed"),
        ("<forward mode='open'/>", "routed"),
        ("<bridge name='br1'/>", "isolated"),
        ("<forward mode='bridge'/><bridge name='br1'/>", "no port"),
        ("<forward mode='bridge'/><bridge name='br0'/>", ""),
        ("<forward mode='bridge'><interface dev='eth0'/></forward>", ""),
        ("<bridge name='br0'/>", ""),
    ],
)
def test_networks_that_end_at_their_host(root, inside, island):
    offers, islands = networks.read_networks(SimpleNamespace(listAllNetworks=lambda: [network("n", inside)]), root)
    assert "network:n" in offers.labels
    assert ("uplink:network n" in offers.labels, "network:n" in islands) == (not island, bool(island))
    assert island in islands.get("network:n", "")


def test_bridges_come_from_sysfs_and_networks_that_may_not_be_listed_are_unseen(root):
    def refuse():
        raise RefusedError("access denied")

    offers, islands = networks.read_networks(SimpleNamespace(listAllNetworks=refuse), root)
    assert offers.labels == {"interface:eth0", "interface:br0", "interface:br1", "uplink:eth0", "uplink:br0"}
    assert (list(islands), offers.unseen["network"]) == (["interface:br1"], "access denied")
