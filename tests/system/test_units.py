"""The systemd units, as systemd's own tools judge them. `make test-package` runs them."""

import re
import shutil
import subprocess

import pytest

from tests.support import ROOT
from tests.system.processes import require

pytestmark = pytest.mark.system

DAEMONS = ["crsd-agent.service", "crsd-leader.service"]
CONFINED = [*DAEMONS, "crsd-web.service", "crsd-broker.service", "crsd-etcd.service"]


def analyze(*arguments):
    require("systemd-analyze")
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", CONFINED)
def test_systemd_accepts_every_line(name, tmp_path):
    # The package is not installed here, and systemd wants the program to exist.
    unit = tmp_path / name
    unit.write_text((ROOT / "systemd" / name).read_text().replace("/usr/bin/crsd", shutil.which("true")))
    result = analyze("verify", "--recursive-errors=no", "--man=no", unit)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.mark.parametrize("name", DAEMONS)
def test_the_keys_in_etc_pve_are_covered(name):
    lines = (ROOT / "systemd" / name).read_text().splitlines()
    covered = {line.rpartition(":")[2] for line in lines if line.startswith("BindReadOnlyPaths=")}
    assert covered == {"/etc/pve/nodes" if "agent" in name else "/etc/pve"}
    # A cover inside /etc/pve pins the old mount, so such a service must restart with each new one.
    assert ("PartOf=pve-cluster.service" in lines) == (covered != {"/etc/pve"})


def test_the_console_shares_no_secret_and_no_group_of_its_own_with_the_daemons():
    def secrets(name):
        return set(re.findall(r"^LoadCredential=.*:(.*)", (ROOT / "systemd" / name).read_text(), re.MULTILINE))

    assert secrets("crsd-web.service").isdisjoint(set().union(*map(secrets, DAEMONS)))
    assert re.findall(r"^m crsd-web (.*)", (ROOT / "systemd/crsd.sysusers").read_text(), re.MULTILINE) == ["www-data"]


@pytest.mark.parametrize("name", CONFINED)
def test_the_exposure_is_at_most_2(name):
    result = analyze("security", "--offline=true", "--threshold=20", ROOT / "systemd" / name)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Overall exposure level" in result.stdout
