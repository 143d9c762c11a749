"""Tells an operator whose file holds other settings than those that the leader plans with."""

import shlex
from dataclasses import replace
from pathlib import Path

from crsd.client.api import Client
from crsd.client.results import PlanResult
from crsd.model.errors import UnavailableError
from crsd.model.words.text import listed
from crsd.settings.digest import shared_settings
from crsd.settings.schema import LEADER_PREFIX, Settings

_NO_PART_OF_A_PLAN = {"balancer.mode", "balancer.interval"}


async def noting_unused_settings(client: Client, plan: PlanResult, file: Path) -> PlanResult:
    """The leader's plan, with a warning if the client's file sets something else."""
    if not (keys := _unused(client.settings, await _leaders_digests(client))):
        return plan
    config = f"--config {shlex.quote(str(file))}"
    warning = (
        f"this plan is made with the leader's settings, not with those that {file} has for {listed(keys)};"
        f" to try the file's: `crsd snapshot {config} | crsd plan - {config}`"
    )
    return replace(plan, warnings=(warning, *plan.warnings))


async def _leaders_digests(client: Client) -> dict[str, str]:
    try:
        return shared_settings(await client.settings_in_force())
    except UnavailableError:
        # The first release tells only its file's, but has no values above that.
        status = await client.status()
        return next(one.settings for one in status.candidates if one.name == LEADER_PREFIX + status.leader)


def _unused(settings: Settings, theirs: dict[str, str]) -> list[str]:
    """The keys that the file sets and the leader has otherwise. A file may well hold only the way to the broker."""
    written = {"nodes", "guests", "rules"} & settings.model_fields_set
    written |= {f"balancer.{key}" for key in settings.balancer.model_fields_set}
    written |= {f"limits.{key}" for key in settings.limits.model_fields_set}
    ours = shared_settings(settings)
    return sorted(key for key in written - _NO_PART_OF_A_PLAN if ours.get(key) != theirs.get(key))
