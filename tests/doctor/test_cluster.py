from dataclasses import replace

import pytest

from crsd.client.results import StatusResult
from crsd.doctor.cluster import judge
from crsd.protocol.operator import Member, Status
from crsd.settings.digest import shared_settings
from crsd.version import VERSION
from tests.support import settings


def member(name, live=True, version=VERSION, trouble="", **tables):
    return Member(name, live, 1.0, version, "sim", trouble, shared_settings(settings(**tables)))


def faults(agents, candidates=None, expected=()):
    candidates = candidates or [member("leader-n1"), member("leader-n2")]
    status = Status("c", "n1", 1, True, "advise", "steady", False, 0.0, "", agents=agents, candidates=candidates)
    return [(f.level, f.detail) for f in judge(StatusResult.of(status), settings(), expected) if f.level != "ok"]


def test_a_sound_cluster():
    assert faults([member("n1"), member("n2")], expected=["n1"]) == []


def test_a_cluster_without_agents():
    assert faults([]) == [("error", "no agent reports from any node")]


def test_a_silent_agent_is_an_error_and_its_old_facts_do_not_count():
    silent = member("n2", live=False, version="0.0.1", trouble="no figures for 5m", limits={"cooldown": "1m"})
    assert faults([member("n1"), silent]) == [("error", "n2: no figures for 5m")]


def test_a_thousand_silent_agents_fit_on_a_screen():
    found = faults([member(f"n{number:04}", live=False) for number in range(1000)])
    assert len(found) == 9
    assert found[-1][1].endswith("n0015 and 984 more")


def test_one_candidate_is_enough_only_for_one_node():
    lone = [member("leader-n1")]
    assert faults([member("n1")], lone) == []
    assert faults([member("n1"), member("n2")], [*lone, member("leader-n2", live=False)]) == [
        ("warning", "only leader-n1 runs, so nothing is balanced while it is down"),
        ("warning", "silent: leader-n2"),
    ]


def test_a_candidate_that_cannot_store():
    found = faults([member("n1")], [member("leader-n1", trouble="the disk is full")])
    assert found == [("error", "leader-n1 cannot store the ledger: the disk is full")]


def test_versions_that_differ():
    assert faults([member("n1", version="9.0")]) == [
        ("warning", f"{VERSION} on leader-n1, leader-n2, this command; 9.0 on n1")
    ]


def test_a_lease_that_differs_is_an_error_and_another_setting_a_warning():
    found = faults([member("n1", leader={"lease": "1m"}), member("n2", balancer={"mode": "auto"})])
    assert found == [
        ("warning", "balancer.mode: one value on leader-n1, leader-n2, n1, this file; another on n2"),
        ("error", "leader.lease: one value on leader-n1, leader-n2, n2, this file; another on n1"),
    ]


def test_a_key_that_only_another_release_has_is_no_difference():
    newer = member("n1")
    assert faults([replace(newer, settings=newer.settings | {"limits.new": "1"})]) == []


@pytest.mark.parametrize(
    ("key", "tables"),
    [
        ("notify", {"notify": [{"url": "json://hook.test"}]}),
        ("balancer.resources", {"balancer": {"resources": ["memory"]}}),
        ("limits.keep_headroom", {"limits": {"keep_headroom": False}}),
    ],
)
def test_a_later_key_that_only_one_machine_sets_is_a_difference(key, tables):
    ((level, detail),) = faults([replace(member("n1"), settings=shared_settings(settings(**tables)))])
    assert (level, detail.partition(":")[0]) == ("warning", key)
