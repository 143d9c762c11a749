"""The API against a real leader. It gives what the commands do."""

import pytest

from tests.web.served import VIEWER, bearer

pytestmark = [pytest.mark.system, pytest.mark.console]


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("/status", "status"),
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


def test_the_history_is_that_of_the_command(rig):
    answer = rig.api.get("/history", params={"node": "pve2", "since": "3d"}).json()
    assert answer == rig.json("history", "--node", "pve2", "--since", "3d")
    assert {"web-3", "search-2"} <= {one["name"] for one in answer["migrations"]}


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
