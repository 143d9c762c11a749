"""The API against a real leader. It gives what the commands do."""

import time
from datetime import datetime
from urllib.parse import quote
from zoneinfo import ZoneInfo

import pytest

from crsd.client.api import Client
from tests.web.live.rig import ODD
from tests.web.served import VIEWER, bearer

pytestmark = [pytest.mark.system, pytest.mark.console]


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("/status", "status"),
        ("/status?check=true", "status --check"),
        ("/advice", "advice"),
        ("/report?since=3d", "report --since 3d"),
        ("/capacity?maxcpu=2&maxmem=8GiB", "capacity --maxcpu 2 --maxmem 8GiB"),
        ("/guests/erp", "explain erp"),
        ("/plan?drain=pve4", "plan --drain pve4"),
        ("/config", "config show"),
    ],
)
def test_an_answer_has_the_keys_of_its_command(rig, path, command):
    assert rig.api.get(path, headers=bearer(VIEWER)).json().keys() == rig.json(command).keys()


def test_a_guest_is_explained_whatever_its_sid_holds(rig):
    assert rig.api.get(f"/guests/{quote(ODD.sid, safe='')}").json()["sid"] == ODD.sid


def test_the_history_is_that_of_the_command(rig):
    answer = rig.api.get("/history", params={"node": "pve2", "since": "3d"}).json()
    assert answer == rig.json("history", "--node", "pve2", "--since", "3d")
    assert {"web-3", "search-2"} <= {one["name"] for one in answer["migrations"]}


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Lima"])
def test_a_report_can_be_had_by_the_days_of_a_viewers_zone(rig, zone):
    report = rig.call(Client.report, time.time() - 30 * 86400, ZoneInfo(zone))
    assert {datetime.fromisoformat(day.time).astimezone(ZoneInfo(zone)).hour for day in report.periods} == {0}


def test_an_order_tells_whether_it_has_changed_anything(rig):
    body = {"guests": ["erp", "113"]}
    for verb in ("pin", "unpin"):
        assert [rig.api.post(f"/{verb}", json=body).json()["changed"] for _ in range(2)] == [True, False]
        assert (rig.latest_order()["by"], rig.latest_order()["sids"]) == ("ansible", ["vm:109", "vm:113"])


def test_a_dry_run_and_a_placement_change_nothing(rig):
    before = rig.api.get("/history").json()["orders"]
    assert rig.api.post("/drain", json={"nodes": ["pve5"], "dry_run": True}).json()["complete"] is False
    assert rig.api.post("/move", json={"guest": "chat", "dry_run": True}).json()["state"] == "planned"
    assert rig.api.post("/roll", json={"nodes": ["pve4"], "dry_run": True}).json()["state"] == "planned"
    body = {"maxcpu": 2, "maxmem": "4GiB", "count": 2, "tags": ["crsd-apart-new"]}
    assert len(set(rig.api.post("/place", json=body, headers=bearer(VIEWER)).json()["placements"])) == 2
    assert rig.api.get("/history").json()["orders"] == before


def test_a_wrong_name_is_a_mistake_and_a_refusal_a_conflict(rig):
    unknown = rig.api.get("/guests/wiky")
    assert (unknown.status_code, "did you mean 'wiki'?" in unknown.json()["error"]) == (404, True)
    wrong = rig.api.post("/drain", json={"nodes": ["pve11"]})
    assert (wrong.status_code, "there is no node 'pve11'" in wrong.json()["error"]) == (400, True)
    refused = rig.api.post("/move", json={"guest": "gpu-render", "node": "pve4"})
    assert (refused.status_code, refused.json()["state"], refused.json()["refusal"]["code"]) == (
        409,
        "refused",
        "blocked",
    )
