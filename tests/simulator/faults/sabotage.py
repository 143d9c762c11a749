"""Ways to take one safeguard out of the product, each with the check that must then fail."""

import math
from dataclasses import replace

from crsd.agent import departures, reporter
from crsd.agent import machine as agent
from crsd.agent.admission import Admission
from crsd.agent.journal import Journal
from crsd.agent.machine import Agent
from crsd.leader import balancer
from crsd.leader.cluster.reports import NodeReports
from crsd.leader.cluster.twins import Boots
from crsd.leader.election import Election
from crsd.leader.ledger import cooldowns, given, replica
from crsd.leader.ledger.replica import Replica
from crsd.leader.ledger.signs import Signs
from crsd.leader.migrations import tracker
from crsd.leader.migrations.blame import NodeWaits
from crsd.leader.requests import moves
from crsd.protocol.timing import Timing
from crsd.scheduler.constraints.gate import Gate
from tests.simulator.checks import common
from tests.simulator.faults import kinds

SABOTAGE = {}


def caught_by(check, *only):
    """`only` are the faults that put the safeguard to the test. Naming them shortens the search."""

    def register(sabotage):
        SABOTAGE[sabotage] = check, only
        return sabotage

    return register


@caught_by(common.FRESH, kinds.crash)
def stats_never_age(patch):
    observe = NodeReports.observe
    patch(NodeReports, "observe", lambda self, sample, at_s, every_s, _: observe(self, sample, at_s, every_s * 1000))


@caught_by(common.ONCE, kinds.crash)
def a_crashed_agent_starts_its_migrations_again(patch):
    migrate = agent.Migrate
    patch(agent, "Migrate", lambda migration, recover=False: migrate(migration))


@caught_by(common.ONCE, kinds.full_disk)
def the_agent_acts_although_its_journal_is_not_written(patch):
    saved = Agent.saved
    patch(Agent, "saved", lambda self, error, now_s: saved(self, "", now_s))


@caught_by(common.DEPOSED, kinds.etcd_outage)
def a_leader_outstays_its_lease(patch):
    patch(Timing, "authority_s", property(lambda self: 10 * self.lease_s))


@caught_by(common.ROOM, kinds.others_fill_node)
def the_target_admits_every_guest(patch):
    patch(Admission, "objection", lambda *_: None)


@caught_by(common.OUTCOME)
def the_driver_has_the_last_word(patch):
    patch(tracker, "judge", lambda migration, *_: migration.outcome)


@caught_by(common.FAILOVER, kinds.crash)
def standbys_ignore_the_ledger(patch):
    patch(Replica, "receive_ledger", lambda *_: False)
    patch(Replica, "lacking", lambda *_: [])
    patch(Replica, "is_behind", lambda *_: False)


@caught_by(common.BROKER, kinds.last_words)
def tokens_last_for_ever(patch):
    token = departures.Token
    patch(departures, "Token", lambda secret, void_s, command: token(secret, math.inf, command))


@caught_by(common.RULES)
def the_gate_ignores_rules(patch):
    patch(Gate, "ties", lambda *_: iter(()))


@caught_by(common.COOLDOWN)
def there_is_no_cooldown(patch):
    patch(cooldowns, "cooldown_s", lambda *_: 0)


@caught_by(common.RETRIES)
def no_guest_is_parked(patch):
    after_failure = cooldowns.after_failure
    patch(cooldowns, "after_failure", lambda *arguments: replace(after_failure(*arguments), parked=False))


@caught_by(common.ORDERS, kinds.clock_jump)
def a_pause_stops_nothing(patch):
    leader_state_of = balancer.leader_state_of
    patch(
        balancer,
        "leader_state_of",
        lambda ledger, *rest: leader_state_of(ledger.model_copy(update={"paused": False}), *rest),
    )
    patch(balancer.Balancer, "objection", lambda *_: None)


@caught_by("progress", kinds.clock_jump)
def agents_never_try_another_broker(patch):
    patch(Agent, "tick", lambda self, now_s: self._out.take())


@caught_by(common.MISSED, kinds.lost_leader)
def signs_of_missed_orders_are_ignored(patch):
    patch(Signs, "missed", lambda *_: "")


@caught_by(common.MISSED, kinds.crash)
def every_new_leader_pauses(patch):
    patch(Signs, "missed", lambda *_: "it is new")


@caught_by(common.EMPTIED, kinds.emptied_state)
def emptied_state_passes_for_a_first_start(patch):
    """What the agents remember would give it away too, so both signs go."""
    patch(Signs, "receive_stats", lambda *_: None)
    begin = Signs.__init__
    patch(Signs, "__init__", lambda self, holder, damage: begin(self, holder, ""))


@caught_by(common.MISSED, kinds.clock_jump)
def agents_forget_orders(patch):
    patch(Journal, "with_order", lambda self, version: self)


@caught_by(common.MISSED, kinds.clock_jump)
def heartbeats_tell_of_no_order(patch):
    patch(Election, "announce", lambda *_: None)


@caught_by(common.FAILOVER, kinds.lost_leader)
def a_ledger_that_turns_up_counts_for_nothing(patch):
    patch(replica, "joined", lambda ledger, other: ledger)


@caught_by(common.RETAINED, kinds.lost_retained)
def the_ledger_is_not_retained_again(patch):
    patch(Replica, "broker_joined", lambda *_: None)


@caught_by(common.RETAINED, kinds.lost_retained)
def facts_are_not_retained_again(patch):
    patch(reporter.Reporter, "publish_info", lambda *_: None)


@caught_by(common.TWINS, kinds.twin_machine)
def twins_pass_for_restarts(patch):
    patch(Boots, "are_twins", lambda *_: False)


@caught_by(common.ODD, kinds.odd_guest)
def odd_guests_are_not_fitted(patch):
    patch(reporter, "fitted", lambda sample: (sample, {}))


@caught_by(common.REFUSALS, kinds.unreachable_target)
def every_refusal_is_the_guests_fault(patch):
    patch(cooldowns, "NODE_REASONS", frozenset())


@caught_by(common.REFUSALS, kinds.unreachable_target)
def a_node_at_fault_is_asked_again_at_once(patch):
    patch(NodeWaits, "refused", lambda *_: None)


@caught_by(common.DECISIONS, kinds.clock_jump)
def the_gate_knows_no_pin(patch):
    patch(given, "pins_of", lambda _: {})


@caught_by(common.DECISIONS, kinds.others_move)
def a_persons_move_holds_nothing(patch):
    patch(cooldowns, "PLACED_S", 0)


@caught_by(common.DECISIONS, kinds.clock_jump)
def an_approval_takes_all_the_advice(patch):
    patch(moves, "with_needs", lambda chains, _: list(chains))
