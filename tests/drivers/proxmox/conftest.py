import pytest

from crsd.drivers.proxmox.driver import ProxmoxDriver
from crsd.drivers.proxmox.stats import readings
from tests.drivers.proxmox.fake.proxmox import FakeProxmox
from tests.drivers.proxmox.fake.schema import schema_of
from tests.drivers.proxmox.helpers import settings_for


@pytest.fixture
def version():
    return "9.2"


@pytest.fixture
def fake(tmp_path, version, monkeypatch):
    monkeypatch.setattr(readings, "ARCSTATS", tmp_path / "arcstats")
    monkeypatch.setattr(readings, "PROC", tmp_path)
    with FakeProxmox(tmp_path, version, schema_of(version)) as cluster:
        yield cluster
    assert cluster.rejected == []


@pytest.fixture
def connect(fake):
    """Makes drivers for the fake as it is now."""
    drivers = []

    def make(node="pve1", **options):
        fake.publish(stats=True)
        drivers.append(ProxmoxDriver(settings_for(fake, node, **options)))
        return drivers[-1]

    yield make
    for driver in drivers:
        driver.close()
