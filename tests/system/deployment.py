"""crsd installed in the lab: an agent on each node, and a leader candidate on each controller."""

from tests.support import wait_for
from tests.system.lab import CONTROLLERS, NODES

EAGER = {
    "balancer": {"mode": "auto", "steady": {"hold": "0s"}},
    "limits": {"cooldown": "0s", "backoff": "1s", "moves_per_hour": 10_000},
}
"""Settings under which nothing but the policy keeps a guest from moving."""


def deploy(site, lab, candidates=CONTROLLERS):
    """Start the daemons. The site must have its brokers."""
    for name in NODES:
        site.agent(name, lab[name], agent=lab.agent_table(name)).start()
    for name in candidates:
        site.leader(name, lab[name]).start()


def at_rest(site):
    """Wait until every daemon takes part and no migration is under way, and return that status."""

    def waits(status):
        live = [member.name for member in (*status.agents, *status.candidates) if member.live and not member.trouble]
        return len(live) == len(site.agents) + len(site.leaders) and not status.migrations

    return site.status(waits, "every daemon to be live, with no migration under way")


def let_rounds_pass(site, rounds):
    def done():
        return sum(leader.metric("crsd_round_duration_seconds_count") or 0 for leader in site.leaders.values())

    # Standbys count their rounds too.
    goal = done() + rounds * len(site.leaders)
    wait_for(lambda: done() >= goal, f"{rounds} rounds")


def assert_no_daemon_stumbled(site):
    """Each daemon is still up, has met no bug, and has written nothing but log records."""
    for daemon in (*site.agents.values(), *site.leaders.values()):
        daemon.check()
        assert daemon.events("internal error") == []
        assert [line for line in daemon.log.splitlines() if not line.startswith("{")] == []
