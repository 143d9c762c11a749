"""The first try on Proxmox, against the fake: no broker, a read-only token, and a file to plan or replay."""

import json
import os

import pytest

from crsd.drivers.proxmox.access import TOKEN_VARIABLE
from tests.drivers.proxmox.fake.proxmox import AUDITOR, SECRET, FakeProxmox
from tests.drivers.proxmox.fake.schema import schema_of
from tests.support import crsd, free_port
from tests.system.site import write_toml


@pytest.fixture
def fake(tmp_path):
    with FakeProxmox(tmp_path, "9.2", schema_of("9.2")) as fake:
        fake.privileges = set(AUDITOR)
        for vmid in range(100, 106):
            fake.add(f"vm:{vmid}", "pve1", cpu=fake.nodes["pve1"].maxcpu / 7, cores=4)
        yield fake
    assert (fake.rejected, fake.posts()) == ([], [])


@pytest.fixture
def run(fake, tmp_path):
    proxmox = {"url": fake.url("pve1"), "root": tmp_path / "absent", "requests_per_second": 1000}
    tables = {"mqtt": {"brokers": [f"mqtt://127.0.0.1:{free_port()}"]}, "agent": {"proxmox": proxmox}}
    config = write_toml(tmp_path / "crsd.toml", tables)

    def run(*arguments, status=0, token="", **options):
        done = crsd(*arguments, "--config", config, env=os.environ | {TOKEN_VARIABLE: token}, **options)
        assert done.returncode == status, done.stderr
        assert SECRET not in done.stdout + done.stderr
        return done

    return run


def snapshot(fake):
    return "snapshot", "--proxmox", fake.url("pve1"), "--ca-file", fake.root("pve1") / "pve-root-ca.pem"


def test_a_snapshot_is_piped_to_plan(fake, run):
    saved = run(*snapshot(fake), token=fake.token_file.read_text()).stdout
    plan = json.loads(run("plan", "-", "--json", input=saved).stdout)
    assert {move["source"] for move in plan["moves"]} == {"pve1"}


def test_the_past_week_is_replayed(fake, run, tmp_path):
    options = "--token-file", fake.token_file, "--history", tmp_path / "week", "--json"
    saved = json.loads(run(*snapshot(fake), *options).stdout)
    assert (saved["guests"], saved["series"], saved["warnings"]) == (6, 9, [])
    assert saved["span_s"] == pytest.approx(7 * 86400, rel=0.05)
    conditions = tmp_path / "week/scenario.json"
    conditions.write_text(json.dumps(json.loads(conditions.read_text()) | {"duration": "6h"}))
    assert json.loads(run("simulate", tmp_path / "week", "--json").stdout)["moves"]


def test_a_wrong_token_or_an_untrusted_certificate_leaves_no_folder(fake, run, tmp_path):
    history = "--history", tmp_path / "week"
    assert "token" in run(*snapshot(fake), *history, token=f"{fake.token_id}=wrong", status=1).stderr
    assert "--ca-file" in run(*snapshot(fake)[:3], *history, "--token-file", fake.token_file, status=1).stderr
    assert not (tmp_path / "week").exists()
