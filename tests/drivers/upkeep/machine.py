"""A node's root folder, on which the shipped scripts run as their units would run them.

Only the programs that they call are stand-ins, and each of those writes its command line to `calls`.
"""

import shutil
import subprocess
import threading
import uuid

from crsd.drivers.upkeep.units import MAINTENANCE, UPDATE, RootUnits
from tests.support import ROOT

_TOOLS = ("awk", "cat", "chmod", "mv", "rm", "sed", "sleep", "touch", "tr", "true")


class RootMachine:
    def __init__(self, root, node="n1", then=lambda calls: None):
        """`then` is given the calls of each run."""
        self.root, self.node, self._then = root, node, then
        self.units = RootUnits(root)
        self.script, self.bin = root / "update", root / "bin"
        for folder in (
            "bin",
            "run/crsd",
            f"var/lib/{UPDATE}",
            "etc/systemd/system/paths.target.wants",
            f"run/{UPDATE}",
        ):
            (root / folder).mkdir(parents=True)
        (root / "calls").touch()
        for tool in _TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        (self.bin / "sync").symlink_to(shutil.which("true"))
        for name in ("systemctl", "virsh", "ha-manager", "ceph"):
            self.stand_in(name)
        self.write(self.script, "")
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        """Enable both path units."""
        for unit in (UPDATE, MAINTENANCE):
            (self.root / f"etc/systemd/system/paths.target.wants/{unit}.path").touch()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    @property
    def calls(self):
        return (self.root / "calls").read_text().splitlines()

    def write(self, file, body):
        file.write_text(f"#!/bin/sh\n{body}\n")
        file.chmod(0o755)

    def stand_in(self, name, body=""):
        self.write(self.bin / name, f'echo {name} "$@" >> {self.root}/calls\n{body}')

    def _watch(self):
        requests = self.root / "run/crsd"
        while not self._stop.wait(0.02):
            known = len(self.calls)
            if (request := requests / "update").exists():
                runtime, mark = self.root / "run" / UPDATE, uuid.uuid4().hex
                folders = {"STATE_DIRECTORY": self.root / f"var/lib/{UPDATE}", "RUNTIME_DIRECTORY": runtime}
                self._run("update", "run", request, self.script, INVOCATION_ID=mark, **folders)
                self._run("update", "end", request, INVOCATION_ID=mark, **folders)
            elif any(requests.iterdir()):
                (runtime := self.root / "run" / MAINTENANCE).mkdir()
                self._run("maintenance", requests, self.node)
                runtime.rmdir()
            if made := self.calls[known:]:
                self._then(made)

    def _run(self, script, *arguments, **variables):
        environment = {"PATH": self.bin, **variables}
        subprocess.run([ROOT / "systemd" / script, *arguments], env=environment, cwd=self.root, check=False)
