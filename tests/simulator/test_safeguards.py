"""The checks can fail: without each safeguard, some seed is caught by the check that stands for it."""

import pytest

from tests.simulator.faults.sabotage import SABOTAGE
from tests.simulator.run import run_seed

MAX_SEEDS = 400
"""The search stops at the first catch. No seed is named, since any change to the planner reshuffles them."""


@pytest.mark.parametrize("sabotage", SABOTAGE, ids=lambda sabotage: sabotage.__name__)
def test_the_checks_catch_a_missing_safeguard(sabotage, monkeypatch):
    sabotage(monkeypatch.setattr)
    check, only = SABOTAGE[sabotage]
    runs = (run_seed(seed, only=only) for seed in range(MAX_SEEDS))
    caught = next((run for run in runs if check in {found.check for found in run.violations}), None)
    assert caught, f"{MAX_SEEDS} seeds pass"
    assert f"--replay {caught.seed}" in caught.failure()
