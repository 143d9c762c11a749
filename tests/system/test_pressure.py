"""Guests that really contend for a core, on a node that is below `cpu_high`.

The lab's nodes share one kernel, so a node's agent is shown the pressure of a cgroup as that of its machine.
"""

import contextlib
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from crsd.model.moves import Reason, Work
from tests.support import wait_for
from tests.system import guests
from tests.system.deployment import assert_no_daemon_stumbled

pytestmark = pytest.mark.system


@pytest.fixture
def cgroup():
    """A new cgroup below this process's own."""
    root = next(
        path for name in ("", "unified") if (path := Path("/sys/fs/cgroup", name)).joinpath("cgroup.procs").exists()
    )
    own = root / Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    group = own / f"crsd-pressure-{os.getpid()}"
    group.mkdir()
    yield group

    def removed():
        with contextlib.suppress(OSError):
            group.rmdir()
        return not group.exists()

    wait_for(removed, "the cgroup to be empty")


def seeing(node, cgroup):
    """The node as a machine for its agent, whose /proc then tells of the node and not of the whole lab."""
    mounts = f"mount --bind {node.folder}/meminfo /proc/meminfo; mount --bind {cgroup}/cpu.pressure /proc/pressure/cpu"
    prefix = [*node.prefix, "unshare", "--mount", "sh", "-ec", f'{mounts}; exec "$@"', "sh"]
    return SimpleNamespace(address=node.address, entered=node.entered, prefix=prefix)


def test_guests_that_wait_for_a_core_overload_their_node_which_gets_nothing_and_is_relieved(cgroup, lab, lab_site):
    site, n1 = lab_site, lab["n1"]
    site.broker().start()
    site.configure(agent={"interval": "500ms"}, balancer={"steady": {"hold": "0s", "eagerness": 1}})
    n1.cpu_share = 0.75
    lab.boot("n2", "quiet")
    site.agent("n1", seeing(n1, cgroup), agent=lab.agent_table("n1")).start()
    site.agent("n2", lab["n2"], agent=lab.agent_table("n2")).start()
    leader = site.leader("c1", lab["c1"]).start()

    def first_node(condition):
        def holds(status):
            return len(status.nodes) == 2 and status.nodes[0].measured and condition(status.nodes[0].measured)

        return site.status(holds).nodes[0].measured

    calm = first_node(lambda load: load.pressure)
    assert (calm.pressure.cpu, calm.overloaded) == (0, ())

    contenders = [
        lab.define("n1", "fixed", "spin", extra=guests.tags_xml("crsd-never")),
        lab.define("n1", "starved", "spin"),
    ]
    for domain in contenders:
        domain.createWithFlags(lab.libvirt.VIR_DOMAIN_START_PAUSED)
    for pid in n1.qemu_processes():
        (cgroup / "cgroup.procs").write_text(str(pid))
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), {max(os.sched_getaffinity(0))})
    for domain in contenders:
        domain.resume()

    assert first_node(lambda load: load.pressed).overloaded == ("cpu",)
    assert leader.metric("crsd_node_pressure_ratio", node="n1", resource="cpu") > 0.2
    assert leader.metric("crsd_node_overloaded", node="n1") == 1
    assert site.ask("explain", sid="quiet").explanation.refusal.reason is Reason.PRESSURE
    assert "tasks on n1 wait for CPU " in site.crsd("status").stdout

    leader.reload(balancer={"mode": "auto"})
    (record,) = wait_for(lambda: [one for one in site.ask("history").records if one.outcome == "succeeded"], "a relief")
    assert (record.move.sid, record.move.work) == ("vm:starved", Work.OVERLOAD)
    assert "short of CPU (its tasks wait for CPU " in record.move.reason
    assert lab.placement()["n1"] == ["fixed"]
    assert_no_daemon_stumbled(site)
