"""The seeds with a roll that CI runs, and that their checks can fail. `make soak` runs 10,000."""

from collections import Counter

import pytest

from tests.simulator.faults import kinds
from tests.simulator.rolls.nodes import Odds
from tests.simulator.rolls.sabotage import SABOTAGE
from tests.simulator.run import run_seed

SEEDS = 20
MAX_SEEDS = 400
EXPECTED = {
    *("update by unit", "update by command", "reboot of the leader", "reboot of a broker", "planned: restore"),
    *("enter-maintenance", "set-noout", "roll done", "abort_roll answered", "resume_roll answered", "log: roll failed"),
}


def test_no_seed_breaks_a_rolls_promises():
    runs = [run_seed(seed, rolls=True) for seed in range(SEEDS)]
    if failures := [run.failure() for run in runs if run.violations]:
        pytest.fail("\n".join(failures), pytrace=False)
    tally = sum((run.tally for run in runs), Counter())
    # Any change to the planner reshuffles the seeds.
    assert len(EXPECTED - tally.keys()) <= 2, EXPECTED - tally.keys()
    assert tally["update by unit"] + tally["update by command"] > SEEDS / 2


@pytest.mark.parametrize("sabotage", SABOTAGE, ids=lambda sabotage: sabotage.__name__)
def test_the_checks_catch_a_missing_safeguard(sabotage, monkeypatch):
    sabotage(monkeypatch.setattr)
    check, odds = SABOTAGE[sabotage]
    for name, value in odds.items():
        monkeypatch.setattr(Odds, name, value)
    runs = (run_seed(seed, only=[kinds.reload], rolls=True) for seed in range(MAX_SEEDS))
    caught = next((run for run in runs if check in {found.check for found in run.violations}), None)
    assert caught, f"{MAX_SEEDS} seeds pass"
    assert f"--rolls --replay {caught.seed}" in caught.failure()
