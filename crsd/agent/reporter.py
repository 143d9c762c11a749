"""Turns an agent's samples into `Info` and `Stats` messages."""

from dataclasses import replace

from crsd.actions import Outbox
from crsd.agent.journal import Journal
from crsd.agent.oddities import fitted
from crsd.agent.pressure import LastingPressure
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Sample
from crsd.model.words.names import Names
from crsd.protocol.agent import Info, Stats, with_stats
from crsd.protocol.base import MAX_DETAIL
from crsd.protocol.codec import encode
from crsd.protocol.topics import CHANNELS
from crsd.settings.digest import digest, shared_settings
from crsd.settings.schema import Settings
from crsd.version import VERSION

INFO_EVERY = 6
"""Unchanged facts are sent again with every sixth report, in case a listener has missed them."""
MAX_LINES = 20
_REVISION_BYTES = 64
_ABILITIES = {"tells_pools": True, "runs_errands": True}


class Reporter:
    def __init__(self, settings: Settings, boot: str, driver: str, out: Outbox) -> None:
        self._boot = boot
        self._driver = driver
        self._out = out
        self._seq = 0
        self._info: Info | None = None
        self._odd: set[str] = set()
        self._guests: dict[str, Guest] = {}
        self._pressure = LastingPressure()
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._interval_s = settings.agent.interval
        self._settings = shared_settings(settings)
        self.repeat_info()

    def repeat_info(self) -> None:
        """Send the facts with the next report."""
        self._revision = ""

    def publish_info(self) -> None:
        """Send the last facts now, since the hypervisor may not give new ones for a long time."""
        if self._info:
            self._out.publish(self._info)

    def report(self, sample: Sample, sampled_s: float, journal: Journal) -> Sample:
        """Publish a sample, and give it as published. Raises ValueError if the node itself cannot be reported."""
        odd: dict[str, str] = {}
        if (pressure := self._pressure.add(sample.node.pressure)) != sample.node.pressure:
            sample = replace(sample, node=replace(sample.node, pressure=pressure))
        try:
            self._publish(sample, sampled_s, journal)
        except ValueError:
            sample, odd = fitted(sample)
            self._publish(sample, sampled_s, journal)
        # A guest may have left before the end of its migration is logged.
        leaving = {entry.migration.sid for entry in journal.running} & self._guests.keys()
        self._guests = {sid: self._guests[sid] for sid in leaving} | {guest.sid: guest for guest in sample.guests}
        self._out.names = Names(self._guests)
        for sid in sorted(odd.keys() - self._odd)[:MAX_LINES]:
            self._out.log("warning", "guest kept in place", sid=sid, why=odd[sid])
        self._odd = set(odd)
        return sample

    def _publish(self, sample: Sample, sampled_s: float, journal: Journal) -> None:
        node, guests = sample.node, sample.guests
        info = self._info_of(sample)
        stats = self._stats(
            sampled_s,
            journal,
            revision=info.revision,
            cpu=node.cpu,
            mem=node.mem,
            arcsize=node.arcsize,
            free=node.free,
            pressure=node.pressure,
            guest_cpu=tuple(guest.cpu for guest in guests),
            guest_mem=tuple(guest.mem for guest in guests),
            guest_memhost=tuple(guest.memhost for guest in guests),
            arriving=dict(sample.arriving),
        )
        _payload(stats, "stats")
        self._info = info
        if info.revision != self._revision or self._seq % INFO_EVERY == 0:
            self._revision = info.revision
            self._out.publish(info)
        self._out.publish(stats)

    def _info_of(self, sample: Sample) -> Info:
        """Facts seldom change, so they are encoded and checked only when they do."""
        node = sample.node
        facts = {
            "interval_s": self._interval_s,
            "node": replace(node, cpu=None, mem=None, arcsize=0, free=None, pressure=None),
            "guests": tuple(_facts(guest, node.name) for guest in sample.guests),
            "rules": sample.rules,
            "runs": dict(sample.runs),
            "leaving": dict(sample.leaving),
            "obstacle": sample.obstacle[:MAX_DETAIL],
            "other_balancer": sample.other_balancer[:MAX_DETAIL],
            "settings": self._settings,
        }
        if self._info and all(getattr(self._info, name) == value for name, value in facts.items()):
            return self._info
        info = Info.model_validate({"revision": "0", "version": VERSION, "driver": self._driver, **_ABILITIES, **facts})
        payload = _payload(info, "info")
        # Pydantic checks a guest's fields only when it reads them, as a leader is about to.
        Info.from_json(payload)
        return info.model_copy(update={"revision": digest(payload)})

    def report_error(self, error: str, now_s: float, journal: Journal) -> None:
        self._out.publish(self._stats(now_s, journal, trouble=error[:MAX_DETAIL]))

    def _stats(self, clock_s: float, journal: Journal, **stats: object) -> Stats:
        self._seq += 1
        mine = {"boot": self._boot, "seq": self._seq, "clock_s": clock_s, "journal": journal.reported()}
        known = {"epoch": journal.epoch, "holder": journal.holder, "orders": journal.known_orders}
        return Stats.model_validate({**mine, **known, **stats})


def _facts(guest: Guest, node: str) -> Guest:
    if guest.node != node or guest.migrating_to:
        guest = replace(guest, node=node, migrating_to=None)
    return with_stats(guest, None, None, 0)


def _payload(message: Info | Stats, channel: str) -> bytes:
    payload = encode(message)
    if len(payload) > CHANNELS[channel].max_bytes - _REVISION_BYTES:
        raise ValueError(f"its {channel} would take {len(payload)} bytes")
    return payload
