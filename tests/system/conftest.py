"""Fixtures for tests on real processes. Each skips its test, with the reason, if a part is absent."""

import contextlib

import pytest

pytest.register_assert_rewrite("tests.system.deployment", "tests.system.faults", "tests.system.lab")

from crsd.drivers.libvirt.driver import LibvirtDriver  # noqa: E402
from tests.support import settings  # noqa: E402
from tests.system import faults  # noqa: E402
from tests.system.lab import Lab  # noqa: E402
from tests.system.site import Site, merged  # noqa: E402


def pytest_terminal_summary(terminalreporter):
    """Show the figures of the faults on real processes."""
    properties = (dict(report.user_properties) for report in terminalreporter.stats.get("passed", ()))
    if recorded := [each["fault"] for each in properties if "fault" in each]:
        for line in faults.table((faults.Case(*case), faults.Result(*result)) for case, result in recorded):
            terminalreporter.write_line(line)


@pytest.fixture
def site(tmp_path):
    """An empty installation on loopback. Agents use the sim driver unless told otherwise."""
    with contextlib.closing(Site(tmp_path)) as made:
        yield made


@pytest.fixture
def mosquitto(site):
    return site.broker().start()


@pytest.fixture
def etcd(site):
    return site.start_etcd()


@pytest.fixture(scope="session")
def shared_lab():
    with contextlib.ExitStack() as stack:
        yield Lab(stack)


@pytest.fixture
def lab(shared_lab):
    """Three empty libvirt nodes. The test runs inside the lab's network, so use `lab_site` with it, not `site`."""
    with shared_lab.switch.entered():
        yield shared_lab
        shared_lab.reset()


@pytest.fixture
def lab_site(lab, tmp_path):
    """An empty installation in the lab."""
    with contextlib.closing(Site(tmp_path, lab.switch.address)) as made:
        yield made


@pytest.fixture
def driver(lab, tmp_path, capfd):
    """Makes drivers for the lab's nodes, and checks afterwards that libvirt has printed nothing."""
    made = []

    def make(node, **agent):
        made.append(LibvirtDriver(settings(node=node, state_dir=tmp_path, agent=merged(lab.agent_table(node), agent))))
        lab[node].domains()
        return made[-1]

    yield make
    for each in made:
        each.close()
    assert capfd.readouterr().err == ""
