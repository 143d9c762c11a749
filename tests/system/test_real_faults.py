"""Kills, freezes and cuts around a real migration. `make test-faults` runs every case, and other runs a spread."""

import os

import pytest

from tests.system.faults import ALL_CASES, SPREAD, Rigs

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def rigs(shared_lab, tmp_path_factory):
    with shared_lab.switch.entered(), Rigs(shared_lab, lambda: tmp_path_factory.mktemp("rig")) as made:
        yield made


@pytest.mark.parametrize("case", ALL_CASES if os.environ.get("CRSD_ALL_FAULTS") else SPREAD, ids=str)
def test_no_guest_is_lost_no_command_repeats_and_balancing_resumes(rigs, case, record_property):
    record_property("fault", [list(case), list(rigs.run(case))])
