"""Answers to the questions that take thought. They run aside, as the rounds do."""

from bisect import bisect_right
from dataclasses import replace
from typing import cast

from crsd.control.balancer import Balancer, Situation
from crsd.model.cluster import Cluster, Guest, Resting
from crsd.model.hypervisor import Series
from crsd.model.moves import Reason
from crsd.protocol.ledger import Record
from crsd.protocol.operator import Reply, Request
from crsd.scheduler.history import History
from crsd.scheduler.planner import plan
from crsd.scheduler.standing import Standing

POINTS_PER_PAGE = 100_000


def answer(question: Request, balancer: Balancer, situation: Situation, records: tuple[Record, ...]) -> Reply:
    """The reply to `explain`, `snapshot`, `plan` or `past`. Raises InputError for an unknown name."""
    cluster, standing = situation.picture.cluster, situation.standing
    if question.verb == "explain":
        own = tuple(record for record in records if record.move.sid == question.sid)
        return Reply(id=question.id, explanation=balancer.planner.explain(cluster, standing, question.sid), records=own)
    if question.verb == "plan":
        moves = plan(
            cluster,
            balancer.settings,
            drain=question.nodes,
            ceiling=question.ceiling,
            history=balancer.history,
            standing=standing,
            balance=question.balance,
        )
        return Reply(id=question.id, plan=moves)
    if question.verb == "past":
        return Reply(id=question.id, series=_page(balancer.history, question.after))
    return Reply(id=question.id, cluster=_snapshot(cluster, standing))


def _snapshot(cluster: Cluster, standing: Standing) -> Cluster:
    """The cluster with what a cluster file can hold of the ledger."""

    def marked(guest: Guest) -> Guest:
        if (rest := standing.rests.get(guest.sid)) is None:
            return guest
        reason = Reason.PARKED if rest.refusal.reason == Reason.FROZEN else rest.refusal.reason
        return replace(guest, resting=cast(Resting, reason.value))

    nodes = (
        replace(node, state="maintenance") if node.name in standing.draining and node.state == "online" else node
        for node in cluster.nodes
    )
    guests = sorted(map(marked, cluster.guests), key=lambda guest: guest.sid)
    return Cluster(tuple(nodes), tuple(guests), cluster.rules)


def _page(history: History, after: str) -> tuple[Series, ...]:
    ids, page, points = sorted(history.ids()), list[Series](), 0
    for name in ids[bisect_right(ids, after) :]:
        page.append(history.series(name))
        points += len(page[-1].times) + 10
        if points >= POINTS_PER_PAGE:
            break
    return tuple(page)
