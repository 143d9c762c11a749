"""Real Mosquitto and real etcd, on free ports."""

import getpass

import httpx

from tests.support import wait_for
from tests.system.processes import HTTP, Process, accepts, require


class Mosquitto(Process):
    """A broker that is open to all, unless `configure` is given other lines before `start`."""

    def __init__(self, name, folder, host="127.0.0.1"):
        require("mosquitto")
        self.config_file = folder / f"{name}.conf"
        super().__init__(name, folder, ["mosquitto", "-c", self.config_file])
        self.host, self.port = host, self.reserve_port()
        self.url = f"mqtt://{host}:{self.port}"
        self.configure(f"listener {self.port} {host}\nallow_anonymous true\nset_tcp_nodelay true\n")

    def configure(self, text):
        # As root, Mosquitto would change to a user who cannot read the test's folder.
        self.config_file.write_text(f"user {getpass.getuser()}\n{text}")

    def start(self):
        super().start()
        wait_for(lambda: self.check() and accepts(self.host, self.port), f"{self.name} to listen")
        return self


class EtcdMember(Process):
    def __init__(self, name, folder, host):
        super().__init__(name, folder, ["etcd", "--name", name, "--data-dir", folder / name])
        self.url = f"http://{host}:{self.reserve_port()}"
        self.peer_url = f"http://{host}:{self.reserve_port()}"
        self.command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        self.command += ["--listen-peer-urls", self.peer_url, "--initial-advertise-peer-urls", self.peer_url]

    def status(self):
        """What it says of itself; nothing while it does not answer."""
        try:
            return HTTP.post(f"{self.url}/v3/maintenance/status", json={}).json()
        except (httpx.HTTPError, ValueError):
            return {}

    def leads(self):
        status = self.status()
        return "leader" in status and status["leader"] == status["header"]["member_id"]


class Etcd:
    """A cluster of three members."""

    def __init__(self, folder, host="127.0.0.1"):
        require("etcd")
        self.members = [EtcdMember(f"etcd{number}", folder, host) for number in (1, 2, 3)]
        self.endpoints = [member.url for member in self.members]
        peers = ",".join(f"{member.name}={member.peer_url}" for member in self.members)
        for member in self.members:
            member.command += ["--initial-cluster", peers]

    def start(self):
        for member in self.members:
            member.start()
        wait_for(lambda: all(m.check() and "leader" in m.status() for m in self.members), "etcd to form a cluster")
        return self

    def leader(self):
        """The member that leads etcd itself."""
        return wait_for(lambda: next((m for m in self.members if m.running and m.leads()), None), "etcd's leader")
