"""An installation that is set up as docs/tasks/broker.md says: the shipped Mosquitto files, and `crsd-certs`."""

import contextlib
import subprocess
import sys

from crsd.certs.authority import Authority
from tests.cli.test_planning import run
from tests.support import ROOT
from tests.system.site import Site, merged, write_toml

SHIPPED = ROOT / "config/mosquitto"
NODES, CANDIDATES, OPERATORS = ("n1", "n2", "n3", "n4"), ("n1", "n2"), ("alice", "bob")
VIEWER = "viewer@nagios"
IDENTITIES = (*NODES, *(f"leader-{node}" for node in CANDIDATES), *(f"operator-{name}" for name in OPERATORS), VIEWER)


def certs(folder, *arguments, check=True):
    command = [sys.executable, "-m", "crsd.certs", "-d", folder, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=check)


def for_passwords(config):
    """The change that the shipped configuration describes."""
    dropped = ("require_certificate ", "use_identity_as_username ", "crlfile ")
    lines = [line for line in config.splitlines() if not line.startswith(dropped)]
    return "\n".join(lines).replace("#password_file", "password_file")


class SecuredSite(Site):
    """Its one broker is not yet started. Commands run as operator-alice."""

    def __init__(self, folder, proof="certificates"):
        super().__init__(folder)
        self.pki, self.proof = folder / "pki", proof
        self.mosquitto = self.broker()
        config = self._make_broker().replace("listener 8883", f"listener {self.mosquitto.port} {self.host}")
        self.broker_config = for_passwords(config) if proof == "passwords" else config
        self.mosquitto.configure(self.broker_config)
        self.url = f"mqtts://{self.host}:{self.mosquitto.port}"
        mqtt = self._make_passwords() if proof == "passwords" else self._make_certificates()
        self.configure(mqtt=mqtt | {"brokers": [self.url], "ca_file": self.authority})
        self.configure(node="n1", agent={"sim": {"world_dir": folder / "world", "migration_time": "100ms"}})

    def certs(self, *arguments):
        return certs(self.pki, *arguments)

    def _make_broker(self):
        self.certs("broker", self.host)
        self.certs("viewer", "nagios")
        self.acl, self.authority = self.pki / "broker/acl", self.pki / "broker/ca.crt"
        self.acl.write_text(self.certs("acl", self.tables["cluster"], *CANDIDATES).stdout)
        return (SHIPPED / "crsd.conf").read_text().replace("/etc/mosquitto/crsd", str(self.pki / "broker"))

    def _make_certificates(self):
        for kind, names in (("agent", NODES), ("leader", CANDIDATES), ("operator", OPERATORS)):
            self.certs(kind, *names)
        folders = {"agent": "nodes/{node}", "leader": "nodes/{node}", "operator": "operators/alice"}
        return _files_in({kind: f"{self.pki}/{folder}" for kind, folder in folders.items()})

    def _make_passwords(self):
        passwords = self.pki / "broker/passwords"
        passwords.write_text("".join(f"{identity}:secret of {identity}\n" for identity in IDENTITIES))
        subprocess.run(["mosquitto_passwd", "-U", passwords], check=True, capture_output=True)
        for identity in IDENTITIES:
            (self.pki / identity).touch(0o600)
            (self.pki / identity).write_text(f"secret of {identity}\n")
        return {
            "agent": {"password_file": f"{self.pki}/{{node}}"},
            "leader": {"password_file": f"{self.pki}/leader-{{node}}"},
            "operator": {"username": "operator-alice", "password_file": f"{self.pki}/operator-alice"},
        }

    def tables_of(self, identity):
        """The kind of an identity, and the configuration in which it is this machine's."""
        if identity == VIEWER:
            files = {
                "cert_file": f"{self.pki}/viewers/nagios/viewer.crt",
                "key_file": f"{self.pki}/viewers/nagios/viewer.key",
            }
            own = files if self.proof != "passwords" else {"username": VIEWER, "password_file": f"{self.pki}/{VIEWER}"}
            return "operator", merged(self.tables, {"mqtt": {"operator": own}})
        kind, _, name = identity.rpartition("-")
        if kind != "operator":
            return kind or "agent", merged(self.tables, {"node": name})
        own = {key: value.replace("alice", name) for key, value in self.tables["mqtt"]["operator"].items()}
        return kind, merged(self.tables, {"mqtt": {"operator": own}})

    def start_cluster(self):
        """Start the broker, both candidates, and agents on the full n1 and the empty n4. Wait until all are heard."""
        self.mosquitto.start()
        for node in CANDIDATES:
            self.leader(node).start()
        for node in ("n1", "n4"):
            self.agent(node).start()
        self.status(lambda status: sum(member.live for member in status.agents + status.candidates) == 4)
        return self


class SetUpSite(SecuredSite):
    """Its authority, broker and nodes have the files that `crsd setup` writes, for nodes that are all this machine."""

    def _make_broker(self):
        self.out = self.folder / "out"
        self.pki, broker = self.out / "n1/etc/crsd/setup/private/pki", self.out / "n1/etc/crsd/broker"
        self.acl, self.authority = broker / "acl", broker / "ca.crt"
        self.set_up(NODES)
        authority = Authority(self.pki)
        authority.issue_clients("operator", OPERATORS)
        authority.issue_clients("viewer", ["nagios"])
        # Setup puts viewers on the access list. The broker needs a certificate for this machine's address too.
        self.set_up(NODES)
        authority.issue_broker([self.host])
        config = (broker / "mosquitto.conf").read_text()
        for old, new in (
            ("/run/credentials/crsd-broker.service", self.pki / "broker"),
            ("/etc/crsd/broker/broker.crt", self.pki / "broker/broker.crt"),
            (" /etc/crsd/broker", f" {broker}"),
            ("/var/lib/crsd-broker", self.folder),
        ):
            config = config.replace(old, str(new))
        return config

    def set_up(self, nodes):
        template = write_toml(self.folder / "template.toml", {"cluster": self.tables["cluster"]})
        words = ["setup", "--output", self.out, "--nodes", ",".join(nodes), "--config", template, "--yes"]
        assert run(*words).exit_code == 0

    def _make_certificates(self):
        folders = dict.fromkeys(("agent", "leader"), f"{self.out}/{{node}}/etc/crsd")
        return _files_in(folders | {"operator": f"{self.pki}/operators/alice"})


def _files_in(folders):
    return {kind: {"cert_file": f"{at}/{kind}.crt", "key_file": f"{at}/{kind}.key"} for kind, at in folders.items()}


@contextlib.contextmanager
def secured(folder, proof="certificates"):
    with contextlib.closing((SetUpSite if proof == "setup" else SecuredSite)(folder, proof)) as site:
        yield site
