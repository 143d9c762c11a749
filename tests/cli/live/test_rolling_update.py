"""The manual's rolling update, run word for word. Only ssh and the nodes' own commands are stand-ins."""

import os
import re
import shlex
import subprocess

from tests.cli.live.stage import guest
from tests.support import CRSD, ROOT, wait_for

NODES = ("pve1", "pve2", "pve3")
STAND_INS = {
    "ssh": 'cd "$1" && shift && exec sh -c "$(echo "$*" | sed s,/proc/sys/kernel/random/,,)"',
    "apt-get": 'echo "$*" >> apt.log',
    "systemctl": 'if [ "$1" = reboot ]; then touch rebooting; exit 255; fi; test ! -e rebooting',
    "sleep": "exec /bin/sleep 0.2",
}


def begin_update(stage):
    (script,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tasks/patch-every-node.md").read_text(), re.DOTALL)
    (tools := stage.folder / "bin").mkdir()
    ours = f'exec {shlex.join(CRSD)} "$@" --config {shlex.quote(str(stage.config))}'
    for name, body in (STAND_INS | {"crsd": ours}).items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    for node in NODES:
        (stage.folder / node).mkdir()
        (stage.folder / node / "boot_id").write_text("first")
    environment = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
    return subprocess.Popen(["sh", "-c", script], cwd=stage.folder, env=environment)


def reboot(stage, node):
    for kind in ("agent", "leader"):
        stage.stop(f"{kind} {node}")
    for kind in ("agent", "leader"):
        stage.start_daemon(kind, node)
    stage.until(lambda status: all(member.live for member in (*status.agents, *status.candidates)))
    (stage.folder / node / "boot_id").write_text("second")
    (stage.folder / node / "rebooting").unlink()


def test_each_node_is_empty_when_it_reboots_and_a_guest_that_stays_stops_the_update(stage):
    guests = [
        guest("vm:1", "pve1", tags=["crsd-apart-dns"]),
        guest("vm:2", "pve2", tags=["crsd-apart-dns"]),
        guest("ct:3", "pve1"),
        guest("vm:4", "pve2", state="template"),
        guest("vm:5", "pve3", blockers=["hostpci0"]),
    ]
    stage.start(guests, NODES, leaders=3)
    with begin_update(stage) as update:
        try:
            for node in NODES[:2]:
                marker = stage.folder / node / "rebooting"
                wait_for(lambda marker=marker: marker.exists() or update.poll() is not None, f"{node} to reboot")
                places = stage.places()
                assert (update.poll(), node in places.values()) == (None, False)
                assert places["vm:1"] != places["vm:2"]
                reboot(stage, node)
            assert update.wait(90) == 3
        finally:
            update.kill()
    assert [(stage.folder / node / "apt.log").exists() for node in NODES] == [True, True, False]
    assert [(drain.node, drain.remaining) for drain in stage.until().drains] == [("pve3", 1)]
