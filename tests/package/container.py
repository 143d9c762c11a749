"""A Debian machine with real systemd, in a throw-away copy of the tree that packaging/make-tree keeps."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support import ROOT, wait_for
from tests.system.processes import Process

INSTALL = "apt-get install -y -qq --no-install-recommends --no-download"
_CGROUPS = Path("/sys/fs/cgroup")


def made_by(*command, **variables):
    """The path that a script of packaging/ prints."""
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True
    )
    return result.stdout.strip()


def manual_block(heading, language):
    """The first block of code under a heading of docs/tasks/broker.md."""
    section = (ROOT / "docs/tasks/broker.md").read_text().partition(f"## {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def _own_cgroups(name):
    """A new cgroup under this process's own, in each hierarchy that systemd manages."""
    unified = _CGROUPS if (_CGROUPS / "cgroup.controllers").exists() else _CGROUPS / "unified"
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if (root := {"": unified, "name=systemd": _CGROUPS / "systemd"}.get(controllers)) and root.is_dir():
            yield root / path.lstrip("/") / name


def _remove_cgroup(group):
    for folder, _, _ in os.walk(group, topdown=False):
        Path(folder).rmdir()


class Container:
    """It is on the given network, which should lead nowhere, and needs no systemd outside."""

    def __init__(self, stack, tree, folder, network, name="n1", files=None):
        self.root = folder / "root"
        subprocess.run(["cp", "-a", "--reflink=auto", tree, self.root], check=True)
        stack.callback(shutil.rmtree, self.root)
        self.path("/etc/hostname").write_text(f"{name}\n")
        self.path("/etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")
        for inside, text in (files or {}).items():
            self.path(inside).parent.mkdir(parents=True, exist_ok=True)
            self.path(inside).write_text(text)
        groups = self._groups = list(_own_cgroups(f"crsd-package-{os.getpid()}-{folder.name}"))
        for group in groups:
            group.mkdir()
            stack.callback(_remove_cgroup, group)
        prepare = "".join(f"echo $$ > {group}/cgroup.procs; " for group in groups) + "mount -t tmpfs tmpfs /run"
        options = "--register=no --keep-unit --link-journal=no --resolv-conf=off --console=pipe"
        boot = f"{prepare}; exec systemd-nspawn -D {self.root} -b {options}"
        self._nspawn = Process("nspawn", folder, ["nsenter", f"--net={network}", "unshare", "-m", "sh", "-ec", boot])
        stack.callback(self._nspawn.terminate)
        self._boot()

    def follow_reboot(self):
        """Wait until it reboots itself, for which nspawn ends with a status of its own, and bring it up again."""
        assert self._nspawn.popen.wait(600) == 133
        for group in self._groups:
            _remove_cgroup(group)
            group.mkdir()
        self._boot()

    def _boot(self):
        self._nspawn.start()
        self._init = wait_for(self._find_init, "systemd to start")
        booted = ("running", "degraded")
        wait_for(lambda: self.attempt("systemctl is-system-running").stdout.strip() in booted, "the boot to end")

    def _find_init(self):
        pid = self._nspawn.popen.pid
        self._nspawn.check()
        with contextlib.suppress(OSError):
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            return next((child for child in children if Path(f"/proc/{child}/comm").read_text() == "systemd\n"), None)

    def attempt(self, script):
        """Run a shell script as root."""
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}
        environment["DEBIAN_FRONTEND"] = "noninteractive"
        command = ["nsenter", "-t", self._init, "-a", "bash", "-ec", f"cd /root\n{script}"]
        return subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )

    def run(self, script):
        """The output of a script that must succeed."""
        result = self.attempt(script)
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
        return result.stdout.strip()

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def show(self, unit, key):
        return self.run(f"systemctl show --value -p {key} {unit}")

    def journal(self, unit):
        return self.run(f"journalctl -o cat -u {unit}")
