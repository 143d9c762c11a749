"""What `crsd doctor` is told."""

import pytest

from tests.drivers.proxmox.fake.certificates import certificate
from tests.drivers.proxmox.fake.proxmox import SECRET
from tests.drivers.proxmox.helpers import affinity, both_versions


@both_versions
def test_a_sound_node(fake, connect):
    findings = connect().diagnose()
    assert {finding.level for finding in findings} == {"ok"}
    assert [finding.check.split()[1] for finding in findings] == ["files", "statistics", "TLS", "version", "privileges"]
    assert {method for method, _, _ in fake.requests} == {"GET"}


def without(name):
    def remove(fake):
        fake.stats_run = False
        (fake.root("pve1") / name).unlink()

    return remove


def changed(name, value):
    def change(fake):
        with fake.changing():
            setattr(fake, name, value)

    return change


FAULTS = [
    (lambda fake: fake.token_file.unlink(), "token", "error", "pveum user token add crsd@pve agent"),
    (lambda fake: fake.token_file.write_text(SECRET), "token", "error", "crsd@pve!agent=SECRET"),
    (lambda fake: fake.token_file.chmod(0o644), "token", "warning", "chmod o-r"),
    (changed("secret", "another"), "token", "error", "pveum user token list crsd@pve"),
    (changed("privileges", set()), "privileges", "error", "pveum acl modify / --tokens 'crsd@pve!agent' --roles CRSD"),
    (lambda fake: fake.privileges.remove("SDN.Audit"), "privileges", "error", "--users crsd@pve"),
    (lambda fake: fake.serve_certificate("pve1", certificate("x", certificate("y"))), "TLS", "error", "ca_file"),
    (lambda fake: fake.trap("GET", 0), "API", "error", "systemctl restart pveproxy"),
    (changed("version", "7.4"), "version", "error", "upgrade Proxmox VE"),
    (changed("version", "10.0"), "version", "warning", "upgrade crsd"),
    (without(".vmlist"), "files", "error", "systemctl restart pve-cluster"),
    (without(".rrd"), "statistics", "error", "systemctl restart pvestatd"),
    (changed("quorate", False), "quorum", "error", "pvecm status"),
    (changed("crs", "ha=static,ha-auto-rebalance=1"), "balancer", "warning", "ha-auto-rebalance=0"),
    (changed("rules", [affinity("lonely", "positive", "vm:100")]), "HA", "warning", "Affinity Rules"),
]


@pytest.mark.parametrize(("fault", "check", "level", "fix"), FAULTS, ids=[fix for *_, fix in FAULTS])
def test_each_fault_is_found_with_its_fix(fake, connect, fault, check, level, fix):
    driver = connect()
    with fake.lock:
        fault(fake)
    (finding,) = (finding for finding in driver.diagnose() if finding.level != "ok")
    assert (finding.check, finding.level) == (f"Proxmox {check}", level)
    assert fix in finding.fix
    assert SECRET not in repr(finding)
