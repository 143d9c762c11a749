"""The real daemons on simulated nodes and the embedded broker, on a thread of the test's own process."""

import asyncio
import contextlib
import io
import json
import re
import subprocess
import threading
from unittest import mock
from urllib.parse import urlsplit

import pytest
import structlog

from crsd.cli.main import main
from crsd.daemon.agent import AgentDaemon
from crsd.daemon.leader import LeaderDaemon
from crsd.demo.broker import embedded_broker
from crsd.model.errors import UnavailableError
from crsd.transport.mqtt import quiet_leftovers
from tests.support import CRSD, ask, crsd, settings, wait_for
from tests.system.site import merged, write_toml


def guest(sid, node="n1", **more):
    return {"sid": sid, "node": node, "maxcpu": 2, "maxmem": "4GiB", "cpu": 0.5} | more


@contextlib.asynccontextmanager
async def _running(daemon):
    stop = asyncio.Event()
    task = asyncio.create_task(daemon.run(stop))
    yield daemon
    stop.set()
    await task
    assert not daemon.errors["internal"]


class Stage:
    """A broker at first. Every address in its configuration is its own."""

    def __init__(self, folder):
        self.folder, self._parts, self._commands = folder, {}, []
        self._log = io.StringIO()
        structlog.configure(logger_factory=structlog.WriteLoggerFactory(self._log))
        self._loop = asyncio.new_event_loop()
        quiet_leftovers(self._loop)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = self._enter("broker", embedded_broker())
        sim = {"cluster_file": folder / "cluster.json", "world_dir": folder / "world", "migration_time": "200ms"}
        self.tables = {
            "cluster": "stage",
            "state_dir": folder / "state",
            "mqtt": {"brokers": [self.url]},
            "agent": {"driver": "sim", "interval": "500ms", "listen": "", "sim": sim},
            "leader": {"lease": "2s", "listen": ""},
            "balancer": {"interval": "200ms", "steady": {"hold": "0s"}},
            # On a busy machine a commit can miss its token, and the guest then waits a backoff.
            "limits": {"backoff": "200ms"},
        }

    def describe(self, guests, nodes=("n1", "n2", "n3"), rules=()):
        """Write the simulated cluster, which running agents then follow."""
        self.nodes = nodes
        sized = [{"name": name, "maxcpu": 8, "maxmem": "64GiB"} for name in nodes]
        (draft := self.folder / "draft").write_text(json.dumps({"nodes": sized, "guests": guests, "rules": rules}))
        draft.replace(self.folder / "cluster.json")

    def start(self, guests, nodes=("n1", "n2", "n3"), rules=(), leaders=1, **tables):
        """Start an agent on each node and candidates on the first, and wait until the leader knows them all."""
        self.describe(guests, nodes, rules)
        self.tables = merged(self.tables, tables)
        for node in nodes:
            self.start_daemon("agent", node)
        for node in nodes[:leaders]:
            self.start_daemon("leader", node)
        self.until(lambda s: [n.state for n in s.nodes] == ["online"] * len(nodes) and len(s.candidates) == leaders)
        return self

    def start_daemon(self, kind, node):
        own = settings(**self.tables | {"node": node, "state_dir": self.folder / f"state{self.nodes.index(node)}"})
        return self._enter(f"{kind} {node}", _running((AgentDaemon if kind == "agent" else LeaderDaemon)(own)))

    def restart_broker(self):
        self._enter("broker", embedded_broker(urlsplit(self.url).port))

    def stop(self, name):
        """Stop 'broker', 'agent NODE' or 'leader NODE'."""
        self._call(self._parts.pop(name).__aexit__(None, None, None))

    def ask(self, verb, **fields):
        return ask(settings(**self.tables), verb, **fields)

    def until(self, condition=lambda status: True):
        """The first status of a ready leader that meets the condition."""

        def met():
            with contextlib.suppress(UnavailableError):
                status = self.ask("status").status
                return status if status.ready and condition(status) else None

        return wait_for(met, "a status", 60)

    def places(self):
        return {guest.sid: guest.node for guest in self.ask("snapshot").cluster.guests}

    @property
    def config(self):
        file = self.folder / "operator.toml"
        return file if file.exists() else write_toml(file, self.tables)

    def crsd(self, command, *arguments, status=0, **options):
        """Run a command, and check its exit status. Only with options does it get a process of its own."""
        line = [*command.split(), "--config", self.config, *arguments]
        done = crsd(*line, **options) if options else _run_here(line)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stdout + done.stderr
        return done

    def json(self, command, *arguments, status=0):
        return json.loads(self.crsd(command, "--json", *arguments, status=status).stdout)

    def begin(self, command, *arguments):
        """A command that runs beside the test."""
        line = [*CRSD, command, "--config", self.config, *arguments]
        self._commands.append(subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return self._commands[-1]

    def close(self):
        for command in self._commands:
            with command:
                command.kill()
        for name in sorted(self._parts, key="broker".__eq__):
            self.stop(name)
        self._call(_cancel_other_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        structlog.reset_defaults()
        print(self._log.getvalue())

    def _enter(self, name, manager):
        self._parts[name] = manager
        return self._call(manager.__aenter__())

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)


def _run_here(arguments):
    out, errors = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
        mock.patch("sys.argv", ["crsd", *map(str, arguments)]),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return subprocess.CompletedProcess(arguments, ended.value.code, out.getvalue(), errors.getvalue())


async def _cancel_other_tasks():
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


def read_until(stream, pattern):
    """What a command prints up to the line that matches."""
    lines = []
    for line in stream:
        lines.append(line)
        if re.search(pattern, line):
            return "".join(lines)
    raise AssertionError(f"{pattern!r} never came: {''.join(lines)}")
