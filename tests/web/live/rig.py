"""The demo's cluster on Mosquitto, with `crsd web` as a process of its own, and a browser's tab on it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
from playwright.sync_api import expect

from crsd.client.api import call
from crsd.demo.past import store_past
from crsd.demo.showcase import showcase
from crsd.demo.units import PretendUnits
from crsd.files.cluster_file import dump_cluster
from crsd.model.cluster import Guest
from crsd.model.survey import UpdateRun
from crsd.model.words.units import GIB
from tests.cli.live.stage import Stage
from tests.support import CRSD, settings, wait_for
from tests.system.processes import Process, accepts
from tests.system.servers import Mosquitto
from tests.system.site import merged, write_toml
from tests.web.served import OPERATOR, bearer, token_tables

ODD_NAME = '=1+1<img src=x>&"{{7*7}}'
ODD = Guest("vm:a/b?c#d%", "pve3", 1, GIB, 0.1, name=ODD_NAME, tags=("<b>tag</b>",))


class Units(PretendUnits):
    fails = False

    def latest_update(self):
        run = super().latest_update()
        return UpdateRun(run.mark, "failed", "apt said no") if self.fails and run.state == "done" else run


class Rig(Stage):
    def open(self):
        self.stop("broker")
        self.mosquitto = Mosquitto("mosquitto", self.folder).start()
        self.web = Process("web", self.folder, [*CRSD, "web", "--config", self.folder / "web.toml"])
        port = self.web.reserve_port()
        self.address = f"http://127.0.0.1:{port}"
        self.api = httpx.Client(
            base_url=f"{self.address}/api/v1", headers=bearer(OPERATOR), trust_env=False, timeout=90
        )
        pace = {"balancer": {"interval": "500ms"}, "leader": {"lease": "4s"}, "limits": {"moves_per_node": 8}}
        self.tables = merged(self.tables, pace | {"mqtt": {"brokers": [self.mosquitto.url]}})
        web = {"listen": f"127.0.0.1:{port}", "tokens": token_tables(self.folder)}
        write_toml(self.folder / "web.toml", self.tables | {"web": web})
        self.web.start()

        cluster = showcase()
        self.nodes = [node.name for node in cluster.nodes]
        self.sids = {guest.name: guest.sid for guest in cluster.guests}
        (self.folder / "cluster.json").write_text(
            json.dumps(dump_cluster(replace(cluster, guests=(*cluster.guests, ODD))))
        )
        store_past(cluster, self.folder / "state0", time.time(), recorded_s=1.5 * 3600)
        self.units = {node: Units(0.2) for node in self.nodes}
        for node in self.nodes:
            self.start_daemon("agent", node).units = self.units[node]
        self.start_daemon("leader", "pve1")
        self.until(lambda status: [node.state for node in status.nodes] == ["online"] * len(self.nodes))
        self.await_web()
        return self

    def ask(self, *arguments, **fields):
        return _aside(super().ask, *arguments, **fields)

    def crsd(self, *arguments, **options):
        return _aside(super().crsd, *arguments, **options)

    def call(self, method, *arguments):
        return _aside(call, settings(**self.tables), method, *arguments)

    def await_web(self):
        wait_for(lambda: self.web.check() and accepts("127.0.0.1", self.api.base_url.port), "the console to listen")

    def node_of(self, name):
        return self.places()[self.sids[name]]

    def latest_order(self):
        return self.api.get("/history").json()["orders"][-1]

    def close(self):
        super().close()
        if hasattr(self, "api"):
            self.api.close()
            status = self.web.terminate()
            self.web.close()
            self.mosquitto.close()
            assert (status, "internal error" in self.web.log) == (0, False), self.web.log


def _aside(function, *arguments, **options):
    """Playwright keeps an event loop running on the tests' thread, so no other can run there."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments, **options).result()


class Tab:
    def __init__(self, page, address):
        self.page = page
        self._errors = []
        page.on("console", lambda message: message.type in ("error", "warning") and self._errors.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(address) or self._errors.append(f"it loads {sent.url}"))
        page.on("pageerror", lambda error: self._errors.append(str(error)))

    def log_in(self, token):
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")
        self.page.wait_for_selector("#live")

    def open(self, path):
        self.page.goto(path)
        self.page.wait_for_selector("#live:not([data-pending])")

    def follow(self, name, within="main"):
        self.page.locator(within).get_by_role("link", name=name, exact=True).first.click()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def confirm(self, name, told):
        """Give the order whose page is open, and see what it did."""
        self.press(name)
        expect(self.page.get_by_role("status")).to_contain_text(told)

    def shows(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text, use_inner_text=True)

    def lacks(self, selector):
        expect(self.page.locator(selector)).to_have_count(0)

    def forgive(self, expected):
        """The browser reports each refused or failed request as an error."""
        wait_for(lambda: self.page.evaluate("1") and any(expected in error for error in self._errors), expected)
        self._errors[:] = [error for error in self._errors if expected not in error]

    def assert_no_errors(self):
        errors, self._errors[:] = self._errors[:], []
        assert errors == []
