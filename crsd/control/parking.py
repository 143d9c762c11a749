"""A parked guest is released once someone has attended to it, by moving or restarting it."""

from dataclasses import replace

from crsd.control.books import Books
from crsd.control.fleet import Fleet


def attention(sid: str, books: Books, fleet: Fleet, now_s: float, silence_s: float) -> str:
    """What someone has done to a parked guest, if anything."""
    log = books.log_of(sid)
    if not log.parked or not fleet.is_fresh(log.node, now_s):
        return ""
    run = fleet.run_of(log.node, sid)
    gone = sid not in fleet.views[log.node].guests
    # libvirt may keep a stopped definition on the node that a guest has left.
    if gone or run == "stopped":
        elsewhere = (guest for guest in fleet.sightings(sid, now_s) if guest.node != log.node)
        return "someone has moved it" if any(gone or guest.state == "running" for guest in elsewhere) else ""
    if run in ("", log.run):
        return ""
    # A container's own migration restarts it, and the reports may show that late.
    since_s = books.clock(now_s) - max(log.setback_s or 0, log.moved_s or 0)
    if not log.run or (sid.startswith("ct:") and since_s < 2 * silence_s):
        books.set_log(sid, replace(log, run=run))
        return ""
    return "someone has restarted it"
