"""Turns an agent's samples into `Info` and `Stats` messages."""

from dataclasses import replace

from crsd.actions import Outbox
from crsd.agent.journal import Journal
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Sample
from crsd.protocol.agent import Info, Stats, with_stats
from crsd.protocol.base import MAX_DETAIL
from crsd.protocol.codec import encode
from crsd.settings.digest import digest, shared_settings
from crsd.settings.schema import Settings
from crsd.version import VERSION

INFO_EVERY = 6
"""Unchanged facts are sent again with every sixth report, in case a listener has missed them."""


class Reporter:
    def __init__(self, settings: Settings, boot: str, driver: str, out: Outbox) -> None:
        self._boot = boot
        self._driver = driver
        self._out = out
        self._seq = 0
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._interval_s = settings.agent.interval
        self._settings = shared_settings(settings)
        self.repeat_info()

    def repeat_info(self) -> None:
        """Send the facts with the next report."""
        self._revision = ""

    def report(self, sample: Sample, sampled_s: float, journal: Journal) -> None:
        """Publish a sample. Raises ValueError if it is past the protocol's limits."""
        node, guests = sample.node, sample.guests
        info = Info(
            revision="0",
            interval_s=self._interval_s,
            node=replace(node, cpu=None, mem=None, arcsize=0, free=None),
            guests=tuple(_facts(guest, node.name) for guest in guests),
            rules=sample.rules,
            runs=dict(sample.runs),
            leaving=dict(sample.leaving),
            tells_pools=True,
            obstacle=sample.obstacle[:MAX_DETAIL],
            other_balancer=sample.other_balancer[:MAX_DETAIL],
            version=VERSION,
            driver=self._driver,
            settings=self._settings,
        )
        revision = digest(encode(info))
        stats = self._stats(
            sampled_s,
            journal,
            revision=revision,
            cpu=node.cpu,
            mem=node.mem,
            arcsize=node.arcsize,
            free=node.free,
            guest_cpu=tuple(guest.cpu for guest in guests),
            guest_mem=tuple(guest.mem for guest in guests),
            guest_memhost=tuple(guest.memhost for guest in guests),
            arriving=dict(sample.arriving),
        )
        if revision != self._revision or self._seq % INFO_EVERY == 0:
            self._revision = revision
            self._out.publish(info.model_copy(update={"revision": revision}))
        self._out.publish(stats)

    def report_error(self, error: str, now_s: float, journal: Journal) -> None:
        self._out.publish(self._stats(now_s, journal, trouble=error[:MAX_DETAIL]))

    def _stats(self, clock_s: float, journal: Journal, **stats: object) -> Stats:
        self._seq += 1
        mine = {"boot": self._boot, "seq": self._seq, "clock_s": clock_s, "journal": journal.reported()}
        return Stats.model_validate({**mine, "epoch": journal.epoch, "holder": journal.holder, **stats})


def _facts(guest: Guest, node: str) -> Guest:
    if guest.node != node or guest.migrating_to:
        guest = replace(guest, node=node, migrating_to=None)
    return with_stats(guest, None, None, 0)
