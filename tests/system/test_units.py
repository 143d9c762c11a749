"""The systemd units, as systemd's own tools judge them. `make test-package` runs them."""

import shutil
import subprocess

import pytest

from tests.support import ROOT
from tests.system.processes import require

pytestmark = [pytest.mark.system, pytest.mark.parametrize("name", ["crsd-agent.service", "crsd-leader.service"])]


def analyze(*arguments):
    require("systemd-analyze")
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True, check=False)


def test_systemd_accepts_every_line(name, tmp_path):
    # The package is not installed here, and systemd wants the program to exist.
    unit = tmp_path / name
    unit.write_text((ROOT / "systemd" / name).read_text().replace("/usr/bin/crsd", shutil.which("true")))
    result = analyze("verify", "--recursive-errors=no", "--man=no", unit)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_exposure_is_at_most_2(name):
    result = analyze("security", "--offline=true", "--threshold=20", ROOT / "systemd" / name)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Overall exposure level" in result.stdout
