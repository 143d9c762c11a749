"""Errands, from the agent's request to what the root units' scripts do."""

import shutil
from types import SimpleNamespace

import pytest

from crsd.actions import RunErrand
from crsd.drivers.upkeep.errands import run_errand
from crsd.drivers.upkeep.units import RootUnits
from crsd.model.survey import Survey, UpdateRun
from tests.drivers.upkeep.machine import RootMachine
from tests.support import wait_for

QM_LIST = """echo '      VMID NAME   STATUS     MEM(MB)    BOOTDISK(GB) PID'
echo '       100 gpu    stopped    4096              32.00 0'"""


@pytest.fixture
def machine(tmp_path):
    with RootMachine(tmp_path) as made:
        yield made


def errand(units, name, after_run="", guests=()):
    driver = SimpleNamespace(survey=lambda thorough: Survey(guests))
    return run_errand(RunErrand(name, after_run=after_run), driver, units)


def update(machine, body):
    """The record once the script has ended."""
    machine.write(machine.script, body)
    assert errand(machine.units, "update", machine.units.latest_update().mark)[1] == ""
    return wait_for(lambda: (run := machine.units.latest_update()) != UpdateRun(run.mark, "running") and run, "its end")


def test_nothing_runs_until_the_administrator_allows_it(tmp_path):
    machine = RootMachine(tmp_path)
    survey, error = errand(machine.units, "update")
    assert (survey.may_update, survey.may_maintain, error) == (False, False, "crsd-update.path is not enabled")
    (tmp_path / "etc/systemd/system/paths.target.wants/crsd-update.path").touch()
    assert "did not start" in errand(RootUnits(tmp_path, patience_s=0.1), "update")[1]
    assert list((tmp_path / "run/crsd").iterdir()) == []


def test_a_repeated_errand_runs_no_second_update(machine):
    assert update(machine, "echo once >> ran").state == "done"
    assert errand(machine.units, "update", after_run="")[1] == ""
    assert ((machine.root / "ran").read_text(), "systemctl reboot" in machine.calls) == ("once\n", False)


def test_a_reboot_is_part_of_the_update(machine):
    assert update(machine, 'touch "$CRSD_REBOOT"').detail == "it reboots"
    wait_for(lambda: "systemctl reboot" in machine.calls, "the reboot")
    assert machine.units.latest_update().state == "running"
    shutil.rmtree(machine.root / "run/crsd-update")
    assert machine.units.latest_update().state == "done"


@pytest.mark.parametrize(
    ("body", "state", "detail"), [("exit 100", "failed", "ended with status 100"), ("kill $PPID", "unknown", "halfway")]
)
def test_it_says_how_an_update_has_gone_wrong(machine, body, state, detail):
    run = update(machine, body)
    assert (run.state, detail in run.detail) == (state, True)


def test_neither_the_agent_nor_root_updates_or_reboots_under_a_guest(machine):
    assert errand(machine.units, "update", guests=("vm:web",))[1] == "it runs vm:web"
    assert machine.units.latest_update() == UpdateRun()
    machine.stand_in("virsh", "if [ -e started ]; then echo web; fi")
    assert (
        update(machine, 'touch started "$CRSD_REBOOT"').detail == "it is upgraded but not rebooted, since it runs web"
    )
    assert "systemctl reboot" not in machine.calls


def test_on_proxmox_root_asks_qm_and_pct(machine):
    machine.stand_in("qm", QM_LIST)
    machine.stand_in(
        "pct", "echo 'VMID       Status     Lock         Name'; echo '101        running                 stopped'"
    )
    assert update(machine, "touch ran").detail == "nothing was done, since it runs 101"
    assert not (machine.root / "ran").exists()


def test_the_survey_after_a_switch_waits_until_root_has_made_it(machine):
    machine.stand_in("ceph", "sleep 0.3; touch switched")
    assert errand(machine.units, "set-noout")[1] == ""
    assert (machine.root / "switched").exists()
