"""Machines for setup to work on: real files, keys and certificates in folders, with made-up packages and services.

`make test-package` runs setup on machines with real systemd, SSH and apt.
"""

import json
import shutil
import tomllib
from dataclasses import replace

from typer.testing import CliRunner

from crsd.cli.main import app
from crsd.model.words.units import GIB
from crsd.setup.nodes import site as site_module
from crsd.setup.nodes.facts import Package
from crsd.setup.nodes.folder import Folder
from crsd.setup.nodes.machine import Machine, NodeError, UnreachableError
from crsd.setup.nodes.site import Site
from tests.drivers.proxmox.fake.access import CommandError

RELEASE = Package("1.0-1~deb12", "new")
SHIPPED = "# The configuration of crsd.\n\n[balancer]\n# A comment.\n"
READS = {
    "crsd-agent": ("ca.crt", "agent.*", "proxmox-token"),
    "crsd-leader": ("ca.crt", "leader.*", "etcd*.crt", "etcd.key"),
    "crsd-web": ("ca.crt", "operator.*", "web.*"),
    "crsd-broker": ("broker/*",),
    "crsd-etcd": ("etcd*",),
}
HARMLESS = ("look", "resolve", "peer", "agents_peer", "installable", "doctor", "check", "repack")


class Interrupted(BaseException):
    pass


class Node(Folder):
    def __init__(self, world, name):
        super().__init__(world.folder / name)
        self.world, self.name = world, name
        self.facts = {}
        """Those that differ from a sound node's."""
        self.crsd, self.packages, self.is_up = Package(), set(), True
        self.running = {}
        """What each unit read when it started."""
        self.failing = {}
        """What it says to the calls that begin with these words."""
        self.findings = []
        self.path("/run").mkdir(parents=True)

    def install(self, package=RELEASE):
        self.crsd = package
        if not self.config.exists():
            self._put("/etc/crsd/crsd.toml", SHIPPED.encode(), 0o644)

    @property
    def config(self):
        return self.path("/etc/crsd/crsd.toml")

    @property
    def files(self):
        etc = self.path("/etc/crsd")
        return {str(path.relative_to(etc)): path.read_bytes() for path in etc.rglob("*") if path.is_file()}

    def read_by(self, unit):
        paths = (path for pattern in READS[unit] for path in self.path("/etc/crsd").glob(pattern))
        read = {path.name: path.read_bytes() for path in paths}
        if unit in ("crsd-agent", "crsd-leader", "crsd-web"):
            tables = tomllib.loads(self.config.read_text())
            read |= {"brokers": tables["mqtt"]["brokers"], "own": tables.get(unit.removeprefix("crsd-"))}
        return read

    mark_stale = Machine.mark_stale

    def look(self, version=""):
        self.call("look")
        is_proxmox = bool(self.world.proxmox)
        sound = {
            "system": "debian 12 amd64",
            "addresses": frozenset([f"192.0.2.{self.name[-1]}"]),
            "free_bytes": 10 * GIB,
            "crsd": self.crsd,
            "packages": frozenset(self.packages),
            "active": frozenset(self.running),
            "stale": frozenset(path.name for path in self.path("/run/crsd-setup").glob("*")),
            "hypervisor": "proxmox" if is_proxmox else "libvirt",
            "libvirt_uuid": "" if is_proxmox else f"uuid-{self.name}",
            "migration_host": self.name,
        }
        return replace(super().look(), **sound | self.facts)

    def call(self, verb, *arguments, data=b""):
        if not self.is_up:
            raise UnreachableError("No route to host")
        line = " ".join([verb, *arguments])
        if complaint := next((said for words, said in self.failing.items() if line.startswith(words)), None):
            raise NodeError(complaint)
        printed = self._do(verb, arguments, data)
        self.world.note(self.name, line, is_change=verb not in HARMLESS and "list" not in arguments)
        return printed

    def _do(self, verb, arguments, data):
        match verb, arguments:
            case "look" | "resolve" | "installable" | "agents_peer" | "check" | "repack", _:
                pass
            case "peer", (uri,):
                if not uri.startswith("qemu+ssh://root@"):
                    raise NodeError("error: Cannot read CA certificate")
                return f"uuid-{self.world.at(uri.split('@')[1].split('/')[0]).name}".encode()
            case "doctor", _:
                return json.dumps({"findings": self.findings}).encode()
            case "run", line:
                try:
                    return self.world.proxmox.command(*line).encode()
                except CommandError as error:
                    raise NodeError(str(error)) from None
            case "mark", paths:
                for path in paths:
                    self._put(path, b"", 0o644)
            case "install", (package,):
                self.packages.add(package)
            case "install_crsd", _:
                self.install(self.world.here.crsd)
            case "purge", ("crsd",):
                self.crsd = Package()
                self.config.unlink(missing_ok=True)
            case "purge", (package,):
                self.packages.discard(package)
            case "start", (unit, mark):
                assert self.crsd.build
                super().call(verb, *arguments)
                self.running[unit] = self.read_by(unit)
                self.path(mark).unlink(missing_ok=True)
            case "stop", (unit,):
                super().call(verb, *arguments)
                self.running.pop(unit, None)
            case _:
                return super().call(verb, *arguments, data=data)
        return b""


class World:
    """It is also the running cluster, as setup sees it."""

    def __init__(self, folder, monkeypatch, names=("n1", "n2", "n3", "n4"), proxmox=None):
        self.folder, self.proxmox = folder, proxmox
        self.nodes = {name: Node(self, name) for name in names}
        self.here = self.nodes[names[0]]
        self.here.install()
        self.calls, self.changes, self.changes_left = [], [], None
        self.told, self.options, self.silent, self.guests = [], {}, set(), {}
        monkeypatch.setattr(site_module, "this_site", lambda *_: Site(self.here.root, self.here, self._reach, self))

    def __getitem__(self, name):
        return self.nodes[name]

    def at(self, address):
        return next(node for name, node in self.nodes.items() if address in (name, f"192.0.2.{name[-1]}"))

    def _reach(self, address, options):
        self.options[address] = options
        return self.at(address)

    def note(self, node, line, is_change):
        self.calls.append((node, line))
        if not is_change:
            return
        self.changes.append((node, line))
        leaders = [own.running.get("crsd-leader") for own in self.nodes.values() if own.is_up]
        elections = {repr((read["brokers"], read["own"] or None)) for read in leaders if read}
        assert len(elections) <= 1, "two candidates could each be elected"
        if self.changes_left is not None:
            self.changes_left -= 1
            if not self.changes_left:
                raise Interrupted

    def run(self, *words, **options):
        """Raises what the command would print as an error."""
        self.changes.clear()
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False, **options)

    def json(self, *words, status=0):
        done = self.run(*words, "--yes", "--json")
        assert done.exit_code == status, done.output
        return json.loads(done.stdout)

    def units(self):
        return {
            name: " ".join(sorted(unit.removeprefix("crsd-") for unit in node.running))
            for name, node in self.nodes.items()
            if node.running and node.is_up
        }

    def assert_settled(self):
        """Every service runs on the files as they are now, and another run would do nothing."""
        for node in self.nodes.values():
            if node.is_up:
                assert node.running == {unit: node.read_by(unit) for unit in node.running}, node.name
        assert json.loads(self.run("setup", "--dry-run", "--json").stdout)["steps"] == []

    def saved(self):
        """A function that brings the nodes back to how they are now."""
        shutil.copytree(self.folder, copy := self.folder.with_name("saved"), symlinks=True)
        states = {node: (node.crsd, set(node.packages), dict(node.running)) for node in self.nodes.values()}

        def restore():
            shutil.rmtree(self.folder)
            shutil.copytree(copy, self.folder, symlinks=True)
            for node, (node.crsd, packages, running) in states.items():
                node.packages, node.running = set(packages), dict(running)

        return restore

    def reporting(self):
        up = [node for node in self.nodes.values() if node.is_up]
        heard = {node.name for node in up if "crsd-agent" in node.running}
        return frozenset(heard | {f"leader-{node.name}" for node in up if "crsd-leader" in node.running}) - self.silent

    def await_members(self, identities):
        return sorted(set(identities) - self.reporting())

    def known_nodes(self):
        return {name for name, node in self.nodes.items() if node.running}

    def guests_on(self, node):
        return self.guests.get(node, [])

    def forget(self, node, reason):
        assert node not in self.reporting()
        self.told.append(f"forget {node} {reason}".strip())

    def clear(self, authority, roster, broker, node):
        self.told.append(f"clear {node} on {broker.name}")
