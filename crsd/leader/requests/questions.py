"""Answers to the questions that take thought. They run aside, as the rounds do."""

from bisect import bisect_right
from dataclasses import replace
from typing import cast

from crsd.leader.balancer import Balancer, RoundInput
from crsd.model.cluster import Cluster, Guest, Resting
from crsd.model.moves import Reason
from crsd.model.series import Series
from crsd.protocol.ledger import Record
from crsd.protocol.operator import Reply, Request
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan

POINTS_PER_PAGE = 100_000


def answer(question: Request, balancer: Balancer, round_input: RoundInput, records: tuple[Record, ...]) -> Reply:
    """The reply to `explain`, `snapshot`, `plan` or `history`. Raises InputError for an unknown name."""
    cluster = round_input.snapshot.cluster
    leader_state = round_input.leader_state
    if question.verb == "explain":
        records = tuple(record for record in records if record.move.sid == question.sid)
        return Reply(
            id=question.id, explanation=balancer.planner.explain(cluster, leader_state, question.sid), records=records
        )
    if question.verb == "plan":
        moves = plan(
            cluster,
            balancer.settings,
            drain=question.nodes,
            ceiling=question.ceiling,
            history=balancer.history,
            standing=leader_state,
            balance=question.balance,
        )
        return Reply(id=question.id, plan=moves)
    if question.verb == "past":
        return Reply(id=question.id, series=_page(balancer.history, question.after))
    return Reply(id=question.id, cluster=_as_cluster_file(cluster, leader_state))


def _as_cluster_file(cluster: Cluster, leader_state: LeaderState) -> Cluster:
    """The cluster with what a cluster file can hold of the ledger."""

    def marked(guest: Guest) -> Guest:
        if (wait := leader_state.waits.get(guest.sid)) is None:
            return guest
        reason = Reason.PARKED if wait.refusal.reason == Reason.FROZEN else wait.refusal.reason
        return replace(guest, resting=cast(Resting, reason.value))

    nodes = (
        replace(node, state="maintenance") if node.name in leader_state.draining and node.state == "online" else node
        for node in cluster.nodes
    )
    guests = sorted(map(marked, cluster.guests), key=lambda guest: guest.sid)
    return Cluster(tuple(nodes), tuple(guests), cluster.rules)


def _page(history: History, after: str) -> tuple[Series, ...]:
    ids = sorted(history.ids())
    page = list[Series]()
    points = 0
    for name in ids[bisect_right(ids, after) :]:
        page.append(history.series(name))
        points += len(page[-1].times) + 10
        if points >= POINTS_PER_PAGE:
            break
    return tuple(page)
