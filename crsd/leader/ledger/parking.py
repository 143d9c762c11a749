"""A parked guest is released once someone has attended to it, by moving or restarting it."""

from dataclasses import replace

from crsd.leader.cluster.reports import NodeReports
from crsd.leader.ledger.writer import LedgerWriter


def attention(sid: str, writer: LedgerWriter, reports: NodeReports, now_s: float, silence_s: float) -> str:
    """What someone has done to a parked guest, if anything."""
    log = writer.log_of(sid)
    if not log.parked or not reports.is_fresh(log.node, now_s):
        return ""
    run = reports.run_of(log.node, sid)
    gone = sid not in reports.latest[log.node].guests
    # libvirt may keep a stopped definition on the node that a guest has left.
    if gone or run == "stopped":
        elsewhere = (guest for guest in reports.sightings(sid, now_s) if guest.node != log.node)
        return "someone has moved it" if any(gone or guest.state == "running" for guest in elsewhere) else ""
    if run in ("", log.run):
        return ""
    # A container's own migration restarts it, and the reports may show that late.
    since_s = writer.clock(now_s) - max(log.setback_s or 0, log.moved_s or 0)
    if not log.run or (sid.startswith("ct:") and since_s < 2 * silence_s):
        writer.set_log(sid, replace(log, run=run))
        return ""
    return "someone has restarted it"
