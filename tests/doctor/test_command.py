"""The command as a whole, on a node that has no broker yet."""

import json

import pytest

from tests.drivers.proxmox.fake.proxmox import FakeProxmox
from tests.drivers.proxmox.fake.schema import schema_of
from tests.support import crsd
from tests.system.processes import Port
from tests.system.site import write_toml


@pytest.fixture
def doctor(tmp_path):
    closed = Port()

    def run(*arguments, node, agent):
        tables = {"node": node, "state_dir": tmp_path, "agent": agent | {"listen": ""}, "leader": {"listen": ""}}
        tables["mqtt"] = {"brokers": [f"mqtt://127.0.0.1:{closed.number}"]}
        return crsd("doctor", "--config", write_toml(tmp_path / "crsd.toml", tables), *arguments)

    yield run
    closed.close()


def test_a_proxmox_token_is_enough_to_check_the_node(doctor, tmp_path):
    with FakeProxmox(tmp_path, "9.2", schema_of("9.2")) as fake:
        fake.privileges.remove("VM.Migrate")
        fake.publish(stats=True)
        result = doctor("--json", node="pve1", agent={"proxmox": fake.table("pve1")})
    report = json.loads(result.stdout)
    assert (result.returncode, result.stderr, report["ok"], report["errors"]) == (1, "", False, 2)
    levels = {finding["check"]: finding["level"] for finding in report["findings"]}
    assert (levels["Proxmox TLS"], levels["Proxmox privileges"], levels["broker"]) == ("ok", "error", "error")


def test_other_peoples_text_stays_text(doctor, tmp_path):
    sim = {"driver": "sim", "sim": {"cluster_file": tmp_path / "[red]\x1b[2J"}}
    result = doctor(node="n1", agent=sim | {"proxmox": {"root": tmp_path / "no-pve"}})
    assert (result.returncode, result.stderr) == (1, "")
    assert r"[red]\x1b[2J" in result.stdout
    assert result.stdout.endswith("2 errors, 0 warnings.\n")
