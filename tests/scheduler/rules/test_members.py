"""Rules and settings that name their guests by VMID, name, pool or tag."""

import pytest

from crsd.model.cluster import Rule
from crsd.model.errors import InputError
from crsd.model.moves import Reason
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.settings.digest import shared_settings
from crsd.settings.load import parse_settings
from tests.scheduler.world import NO_BALANCING, cluster, node, reasons, route, unbalanced_plan, vm
from tests.support import settings

DNS = (
    vm(1, "a", 1, name="ns1", pool="dns", tags=("DNS",)),
    vm(2, "a", 2, name="ns2", pool="dns", tags=("dns", "prod")),
    vm(3, "a", name="test", pool="dns/test"),
    vm(4, "a", name="template", pool="dns", tags=("dns",), state="template"),
)
BY_POOL = [{"type": "apart", "pool": "dns"}]


@pytest.mark.parametrize(
    "members", [{"pool": "dns"}, {"tag": "dns"}, {"guests": ["ns1", "NS2"]}, {"guests": [1, "2"]}], ids=str
)
def test_each_way_of_naming_binds_the_same_guests(members):
    made = unbalanced_plan(cluster("ab", *DNS), rules=[{"type": "apart", **members}])
    assert (route(made.moves), made.warnings) == ("1>b", ())


def test_a_cluster_files_rule_may_name_a_pool():
    (move,) = unbalanced_plan(cluster("ab", *DNS, Rule("apart", (), pool="dns"))).moves
    assert move.reason == "repairs the apart rule for the pool dns"


@pytest.mark.parametrize(("members", "hint"), [({"pool": "dnss"}, "'dns'"), ({"tag": "prd"}, "'prod'")])
def test_a_pool_or_tag_that_no_guest_has_is_a_warning(members, hint):
    (warning,) = unbalanced_plan(cluster("ab", *DNS), rules=[{"type": "apart", **members}]).warnings
    assert warning.endswith(f"did you mean {hint}?")


def test_guests_that_share_a_name_stay_until_the_rule_says_which_is_meant():
    given = cluster("ab", vm(1, "a", name="db"), vm(2, "a", name="db"), vm(3, "b", name="web"))
    made = unbalanced_plan(given, rules=[{"type": "together", "guests": ["db", "web"]}], drain=["a"])
    assert reasons(made.skipped)["vm:1"] is Reason.RULE and not made.moves
    assert "which is the name of vm:1 (db), vm:2 (db)" in made.warnings[0]


def test_hidden_pools_matter_only_to_a_pool_rule_and_then_are_an_error():
    given = cluster([node("a", unseen=("pool",)), node("b")], vm(1, "a"), vm(2, "b", pool="dns"))
    assert route(unbalanced_plan(given, ["a"]).moves) == "1>b"
    with pytest.raises(InputError, match=r"cannot see on a: .*Pool\.Audit"):
        unbalanced_plan(given, ["a"], rules=BY_POOL)
    for draining in "ab":
        decided = Planner(settings(rules=BY_POOL), History()).round(given, LeaderState({draining: None}), 0)
        assert not decided.start and "Pool.Audit" in decided.warnings[0]


def test_the_leader_follows_a_guest_into_a_pool():
    planner = Planner(settings(balancer=NO_BALANCING, rules=BY_POOL), History())
    for pool, advice in (("", ""), ("dns", "1>b")):
        given = cluster("ab", vm(1, "a", pool=pool), vm(2, "a", 2, pool="dns"))
        assert route(planner.round(given, LeaderState(), 0).advice) == advice


def test_proxlbs_older_tags_are_rules_and_a_strange_one_is_a_warning():
    apart = (vm(number, "a", number, tags=("plb_exclude_db",)) for number in (1, 2))
    together = vm(3, "a", 3, tags=("plb_include_app",)), vm(4, "b", 4, tags=("plb_include_app", "plb_afinity_x"))
    made = unbalanced_plan(cluster("ab", *apart, *together))
    assert route(made.moves) == "3>b 1>b"
    assert made.warnings == (
        "vm:4 has the tag 'plb_afinity_x', which means nothing to crsd; did you mean 'plb_affinity_GROUP'?",
    )


@pytest.mark.parametrize(
    ("entry", "words"),
    [({}, r"rules\[0\]\.guests: is missing"), ({"pool": "a", "tag": "b"}, r"tag: cannot stand beside pool")],
)
def test_a_rule_names_its_guests_in_one_way(entry, words):
    with pytest.raises(InputError, match=words):
        parse_settings({"rules": [{"type": "apart", **entry}]})


def test_a_file_of_the_first_release_keeps_its_digests():
    config = settings(rules=[{"type": "apart", "guests": ["vm:1", "vm:2"]}], guests={"vm:1": {"automation": "never"}})
    digests = shared_settings(config)
    assert (len(digests), digests["rules"], digests["guests"]) == (22, "a9dbe8ad", "cc9d7fb5")
