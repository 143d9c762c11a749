"""What the commands say of guests and of reasons."""

import json

import pytest

from crsd.cli.views.explain import explanation_view
from crsd.client.results import ExplainResult
from crsd.model.moves import Reason, Refusal
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState, Wait
from tests.cli.test_planning import run
from tests.cli.test_views import drawn
from tests.scheduler.world import cluster, rule, vm
from tests.support import settings


@pytest.fixture
def plan(tmp_path):
    def planned(guests, *words, vendors=("", "")):
        nodes = [
            {"name": name, "maxcpu": 16, "maxmem": "100GiB", "cpu_vendor": vendor}
            for name, vendor in zip("ab", vendors, strict=True)
        ]
        entries = [{"node": "a", "maxcpu": 1, "maxmem": "2GiB", "cpu": 0.1} | guest for guest in guests]
        (tmp_path / "c.json").write_text(json.dumps({"nodes": nodes, "guests": entries}))
        return run("plan", tmp_path / "c.json", *words).stdout

    return planned


def test_a_reason_that_many_share_is_given_once_and_names_them_all(plan):
    containers = [{"sid": f"ct:{100 + n}", "name": f"web{n}", "node": "ab"[n % 2]} for n in range(25)]
    guests = [*containers, {"sid": "vm:1", "name": "gpu", "blockers": ["hostpci0"]}]
    lines = plan(guests).splitlines()
    [shared] = [line for line in lines if "a container restarts" in line]
    assert shared.startswith("  each of 25 guests on a, b: a container restarts when it is moved")
    assert all(f"ct:{100 + n} (web{n})" in shared for n in range(25))
    assert "ct:124 (web24) on a; ct:101 (web1)" in shared
    assert "  vm:1 (gpu) on a: it is tied to its node by hostpci0" in lines
    assert [entry["name"] for entry in json.loads(plan(guests, "--json"))["skipped"]][-2:] == ["web24", "gpu"]


def test_reasons_that_differ_only_by_their_guest_are_shared_too(plan):
    text = plan([{"sid": f"vm:{n}", "name": f"db{n}"} for n in range(3)], vendors=("Intel", "AMD"))
    assert "each of 3 guests on a: moving it to b is risky" in text


def test_a_planned_drain_gives_the_cause_of_each_risk(plan):
    text = plan([{"sid": "vm:1", "name": "db"}], "--drain", "a", vendors=("Intel", "AMD"))
    assert "Warning: the risk 'cpu-vendor' is taken for vm:1 (db): a live move from Intel to AMD can crash" in text


def test_a_name_stays_text(plan):
    name = "[red]x[/] :smile: \x1b[2J\n{0}"
    guests = [{"sid": "vm:1", "name": name}, {"sid": "vm:2", "name": name, "lock": "backup"}]
    text = plan(guests, "--drain", "a")
    assert "\x1b" not in text
    assert text.count(r"([red]x[/] :smile: \x1b[2J\n{0})") == 2
    assert json.loads(plan(guests, "--drain", "a", "--json"))["moves"][0]["name"] == name


def test_each_target_has_its_own_reason_in_full():
    given = cluster("abcd", vm(1, "a", name="dns1"), vm(2, "b", name="dns2"), rule("apart", 1, 2))
    state = LeaderState(waits={"vm:1": Wait(Refusal(Reason.COOLDOWN, "it waits", "limits.cooldown"))})
    explanation = Planner(settings(), History()).explain(given, state, "dns1")
    lines = drawn(explanation_view(ExplainResult.of(explanation, ()))).splitlines()
    assert "  b     no  b has vm:2 (dns2), against the apart rule for vm:1 (dns1), vm:2 (dns2)" in lines
    assert "  c, d  no  it waits (limits.cooldown)" in lines
