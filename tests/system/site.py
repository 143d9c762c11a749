"""A crsd installation made of real processes: brokers, etcd, agents and leader candidates."""

import contextlib
import json
import signal
from datetime import datetime

import httpx
from prometheus_client.parser import text_string_to_metric_families

from crsd.model.errors import UnavailableError
from crsd.settings.load import load_settings
from tests.support import CRSD, ask, crsd, wait_for
from tests.system.processes import HTTP, Process
from tests.system.servers import Etcd, Mosquitto

LEASE_S = 4
LOG_LINES_SHOWN = 80


def merged(base, changes):
    """Nested tables, with the changes laid over the base."""
    return base | {
        key: merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def _inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return json.dumps(value, default=str)


def write_toml(file, tables):
    # Replaced whole, since a running command may be reading it.
    draft = file.with_suffix(".draft")
    draft.write_text("".join(f"{key} = {_inline(value)}\n" for key, value in tables.items()))
    return draft.replace(file)


def logged_at(record):
    """The Unix time of a log record."""
    return datetime.fromisoformat(record["timestamp"]).timestamp()


class Daemon(Process):
    """`crsd agent` or `crsd leader`, with its own configuration file, state folder and metrics port."""

    def __init__(self, role, node, folder, tables, host="127.0.0.1", prefix=()):
        name = f"{role}-{node}"
        self.node, self.config_file, self.state_dir = node, folder / f"{name}.toml", folder / name
        super().__init__(name, folder, [*prefix, *CRSD, role, "--config", self.config_file])
        self.listen = f"{host}:{self.reserve_port()}"
        self.tables = tables
        self.configure(node=node, state_dir=self.state_dir, **{role: {"listen": self.listen}})

    def configure(self, **tables):
        self.tables = merged(self.tables, tables)
        write_toml(self.config_file, self.tables)

    def reload(self, **tables):
        self.configure(**tables)
        self.signal(signal.SIGHUP)

    def events(self, text="", **fields):
        """Its log records, over all its runs, whose event holds this text and which have these fields."""
        records = [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [record for record in records if text in record["event"] and fields.items() <= record.items()]

    def get(self, path):
        """The HTTP response, or None while it does not answer."""
        try:
            return HTTP.get(f"http://{self.listen}{path}")
        except httpx.HTTPError:
            return None

    def healthy(self):
        response = self.get("/healthz")
        return response is not None and response.status_code == 200

    def metric(self, name, **labels):
        """The sum of the samples with this name and these labels, or None while it does not answer."""
        if (response := self.get("/metrics")) is None:
            return None
        samples = (sample for family in text_string_to_metric_families(response.text) for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


class Site:
    """Makes the processes of one test, and ends them. Add brokers and etcd before any daemon.

    `tables` is the configuration that all daemons share. It turns off or replaces every default address, so that
    nothing here can reach a broker, a hypervisor or a port that is not the test's own.
    """

    def __init__(self, folder, host="127.0.0.1"):
        self.folder, self.host = folder, host
        self.processes, self.brokers, self.agents, self.leaders = [], [], {}, {}
        self.etcd = None
        self.tables = {
            "cluster": "test",
            "state_dir": folder / "state",
            "mqtt": {"brokers": [], "allow_plaintext": host != "127.0.0.1"},
            "agent": {"driver": "sim", "interval": "1s", "listen": "", "sim": {"world_dir": folder / "world"}},
            "leader": {"lease": f"{LEASE_S}s", "listen": ""},
            "balancer": {"interval": "500ms"},
            "log": {"format": "json"},
        }

    def configure(self, **tables):
        """Change the configuration of daemons made from now on, and of commands."""
        self.tables = merged(self.tables, tables)

    def add(self, process):
        """Have a process ended, and its log shown, with the others."""
        self.processes.append(process)
        return process

    def broker(self):
        """A new broker, named in the configuration but not yet started."""
        self.brokers.append(self.add(Mosquitto(f"mosquitto{len(self.brokers) + 1}", self.folder, self.host)))
        self.configure(mqtt={"brokers": [broker.url for broker in self.brokers]})
        return self.brokers[-1]

    def start_etcd(self):
        """Start three members, and elect the leader through them."""
        self.etcd = Etcd(self.folder, self.host)
        self.processes += self.etcd.members
        self.configure(leader={"election": "etcd", "etcd": {"endpoints": self.etcd.endpoints}})
        return self.etcd.start()

    def agent(self, node, machine=None, **tables):
        """A new agent, not yet started. With a machine of the lab, it runs in that machine's network."""
        self.agents[node] = self._daemon("agent", node, machine, tables)
        return self.agents[node]

    def leader(self, node, machine=None, **tables):
        """A new leader candidate, not yet started."""
        self.leaders[node] = self._daemon("leader", node, machine, tables)
        return self.leaders[node]

    def _daemon(self, role, node, machine, tables):
        place = (machine.address, machine.prefix) if machine else ()
        # Its port is reserved in the network where it will listen.
        with machine.entered() if machine else contextlib.nullcontext():
            return self.add(Daemon(role, node, self.folder, merged(self.tables, tables), *place))

    def elected(self, among=None):
        """Wait until one of the candidates says that it leads, and return it."""
        candidates = among or self.leaders.values()
        return wait_for(lambda: next((c for c in candidates if c.metric("crsd_is_leader")), None), "a leader")

    @property
    def config_file(self):
        """A configuration for the operator's commands."""
        return write_toml(self.folder / "operator.toml", self.tables)

    def crsd(self, command, *arguments, **options):
        """Run an operator's command against this site."""
        return crsd(*command.split(), "--config", self.config_file, *arguments, **options)

    def ask(self, verb, **fields):
        """The leader's reply to a question or an order, once there is a leader to give it."""

        def reply():
            with contextlib.suppress(UnavailableError):
                return ask(load_settings(self.config_file), verb, **fields)

        return wait_for(reply, f"an answer to {verb!r}")

    def status(self, condition=lambda status: True, what="the leader's status"):
        """Wait for a status, from a leader that has warmed up, which meets the condition."""
        return wait_for(lambda: (found := self.ask("status").status).ready and condition(found) and found, what)

    def events(self, role, text, **fields):
        """The matching log records of all agents or all leaders, oldest first."""
        daemons = self.agents if role == "agent" else self.leaders
        records = (record for daemon in daemons.values() for record in daemon.events(text, **fields))
        return sorted(records, key=logged_at)

    def close(self):
        """End every process and print the end of its log, which pytest shows if the test has failed."""
        for process in reversed(self.processes):
            process.close()
        for process in self.processes:
            shown = LOG_LINES_SHOWN if isinstance(process, Daemon) else 10
            print(f"--- {process.log_file}", *process.log.splitlines()[-shown:], sep="\n")
