"""Notices the migrations that others make, by where the reports show each guest from round to round."""

import math
import random
from dataclasses import replace
from operator import attrgetter

from crsd.actions import Outbox
from crsd.leader.balancer import Balancer
from crsd.leader.cluster.reports import Snapshot
from crsd.leader.ledger import cooldowns
from crsd.model.cluster import Guest
from crsd.model.moves import Move, Work
from crsd.protocol.ledger import Ledger, Record
from crsd.protocol.timing import Timing, nonce

MAX_OUTSIDE = 500
ABSENT_SILENCES = 4
"""A guest that no node has listed for this long was deleted, and one that then takes its id is another."""


class OutsideMoves:
    """A standby watches too, and keeps what the ledger does not explain until it leads."""

    def __init__(self, balancer: Balancer, rng: random.Random, out: Outbox) -> None:
        self._balancer = balancer
        self._rng = rng
        self._out = out
        self._nodes: dict[str, str] = {}
        """By sid: where it was last known to be."""
        self._dated: set[str] = set()
        """Those known only from a report that was not fresh, and may be older than any of their moves."""
        self._absent_s: dict[str, float] = {}
        self._began_at = math.inf
        self._explained: tuple[list[str], list[str]] | None = None
        """The sids and their nodes, while they leave nothing to do. Lists are far quicker to compare than a table."""

    def watch(self, snapshot: Snapshot, now_s: float, wall_s: float, *, leading: bool) -> None:
        """Record each guest that is on another node than before, unless crsd has taken it there."""
        places = list(snapshot.guests), list(map(attrgetter("node"), snapshot.guests.values()))
        self._dated -= {sid for sid in self._dated if _is_confirmed(snapshot, sid, self._nodes.get(sid))}
        if places == self._explained:
            return
        nodes = dict(zip(*places, strict=True))
        self._explained = places if nodes == self._nodes and not self._absent_s else None
        if self._explained:
            return
        self._forget_absent(nodes, now_s)
        ledger = self._balancer.writer.ledger
        self._began_at = min(self._began_at, wall_s)
        arrivals = _arrivals(ledger, self._began_at)
        ever = _arrivals(ledger, -math.inf) if self._dated else {}
        ours = {migration.move.sid for migration in ledger.flights.values()}
        # Proxmox HA takes a bundle along with its first guest, and the balancer then records those moves.
        planned = {(move.sid, move.target) for chain in ledger.chains.values() for move in chain.todo}
        for sid, node in sorted(nodes.items() - self._nodes.items()):
            guest = snapshot.guests[sid]
            if sid not in self._nodes and node not in snapshot.fresh:
                self._dated.add(sid)
            source = self._nodes.setdefault(sid, node)
            if source == node or sid in ours or (sid, node) in planned or not self._has_settled(guest, source, now_s):
                continue
            recorded = (ever if sid in self._dated else arrivals).get(sid)
            if node not in (self._balancer.writer.log_of(sid).node, recorded):
                if not leading:
                    continue
                self._record(guest, source, now_s, wall_s)
            self._nodes[sid] = node

    def _forget_absent(self, nodes: dict[str, str], now_s: float) -> None:
        patience_s = ABSENT_SILENCES * Timing.of(self._balancer.settings).silence_s
        self._absent_s = {sid: self._absent_s.get(sid, now_s) for sid in self._nodes.keys() - nodes.keys()}
        for sid in [sid for sid, since_s in self._absent_s.items() if now_s >= since_s + patience_s]:
            del self._nodes[sid]
            self._dated.discard(sid)

    def _has_settled(self, guest: Guest, source: str, now_s: float) -> bool:
        if guest.migrating_to or guest.lock == "migrate" or guest.state == "unknown":
            return False
        reports = self._balancer.reports
        left = reports.latest.get(source)
        # libvirt may define a stopped guest on several nodes, and that moves nothing.
        if guest.state != "running":
            return left is None or guest.sid not in left.guests
        return not reports.may_run_twice(guest.sid, now_s)

    def _was_lost_with(self, node: str, sid: str, now_s: float) -> bool:
        """Then a failover manager has restarted the guest, which says nothing on where people want it."""
        reports = self._balancer.reports
        if node not in reports.latest:
            return True
        last = reports.latest[node].guests.get(sid)
        had_left = last is None or bool(last.migrating_to) or last.lock == "migrate"
        return not (had_left or reports.is_fresh(node, now_s))

    def _record(self, guest: Guest, source: str, now_s: float, wall_s: float) -> None:
        writer = self._balancer.writer
        reports = self._balancer.reports
        by_hand = not self._was_lost_with(source, guest.sid, now_s)
        why = "moved by someone else" if by_hand else f"turned up while {source} was silent"
        move = Move(guest.sid, source, guest.node, Work.OUTSIDE, why, name=guest.name, by="outside")
        epoch = self._balancer.tracker.epoch
        record = Record(f"{epoch}-{nonce(self._rng)}", epoch, move, wall_s, 0.0, "succeeded", size=guest.arrival_size)
        if writer.log_of(guest.sid).parked:
            writer.release(guest.sid)
        log = cooldowns.after_outside_move(writer.log_of(guest.sid), writer.clock(now_s), by_hand=by_hand)
        writer.set_log(guest.sid, replace(log, node=guest.node, run=reports.run_of(guest.node, guest.sid)))
        writer.change(outside=(*writer.ledger.outside, record)[-MAX_OUTSIDE:])
        self._out.log("info", "moved by others", sid=guest.sid, name=guest.name, source=source, target=guest.node)


def _is_confirmed(snapshot: Snapshot, sid: str, node: str | None) -> bool:
    return node in snapshot.fresh and sid in snapshot.guests and snapshot.guests[sid].node == node


def _arrivals(ledger: Ledger, since: float) -> dict[str, str]:
    """By sid: where its last recorded move took it. A standby may have been cut off until the guest's log was gone."""
    records = (one for one in (*ledger.records, *ledger.outside) if one.started_at >= since)
    in_order = sorted(records, key=attrgetter("started_at"))
    return {one.move.sid: one.move.target if one.outcome == "succeeded" else "" for one in in_order}
