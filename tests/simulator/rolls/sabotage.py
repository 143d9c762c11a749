"""Ways to take one safeguard out of a roll, each with the check that must then fail."""

from dataclasses import replace

from crsd.leader import balancer
from crsd.leader.roll import steps
from crsd.leader.roll.roller import Roller
from crsd.leader.roll.steps import STEPS
from crsd.leader.roll.verdicts import after_update
from tests.simulator.rolls import checks

SABOTAGE = {}
_CALM = {"interruption": 0, "other_orders": 0, "failing_updates": 0, "slow_update": 0, "long_recovery": 0}


def caught_by(check, **odds):
    """The night is calm but for these odds, which shortens the search."""

    def register(sabotage):
        SABOTAGE[sabotage] = check, _CALM | odds
        return sabotage

    return register


def _judge(patch, step, judge):
    patch(steps, "STEPS", table := {**STEPS, step: STEPS[step]._replace(judge=judge)})
    patch("crsd.leader.roll.roller.STEPS", table)


@caught_by(checks.EMPTY, command=1)
def a_node_passes_for_empty(patch):
    patch(Roller, "_holdup", lambda *_: None)
    situation = Roller._situation

    def blind(*arguments):
        now = situation(*arguments)
        return replace(now, is_moving=False, survey=now.survey and replace(now.survey, guests=()))

    patch(Roller, "_situation", blind)


@caught_by(checks.EMPTY, command=1, hasty_command=1)
def a_node_that_answers_once_is_back(patch):
    patch(Roller, "_lingered", lambda self, verdict, answer: verdict)


@caught_by(checks.ALONE, command=0, slow_update=1)
def an_update_is_not_waited_for(patch):
    _judge(patch, "updating", lambda now: after_update(now.roll, "done", ""))
    patch(Roller, "_lingered", lambda self, verdict, answer: verdict)


@caught_by(checks.ONCE, failing_updates=1)
def an_update_with_an_unknown_end_is_run_again(patch):
    def as_failed(roll, end, detail):
        return after_update(roll, "failed" if end == "unknown" else end, detail)

    patch(steps, "after_update", as_failed)
    patch("crsd.leader.requests.rolls.after_update", as_failed)


@caught_by(checks.STORAGE, ceph=1, long_recovery=1)
def ceph_is_not_waited_for(patch):
    patch(steps, "_ailment", lambda now: None if now.survey else steps.Wait(now.silence))


@caught_by(checks.TIDY, ceph=1, brief=0)
def noout_is_forgotten(patch):
    patch(Roller, "_clear_noout", lambda self, roll, now_s: replace(roll, noout=False))


@caught_by(checks.RESTS)
def balancing_goes_on(patch):
    leader_state_of = balancer.leader_state_of
    patch(
        balancer,
        "leader_state_of",
        lambda ledger, *rest: leader_state_of(ledger.model_copy(update={"roll": None}), *rest),
    )
