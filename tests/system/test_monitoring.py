"""The shipped scrape example, alerts and dashboard, against real Prometheus."""

import json
import re
import shutil
import subprocess

import httpx
import pytest

from tests.support import ROOT, wait_for
from tests.system.processes import HTTP, Process, require

pytestmark = pytest.mark.system

SHIPPED = ROOT / "config/prometheus"
SELECTOR = re.compile(r"\b(?:crsd_\w+|process_\w+|up)\b(?:\{[^}]*\})?")
VARIABLES = {"$cluster": "default", "$__rate_interval": "5m", "$__interval": "5m"}


def test_each_alert_passes_its_unit_tests():
    require("promtool")
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        subprocess.run(["promtool", *arguments], cwd=SHIPPED, check=True)
    alerts = re.findall(r"- alert: (\w+)", (SHIPPED / "alerts.yml").read_text())
    assert set(alerts) == set(re.findall(r'alertname="(\w+)"', (SHIPPED / "alerts.test.yml").read_text()))


class Prometheus(Process):
    """Runs the shipped example, with the site's daemons as its targets."""

    def __init__(self, site):
        require("prometheus")
        config = (SHIPPED / "prometheus.yml").read_text().replace("15s", "500ms")
        targets = (json.dumps([daemon.listen for daemon in kind.values()]) for kind in (site.agents, site.leaders))
        config, replaced = re.subn(r"(?<=targets: ).*", lambda _: next(targets), config)
        assert replaced == 2
        (site.folder / "prometheus.yml").write_text(config)
        shutil.copy(SHIPPED / "alerts.yml", site.folder)
        files = [f"--config.file={site.folder}/prometheus.yml", f"--storage.tsdb.path={site.folder}/tsdb"]
        super().__init__("prometheus", site.folder, ["prometheus", *files])
        self.address = f"{site.host}:{self.reserve_port()}"
        self.command.append(f"--web.listen-address={self.address}")

    def get(self, path, **parameters):
        """The answer's data, or None while it is starting. A bad query fails the test."""
        try:
            response = HTTP.get(f"http://{self.address}/api/v1/{path}", params=parameters)
        except httpx.TransportError:
            return None
        assert response.status_code in (200, 503), f"{parameters}: {response.text}"
        return response.json()["data"] if response.is_success else None

    def query(self, expression):
        return (self.get("query", query=expression) or {"result": []})["result"]

    def alerts(self):
        """Those that fire, and those that only wait for their time."""
        return {alert["labels"]["alertname"]: alert for alert in self.get("alerts")["alerts"]}


def dashboard_queries():
    text = (ROOT / "config/grafana/crsd.json").read_text()
    for variable, value in VARIABLES.items():
        text = text.replace(variable, value)
    dashboard = json.loads(text)
    (variable,) = [each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query"]
    yield "count by ({1}) ({0})".format(*re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups())
    yield from (target["expr"] for panel in dashboard["panels"] for target in panel["targets"])


def test_every_query_finds_its_data_in_a_running_cluster(site, mosquitto):
    guests = [
        {"sid": "vm:1", "node": "n1", "maxcpu": 1, "maxmem": "1GiB"},
        {"sid": "vm:2", "node": "n1", "maxcpu": 1, "maxmem": "1GiB", "tags": ["sim-fail"]},
        {"sid": "vm:3", "node": "n2", "maxcpu": 4, "maxmem": "12GiB", "tags": ["crsd-apart-x", "crsd-never"]},
        {"sid": "vm:4", "node": "n2", "maxcpu": 4, "maxmem": "12GiB", "tags": ["crsd-apart-x", "crsd-never"]},
    ]
    nodes = [{"name": "n1", "maxcpu": 8, "maxmem": "8GiB"}, {"name": "n2", "maxcpu": 8, "maxmem": "64GiB"}]
    nodes.append({"name": "n3", "maxcpu": 8, "maxmem": "8GiB"})
    cluster_file = site.folder / "cluster.json"
    cluster_file.write_text(json.dumps({"nodes": nodes, "guests": guests}))
    sim = {"cluster_file": cluster_file, "world_dir": site.folder / "world", "migration_time": "100ms"}
    site.configure(agent={"sim": sim}, limits={"max_attempts": 1})
    for daemon in (site.leader("n1"), *(site.agent(node["name"]) for node in nodes)):
        daemon.start()
    prometheus = site.add(Prometheus(site)).start()
    site.status(lambda status: sum(agent.live for agent in status.agents) == 3)
    wait_for(lambda: prometheus.check() and prometheus.query("count(up == 1) == 4 and on () crsd_mode"), "a scrape")

    site.ask("drain", nodes=["n1"])
    wait_for(lambda: prometheus.query("crsd_parked_guests == 1"), "a parked guest")
    site.agents["n3"].kill()
    expected = {"GuestParked", "DrainStuck", "RuleBroken", "LastingOverload", "NoHeadroom", "NodeSilent", "DaemonDown"}
    wait_for(lambda: set(prometheus.alerts()) == {f"Crsd{name}" for name in expected}, f"the alerts {expected}")
    assert prometheus.alerts()["CrsdNodeSilent"]["annotations"]["summary"].startswith("n3 sends no stats")

    (group,) = prometheus.get("rules")["groups"]
    for rule in group["rules"]:
        assert (rule["health"], set(rule["annotations"])) == ("ok", {"summary", "action"}), rule
        prometheus.query(rule["query"])
        for selector in SELECTOR.findall(rule["query"]):
            assert prometheus.query(selector), f"{rule['name']} finds no {selector}"
    for expression in dashboard_queries():
        wait_for(lambda expression=expression: prometheus.query(expression), f"data for {expression}", timeout=20)
    for daemon in (site.agents["n1"], site.leaders["n1"]):
        subprocess.run(["promtool", "check", "metrics"], input=daemon.get("/metrics").content, check=True)
