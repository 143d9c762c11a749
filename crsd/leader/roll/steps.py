"""The steps that a roll takes for each node, as a table. Each is a function from what is known to a verdict.

Whatever a step switches on is first entered in the ledger, and done only once that is stored. So any later leader
knows what there is to undo, and which update may have begun.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from crsd.leader.roll.verdicts import Verdict, Wait, after_update
from crsd.model.moves import Skipped, first_for_each
from crsd.model.survey import Survey
from crsd.model.words.text import listed
from crsd.protocol.roll import Claim, Roll, UpdateEnd

MINUTE_S = 60.0
HOUR_S = 3600.0
ALLOW_UPDATES = "run `systemctl enable --now crsd-update.path` on it, or give --run"


@dataclass(frozen=True, slots=True)
class Situation:
    """What a step may know."""

    roll: Roll
    survey: Survey | None
    """The node's own word, given since the step began."""
    silence: str
    """Why there is no survey."""
    absent: tuple[str, ...]
    """The peers without fresh stats, which may include the node itself."""
    holdup: Callable[[Container[str]], Wait | None]
    """What its drain waits for, if these guests are left to HA."""
    is_moving: bool
    """Whether a migration leaves the node or goes to it."""
    coming: Wait | None
    away: tuple[Skipped, ...]
    """Of the guests that have been ordered back: what those still to come wait for, and which will not come."""
    is_stored: bool
    """Whether every live candidate has stored the roll's last order."""
    is_known: bool
    """Whether every peer knows of it too, and so would give away a leader that lacks it."""
    runner: Wait | None
    """Why the operator's command, if one is needed, is not at hand. It is hopeless once that has long been silent."""
    has_begun: bool
    """Whether that command says that it runs the claim's update."""
    is_paused: bool
    new_claim: Callable[[Survey], Claim]
    clock_s: float


def _checking(now: Situation) -> Verdict:
    return _reason_to_stay(now) or replace(now.roll, step="draining")


def _draining(now: Situation) -> Verdict:
    survey = now.survey
    if survey is None:
        return Wait(now.silence)
    # HA takes these away itself, once the node is in maintenance.
    left_to_ha = survey.ha_moves if survey.may_maintain else ()
    return now.holdup(left_to_ha) or replace(now.roll, step="entering")


def _entering(now: Situation) -> Verdict:
    survey = now.survey
    if survey is None:
        return Wait(now.silence)
    if survey.maintenance == "entering":
        return Wait("HA is putting it in maintenance")
    if survey.maintenance != "off" or not survey.may_maintain:
        return replace(now.roll, step="securing")
    if not now.roll.maintenance:
        return replace(now.roll, maintenance=True)
    return Wait("HA has yet to put it in maintenance", errand="enter-maintenance" if now.is_stored else None)


def _securing(now: Situation) -> Verdict:
    if verdict := _last_check(now):
        return verdict
    roll = now.roll.with_node(replace(now.roll.node, update="begun"))
    return replace(roll, step="starting", claim=now.new_claim(cast(Survey, now.survey)))


def _starting(now: Situation) -> Verdict:
    claim = cast(Claim, now.roll.claim)
    has_run = now.survey is not None and now.survey.update.mark != claim.after_run
    if now.has_begun if claim.runner else has_run:
        return replace(now.roll, step="updating")
    if now.runner:
        return _without_runner(now, now.runner)
    if now.roll.aborting:
        if claim.runner or now.survey is None:
            return Wait("it is not yet sure that its update has not begun")
        # This survey has voided the token of any errand that was still on its way.
        return after_update(now.roll, "skipped", "")
    if verdict := _last_check(now):
        return verdict
    if not now.is_known:
        return Wait("its update is being entered in the ledger")
    return Wait("its update is about to begin", errand=None if claim.runner else "update", may_begin=bool(claim.runner))


def _updating(now: Situation) -> Verdict:
    if cast(Claim, now.roll.claim).runner:
        return _without_runner(now, now.runner) if now.runner else Wait("the command runs")
    if now.survey is None:
        return Wait(f"crsd-update.service has begun, and {now.silence}")
    run = now.survey.update
    if run.state == "running":
        return Wait(run.detail or "crsd-update.service runs")
    end = cast(UpdateEnd, run.state if run.state in ("done", "failed") else "unknown")
    return after_update(now.roll, end, f"{run.detail}; see `journalctl -u crsd-update` on it")


def _without_runner(now: Situation, wait: Wait) -> Verdict:
    roll = now.roll
    if wait.is_hopeless and cast(Claim, roll.claim).forsaken:
        return replace(roll.with_node(replace(roll.node, update="unknown")), step="returning")
    return wait


def _returning(now: Situation) -> Verdict:
    if now.survey is None:
        return Wait(now.silence)
    if now.survey.faults:
        return Wait(now.survey.faults[0])
    if now.roll.node.name in now.absent:
        return Wait("it has yet to report")
    return replace(now.roll, step="recovering")


def _recovering(now: Situation) -> Verdict:
    roll = now.roll
    if not roll.aborting and (wait := _ailment(now)):
        return wait
    out_s = max(now.clock_s - roll.claim.at_s, 0.0) if roll.claim else None
    return replace(roll.with_node(replace(roll.node, out_s=out_s)), step="leaving")


def _leaving(now: Situation) -> Verdict:
    roll = now.roll
    if not roll.maintenance:
        return Wait("Ceph's noout has yet to be cleared") if roll.noout else replace(roll, step="restoring")
    if now.survey is None:
        return Wait(now.silence)
    if now.survey.maintenance in ("entering", "on"):
        return Wait("HA has yet to end its maintenance", errand="leave-maintenance")
    return replace(roll, maintenance=False)


def _restoring(now: Situation) -> Verdict:
    roll = now.roll
    # The ledger forgets ended moves long before a large node is full again.
    if (away := first_for_each((*roll.node.away, *now.away))) != roll.node.away:
        return roll.with_node(replace(roll.node, away=away))
    if now.coming and roll.node.name in now.absent:
        return Wait("there are no fresh stats from it", is_hopeless=roll.aborting)
    if now.coming and not now.is_paused:
        return now.coming
    if roll.aborting:
        return replace(roll, state="aborted")
    if roll.position + 1 >= len(roll.nodes):
        return replace(roll, state="done")
    return replace(roll, position=roll.position + 1, step="checking", claim=None, keeps_drain=False, homeward=())


def _ailment(now: Situation) -> Wait | None:
    """Why the node or its storage is not well."""
    if now.survey is None:
        return Wait(now.silence)
    if now.survey.faults:
        return Wait(now.survey.faults[0], is_hopeless=True)
    return Wait(now.survey.recoveries[0]) if now.survey.recoveries else None


def _reason_to_stay(now: Situation) -> Wait | None:
    """Why the node must not stop, its guests aside."""
    if now.absent:
        return Wait(f"there are no fresh stats from {listed(now.absent)}")
    if wait := _ailment(now):
        return wait
    survey = cast(Survey, now.survey)
    if survey.objections:
        return Wait(survey.objections[0])
    if survey.update.state == "running":
        return Wait("an earlier run of crsd-update.service has yet to end")
    claim = now.roll.open_claim
    if not (survey.may_update or (claim.runner if claim else now.roll.runner)):
        return Wait(f"it does not allow updates: {ALLOW_UPDATES}", is_hopeless=True)
    return None


def _last_check(now: Situation) -> Verdict | None:
    """What is still to happen before the update. It is asked until the update has begun."""
    if wait := now.holdup(()) or _reason_to_stay(now) or now.runner:
        # HA may still be taking its guests away.
        return replace(wait, is_hopeless=False) if now.survey and now.survey.ha_moves else wait
    survey = cast(Survey, now.survey)
    if survey.guests or now.is_moving:
        return Wait(f"it still has {listed(survey.guests) or 'a migration'}")
    if survey.noout or not (survey.has_osds and survey.can_switch_noout):
        return None
    if not now.roll.noout:
        return replace(now.roll, noout=True)
    return Wait("Ceph's noout has yet to be set", errand="set-noout" if now.is_stored else None)


class Step(NamedTuple):
    judge: Callable[[Situation], Verdict]
    patience_s: float
    """The roll fails if the step takes longer. A failover or a pause starts that time anew."""
    surveyed: bool = True
    thorough: bool = False
    """Its surveys ask whether the node may stop."""
    drained: bool = True
    """The node is drained on the way into the first such step, and restored on the way out of the last."""
    noout: bool = False
    """Ceph's flag may be on. In any other step, and once the roll has stopped, it is cleared."""
    lingers: bool = False
    """Its verdict counts only once it has held for three intervals: a node that is about to reboot still answers."""
    out: bool = False
    """The node may be out of service. An abort after a failure does not wait long for it."""


STEPS: Mapping[str, Step] = {
    "checking": Step(_checking, HOUR_S, thorough=True, drained=False),
    "draining": Step(_draining, 6 * HOUR_S),
    "entering": Step(_entering, 10 * MINUTE_S),
    "securing": Step(_securing, HOUR_S, thorough=True, noout=True),
    "starting": Step(_starting, HOUR_S, thorough=True, noout=True, out=True),
    "updating": Step(_updating, 2 * HOUR_S, noout=True, out=True),
    "returning": Step(_returning, 30 * MINUTE_S, noout=True, lingers=True, out=True),
    "recovering": Step(_recovering, 6 * HOUR_S, noout=True),
    "leaving": Step(_leaving, 10 * MINUTE_S),
    "restoring": Step(_restoring, 6 * HOUR_S, surveyed=False, drained=False),
}


def holds_drain(roll: Roll) -> bool:
    """Whether it has drained its node, and not put it back in service."""
    return roll.step not in STEPS or STEPS[roll.step].drained
