"""Faults on real processes: what can be done to whom and when, and what must hold afterwards.

Guest `a` shares n1 with a guest that never moves, and n3 has another, so crsd wants exactly one move: `a` to n2.
Each case brings `a` back to n1, lets crsd go, and strikes at one moment of that migration.
"""

import contextlib
import itertools
import statistics
import time
from typing import NamedTuple

from crsd.drivers.libvirt.definition import TAGS_NAMESPACE
from tests.support import wait_for
from tests.system import guests
from tests.system.deployment import EAGER, assert_no_daemon_stumbled, at_rest, deploy, let_rounds_pass
from tests.system.site import LEASE_S, Site, logged_at

MOMENTS = ("before", "during", "after")
EVEN = {"n1": ["b"], "n2": ["a"], "n3": ["c"]}


class Case(NamedTuple):
    """A fault is 'kill', 'freeze' or 'cut'. A long one lasts until libvirt's keepalives have given up."""

    election: str
    victim: str
    fault: str
    moment: str
    long: bool = False

    def __str__(self):
        return "-".join(self[:4]) + "-long" * self.long

    @property
    def has_spare(self):
        """Whether another process can take the victim's place, so that balancing must resume while it is down."""
        return self.victim in ("leader", "etcd") or (self.election, self.victim) == ("etcd", "broker")


def _cases(election, stopped, cut):
    faults = [*itertools.product(stopped, ("kill", "freeze")), *itertools.product(cut, ["cut"])]
    return [Case(election, victim, fault, moment) for victim, fault in faults for moment in MOMENTS]


ALL_CASES = [
    *_cases(
        "mqtt",
        ("leader", "broker", "source_agent", "target_agent", "source_libvirtd", "target_libvirtd"),
        ("leader", "source_node", "target_node"),
    ),
    Case("mqtt", "source_libvirtd", "freeze", "during", long=True),
    Case("mqtt", "target_libvirtd", "freeze", "during", long=True),
    Case("mqtt", "target_node", "cut", "during", long=True),
    *_cases("etcd", ("leader", "broker", "etcd", "source_agent"), ("leader", "source_node")),
]
SPREAD = [
    Case("mqtt", "leader", "freeze", "before"),
    Case("mqtt", "source_agent", "kill", "after"),
    Case("mqtt", "source_libvirtd", "kill", "during"),
    Case("mqtt", "target_node", "cut", "during"),
    Case("etcd", "leader", "kill", "during"),
    Case("etcd", "broker", "freeze", "before"),
    Case("etcd", "etcd", "kill", "after"),
]
"""Few enough for every run of the tests, and yet each kind of victim, each fault and each moment."""


class Result(NamedTuple):
    commands: int
    takeover_s: float | None
    recovery_s: float
    """From the fault if the victim has a spare, and else from its repair, until the leader has seen the move made."""


def table(results):
    """Markdown lines that sum up pairs of a case and its result."""

    def spread(times):
        times = sorted(each for each in times if each is not None)
        return f"{statistics.median(times):.1f} s / {times[-1]:.1f} s" if times else ""

    groups = {}
    for case, result in results:
        groups.setdefault((case.election, case.victim), []).append((case, result))
    yield "| Election | Victim | Faults | Cases | Retried | Takeover, median / worst | Balanced again, median / worst |"
    yield "|---|---|---|---|---|---|---|"
    for (election, victim), group in groups.items():
        cases, ends = zip(*group, strict=True)
        faults, retried = ", ".join(dict.fromkeys(case.fault for case in cases)), sum(end.commands > 1 for end in ends)
        times = spread(end.takeover_s for end in ends), spread(end.recovery_s for end in ends)
        yield f"| {' | '.join(map(str, (election, victim.replace('_', ' '), faults, len(cases), retried, *times)))} |"


class Rig:
    """A running cluster that goes through one case after another, as one in production would."""

    def __init__(self, lab, folder, election):
        self.lab, self.election = lab, election
        self.site = site = Site(folder, lab.switch.address)
        site.configure(**EAGER)
        # A guest that was brought back by hand leaves again only for an overload.
        site.configure(limits={"max_attempts": 10}, balancer={"steady": {"memory_high": "50%"}})

    def start(self):
        lab, site = self.lab, self.site
        site.broker().start()
        if self.election == "etcd":
            site.broker().start()
            site.start_etcd()
        deploy(site, lab)
        never = guests.tags_xml("crsd-never")
        self._digests = lab.boot("n1", "a", "b", extra=never) | lab.boot("n3", "c", extra=never)

    def close(self):
        self.site.close()
        self.lab.reset()

    def run(self, case):
        """Go through one case, and check it."""
        lab, site = self.lab, self.site
        self._skew()
        began_at, arrivals, known = time.time(), lab["n2"].starts("a"), {r.id for r in site.ask("history").records}
        leader = site.elected()
        strike, repair = self._fault(case, leader)

        if case.moment == "during":
            lab.hold("a")
        self._tag("n1", "")
        if case.moment == "during":
            wait_for(lab["n1"].sending, "the migration to begin")
        elif case.moment == "after":
            self._wait_for_departure()
        strike()
        struck_at = since = time.time()
        if not case.long:
            lab.hurry()

        def succeeded():
            return [e for e in site.events("leader", "migration succeeded") if logged_at(e) > began_at]

        takeover_s = self._takeover_s(leader, began_at, struck_at) if case.victim == "leader" else None
        if not case.has_spare:
            self._wait_until_noticed(case, began_at)
            repair()
            since = time.time()
        wait_for(lambda: lab.hurry() or succeeded(), "balancing to resume")
        recovery_s = max(0.0, logged_at(succeeded()[0]) - since)
        if case.has_spare:
            site.status(lambda status: not status.migrations and all(a.live for a in status.agents), "all agents")
            repair()
        at_rest(site)
        let_rounds_pass(site, 2)

        commands = self._check(case, began_at, lab["n2"].starts("a") - arrivals, known)
        return Result(commands, takeover_s, recovery_s)

    def _tag(self, node, tags):
        libvirt = self.lab.libvirt
        both = libvirt.VIR_DOMAIN_AFFECT_LIVE | libvirt.VIR_DOMAIN_AFFECT_CONFIG
        domain = self.lab[node].domains()["a"]
        domain.setMetadata(libvirt.VIR_DOMAIN_METADATA_ELEMENT, f"<tags>{tags}</tags>", "crsd", TAGS_NAMESPACE, both)

    def _skew(self):
        """Put `a` on n1, tagged so that crsd leaves it there, and wait until the leader has seen that."""
        lab, libvirt = self.lab, self.lab.libvirt
        if domain := lab["n2"].domains().get("a"):
            self._tag("n2", "crsd-never")
            flags = libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_PEER2PEER
            flags |= libvirt.VIR_MIGRATE_PERSIST_DEST | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
            domain.migrateToURI3(lab["n1"].peer_uri, {}, flags)
        self.site.status(lambda status: [node.guests for node in status.nodes] == [2, 0, 1], "the skew to show")
        at_rest(self.site)

    def _wait_for_departure(self):
        """Return within milliseconds of the guest's leaving, well before the reports can show it."""
        deadline = time.monotonic() + 90
        while "a" in self.lab["n1"].domains():
            assert time.monotonic() < deadline, "the guest has not left"
            time.sleep(0.01)

    def _fault(self, case, leader):
        """How to strike the victim, and how to repair it."""
        lab, site = self.lab, self.site
        side, _, kind = case.victim.rpartition("_")
        node = {"source": "n1", "target": "n2", "": leader.node}[side]
        if case.fault == "cut":
            return lambda: lab.cut(node), lambda: lab.mend(node)
        match kind:
            case "agent":
                victim = site.agents[node]
            case "libvirtd":
                victim = lab[node]
            case "etcd":
                victim = site.etcd.leader()
            case "broker":
                url = site.agents["n1"].events("connected to the broker")[-1]["broker"]
                (victim,) = (broker for broker in site.brokers if broker.url == url)
            case _:
                victim = leader
        return (victim.kill, victim.start) if case.fault == "kill" else (victim.freeze, victim.thaw)

    def _takeover_s(self, deposed, began_at, struck_at):
        (standby,) = (leader for leader in self.site.leaders.values() if leader is not deposed)
        elected = wait_for(lambda: [e for e in standby.events("elected") if logged_at(e) > began_at], "the standby")
        takeover_s = logged_at(elected[0]) - struck_at
        assert takeover_s < 2 * LEASE_S
        return takeover_s

    def _wait_until_noticed(self, case, began_at):
        site = self.site
        if case.victim == "broker":
            wait_for(lambda: all(c.metric("crsd_is_leader") == 0 for c in site.leaders.values()), "the lease to end")
            return
        node = "n1" if case.victim.startswith("source") else "n2"
        site.status(lambda status: any(a.name == node and not a.live for a in status.agents), f"{node} to be missed")
        if case.long:
            words = ("waiting for the hypervisor", "no answer for") if node == "n1" else ("migration failed", "")

            def given_up():
                records = site.agents["n1"].events(words[0])
                return any(logged_at(record) > began_at and words[1] in record["why"] for record in records)

            wait_for(given_up, "the source to give up", timeout=150)

    def _check(self, case, began_at, arrivals, known):
        """No guest is lost, and no command has run twice. Returns how many commands were carried out."""
        lab, site = self.lab, self.site
        assert lab.placement() == EVEN
        lab.assert_intact(self._digests)
        assert [node.starts(name) for node in lab.nodes for name in "bc"] == [1, 0, 0, 0, 0, 1]

        started = site.events("agent", "migration started")
        assert len({event["id"] for event in started}) == len(started)
        commands = [event["id"] for event in started if logged_at(event) > began_at]
        outcomes = {record.id: record.outcome for record in site.ask("history").records if record.id not in known}
        assert [outcomes.pop(command) for command in commands][-1:] == ["succeeded"]
        assert set(outcomes.values()) <= {"refused"}
        assert 1 <= arrivals <= len(commands)
        if not case.victim.endswith(("libvirtd", "node")):
            assert arrivals == 1, "a fault of crsd's own has disturbed the migration"

        epochs = [event["epoch"] for event in site.events("leader", "elected")]
        assert epochs == sorted(set(epochs))
        assert site.events("leader", "guest frozen") == site.events("leader", "guest parked") == []
        assert_no_daemon_stumbled(site)
        return len(commands)


class Rigs(contextlib.AbstractContextManager):
    """Keeps one rig until a case fails or needs the other election."""

    def __init__(self, lab, make_folder):
        self._lab, self._make_folder, self._rig = lab, make_folder, None

    def run(self, case):
        if self._rig and self._rig.election != case.election:
            self.__exit__()
        try:
            if self._rig is None:
                self._rig = Rig(self._lab, self._make_folder(), case.election)
                self._rig.start()
            return self._rig.run(case)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        rig, self._rig = self._rig, None
        if rig:
            rig.close()
